"""A Gaussian point spread function."""

import math
from functools import lru_cache

import numpy as np
from torch import Tensor

from isp.core import cfa
from isp.core.crop_windows import extract_padded
from isp.core.image import as_tensor
from isp.utils.types import FloatArray

MAX_OPTICAL_BLUR = 8


def validate_optical_blur(sigma: float) -> float:
    """Return `sigma` as a float, or raise a ValueError if it is outside its range."""
    if not 0 <= sigma <= MAX_OPTICAL_BLUR:
        raise ValueError(f"optical_blur must be from 0 to {MAX_OPTICAL_BLUR} pixels, got {sigma}")
    return float(sigma)


def get_blur_margin(sigma: float) -> int:
    """Return the context that a blur reads on each side: whole Bayer cells, in pixels."""
    return 2 * math.ceil(1.5 * sigma)


@lru_cache(maxsize=16)
def compute_blur_weights(sigma: float) -> FloatArray:
    """Return the taps (2 * margin + 1,) of a sampled Gaussian, which sum to 1."""
    margin = get_blur_margin(sigma)
    weights = np.exp(-0.5 * (np.arange(-margin, margin + 1) / sigma) ** 2)
    # Products with negligible taps would be subnormal, which is slow.
    return np.where(weights > 1e-9, weights / weights.sum(), 0).astype(np.float32)


def blur_padded(linear: Tensor, sigma: float, pattern: str | None = None) -> Tensor:
    """Blur linear RGB (..., 3, H, W) that has `get_blur_margin` pixels of context on each side.

    Returns:
        The interior; with a Bayer `pattern`, as the planes (..., 4, h, w) of its mosaic.
    """
    weights = compute_blur_weights(sigma).tolist()
    for axis in (-2, -1):
        length = linear.shape[axis] - len(weights) + 1
        total = linear.narrow(axis, 0, length) * weights[0]
        for offset, weight in enumerate(weights[1:], 1):
            total.add_(linear.narrow(axis, offset, length), alpha=weight)
        linear = total
    if pattern is None:
        return linear
    size = (linear.shape[-2], linear.shape[-1])
    planes = cfa.pack_mosaic(cfa.sample_mosaic(linear, pattern, size), pattern)
    return cfa.reflect_missing_sites(planes, pattern, size)


def blur_linear(linear: Tensor, sigma: float, pattern: str | None = None) -> Tensor:
    """Like `blur_padded`, for a whole image, whose edge pixels are repeated as the context."""
    size = (linear.shape[-2], linear.shape[-1])
    padded = as_tensor(extract_padded(linear, (0, 0), size, get_blur_margin(sigma)))
    return blur_padded(padded, sigma, pattern)
