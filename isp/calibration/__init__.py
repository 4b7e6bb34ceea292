"""Fitting a camera to RAW and sRGB pairs."""

from isp.calibration.pipeline import Calibration, calibrate
from isp.calibration.report import Report

__all__ = ["Calibration", "Report", "calibrate"]
