"""The kernel from RAW to sRGB. It works on tiles whose planes all fit the second-level cache.

A tile is one flat array with its planes end to end, so that a shifted plane is just an offset and
each step of a demosaic is one long vector loop.
"""

from typing import Any

import numpy as np
from numpy import float32, uint32, uint64

from isp.backends.cpu.kernels.common import (
    apply_colour_look,
    apply_lut,
    find_grid_interval,
    get_shoulder_constants,
    interpolate_grid_columns,
    interpolate_grid_row,
    reflect_index,
)
from isp.backends.cpu.numba_compat import compile_allocating, compile_kernel
from isp.stages import highlights
from isp.stages.stencil import (
    BLEND,
    CHOICE,
    MAGNITUDE,
    MIN_BLEND_COST,
    ROOT,
    ROOT_KNEE,
    SQUARE,
    blend_by_cost,
)
from isp.utils.types import Array, FloatArray, IntArray

TILE_ROWS, TILE_COLUMNS = 24, 128  # In cells.

# No multiply-add is fused before the demosaic, so that a near tie falls as it does in torch.
_apply_shoulder: Any = compile_kernel(highlights.apply_shoulder)
_blend_by_cost: Any = compile_kernel(blend_by_cost)


@compile_kernel
def _run_steps(tile: FloatArray, steps: IntArray, taps: IntArray, weights: FloatArray) -> None:
    """Run a stencil program, four taps at a time."""
    for operation, start, length, first_tap, last_tap in steps:
        output = tile[start : start + length]
        for tap in range(first_tap, last_tap, 4):
            a, b = tile[taps[tap] :], tile[taps[tap + 1] :]
            c, d = tile[taps[tap + 2] :], tile[taps[tap + 3] :]
            wa, wb, wc, wd = weights[tap : tap + 4]
            if operation == CHOICE:
                for i in range(length):
                    first_value, second_value = c[i], d[i]
                    output[i] = first_value if a[i] <= b[i] else second_value
            elif operation == BLEND:
                for i in range(length):
                    output[i] = _blend_by_cost(a[i], b[i], c[i], d[i], float32(MIN_BLEND_COST))
            elif tap > first_tap:
                for i in range(length):
                    output[i] = output[i] + wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
            elif wc == 0:
                for i in range(length):
                    output[i] = wa * a[i] + wb * b[i]
            else:
                for i in range(length):
                    output[i] = wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
        if operation == MAGNITUDE:
            for i in range(length):
                output[i] = abs(output[i])
        elif operation == ROOT:
            for i in range(length):
                output[i] /= np.sqrt(abs(output[i]) + float32(ROOT_KNEE))
        elif operation == SQUARE:
            for i in range(length):
                x = output[i]
                output[i] = x * (abs(x) + np.sqrt(x * x + float32(4 * ROOT_KNEE))) * float32(0.5)


