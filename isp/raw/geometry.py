"""The size, crop, orientation and Bayer phase arithmetic of `Raw`."""

from torch import Tensor

from isp.core import cfa
from isp.core.image import Pixels
from isp.core.shot import UPRIGHT_TRANSFORMS, Shot
from isp.utils.types import Size


def get_image_size(pixels: Pixels) -> Size:
    """Return the height and width in pixels of a mosaic, linear RGB or packed planes."""
    cell_size = 2 if pixels.shape[-3] == 4 else 1
    return cell_size * pixels.shape[-2], cell_size * pixels.shape[-1]


def compute_pixel_aspect(sensor_aspect: float, shot: Shot) -> float:
    """Return a pixel's width divided by its height, after any transposition by `shot.axes`."""
    is_transposed = shot.axes is not None and shot.axes.flatten()[0] == 0
    return 1 / sensor_aspect if is_transposed else sensor_aspect


def check_crop(size: Size, top: int, left: int, height: int, width: int) -> None:
    """Raise a ValueError unless the rectangle is non-empty and inside an image of `size`."""
    image_height, image_width = size
    if not (0 <= top < top + height <= image_height and 0 <= left < left + width <= image_width):
        raise ValueError(
            f"the crop top={top}, left={left}, height={height}, width={width} does not lie "
            f"within the image of height {image_height} and width {image_width}"
        )


def crop_planes(
    planes: Tensor, pattern: str | None, top: int, left: int, height: int, width: int
) -> Tensor:
    """Return a rectangle, given in pixels: as planes if it covers whole cells, else as a mosaic.

    The result is a copy, since a view would keep the whole frame alive, and be pickled with it.
    """
    if pattern is None:
        return planes[..., top : top + height, left : left + width].clone()
    first_cell_row, row_offset = top // 2, top % 2
    first_cell_column, column_offset = left // 2, left % 2
    cell_rows = slice(first_cell_row, (top + height + 1) // 2)
    cell_columns = slice(first_cell_column, (left + width + 1) // 2)
    cells = planes[..., cell_rows, cell_columns]
    if row_offset == column_offset == height % 2 == width % 2 == 0:
        return cells.clone()
    mosaic = cfa.unpack_planes(cells, pattern, (row_offset + height, column_offset + width))
    return mosaic[..., row_offset:, column_offset:]


def compute_pattern_offset(source_pattern: str, target_pattern: str) -> tuple[int, int]:
    """Return the (top, left) offset, each 0 or 1, that turns one Bayer pattern into another."""
    # In an index into `PATTERNS`, bit 1 is the row phase and bit 0 is the column phase.
    phase_difference = cfa.PATTERNS.index(source_pattern) ^ cfa.PATTERNS.index(target_pattern)
    return divmod(phase_difference, 2)


def get_upright_transform(orientation: Tensor) -> tuple[bool, tuple[int, ...]]:
    """Return whether to transpose, and then which axes to flip, for a batch's EXIF orientation."""
    codes = orientation.unique().int().tolist()
    if len(codes) > 1:
        raise ValueError(f"the images of this batch have different orientations: {codes}")
    return UPRIGHT_TRANSFORMS[codes[0]]
