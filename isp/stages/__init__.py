"""The stages of a camera pipeline. `forward` runs towards sRGB, and `inverse` towards RAW."""

from isp.stages.base import Curve, Gain, Stage
from isp.stages.colour_look import ColourLook
from isp.stages.colour_matrix import ColourMatrix
from isp.stages.demosaic import Demosaic
from isp.stages.gamma import Gamma
from isp.stages.highlights import Highlights
from isp.stages.levels import Levels
from isp.stages.local_tone import LocalTone
from isp.stages.shading import LensShading
from isp.stages.tone_curve import ToneCurve
from isp.stages.upi import UpiGains, UpiGamma, UpiHighlights, UpiTone
from isp.stages.white_balance import WhiteBalance

__all__ = [
    "ColourLook",
    "ColourMatrix",
    "Curve",
    "Demosaic",
    "Gain",
    "Gamma",
    "Highlights",
    "LensShading",
    "Levels",
    "LocalTone",
    "Stage",
    "ToneCurve",
    "UpiGains",
    "UpiGamma",
    "UpiHighlights",
    "UpiTone",
    "WhiteBalance",
]
