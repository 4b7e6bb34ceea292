"""The kernels that render the frames of a burst, and their launcher. See `RenderBurst`."""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from isp.backends.cuda.conversion import sample_grid
from isp.backends.cuda.triton_compat import DEVICE_TYPE
from isp.backends.dispatch import Launcher
from isp.backends.operations import RenderBurst, UnsupportedError
from isp.backends.requirements import check_float32, check_input, check_parameters
from isp.backends.transfer import upload_arrays

BLOCK_LENGTH = 256


@triton.jit
def _reflect_coordinate(coordinate: tl.tensor, last: tl.tensor) -> tl.tensor:
    """Like `formulas.reflect_coordinate`, whose built-in `abs` Triton lacks."""
    return last - tl.abs(last - tl.abs(coordinate))


@triton.jit
def _locate_block(row_count: tl.tensor, column_count: tl.tensor, length: tl.constexpr) -> tl.tuple:
    """Return the index of a program's plane, and its rows and columns. The last row may overrun."""
    block_count = (row_count * column_count + length - 1) // length
    positions = tl.program_id(0) % block_count * length + tl.arange(0, length)
    plane_index = (tl.program_id(0) // block_count).to(tl.int64)
    return plane_index, positions // column_count, positions % column_count


@triton.jit
def _sample_shading(
    grid: tl.tensor, grid_size: tl.tuple, transform: tl.tensor, y: tl.tensor, x: tl.tensor
) -> tl.tensor:
    grid_y = tl.load(transform) + tl.load(transform + 1) * y
    return sample_grid(grid, grid_size, grid_y, tl.load(transform + 2) + tl.load(transform + 3) * x)


@triton.jit(do_not_specialize=["height", "width", "grid_rows", "grid_columns"])
def average_squares(
    scenes: tl.tensor,
    means: tl.tensor,
    transforms: tl.tensor,
    shading: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    grid_rows: tl.int32,
    grid_columns: tl.int32,
    scale: tl.constexpr,
    block_length: tl.constexpr,
) -> None:
    """Fill `means` (bursts, 3, height, width) with the mean of each square, times its shading."""
    plane_index, y, x = _locate_block(height, width, block_length)
    stride = width + scale - 1
    corners = scenes + plane_index * (height + scale - 1) * stride + (y * stride + x)
    total = tl.zeros((block_length,), tl.float32)
    for row in range(scale):
        for column in tl.static_range(scale):
            total += tl.load(corners + (row * stride + column), y < height, other=0.0)

    # Linear RAW has one green. For red and blue, both sites are the same.
    burst, colour = plane_index // 3, plane_index % 3
    grid_size, transform = (grid_rows, grid_columns), transforms + 8 * burst
    first_grid = shading + (4 * burst + colour + colour // 2) * grid_rows * grid_columns
    second_grid = first_grid + colour % 2 * grid_rows * grid_columns
    gain = _sample_shading(first_grid, grid_size, transform, y, x)
    gain += _sample_shading(second_grid, grid_size, transform, y, x)
    destination = means + plane_index * height * width + (y * width + x)
    tl.store(destination, total * gain * (0.5 / (scale * scale)), y < height)


@triton.jit(
    do_not_specialize=[
        "height",
        "width",
        "grid_rows",
        "grid_columns",
        "row_count",
        "column_count",
        "frame_count",
        "step_count",
    ]
)
def sample_frames(
    means: tl.tensor,
    planes: tl.tensor,
    matrices: tl.tensor,
    transforms: tl.tensor,
    shading: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    grid_rows: tl.int32,
    grid_columns: tl.int32,
    row_count: tl.int32,
    column_count: tl.int32,
    frame_count: tl.int32,
    step_count: tl.int32,
    block_length: tl.constexpr,
) -> None:
    """Fill `planes` (bursts, frames, 4, row_count, column_count) from `average_squares`."""
    plane_index, rows, columns = _locate_block(row_count, column_count, block_length)
    frame, site = plane_index // 4, (plane_index % 4).to(tl.int32)
    burst = frame // frame_count
    y, x = 2 * rows + site // 2, 2 * columns + site % 2
    source = means + (3 * burst + (site + 1) // 2) * height * width
    total = tl.zeros((block_length,), tl.float32)
    step = 0
    while step < step_count:
        matrix = matrices + 6 * (frame * step_count + step)
        source_x = tl.load(matrix) * x + (tl.load(matrix + 1) * y + tl.load(matrix + 2))
        source_y = tl.load(matrix + 3) * x + (tl.load(matrix + 4) * y + tl.load(matrix + 5))
        source_x = _reflect_coordinate(source_x, width - 1.0)
        source_y = _reflect_coordinate(source_y, height - 1.0)
        total += sample_grid(source, (height, width), source_y, source_x)
        step += 1
    grid = shading + (4 * burst + site) * grid_rows * grid_columns
    gain = _sample_shading(grid, (grid_rows, grid_columns), transforms + 8 * burst + 4, y, x)
    destination = planes + plane_index * row_count * column_count + (rows * column_count + columns)
    tl.store(destination, tl.minimum(total / (gain * step_count), 1.0), rows < row_count)


def prepare_burst(operation: RenderBurst) -> Launcher:
    """Return the launcher of `average_squares` and `sample_frames`."""
    scenes, shading = operation.source, operation.shading
    check_float32(scenes, DEVICE_TYPE)
    if shading.device == scenes.device:
        check_input(shading, DEVICE_TYPE)
    else:
        check_parameters(shading)
    if scenes.shape[-2:].numel() >= 2**30:
        raise UnsupportedError("offsets within an image do not fit 32 bits")
    return partial(_launch_kernels, operation)


def _launch_kernels(operation: RenderBurst) -> Tensor:
    scenes, shading, scale = operation.source.contiguous(), operation.shading, operation.scale
    burst_count, frame_count, step_count = operation.matrices.shape[:3]
    arrays = [operation.grid_transforms, operation.matrices]
    if shading.is_cpu:
        arrays.append(shading.numpy(force=True))
    buffer = upload_arrays([array.reshape(-1) for array in arrays], scenes.device)
    transforms, matrices, *uploaded = buffer.split([array.size for array in arrays])
    grids = uploaded[0] if uploaded else shading.float().contiguous()

    height, width = (length - scale + 1 for length in scenes.shape[-2:])
    row_count, column_count = (length // 2 for length in operation.size)
    means = scenes.new_empty((burst_count, 3, height, width))
    planes = scenes.new_empty((burst_count, frame_count, 4, row_count, column_count))
    common_arguments = (transforms, grids, height, width, *shading.shape[-2:])
    counts = (row_count, column_count, frame_count, step_count)
    with torch.cuda.device_of(scenes):
        grid = (_count_blocks(means),)
        average_squares[grid](scenes, means, *common_arguments, scale, BLOCK_LENGTH)
        grid = (_count_blocks(planes),)
        sample_frames[grid](means, planes, matrices, *common_arguments, *counts, BLOCK_LENGTH)
    return planes


def _count_blocks(planes: Tensor) -> int:
    return planes.shape[:-2].numel() * -(-planes.shape[-2:].numel() // BLOCK_LENGTH)
