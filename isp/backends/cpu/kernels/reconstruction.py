"""Highlight reconstruction, in place on finished rows; see `isp.stages.reconstruction`.

Few pixels are bright, so the cost is in finding them. The loops over whole rows therefore run on
the image's memory as it lies, where they vectorise for planar, interleaved and flipped images
alike. With interleaved channels they also compute values between the pixels, which are harmless.

The pointers stay inside the image because rows are clamped, columns are limited to the frame, and
`pack_rows` makes the pixel stride a small whole number of values. The workspace has `_LENGTH` spare
columns on each side, which cover the margin and the search for the end of a run.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import float32, int32, uint8, uint64

from isp.backends.cpu.numba_compat import (
    compile_allocating,
    compile_fused,
    compile_kernel,
    get_pointer,
)
from isp.stages import reconstruction
from isp.stages.reconstruction import (
    BRIGHTNESS_RAMP,
    CLIPPING_RAMP,
    INTERIOR_RAMP,
    MARGIN,
    NOISE_FRACTION,
)
from isp.utils.types import Array, FloatArray, IntArray

_MAX_PIXEL_STRIDE = 4  # In values, as in RGBA.
_LENGTH = 2 * MARGIN + 2  # Of the neighbourhood, in pixels.
_FLOAT_UNIT = float32(2**26)  # The sums are integers, so they do not depend on the first row.

_compute_ramp: Any = compile_fused(reconstruction.compute_ramp)
_compute_excess: Any = compile_fused(reconstruction.compute_excess)
_add_light: Any = compile_fused(reconstruction.add_light)


def pack_rows(image: Array) -> Array:
    """Return `image` (..., W), copied if its pixels are too far apart to scan its memory."""
    step, remainder = divmod(abs(image.strides[-1]), image.itemsize)
    return image if 0 < step <= _MAX_PIXEL_STRIDE and not remainder else image.copy()


@cache
def get_clipping_codes(dtype: np.dtype[Any]) -> Array:
    """Return, as pixels: where clipping starts, white, and the lowest channel of a bright pixel."""
    codes = np.array([CLIPPING_RAMP[0], 1, 3 * BRIGHTNESS_RAMP[0] - 2])
    return (codes if dtype.kind == "f" else np.rint(codes * np.iinfo(dtype).max)).astype(dtype)


@compile_allocating
def create_workspace(frame: Array, width: int, codes: Array) -> Any:
    """Return the scratch arrays for a window of `frame` (3, H, W).

    They are: each column's clipping, summed over the neighbourhood's rows; the row that those sums
    belong to; the flags of bright values, in words; prefix sums over cells; and five maps.
    """
    column_count = width + 2 * _LENGTH
    length = column_count * abs(frame.strides[2]) // frame.itemsize
    # An integer type can sum a column of its own values, and the narrowest type is the fastest.
    if isinstance(codes[0], float32):  # type: ignore[misc]
        sums: Array = np.empty(3 * length, int32)
    else:
        sums = np.empty(3 * length, codes.dtype)
    return (
        sums,
        np.full(1, -2 * _LENGTH),
        np.zeros(length // 8, uint64),
        np.empty((3, column_count), int32),
        np.empty((5, column_count), float32),
    )


@compile_kernel
def _clamp(x: Any, minimum: Any, maximum: Any) -> Any:
    return min(max(float32(x), float32(minimum)), float32(maximum))


@compile_kernel
def _measure_value(value: Any, threshold: Any, full_scale: Any) -> Any:
    amount = min(max(value, threshold), full_scale) - threshold
    if isinstance(value, float32):  # type: ignore[misc]
        return int32(amount * _FLOAT_UNIT)
    return int32(amount)


@compile_kernel
def _locate_row(frame: Array, colour: int, y: int, columns: Any) -> Any:
    """Point to whichever of a channel's `columns` (start, stop) is first in memory."""
    strides, (start, stop) = frame.strides, columns
    offset = colour * strides[0] + min(max(y, 0), frame.shape[1] - 1) * strides[1]
    offset += (start if strides[2] > 0 else stop - 1) * strides[2]
    return get_pointer(frame, offset)  # type: ignore[call-arg]


