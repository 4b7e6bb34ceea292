"""The methods of the AIM 2020 challenge on video extreme super-resolution.

Each follows the description in the challenge's report; none follows released code.
"""

from learned.architectures.aim2020 import cet, evesrnet, lyl, maha, mgbp, sr_xxx, starnet, wvu

UPSCALERS = {
    "evesrnet": evesrnet.ENTRY,
    "wvu": wvu.ENTRY,
    "maha": maha.ENTRY,
    "sr-xxx": sr_xxx.ENTRY,
    "mgbp-3d": mgbp.ENTRY,
    "lyl": lyl.ENTRY,
    "starnet": starnet.ENTRY,
    "cet-cvlab": cet.ENTRY,
}

__all__ = ["UPSCALERS"]
