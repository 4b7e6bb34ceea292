"""What a fit keeps of each image. Its size does not depend on that of the image."""

from dataclasses import dataclass

import numpy as np
from torch.nn.functional import avg_pool2d

from isp.noise.block_statistics import compute_block_statistics
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.sensor_fitting.levels import LevelSummary, summarise_levels
from isp.sensor_fitting.sharpness import measure_edges
from isp.sensor_fitting.sources import get_iso, get_matrix
from isp.utils.types import Array

PROBABILITIES = (np.arange(200) + 0.5) / 200
# The green percentiles are those of local means, from which most of the noise is gone.
MAX_POOL_SIZE = 4
MIN_POOLED_SIZE = 128


@dataclass(frozen=True)
class ImageSummary:
    """Statistics of one ordinary image, on the scale of its own levels.

    Attributes:
        name: The name of its source.
        iso: 0 if unknown.
        levels: Its levels, and the evidence of clipping.
        white_balance: (3,) as-shot gains; None if it has none.
        mean_colour: (3,) the mean R, G and B.
        matrix: (3, 3) from sRGB to camera RGB.
        green_quantiles: The green values at `PROBABILITIES`.
        blocks: (4, n) from `compute_block_statistics`.
        edges: (4,) from `measure_edges`.
    """

    name: str
    iso: float
    levels: LevelSummary
    white_balance: Array | None
    mean_colour: Array
    matrix: Array
    green_quantiles: Array
    blocks: Array
    edges: Array


def summarise_image(name: str, raw: Raw, max_block_count: int, is_quad_bayer: bool) -> ImageSummary:
    """Measure an unbatched Bayer image, and keep at most `max_block_count` of its blocks.

    With `is_quad_bayer`, `raw` is `QuadRaw.reordered`, whose edges are jagged until remosaicked.
    """
    planes = raw.packed.float()
    edge_planes = QuadRaw(raw).remosaic_pixels().packed.float() if is_quad_bayer else planes
    pool_size = int(np.clip(min(planes.shape[1:]) // MIN_POOLED_SIZE, 1, MAX_POOL_SIZE))
    pooled = avg_pool2d(planes, pool_size)
    gains = raw.shot.white_balance
    has_gains = gains is not None and bool((gains != gains[0]).any())
    return ImageSummary(
        name=name,
        iso=get_iso(raw),
        levels=summarise_levels(raw),
        white_balance=gains.double().numpy() if gains is not None and has_gains else None,
        mean_colour=pooled.mean((1, 2))[[0, 1, 3]].double().numpy(),
        matrix=get_matrix(raw),
        green_quantiles=np.quantile(pooled[1:3].mean(0).numpy(), PROBABILITIES),
        blocks=sample_blocks(raw, max_block_count),
        edges=measure_edges(edge_planes, raw.shot.bayer_pattern),
    )


def sample_blocks(raw: Raw, max_block_count: int) -> Array:
    """Return (4, n): an evenly spaced subset of the block statistics of `raw`."""
    blocks = compute_block_statistics(raw, correct_clipping=True).numpy()
    stride = max(-(-blocks.shape[1] // max_block_count), 1)
    return blocks[:, ::stride].copy()
