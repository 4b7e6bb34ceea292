"""The kernel that renders the frames of a burst. See `RenderBurst` for its arguments."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

from isp.backends.cpu.kernels.common import SITES, find_grid_interval, interpolate_grid_columns
from isp.backends.cpu.numba_compat import compile_allocating, compile_fused
from isp.backends.formulas import reflect_coordinate
from isp.utils.types import Array, FloatArray

_SITES = SITES["RGGB"]
_UNSHIFTED_SITES = np.zeros((4, 3), np.int64)


_reflect_coordinate: Any = compile_fused(reflect_coordinate)


@compile_fused
def _add_four_runs(
    a: FloatArray, b: FloatArray, c: FloatArray, d: FloatArray, is_first: bool, output: FloatArray
) -> None:
    if is_first:
        for i in range(uint64(len(output))):
            output[i] = (a[i] + b[i]) + (c[i] + d[i])
    else:
        for i in range(uint64(len(output))):
            output[i] += (a[i] + b[i]) + (c[i] + d[i])


@compile_fused
def _sum_runs(values: FloatArray, start: int, step: int, count: int, output: FloatArray) -> None:
    """Add up `count` runs of `values`, which start `step` apart."""
    for n in range(0, count - 3, 4):
        offset = start + n * step
        last_two = values[offset + 2 * step :], values[offset + 3 * step :]
        _add_four_runs(
            values[offset:], values[offset + step :], last_two[0], last_two[1], n == 0, output
        )
    if count < 4:
        output[:] = 0
    for n in range(count - count % 4, count):
        run = values[start + n * step :]
        for i in range(uint64(len(output))):
            output[i] += run[i]


@compile_fused
def _accumulate_line(
    means: FloatArray,
    shape: tuple[int, int],
    start: tuple[Any, ...],
    scratch: FloatArray,
    output: FloatArray,
) -> None:
    """Add bilinear samples along a line to `output`; `start` is its x and y, and their steps."""
    x_weights, y_weights, indices = scratch[0], scratch[1], scratch[2].view(uint32)
    last_y, last_x = float32(shape[0] - 1), float32(shape[1] - 1)
    # Lookups cannot be vectorised, so all the other work has a loop of its own.
    for i in range(uint64(len(output))):
        x = max(_reflect_coordinate(start[0] + float32(int32(i)) * start[2], last_x), float32(0))
        y = max(_reflect_coordinate(start[1] + float32(int32(i)) * start[3], last_y), float32(0))
        column, row = int32(x), int32(y)
        x_weights[i], y_weights[i] = x - float32(column), y - float32(row)
        indices[i] = uint32(row * int32(shape[1]) + column)
    below = means[shape[1] :]
    for i in range(uint64(len(output))):
        offset, next_offset = uint64(indices[i]), uint64(indices[i]) + uint64(1)
        left = means[offset] + y_weights[i] * (below[offset] - means[offset])
        right = means[next_offset] + y_weights[i] * (below[next_offset] - means[next_offset])
        output[i] += left + x_weights[i] * (right - left)


@compile_allocating
def render_colours(
    scene: FloatArray,
    planes: FloatArray,
    matrices: FloatArray,
    shading: FloatArray,
    transforms: Array,
    scale: int,
    start_colour: int,
    stop_colour: int,
) -> None:
    """Fill the sites of a range of colours, in every frame of one burst."""
    height, width = scene.shape[1] - scale + 1, scene.shape[2] - scale + 1
    frame_count, _, row_count, column_count = planes.shape
    scene_transform, frame_transform = transforms[0], transforms[1]
    scene_shading = interpolate_grid_columns(shading, scene_transform, _UNSHIFTED_SITES, 1, width)
    # Linear RAW has one green.
    scene_shading[1] = (scene_shading[1] + scene_shading[2]) / float32(2)
    node_count = shading.shape[1]
    frame_shading = interpolate_grid_columns(shading, frame_transform, _SITES, 2, 2 * column_count)
    # A sample on the last row reads the one after it, with a weight of 0.
    means = np.empty((height + 1) * width + 1, float32)
    means[height * width :] = 0
    sums, scratch = np.empty(scene.shape[2], float32), np.empty((4, column_count), float32)
    sample_weight = float32(1 / (scale * scale * matrices.shape[1]))

    for colour in range(start_colour, stop_colour):
        site = colour + colour // 2
        values, colour_shading = scene[colour].ravel(), scene_shading[site]
        for y in range(height):
            line = means[y * width : (y + 1) * width]
            _sum_runs(values, y * len(sums), len(sums), scale, sums)
            _sum_runs(sums, 0, 1, scale, line)
            above, below, weight = find_grid_interval(scene_transform, 0, y, node_count)
            _multiply_shading(colour_shading[above], colour_shading[below], weight, line)
        for plane in range(site, site + 1 + (colour == 1)):
            dy, dx = _SITES[plane, 0], _SITES[plane, 1]
            for frame in range(frame_count):
                for row in range(row_count):
                    y, line = 2 * row + dy, planes[frame, plane, row]
                    line[:] = 0
                    for time_step in range(matrices.shape[1]):
                        matrix = matrices[frame, time_step]
                        x0 = matrix[0, 0] * float32(dx) + matrix[0, 1] * float32(y) + matrix[0, 2]
                        y0 = matrix[1, 0] * float32(dx) + matrix[1, 1] * float32(y) + matrix[1, 2]
                        start = x0, y0, matrix[0, 0] + matrix[0, 0], matrix[1, 0] + matrix[1, 0]
                        _accumulate_line(means, (height, width), start, scratch, line)
                    above, below, weight = find_grid_interval(frame_transform, 0, y, node_count)
                    upper, lower = frame_shading[plane, above], frame_shading[plane, below]
                    _divide_shading(upper, lower, weight, sample_weight, line)


@compile_fused
def _multiply_shading(above: FloatArray, below: FloatArray, weight: Any, line: FloatArray) -> None:
    for i in range(uint64(len(line))):
        line[i] *= above[i] + weight * (below[i] - above[i])


@compile_fused
def _divide_shading(
    above: FloatArray, below: FloatArray, weight: Any, factor: Any, line: FloatArray
) -> None:
    for i in range(uint64(len(line))):
        line[i] = min(line[i] * factor / (above[i] + weight * (below[i] - above[i])), float32(1))
