"""Running a network on a large image in overlapping tiles, to bound its memory use."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from isp.utils.types import Size

# The range of the default tile size, in pixels and including the overlap. A tile is small enough
# for the CPU cache, unless the overlap would then dominate.
MIN_TILE_SIZE = 384
MAX_TILE_SIZE = 1280
MAX_BLEND_WIDTH = 128
UNBOUNDED_SIZE = 2**20  # Larger than the height and width of any image.


class Tiling(NamedTuple):
    """How to split an image into tiles. All lengths are in pixels.

    Attributes:
        receptive_radius: The border that is discarded at each inner edge of a tile.
        blend_width: The width of the cross-fade between tiles, which hides the differences that
            pooling causes. With 0 the result is exact.
        multiple: Tiles start at multiples of this, so that they all have the same phase.
        tile_size: The size of a tile, including the overlap; None for the fastest.
    """

    receptive_radius: int
    blend_width: int
    size_multiple: int
    tile_size: int | None = None

    @property
    def margin(self) -> int:
        """How far a tile extends beyond each seam."""
        min_margin = self.receptive_radius + self.blend_width // 2
        return math.ceil(min_margin / self.size_multiple) * self.size_multiple


def process_in_tiles(
    predict_tile: Callable[[int, int, int, int], Tensor], size: Size, tiling: Tiling
) -> Tensor:
    """Return `predict_tile(0, 0, *size)`, computed in tiles if the image is large.

    Args:
        predict_tile: Maps a region's top, left, height and width to (..., C, height, width).
    """
    height, width = size
    default_tile_size = max(min(10 * tiling.margin, MAX_TILE_SIZE), MIN_TILE_SIZE)
    tile_size = max(
        tiling.tile_size or default_tile_size, 3 * tiling.margin, 3 * tiling.blend_width
    )
    has_small_area = height * width <= max(tile_size, 2 * MIN_TILE_SIZE) ** 2
    if max(size) <= tile_size or (has_small_area and not tiling.tile_size):
        return predict_tile(0, 0, height, width)

    row_spans = _iterate_spans(height, tile_size, tiling)
    column_spans = _iterate_spans(width, tile_size, tiling)
    output = None
    for (rows, row_weights), (columns, column_weights) in product(row_spans, column_spans):
        tile = predict_tile(rows.start, columns.start, len(row_weights), len(column_weights))
        if output is None:
            output = tile.new_zeros(*tile.shape[:-2], height, width)
        weights = row_weights[:, None] * column_weights
        output[..., rows, columns].addcmul_(tile, weights.to(tile))
    assert output is not None
    return output


def _iterate_spans(length: int, tile_size: int, tiling: Tiling) -> Iterator[tuple[slice, Tensor]]:
    """Yield the extent of each tile on one axis, with weights that sum to 1 at every pixel."""
    margin, multiple = tiling.margin, tiling.size_multiple
    count = max(math.ceil((length - 2 * margin) / (tile_size - 2 * margin)), 1)
    seams = [round(index * length / count / multiple) * multiple for index in range(1, count)]
    # The outer seams lie far outside the image, so that its edges have full weight.
    for first_seam, last_seam in pairwise([-tile_size, *seams, length + tile_size]):
        start = max(first_seam - margin, 0)
        stop = min(last_seam + margin, length)
        centres = torch.arange(start, stop) + 0.5
        seam_distances = torch.minimum(centres - first_seam, last_seam - centres)
        weights = (seam_distances / max(tiling.blend_width, 1) + 0.5).clamp(0, 1)
        yield slice(start, stop), weights
