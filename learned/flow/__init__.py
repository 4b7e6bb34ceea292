"""Optical flow networks, and their use to align RAW with sRGB."""

from learned.flow.aligner import Aligner
from learned.flow.colour_transfer import match_histograms
from learned.flow.ops import visible, warp
from learned.flow.pwc_net import PwcNet
from learned.flow.pwc_small import PwcSmall

__all__ = [
    "Aligner",
    "PwcNet",
    "PwcSmall",
    "match_histograms",
    "visible",
    "warp",
]
