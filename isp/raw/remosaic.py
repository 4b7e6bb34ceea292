"""An invertible conversion from a quad Bayer mosaic to a Bayer mosaic of the same size.

Along a line, the colours A A B B must become A B A B. The two middle pixels keep their detail and
change their colour: an estimate of B - A is added to one and subtracted from the other. It uses
only the outer pixels and the sum of the middle ones, which that leaves unchanged. So the inverse
computes the same estimate, as in a lifting scheme. Columns are converted first, and then rows.
"""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

from isp.core import cfa, quad_cfa
from isp.core.shot import Shot
from isp.stages.stencil import ROOT_KNEE, compute_root, compute_square

# The estimate is a bilateral mean over nearby cells. Its scales apply to roots of balanced values.
_ROW_RADIUS, _COLUMN_RADIUS = 3, 2  # In rows of the same two colours, and in cells.
_ROW_SIGMA, _COLUMN_SIGMA = 3.0, 1.5
_SUM_SCALE, _DIFFERENCE_SCALE = 0.1, 0.15
_CHUNK_LENGTH = 2**16  # In cells. The many passes over a chunk then stay in the CPU's cache.


def remosaic_planes(planes: Tensor, shot: Shot, inverse: bool = False) -> Tensor:
    """Convert the planes (..., 4, h, w) of `QuadRaw.reordered` to true Bayer planes, or back.

    Args:
        planes: R, Gr, Gb and B, with even `h` and `w`.
        shot: Gives the pattern and the white balance. The inverse requires the same ones.
        inverse: Converts Bayer to quad Bayer.
    """
    values = planes.to(torch.promote_types(planes.dtype, torch.float32))
    gains = shot.gains / shot.gains.amin(-1, keepdim=True)
    gains = shot.broadcast_to_cfa(gains[..., None, None], values)
    size = (2 * planes.shape[-2], 2 * planes.shape[-1])
    x = cfa.unpack_planes(
        compute_root(values * gains, ROOT_KNEE, torch.rsqrt), shot.bayer_pattern, size
    )
    if inverse:
        x = quad_cfa.reorder_lines(_exchange_colours(x.mT, -1).mT, (-2,))
        x = quad_cfa.reorder_lines(_exchange_colours(x, -1), (-1,))
    else:
        x = _exchange_colours(quad_cfa.reorder_lines(x, (-1,)), 1)
        x = _exchange_colours(quad_cfa.reorder_lines(x, (-2,)).mT, 1).mT
    result = compute_square(cfa.pack_mosaic(x, shot.bayer_pattern), ROOT_KNEE, torch.sqrt) / gains
    return result.to(planes.dtype)


def _exchange_colours(mosaic: Tensor, sign: int) -> Tensor:
    """Turn rows A A B B into A B A B; back if `sign` is -1. Every other row has the same A, B."""
    lines = mosaic.contiguous().unflatten(-2, (-1, 2)).transpose(-3, -2)
    first, second, third, fourth = (lines[..., i :: quad_cfa.CELL_SIZE] for i in range(4))
    offsets = sign * _estimate_difference(first, second + third, fourth)
    lines = torch.stack([first, second + offsets, third - offsets, fourth], -1).flatten(-2)
    return lines.transpose(-3, -2).flatten(-3, -2)


def _estimate_difference(first: Tensor, middle_sum: Tensor, fourth: Tensor) -> Tensor:
    """Return B - A at the centre of each cell (..., rows, cells), from the borders of the cells."""
    row_count, cell_count = first.shape[-2:]
    # At a border, B precedes A by one pixel. The slopes of both colours compensate for that.
    (outer_a, a), (b, outer_b) = (
        (padded[..., :-1], padded[..., 1:]) for padded in map(_pad_cells, (first, fourth))
    )
    slopes = (a - outer_a + outer_b - b) / (2 * quad_cfa.CELL_SIZE)
    sums, differences = (a + b) / _SUM_SCALE, (b - a + slopes) / _DIFFERENCE_SCALE
    adjacent = differences[..., _ROW_RADIUS:, _COLUMN_RADIUS - 1 :][..., :row_count, :]
    centre_difference = (adjacent[..., :cell_count] + adjacent[..., 1 : cell_count + 1]) / 2
    centre_sum = middle_sum / _SUM_SCALE
    chunk_rows = max(_CHUNK_LENGTH // (2 * cell_count), 1) if first.is_cpu else row_count
    chunks = []
    for top in range(0, row_count, chunk_rows):
        centres = (
            values[..., top : top + chunk_rows, :] for values in (centre_sum, centre_difference)
        )
        chunks.append(_average_borders(sums[..., top:, :], differences[..., top:, :], *centres))
    return torch.cat(chunks, -2) * _DIFFERENCE_SCALE


def _pad_cells(values: Tensor) -> Tensor:
    """Repeat the edges of (..., rows, cells) by the radius of the neighbourhood."""
    padding = (_COLUMN_RADIUS, _COLUMN_RADIUS, _ROW_RADIUS, _ROW_RADIUS)
    padded = pad(values.flatten(0, -4), padding, "replicate")
    return padded.view(*values.shape[:-3], *padded.shape[1:])


def _average_borders(
    sums: Tensor, differences: Tensor, centre_sum: Tensor, centre_difference: Tensor
) -> Tensor:
    """Return the mean of the padded `differences` around each cell, weighted by similarity."""
    row_count, cell_count = centre_sum.shape[-2:]
    total = total_weight = torch.zeros_like(centre_sum)
    for y, x in product(range(2 * _ROW_RADIUS + 1), range(2 * _COLUMN_RADIUS)):
        window = (..., slice(y, y + row_count), slice(x, x + cell_count))
        distance = math.hypot(
            (y - _ROW_RADIUS) / _ROW_SIGMA, (x + 0.5 - _COLUMN_RADIUS) / _COLUMN_SIGMA
        )
        mismatch = (sums[window] - centre_sum) ** 2 + (differences[window] - centre_difference) ** 2
        weight = math.exp(-(distance**2) / 2) / (1 + mismatch)
        total, total_weight = total.addcmul(weight, differences[window]), total_weight + weight
    return total / total_weight
