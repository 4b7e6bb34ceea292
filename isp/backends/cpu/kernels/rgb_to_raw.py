"""The kernel from sRGB to RAW. It computes only the colour that each pixel samples."""

from typing import Any

import numpy as np
from numpy import float32, uint32, uint64

from isp.backends.cpu.kernels.common import (
    NO_CEILING,
    apply_colour_look,
    apply_lut,
    find_grid_interval,
    get_shoulder_constants,
    interpolate_grid_columns,
    interpolate_grid_row,
    reflect_index,
)
from isp.backends.cpu.kernels.reconstruction import create_workspace, reconstruct_row
from isp.backends.cpu.numba_compat import compile_allocating, compile_fused, compile_kernel
from isp.stages import highlights
from isp.utils.types import Array, FloatArray, IntArray

_invert_shoulder: Any = compile_kernel(highlights.invert_shoulder)


@compile_fused
def _mix_codes(
    image: Array,
    y: int,
    dx: int,
    cell_size: int,
    lut: FloatArray,
    weights: FloatArray,
    line: FloatArray,
) -> None:
    """Look integer pixels up and mix them into one colour, without storing anything between."""
    green, blue = uint64(len(lut) // 2), uint64(len(lut) - 1)
    from_red, from_green, from_blue = weights[0], weights[1], weights[2]
    row, x, i = uint64(y), uint64(dx), uint64(0)
    while x < uint64(image.shape[2]):  # LLVM would unroll a `for`, and run out of registers.
        r, g, b = uint64(image[0, row, x]), uint64(image[1, row, x]), uint64(image[2, row, x])
        line[i] = from_red * lut[0, r] + from_green * lut[green, g] + from_blue * lut[blue, b]
        x, i = x + uint64(cell_size), i + uint64(1)


@compile_fused
def _linearise_row(
    image: Array, y: int, dx: int, cell_size: int, lut: FloatArray, rgb: FloatArray, indices: Array
) -> None:
    """Pass each colour of a row's pixels through its curve, into `rgb`."""
    if image.itemsize <= 2:
        green, blue = uint64(len(lut) // 2), uint64(len(lut) - 1)
        row, x, i = uint64(y), uint64(dx), uint64(0)
        while x < uint64(image.shape[2]):
            rgb[0, i] = lut[0, uint64(image[0, row, x])]
            rgb[1, i] = lut[green, uint64(image[1, row, x])]
            rgb[2, i] = lut[blue, uint64(image[2, row, x])]
            x, i = x + uint64(cell_size), i + uint64(1)
        return
    for colour in range(3):
        line = rgb[colour, : len(indices)]
        for j in range(uint64(len(line))):
            line[j] = image[colour, uint64(y), uint64(dx) + j * uint64(cell_size)]
        apply_lut(lut, colour, line, indices)


@compile_fused
def _mix_colours(rgb: FloatArray, weights: FloatArray, line: FloatArray) -> None:
    from_red, from_green, from_blue = weights
    for i in range(uint64(len(line))):
        line[i] = from_red * rgb[0, i] + from_green * rgb[1, i] + from_blue * rgb[2, i]


@compile_fused
def _invert_gains(
    line: FloatArray,
    above: FloatArray,
    below: FloatArray,
    weight: Any,
    gain: Any,
    ceiling: Any,
    steepness: Any,
    limits: tuple[Any, Any],
    output: FloatArray,
) -> None:
    """Undo the shoulder, the gain and the shading between two grid rows, then clip."""
    minimum, maximum = limits
    for i in range(uint64(len(line))):
        saturation = (above[i] + weight * (below[i] - above[i])) * gain
        value = line[i]
        if ceiling < NO_CEILING:
            value = max(value, _invert_shoulder(value, saturation, ceiling, steepness))
        output[i] = min(max(value / saturation, minimum), maximum)


@compile_allocating
def convert_rows(
    reversed_frame: Array,
    planes: FloatArray,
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
    window: tuple[int, int, int, int],
    peak: float,
    codes: Array,
    fade_lut: FloatArray,
    clip: bool,
    start_row: int,
    stop_row: int,
) -> None:
    """Fill a range of rows of Bayer or linear `planes` from a window of an sRGB image.

    Args:
        reversed_frame: (3, H, W) as blue, green and red. Such a view is never contiguous, so one
            specialisation of this kernel serves every memory layout.
        sites: Each plane's row and column within a cell, and its colour. See also `Plan`.
        window: Top, left, height and width.
        peak: The RAW value of a large white area in its lowest channel; 0 adds no light.
        codes: See `get_clipping_codes`.

    Sites beyond an odd size are left to `cfa.reflect_missing_sites`.
    """
    frame, (top, left, height, width) = reversed_frame[::-1], window
    image = frame[:, top : top + height, left : left + width]
    cell_size, column_count = 2 if len(sites) == 4 else 1, planes.shape[2]
    shading_columns = interpolate_grid_columns(shading, shading_transform, sites, cell_size, width)
    ceiling, steepness = get_shoulder_constants(gains, shoulder)
    limits = (float32(0), float32(1)) if clip else (float32(-np.inf), float32(np.inf))
    rgb, indices = np.empty((3, column_count), float32), np.empty(column_count, uint32)
    line, brightness = np.empty(column_count, float32), np.empty(column_count, float32)
    brightness_weights = (matrix[0] + matrix[1] + matrix[2]) / float32(3)
    has_look_or_tone = len(sectors) > 0 or (local_tone != 1).any()
    needs_colours = has_look_or_tone or image.itemsize > 2 or cell_size == 1
    local_tone_columns = interpolate_grid_columns(
        local_tone, local_tone_transform, sites, cell_size, width if has_look_or_tone else 0
    )
    ones = np.ones(column_count, float32)
    workspace = create_workspace(frame, width, codes)
    levels = (float32(peak) * max(gains[0], gains[1], gains[2]), gains, limits[1])

    for row in range(start_row, stop_row):
        for plane in range(len(sites)):
            dy, dx, colour = sites[plane, 0], sites[plane, 1], sites[plane, 2]
            y = reflect_index(row * cell_size + dy, height)
            pixel_count = (width - dx + cell_size - 1) // cell_size
            # Linear planes share their pixels.
            if needs_colours and (cell_size == 2 or plane == 0):
                _linearise_row(image, y, dx, cell_size, lut, rgb, indices[:pixel_count])
                if has_look_or_tone:
                    interpolate_grid_row(
                        local_tone_columns[plane], local_tone_transform, y, 0, line[:pixel_count]
                    )
                    for i in range(uint64(pixel_count)):
                        line[i] = float32(1) / line[i]
                    apply_colour_look(rgb, line[:pixel_count], sectors, ones)
            if needs_colours:
                _mix_colours(rgb, matrix[colour], line[:pixel_count])
            else:
                _mix_codes(image, y, dx, cell_size, lut, matrix[colour], line)
            if fade_lut.size:
                if needs_colours:
                    _mix_colours(rgb, brightness_weights, brightness[:pixel_count])
                else:
                    _mix_codes(image, y, dx, cell_size, lut, brightness_weights, brightness)
                apply_lut(fade_lut, colour, brightness[:pixel_count], indices)
                excess = max(gains[colour] - float32(1), float32(0))
                for i in range(uint64(pixel_count)):
                    line[i] += line[i] * brightness[i] * excess

            above, below, weight = find_grid_interval(
                shading_transform, 0, y, shading_columns.shape[1]
            )
            shading_rows = (shading_columns[plane, above], shading_columns[plane, below], weight)
            _invert_gains(
                line[:pixel_count],
                *shading_rows,
                gains[colour],
                ceiling,
                steepness,
                limits,
                planes[plane, row],
            )
        if peak:
            reconstruct_row(frame, window, planes, sites, row, levels, codes, workspace)
