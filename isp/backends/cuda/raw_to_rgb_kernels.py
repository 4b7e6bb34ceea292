"""The kernels from RAW to sRGB and of its backward pass; see `isp.backends.cuda.schedule`.

One program computes one block of the cells of one image, row by row, padding included.

Arguments that the kernels share:
    scratch: (images, slots, rows + 2 * margin, columns + 2 * margin).
    height: Of an image, in pixels. Likewise `width`.
    buffer: The uploaded `ParameterBuffer`.
    layout: The index of red in a cell, row by row, or -1 for linear RAW; the margin, in cells; the
        slot count; and the cell count of a block.
"""

import triton
import triton.language as tl

from isp.backends.cuda.conversion import apply_lut
from isp.backends.cuda.development import apply_gains, backpropagate_linear_rgb, compute_linear_rgb
from isp.backends.cuda.kernels import CURVE_INDEX, HEADER_LENGTH
from isp.backends.cuda.stencil import run_segment

# Specialising on sizes would compile again for each.
_SIZES = ["height", "width", "grid_rows", "grid_columns"]


@triton.jit
def _locate_block(
    scratch: tl.tensor, height: tl.tensor, width: tl.tensor, layout: tl.constexpr
) -> tl.tuple:
    """Return the image's index, the `cells` of `run_segment`, and their rows and columns."""
    cell_size: tl.constexpr = 1 if layout[0] < 0 else 2
    stride = (width + cell_size - 1) // cell_size + 2 * layout[1]
    length = ((height + cell_size - 1) // cell_size + 2 * layout[1]) * stride
    block_count = (length + layout[3] - 1) // layout[3]
    image_index = (tl.program_id(0) // block_count).to(tl.int64)
    positions = tl.program_id(0) % block_count * layout[3] + tl.arange(0, layout[3])
    cells = (scratch + image_index * layout[2] * length, positions, stride, length)
    return image_index, cells, positions // stride - layout[1], positions % stride - layout[1]


@triton.jit
def _reflect_pixel(pixel: tl.tensor, length: tl.tensor) -> tl.tensor:
    period = tl.maximum(2 * length - 2, 1)
    remainder = tl.abs(pixel) % period
    return tl.minimum(remainder, period - remainder)


@triton.jit
def _balance_plane(
    planes: tl.tensor,
    block: tl.tuple,
    parameters: tl.tuple,
    plane: tl.constexpr,
    red_position: tl.constexpr,
    features: tl.constexpr,
) -> tl.tuple:
    """Return `apply_gains` of a plane, and its offsets. Cells beyond the image are reflected.

    Args:
        block: The image's index, the cells' rows and columns, and the image's height and width.
    """
    image_index, rows, columns, height, width = block
    cell_size: tl.constexpr = 1 if red_position < 0 else 2
    y = _reflect_pixel(rows * cell_size + (red_position ^ plane) // 2 % cell_size, height)
    x = _reflect_pixel(columns * cell_size + (red_position ^ plane) % cell_size, width)
    column_count = (width + cell_size - 1) // cell_size
    plane_length = (height + cell_size - 1) // cell_size * column_count
    start = (image_index * (2 + cell_size) + plane) * plane_length
    value = tl.load(planes + start + (y // cell_size * column_count + x // cell_size))
    return apply_gains(value, parameters, y, x, plane, cell_size == 2, features), start


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=["planes"])
def balance_planes(
    scratch: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    planes: tl.tensor,
    buffer: tl.tensor,
    grid_rows: tl.int32,
    grid_columns: tl.int32,
    features: tl.constexpr,
    segment: tl.constexpr,
    layout: tl.constexpr,
) -> None:
    """Run the first pass on contiguous `planes`. The grid is that of the shading."""
    image_index, cells, rows, columns = _locate_block(scratch, height, width, layout)
    block = (image_index, rows, columns, height, width)
    parameters = (buffer, buffer + image_index * HEADER_LENGTH, (grid_rows, grid_columns))
    values = ()  # type: tl.tuple
    for plane in tl.static_range(3 if layout[0] < 0 else 4):
        values += (_balance_plane(planes, block, parameters, plane, layout[0], features)[0][0],)
    run_segment(segment, values, cells)


@triton.jit(do_not_specialize=_SIZES[:2])
def run_pass(
    scratch: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    segment: tl.constexpr,
    layout: tl.constexpr,
) -> None:
    """Run a pass that only reads and writes slots."""
    run_segment(segment, (), _locate_block(scratch, height, width, layout)[1])


@triton.jit
def _join_sites(values: tl.tuple, colour: tl.constexpr, red_position: tl.constexpr) -> tl.tensor:
    """Arrange one colour of every site as (cells, row in the cell, column in the cell)."""
    if red_position < 0:
        result = values[colour][:, None, None]
    else:
        pixels = ()  # type: tl.tuple
        for position in tl.static_range(4):
            pixels += (values[3 * (red_position ^ position) + colour],)
        result = tl.join(tl.join(pixels[0], pixels[2]), tl.join(pixels[1], pixels[3]))
    return result


@triton.jit
def _split_sites(rgb: tl.tuple, red_position: tl.constexpr) -> tl.tuple:
    """Undo `_join_sites` for all the colours."""
    values = ()  # type: tl.tuple
    if red_position < 0:
        for colour in tl.static_range(3):
            values += (tl.reshape(rgb[colour], (rgb[colour].shape[0],)),)
    else:
        pixels = ()  # type: tl.tuple
        for colour in tl.static_range(3):
            left, right = tl.split(rgb[colour])
            top_left, bottom_left = tl.split(left)
            top_right, bottom_right = tl.split(right)
            pixels += (top_left, top_right, bottom_left, bottom_right)
        for index in tl.static_range(12):
            values += (pixels[4 * (index % 3) + (red_position ^ (index // 3))],)
    return values


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=["image"])
def develop_colours(
    scratch: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    image: tl.tensor,
    luts: tl.tensor,
    buffer: tl.tensor,
    grid_rows: tl.int32,
    grid_columns: tl.int32,
    lut_shape: tl.constexpr,
    features: tl.constexpr,
    colours: tl.constexpr,
    backward_segment: tl.constexpr,
    layout: tl.constexpr,
) -> None:
    """Finish the demosaic, and apply the later stages or their derivative.

    Args:
        image: Contiguous (images, 3, height, width) sRGB to write. With `backward_segment`, its
            gradient to read.
        luts: The tables of the curves; with `backward_segment`, of their slopes.
        grid_rows: Of the local tone. Likewise `grid_columns`.
        lut_shape: The channel count and the length of one image's table.
        backward_segment: Takes the gradients of `colours`. None runs the forward direction.
    """
    image_index, cells, rows, columns = _locate_block(scratch, height, width, layout)
    cell_size: tl.constexpr = 1 if layout[0] < 0 else 2
    y = rows[:, None, None] * cell_size + tl.arange(0, cell_size)[None, :, None]
    x = columns[:, None, None] * cell_size + tl.arange(0, cell_size)[None, None, :]
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    header = buffer + image_index * HEADER_LENGTH
    parameters = (buffer, header, (grid_rows, grid_columns))
    luts += tl.load(header + CURVE_INDEX).to(tl.int64) * (lut_shape[0] * lut_shape[1])

    values = run_segment(colours, (), cells)
    rgb = ()  # type: tl.tuple
    for colour in tl.static_range(3):
        rgb += (_join_sites(values, colour, layout[0]),)
    linear, mixed = compute_linear_rgb(rgb, parameters, y, x, features)

    gradient = ()  # type: tl.tuple
    for colour in tl.static_range(3):
        pixels = image + (image_index * 3 + colour) * height * width + (y * width + x)
        value = linear[colour]
        entry = apply_lut(luts + colour % lut_shape[0] * lut_shape[1], value)
        if image.dtype.element_ty.is_int():
            entry = entry * (2**image.dtype.element_ty.int_bitwidth - 1) + 0.5
        else:  # A gradient scaler relies on NaN to detect overflow.
            entry = tl.where(value == value, entry, value)
        if backward_segment is None:
            tl.store(pixels, entry, is_inside)
        else:
            product = tl.load(pixels, is_inside, other=0.0) * entry
            gradient += (tl.where((value < 0) | (value > 1) | ~is_inside, 0.0, product),)
    if backward_segment is not None:
        gradient = backpropagate_linear_rgb(gradient, mixed, parameters, y, x, features)
        run_segment(backward_segment, _split_sites(gradient, layout[0]), cells)


@triton.jit
def _locate_reflection(
    pixel: tl.tensor, length: tl.tensor, index: tl.tensor, margin: tl.constexpr
) -> tl.tuple:
    """Return the padded cell of the `index`-th reflection of a pixel, and whether it exists."""
    is_mirrored = tl.broadcast_to(index % 2, pixel.shape) != 0
    padded = 2 * margin + index * (length - 1) + tl.where(is_mirrored, length - 1 - pixel, pixel)
    is_repeated = is_mirrored & ((pixel == 0) | (pixel == length - 1))
    is_padded = (padded >= 0) & (padded < length + length % 2 + 4 * margin)
    return padded // 2, is_padded & ~is_repeated & (pixel < length)


@triton.jit
def _sum_reflections(
    slot: tl.tensor, stride: tl.tensor, pixels: tl.tuple, margin: tl.constexpr
) -> tl.tensor:
    """Sum a slot over the cells that repeat each Bayer pixel. `pixels` is (y, x, height, width)."""
    y, x, height, width = pixels
    row_limit, column_limit = 2 * margin // (height - 1) + 1, 2 * margin // (width - 1) + 1
    total = tl.zeros(y.shape, tl.float32)
    row_index = -row_limit
    while row_index <= row_limit:
        row, has_row = _locate_reflection(y, height, row_index, margin)
        column_index = -column_limit
        while column_index <= column_limit:
            column, has_column = _locate_reflection(x, width, column_index, margin)
            total += tl.load(slot + (row * stride + column), has_row & has_column, other=0.0)
            column_index += 1
        row_index += 1
    return total


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=["planes"])
def gather_gradients(
    scratch: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    gradient: tl.tensor,
    planes: tl.tensor,
    buffer: tl.tensor,
    grid_rows: tl.int32,
    grid_columns: tl.int32,
    features: tl.constexpr,
    gradient_slots: tl.constexpr,
    layout: tl.constexpr,
) -> None:
    """Write the `gradient` of `planes`: the derivative of `balance_planes`."""
    image_index, cells, rows, columns = _locate_block(scratch, height, width, layout)
    slots, positions, stride, length = cells
    column_count = stride - 2 * layout[1]
    is_inside = (rows >= 0) & (rows < length // stride - 2 * layout[1])
    is_inside &= (columns >= 0) & (columns < column_count)
    block = (image_index, rows, columns, height, width)
    parameters = (buffer, buffer + image_index * HEADER_LENGTH, (grid_rows, grid_columns))
    for plane in tl.static_range(len(gradient_slots)):
        slot = slots + gradient_slots[plane] * length
        if layout[0] < 0:
            total = tl.load(slot + positions, is_inside, other=0.0)
        else:
            y, x = 2 * rows + (layout[0] ^ plane) // 2, 2 * columns + (layout[0] ^ plane) % 2
            total = _sum_reflections(slot, stride, (y, x, height, width), layout[1])
        balanced, start = _balance_plane(planes, block, parameters, plane, layout[0], features)
        tl.store(gradient + start + (rows * column_count + columns), total * balanced[1], is_inside)
