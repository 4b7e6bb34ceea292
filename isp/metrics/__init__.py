"""Full-reference image quality metrics that match their reference implementations.

Every metric takes `(test, reference)`, returns one score per image, and is differentiable.

- Both inputs are images in any form that `rgb2raw` accepts, or both are `Raw`. PSNR, SSIM and
  MS-SSIM score the planes of a `Raw`, and accept tensors with any number of channels. The other
  metrics develop both `Raw` inputs with the camera and shot of `reference`.
- `mask` is True for the pixels to score. The others are neither read nor counted.
- `scale`, or `shorter_side` in pixels, first resizes both inputs with `isp.imresize`.
"""

from isp.metrics._ciede2000 import ciede2000
from isp.metrics._dists import dists
from isp.metrics._fsim import fsim, fsimc
from isp.metrics._lpips import lpips
from isp.metrics._pieapp import pieapp
from isp.metrics._psnr import psnr
from isp.metrics._ssim import ms_ssim, ssim
from isp.metrics.registry import Metric, find, names

__all__ = [
    "Metric",
    "ciede2000",
    "dists",
    "find",
    "fsim",
    "fsimc",
    "lpips",
    "ms_ssim",
    "names",
    "pieapp",
    "psnr",
    "ssim",
]
