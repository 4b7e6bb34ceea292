"""Geometry of the quad Bayer colour filter array, in which each filter covers 2x2 pixels.

The blocks form a Bayer pattern, which names the layout: "quad-RGGB" has the rows RRGG, RRGG, GGBB
and GGBB. Such a 4x4 cell holds as many pixels of each colour as four Bayer cells do.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from isp.core import cfa
from isp.utils.types import Array, IntArray, Size

PATTERN_PREFIX = "quad-"
CELL_SIZE = 4


class QuadLayout(NamedTuple):
    """The Bayer `pattern` of the blocks from the first whole one, which starts at (top, left)."""

    pattern: str
    top: int = 0
    left: int = 0

    def get_site_tile(self) -> IntArray:
        """Return the site (0 to 3 for R, Gr, Gb, B) of each of the first 4x4 pixels."""
        rows, columns = ([(i - start) // 2 for i in range(CELL_SIZE)] for start in self[1:])
        return np.array([[cfa.get_site_index(self.pattern, y, x) for x in columns] for y in rows])


def split_pattern(pattern: str | None) -> tuple[str | None, bool]:
    """Return the Bayer pattern of the pixels or of the blocks, and whether it is of the blocks."""
    if isinstance(pattern, str) and pattern.startswith(PATTERN_PREFIX):
        return pattern.removeprefix(PATTERN_PREFIX), True
    return pattern, False


def get_trimmed_size(height: int, width: int) -> Size:
    """Return the size of the whole cells of an image, or raise a ValueError if it has none."""
    if min(height, width) < CELL_SIZE:
        raise ValueError(f"a quad Bayer mosaic needs at least 4x4 pixels, got {width}x{height}")
    return height - height % CELL_SIZE, width - width % CELL_SIZE


def reorder_lines[T: (Tensor, Array)](mosaic: T, axes: tuple[int, ...] = (-2, -1)) -> T:
    """Exchange the two middle lines of each cell of (..., H, W), whose cells must be whole.

    On both axes, that turns quad Bayer into Bayer of the same pattern, and back.
    """
    for axis in axes:
        source = mosaic.swapaxes(axis, -1)
        mosaic = mosaic.clone() if isinstance(mosaic, Tensor) else mosaic.copy()
        lines = mosaic.swapaxes(axis, -1)
        lines[..., 1::CELL_SIZE] = source[..., 2::CELL_SIZE]
        lines[..., 2::CELL_SIZE] = source[..., 1::CELL_SIZE]
    return mosaic


def reorder_whole_cells[T: (Tensor, Array)](mosaic: T, top: int = 0, left: int = 0) -> T:
    """Return `reorder_lines` of the whole cells of (..., H, W) from the pixel (top, left)."""
    height, width = get_trimmed_size(mosaic.shape[-2] - top, mosaic.shape[-1] - left)
    return reorder_lines(mosaic[..., top : top + height, left : left + width])
