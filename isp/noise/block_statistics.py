"""The level and the power in three frequency bands of each block of a RAW image.

Sensor noise is independent between pixels, so it has the same power in every band. The power of
texture decreases with frequency. The bands are disjoint, so selecting smooth blocks by the low band
does not bias the variance that is estimated from the others (Ponomarenko et al. 2007).
"""

from functools import cache

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.core import cfa
from isp.raw.raw import Raw
from isp.utils.types import Array

BLOCK_SIZE = 16
BASIS_SIZE = BLOCK_SIZE - 2
CHUNK_PIXEL_COUNT = 2**20
# Each band is a range of the sum of the two frequency indices. Above the high band, the colour
# differences of a mosaic alias into the spectrum.
_FREQUENCY = torch.arange(BASIS_SIZE)[:, None] + torch.arange(BASIS_SIZE)
_BAND_MASKS = torch.stack(
    [_FREQUENCY.ge(start) & _FREQUENCY.lt(stop) for start, stop in [(0, 7), (7, 15), (17, 24)]]
).flatten(1)
_, MID_COEFFICIENT_COUNT, HIGH_COEFFICIENT_COUNT = _BAND_MASKS.sum(1).tolist()


def compute_block_statistics(raw: Raw, correct_clipping: bool = False) -> Tensor:
    """Return (4, block_count): the level and the low, mid and high power of each unclipped block.

    The low power is averaged with that of the neighbouring blocks, which reveals texture that is
    too weak to detect in one block. Constant blocks are omitted.

    With `correct_clipping`, blocks that are clipped at the image's minimum are kept, with the level
    and power that they had before clipping.
    """
    if min(raw.size) < BLOCK_SIZE:
        raise ValueError(
            f"the image is too small: its size is {tuple(raw.size)}, "
            f"expected at least {BLOCK_SIZE} along each axis"
        )
    pixels = raw.pixels.float()
    blocks = pixels.unfold(1, BLOCK_SIZE, BLOCK_SIZE).unfold(2, BLOCK_SIZE, BLOCK_SIZE)
    # Clipping reduces the variance. Its level is unknown, so the image's extremes are used.
    is_clipped = blocks.amax((-2, -1)) == pixels.max()
    site_minima = None
    if correct_clipping:
        minima = raw.packed.float().amin((1, 2), keepdim=True)
        site_minima = cfa.unpack_planes(minima, raw.shot.bayer_pattern, (2, 2)).view(2, 2, 1, 1)
    else:
        is_clipped |= blocks.amin((-2, -1)) == pixels.min()
    chunk_rows = max(CHUNK_PIXEL_COUNT // blocks[:, 0].numel(), 1)
    chunks = [_compute_band_powers(chunk, site_minima) for chunk in blocks.split(chunk_rows, 1)]
    level, low_power, mid_power, high_power = torch.cat(chunks, 2)
    neighbourhood_power = avg_pool2d(low_power, 3, stride=1, padding=1, count_include_pad=False)
    low_power = low_power.lerp(neighbourhood_power, 0.75)
    return torch.stack([level, low_power, mid_power, high_power])[:, ~is_clipped & (high_power > 0)]


def _compute_band_powers(blocks: Tensor, site_minima: Tensor | None) -> Tensor:
    """Return (4, ...): the level and the power in each band of `blocks` (..., 16, 16).

    The four Bayer sites are scaled to a similar mean, so that the block is one luminance image at
    full resolution, with less aliased texture than a single plane. The level is weighted likewise,
    so the expected power of the noise remains `shot * level + read`.
    """
    sites = blocks.unflatten(-1, (-1, 2)).unflatten(-3, (-1, 2)).movedim((-3, -1), (-4, -3))
    sites = sites.contiguous()  # (..., 2, 2, 8, 8)
    site_levels = sites.mean((-2, -1), keepdim=True)
    residuals = sites - site_levels
    block_axes = (-4, -3, -2, -1)
    if site_minima is not None:
        is_clipped = (sites.amin((-2, -1), keepdim=True) == site_minima).flatten(-4).any(-1)
        site_levels[is_clipped], residuals[is_clipped] = _invert_clipping(
            site_levels[is_clipped], residuals[is_clipped], site_minima
        )
    # The offset keeps the gains of a dark block from following its noise.
    offset = 5 * residuals.square().mean(block_axes, keepdim=True).sqrt() + 1e-9
    gains = 1 / (site_levels.clamp(min=0) + offset)
    gains /= gains.square().mean(block_axes, keepdim=True).sqrt()
    level = (gains.square() * site_levels).mean(block_axes)
    scaled = (residuals * gains).movedim((-4, -3), (-3, -1)).reshape(blocks.shape)
    basis = _build_basis()
    power = (basis @ scaled @ basis.T).square().flatten(-2)
    band_powers = power @ (_BAND_MASKS / _BAND_MASKS.sum(1, keepdim=True)).float().T
    return torch.cat([level[None], band_powers.movedim(-1, 0)])


def _invert_clipping(levels: Tensor, residuals: Tensor, minima: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `levels` and `residuals` that Gaussian values had before clipping at `minima`.

    The ratio of the clipped mean to the clipped standard deviation determines both corrections.
    """
    sigma = residuals.square().mean((-2, -1), keepdim=True).sqrt()
    ratios, offsets, gains = _build_clipping_lut()
    ratio = ((levels - minima) / sigma.clamp(min=1e-12)).numpy()
    offset, gain = (torch.from_numpy(np.interp(ratio, ratios, y)).float() for y in (offsets, gains))
    return levels - offset * sigma, residuals * gain


@cache
def _build_clipping_lut() -> tuple[Array, Array, Array]:
    """Tabulate mean / sigma, bias / sigma and 1 / sigma of `max(z + N(0, 1), 0)` over z."""
    z = np.linspace(-1, 5, 61)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    mean = z * ndtr(z) + density
    sigma = np.sqrt(ndtr(z) + z * mean - mean**2)
    return mean / sigma, (mean - z) / sigma, 1 / sigma


@cache
def _build_basis() -> Tensor:
    """Return (14, 16) orthonormal vectors of increasing frequency, similar to those of the DCT.

    Each sums to zero over the even and over the odd pixels, which removes row and column banding.
    """
    parity_indicators = torch.eye(2, dtype=torch.float64).repeat(1, BLOCK_SIZE // 2)
    complement = torch.linalg.svd(parity_indicators).Vh[2:]
    differences = complement.diff(dim=1)
    eigenvectors = torch.linalg.eigh(differences @ differences.T).eigenvectors
    basis: Tensor = eigenvectors.T @ complement
    return basis.float()
