"""Geometry of the Bayer colour filter array (CFA).

A pattern is named by the top-left 2x2 cell of the mosaic, in row-major order. The four sites of a
cell are always ordered R, Gr, Gb, B, where Gr is the green in the red rows.
"""

import torch
from torch import Tensor

from isp.utils.types import Size
from isp.utils.validation import check_choice

PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")  # Red is at (0, 0), (0, 1), (1, 0) and (1, 1).
SITE_COLOURS = (0, 1, 1, 2)  # The RGB channel of each site.


def check_pattern(pattern: str) -> None:
    """Raise a ValueError unless `pattern` is one of `PATTERNS`."""
    check_choice("Bayer pattern", pattern, PATTERNS)


def get_site_index(pattern: str, row: int, column: int) -> int:
    """Return the site (0 to 3 for R, Gr, Gb, B) of a pixel."""
    return PATTERNS.index(pattern) ^ (row % 2 * 2 + column % 2)


def get_site_positions(pattern: str) -> list[tuple[int, int]]:
    """Return the row and column of R, Gr, Gb and B within a cell.

    >>> get_site_positions("GRBG")
    [(0, 1), (0, 0), (1, 1), (1, 0)]
    """
    flat_indices = [PATTERNS.index(pattern) ^ site for site in range(4)]
    return [(index // 2, index % 2) for index in flat_indices]


def shift_pattern(pattern: str, top: int, left: int) -> str:
    """Return the pattern of a crop that starts at pixel (top, left)."""
    return PATTERNS[get_site_index(pattern, top, left)]


def transpose_pattern(pattern: str) -> str:
    """Return the pattern of the transposed mosaic."""
    return pattern[0] + pattern[2] + pattern[1] + pattern[3]


def pad_reflect(mosaic: Tensor, top_left: int, bottom: int, right: int) -> Tensor:
    """Pad (..., H, W) by reflection, which preserves the pattern.

    `top_left` pixels are added both above and to the left. Unlike in torch's `pad`, the padding
    may exceed the size of the mosaic.
    """
    for axis, end_padding in ((-2, bottom), (-1, right)):
        if top_left or end_padding:
            length = mosaic.shape[axis]
            period = 2 * length - 2
            index = torch.arange(-top_left, length + end_padding, device=mosaic.device) % period
            mosaic = mosaic.index_select(axis, torch.minimum(index, period - index))
    return mosaic


def get_centre_crop(size: Size, crop_size: int) -> tuple[int, int, int, int]:
    """Return top, left, height and width of a centre crop. Even offsets preserve the pattern."""
    height, width = (min(length, crop_size) for length in size)
    top = (size[0] - height) // 4 * 2
    left = (size[1] - width) // 4 * 2
    return top, left, height, width


def check_mosaic_size(height: int, width: int) -> None:
    """Raise a ValueError unless a mosaic of this size contains all four sites."""
    if height < 2 or width < 2:
        raise ValueError(f"a Bayer mosaic needs at least 2x2 pixels, got {width}x{height}")


def pack_mosaic(mosaic: Tensor, pattern: str) -> Tensor:
    """Split (..., 1, H, W) into R, Gr, Gb, B planes. An odd H or W is padded by reflection."""
    height, width = mosaic.shape[-2:]
    check_mosaic_size(height, width)
    mosaic = pad_reflect(mosaic, 0, height % 2, width % 2)
    return torch.cat([mosaic[..., y::2, x::2] for y, x in get_site_positions(pattern)], -3)


def unpack_planes(planes: Tensor, pattern: str, size: Size) -> Tensor:
    """Interleave R, Gr, Gb, B planes into a mosaic (..., 1, *size)."""
    mosaic = planes.new_empty((*planes.shape[:-3], 1, *size))
    for site, (y, x) in enumerate(get_site_positions(pattern)):
        row_count = (size[0] - y + 1) // 2
        column_count = (size[1] - x + 1) // 2
        mosaic[..., 0, y::2, x::2] = planes[..., site, :row_count, :column_count]
    return mosaic


def as_sites(values: Tensor) -> Tensor:
    """Convert (..., 1, h, w), RGB (..., 3, h, w) or per-site values to (..., 4, h, w)."""
    if values.shape[-3] == 3:
        return torch.cat([values[..., :2, :, :], values[..., 1:, :, :]], -3)
    return values.expand(*values.shape[:-3], 4, -1, -1)


def as_colours(values: Tensor) -> Tensor:
    """Convert per-site (..., 4, h, w) or RGB values to RGB, averaging the two greens."""
    if values.shape[-3] == 3:
        return values
    red, green_red, green_blue, blue = values.unbind(-3)
    return torch.stack([red, (green_red + green_blue) / 2, blue], -3)


def sample_mosaic(values: Tensor, pattern: str, size: Size) -> Tensor:
    """Select each pixel's CFA channel: (..., 3 or 4, H, W) -> (..., 1, H, W).

    Spatially constant values may have shape (..., 3 or 4, 1, 1).
    """
    values = values.expand(*values.shape[:-2], *size)
    channels = SITE_COLOURS if values.shape[-3] == 3 else range(4)
    mosaic = values.new_empty((*values.shape[:-3], 1, *size))
    for channel, (y, x) in zip(channels, get_site_positions(pattern), strict=True):
        mosaic[..., 0, y::2, x::2] = values[..., channel, y::2, x::2]
    return mosaic


def to_sparse_rgb(mosaic: Tensor, pattern: str) -> Tensor:
    """Convert (..., 1, H, W) to RGB, with 0 in the two channels that a pixel does not measure."""
    one_hot_colours = torch.eye(3, device=mosaic.device)[..., None, None]
    size = (mosaic.shape[-2], mosaic.shape[-1])
    channel_masks = sample_mosaic(one_hot_colours, pattern, size)[:, 0]
    return mosaic * channel_masks


def reflect_missing_sites(planes: Tensor, pattern: str | None, size: Size) -> Tensor:
    """Fill, in place, the sites of Bayer `planes` beyond an odd `size`, as `pack_mosaic` does."""
    for axis in (-2, -1):
        if pattern and size[axis] % 2:
            for site, position in enumerate(get_site_positions(pattern)):
                if position[axis]:
                    plane = planes[..., site, :, :]
                    plane.select(axis, -1).copy_(plane.select(axis, -2))
    return planes