@compile_kernel
def _count_values(frame: Array, columns: Any) -> Any:
    """Return how many values lie in memory from a channel's first to its last of `columns`."""
    return uint64((columns[1] - 1 - columns[0]) * (abs(frame.strides[2]) // frame.itemsize) + 1)


@compile_fused
def _flag_bright_values(frame: Array, rows: Any, columns: Any, codes: Array, words: Array) -> Any:
    """Flag each column in which one of two `rows` may be bright; return nonzero if one is."""
    r0, r1 = _locate_row(frame, 0, rows[0], columns), _locate_row(frame, 0, rows[1], columns)
    g0, g1 = _locate_row(frame, 1, rows[0], columns), _locate_row(frame, 1, rows[1], columns)
    b0, b1 = _locate_row(frame, 2, rows[0], columns), _locate_row(frame, 2, rows[1], columns)
    flags, lowest, found = words.view(uint8), codes[2], uint64(0)
    limit = codes.dtype.type(2 * (codes[1] - lowest))
    for i in range(_count_values(frame, columns)):
        r, g, b = max(r0[i], r1[i], lowest), max(g0[i], g1[i], lowest), max(b0[i], b1[i], lowest)
        # Counted from `lowest`, the sum fits the pixels' own type, which keeps the vectors wide.
        flags[i] = codes.dtype.type(r + g + b - 3 * lowest) > limit
    for i in range(uint64(len(words))):
        found |= words[i]
    return found


@compile_kernel
def _advance_sums(frame: Array, y: int, columns: Any, codes: Array, workspace: Any) -> Any:
    """Sum the clipping of `columns` around the cells at row `y`; return each colour's offset."""
    sums, summed_row = workspace[0], workspace[1]
    threshold, full_scale, channel_stride = codes[0], codes[1], frame.strides[0]
    is_interleaved = abs(channel_stride) == frame.itemsize
    length, distance, stop_row = len(sums) // 3, y - summed_row[0], y + MARGIN + 2
    summed_row[0], count = y, _count_values(frame, columns) + uint64(2 if is_interleaved else 0)
    for segment in range(1 if is_interleaved else 3):
        colour = 2 if is_interleaved and channel_stride < 0 else segment
        totals = sums[segment * length : (segment + 1) * length]
        if 0 <= distance < _LENGTH // 2:
            for row in range(stop_row - distance, stop_row):
                entering = _locate_row(frame, colour, row, columns)
                leaving = _locate_row(frame, colour, row - _LENGTH, columns)
                for i in range(count):
                    added = _measure_value(entering[i], threshold, full_scale)
                    totals[i] += added - _measure_value(leaving[i], threshold, full_scale)
            continue
        for i in range(uint64(length)):
            totals[i] = 0
        for row in range(stop_row - _LENGTH, stop_row):
            entering = _locate_row(frame, colour, row, columns)
            for i in range(count):
                totals[i] += _measure_value(entering[i], threshold, full_scale)
    if not is_interleaved:
        return 0, length, 2 * length
    return (0, 1, 2) if channel_stride > 0 else (2, 1, 0)


@compile_fused
def _compute_maps(
    x: int, count: int, step: int, columns: Any, offsets: Any, codes: Array, workspace: Any
) -> bool:
    """Compute the excesses and the interior of `count` cells from column `x`; False if all zero."""
    sums, prefixes, maps = workspace[0], workspace[3], workspace[4]
    red_sums, green_sums, blue_sums = sums[offsets[0] :], sums[offsets[1] :], sums[offsets[2] :]
    index = (x - MARGIN - (columns[0] if step > 0 else columns[1] - 1)) * step
    last_index = (columns[1] - 1 - columns[0]) * abs(step)
    red = green = blue = prefixes[0, 0] = prefixes[1, 0] = prefixes[2, 0] = 0
    for i in range(uint64(1), uint64(count + MARGIN + 1)):
        left = uint64(min(max(index, 0), last_index))
        right = uint64(min(max(index + step, 0), last_index))
        red += int(red_sums[left]) + int(red_sums[right])
        green += int(green_sums[left]) + int(green_sums[right])
        blue += int(blue_sums[left]) + int(blue_sums[right])
        prefixes[0, i], prefixes[1, i], prefixes[2, i], index = red, green, blue, index + 2 * step
    scale = float32(1 / (_LENGTH**2 * _measure_value(codes[1], codes[0], codes[1])))
    if max(red, green, blue) * scale <= NOISE_FRACTION:
        return False
    for i in range(uint64(count)):
        j = i + uint64(MARGIN + 1)  # The prefix sums may have wrapped, but not their difference.
        r = float32(int32(prefixes[0, j] - prefixes[0, i])) * scale
        g = float32(int32(prefixes[1, j] - prefixes[1, i])) * scale
        b = float32(int32(prefixes[2, j] - prefixes[2, i])) * scale
        lowest, highest = min(r, g, b), max(r, g, b)
        maps[0, i] = _compute_excess(r, lowest, highest, NOISE_FRACTION, _clamp)
        maps[1, i] = _compute_excess(g, lowest, highest, NOISE_FRACTION, _clamp)
        maps[2, i] = _compute_excess(b, lowest, highest, NOISE_FRACTION, _clamp)
        maps[3, i] = _compute_ramp(lowest, INTERIOR_RAMP[0], INTERIOR_RAMP[1], _clamp)
    return True


@compile_fused
def _light_cells(
    image: Array, planes: FloatArray, sites: IntArray, cells: Any, levels: Any, maps: FloatArray
) -> None:
    """Apply `maps` to `cells`, which are a row of `planes`, and their first column and count."""
    (row, first, count), (peak, gains, maximum, brightness_scale) = cells, levels
    cell_size, totals = 2 if len(sites) == 4 else 1, maps[4]
    if cell_size == 1:
        first, count = 2 * first, 2 * count
        for index in range(4):
            for column in range(count - 1, 0, -1):
                maps[index, column] = maps[index, column // 2]
    for plane in range(len(sites)):
        colour, x = sites[plane, 2], first * cell_size + sites[plane, 1]
        y = uint64(min(row * cell_size + sites[plane, 0], image.shape[1] - 1))
        length = uint64(min(count, (image.shape[2] - x + cell_size - 1) >> (cell_size - 1)))
        if cell_size == 2 or plane == 0:
            for i in range(length):
                j = uint64(x) + i * uint64(cell_size)
                totals[i] = image[0, y, j] + image[1, y, j] + image[2, y, j]
        line, excesses, interiors = planes[plane, row, first:], maps[colour], maps[3]
        level, (start, stop) = peak / gains[colour], BRIGHTNESS_RAMP
        for i in range(length):
            weight = _compute_ramp(totals[i] * brightness_scale, start, stop, _clamp)
            value = _add_light(line[i], level, weight, excesses[i], interiors[i], _clamp)
            line[i] = min(float32(value), maximum)


@compile_fused
def reconstruct_row(
    frame: Array,
    window: tuple[int, ...],
    planes: FloatArray,
    sites: IntArray,
    row: int,
    levels: Any,
    codes: Array,
    workspace: Any,
) -> None:
    """Add the lost light to one row of `planes`.

    Args:
        frame: The sRGB image (3, H, W), from `pack_rows`.
        window: The top, left, height and width of the part that `planes` shows.
        levels: The light of a large white area, the gains, and the largest value to store.
        codes: From `get_clipping_codes`.
    """
    top, left, height, width = window
    cell_size, words = 2 if len(sites) == 4 else 1, workspace[2]
    y = row * cell_size
    rows = (top + y, top + y + cell_size - 1)
    if not _flag_bright_values(frame, rows, (left, left + width), codes, words):
        return
    columns = (max(left - MARGIN, 0), min(left + width + MARGIN + 1, frame.shape[2]))
    offsets = _advance_sums(frame, top + y // 2 * 2, columns, codes, workspace)
    image, step = (
        frame[:, top : top + height, left : left + width],
        frame.strides[2] // frame.itemsize,
    )
    all_levels = (levels[0], levels[1], levels[2], float32(1 / (3 * codes[1])))
    max_gap = 2 * abs(step)  # In words. A shorter gap costs less than another run of cells.
    word, word_count = 0, len(words) - max_gap
    while word < word_count:
        if not words[uint64(word)]:
            word += 1
            continue
        start_word = stop_word = word
        while word < stop_word + max_gap:
            word += 1
            stop_word = word if words[uint64(word - 1)] else stop_word
        start, stop = 8 * start_word // abs(step), min(8 * stop_word // abs(step) + 1, width)
        if step < 0:
            start, stop = width - stop, width - start
        first, count = start // 2, (stop + 1) // 2 - start // 2
        if _compute_maps(left + 2 * first, count, step, columns, offsets, codes, workspace):
            _light_cells(image, planes, sites, (row, first, count), all_levels, workspace[4])
