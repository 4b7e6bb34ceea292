"""Estimating the warp from a RAW image to its sRGB rendering."""

from isp.alignment.estimation import align
from isp.alignment.flow import Flow, estimate_dis_flow
from isp.alignment.result import Alignment

__all__ = ["Alignment", "Flow", "align", "estimate_dis_flow"]