@compile_kernel
def _load_tile(
    plane: FloatArray,
    slot: FloatArray,
    site: IntArray,
    cell_size: int,
    size: tuple[int, int],
    area: tuple[int, int, int, int],
    shading_columns: FloatArray,
    shading_transform: Array,
    gain: Any,
    ceiling: Any,
    steepness: Any,
) -> None:
    """Copy an area of a plane into a slot (rows, stride), balanced, and reflected at the edges."""
    top, bottom, left, right = area
    start, stop = max(left, 0), min(right, (size[1] - site[1] + cell_size - 1) // cell_size)
    for row in range(bottom - top):
        y = reflect_index((top + row) * cell_size + site[0], size[0])
        above, below, weight = find_grid_interval(shading_transform, 0, y, len(shading_columns))
        source = uint64(y // cell_size)
        for i in range(uint64(stop - start)):
            column = uint64(start) + i
            upper, lower = shading_columns[above, column], shading_columns[below, column]
            shading = upper + weight * (lower - upper)
            value = plane[source, column] * shading * gain
            limit = _apply_shoulder(value, shading * gain, ceiling, steepness)
            slot[row, uint64(start - left) + i] = min(value, limit)
        for begin, end in ((left, start), (stop, right)):
            for outside in range(begin, end):
                inside = reflect_index(outside * cell_size + site[1], size[1]) // cell_size
                slot[row, outside - left] = slot[row, max(inside - left, 0)]


@compile_allocating
def convert_rows(
    planes: FloatArray,
    image: Array,
    sites: IntArray,
    shading: FloatArray,
    shading_transform: Array,
    gains: FloatArray,
    shoulder: tuple[float, ...],
    matrix: FloatArray,
    sectors: FloatArray,
    local_tone: FloatArray,
    local_tone_transform: Array,
    lut: FloatArray,
    full_scale: float,
    schedule: tuple[IntArray, IntArray, FloatArray, IntArray, int, int],
    start_row: int,
    stop_row: int,
) -> None:
    """Fill the sRGB `image` (3, H, W) from a range of rows of Bayer or linear `planes`.

    `full_scale` is the image's largest integer, or 0 for floats. See `Schedule` for `schedule`.
    """
    steps, taps, weights, outputs, margin, slot_count = schedule
    height, width = size = image.shape[1:]
    cell_size = 2 if len(sites) == 4 else 1
    shading_columns = interpolate_grid_columns(shading, shading_transform, sites, cell_size, width)
    ceiling, steepness = get_shoulder_constants(gains, shoulder)
    scale, rounding = float32(max(full_scale, 1)), float32(0.5 if full_scale else 0)
    slots = np.zeros((slot_count, TILE_ROWS + 2 * margin, TILE_COLUMNS + 2 * margin), float32)
    tile_width = cell_size * TILE_COLUMNS
    rgb, indices = np.empty((3, tile_width), float32), np.empty(tile_width, uint32)
    has_look_or_tone = len(sectors) > 0 or (local_tone != 1).any()
    tone_width = width if has_look_or_tone else 0
    one_site = np.zeros_like(sites[:1])
    local_tone_columns = interpolate_grid_columns(
        local_tone, local_tone_transform, one_site, 1, tone_width
    )[0]
    ones, tone_line = np.ones(tile_width, float32), np.empty(tile_width, float32)

    for top in range(start_row, stop_row, TILE_ROWS):
        for left in range(0, planes.shape[2], TILE_COLUMNS):
            bottom = min(top + TILE_ROWS, stop_row)
            right = min(left + TILE_COLUMNS, planes.shape[2])
            area = (top - margin, bottom + margin, left - margin, right + margin)
            for plane in range(len(sites)):
                gain_arguments = (
                    shading_columns[plane],
                    shading_transform,
                    gains[sites[plane, 2]],
                    ceiling,
                    steepness,
                )
                _load_tile(
                    planes[plane],
                    slots[plane],
                    sites[plane],
                    cell_size,
                    size,
                    area,
                    *gain_arguments,
                )
            _run_steps(slots.ravel(), steps, taps, weights)

            pixel_count = min(right * cell_size, width) - left * cell_size
            for y in range(top * cell_size, min(bottom * cell_size, height)):
                row = y // cell_size - top + margin
                for colour in range(3):
                    _mix_row(
                        slots, outputs[y % cell_size], row, margin, matrix[colour], rgb[colour]
                    )
                if has_look_or_tone:
                    interpolate_grid_row(
                        local_tone_columns,
                        local_tone_transform,
                        y,
                        left * cell_size,
                        tone_line[:pixel_count],
                    )
                    apply_colour_look(rgb, ones[:pixel_count], sectors, tone_line)
                for colour in range(3):
                    line = rgb[colour]
                    apply_lut(lut, colour, line[:pixel_count], indices)
                    for i in range(uint64(pixel_count)):
                        image[colour, uint64(y), uint64(left * cell_size) + i] = (
                            line[i] * scale + rounding
                        )


@compile_kernel
def _mix_row(
    slots: FloatArray,
    outputs: IntArray,
    row: int,
    margin: int,
    weights: FloatArray,
    line: FloatArray,
) -> None:
    """Apply one row of the matrix, and interleave the even and odd columns into `line`."""
    from_red, from_green, from_blue = weights
    r, g, b = uint64(outputs[0, 0]), uint64(outputs[0, 1]), uint64(outputs[0, 2])
    y, start = uint64(row), uint64(margin)
    if len(outputs) == 1:
        for i in range(uint64(TILE_COLUMNS)):
            line[i] = (
                from_red * slots[r, y, i] + from_green * slots[g, y, i] + from_blue * slots[b, y, i]
            )
        return
    r2, g2, b2 = uint64(outputs[1, 0]), uint64(outputs[1, 1]), uint64(outputs[1, 2])
    for i in range(uint64(TILE_COLUMNS)):
        x = start + i
        even = from_red * slots[r, y, x] + from_green * slots[g, y, x] + from_blue * slots[b, y, x]
        odd = (
            from_red * slots[r2, y, x] + from_green * slots[g2, y, x] + from_blue * slots[b2, y, x]
        )
        line[uint64(2) * i], line[uint64(2) * i + uint64(1)] = even, odd
