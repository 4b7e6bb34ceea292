"""Measuring the clipping around single pixels, which costs less than around all of them."""

import numpy as np
import torch
from torch import Tensor

from isp.core.image import get_full_scale
from isp.stages.reconstruction import BRIGHTNESS_RAMP, MARGIN, measure_clipping
from isp.utils.types import Array


def sample_clipping(image: Array, y: Array, x: Array) -> Tensor:
    """Return the `ClippingMaps` (n, 5) of sRGB `image` (H, W, 3) at the coordinates (n,)."""
    offsets = np.arange(-MARGIN, MARGIN + 2)
    rows, columns = (
        (np.rint(coordinates).astype(int)[:, None] + offsets).clip(0, length - 1)
        for coordinates, length in zip((y, x), image.shape, strict=False)
    )
    brightness = image[rows[:, MARGIN], columns[:, MARGIN]].mean(-1) / get_full_scale(image)
    is_bright = brightness > BRIGHTNESS_RAMP[0]
    patches = image[rows[is_bright, :, None], columns[is_bright, None]]
    maps = measure_clipping(np.moveaxis(patches, -1, 1), (MARGIN, MARGIN), (1, 1))
    clipping = torch.zeros(len(y), 5)
    clipping[torch.from_numpy(is_bright)] = torch.cat(maps, -3)[..., 0, 0]
    return clipping
