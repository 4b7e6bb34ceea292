"""Device functions of highlight reconstruction; see `isp.stages.reconstruction`."""

import triton
import triton.language as tl

from isp.backends.cuda.conversion import GAINS, SATURATION, SHOULDER, locate_in_source
from isp.backends.cuda.triton_compat import compile_formula
from isp.stages import reconstruction

RADIUS = tl.constexpr(reconstruction.RADIUS)
CLIPPING_START = tl.constexpr(reconstruction.CLIPPING_RAMP[0])
NOISE_FRACTION = tl.constexpr(reconstruction.NOISE_FRACTION)
BRIGHTNESS_START, BRIGHTNESS_STOP = map(tl.constexpr, reconstruction.BRIGHTNESS_RAMP)
INTERIOR_START, INTERIOR_STOP = map(tl.constexpr, reconstruction.INTERIOR_RAMP)

_compute_ramp = compile_formula(reconstruction.compute_ramp)
_compute_excess = compile_formula(reconstruction.compute_excess)
_add_light = compile_formula(reconstruction.add_light)


@triton.jit
def _clamp(x: tl.tensor, minimum: tl.tensor, maximum: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(x, minimum), maximum)


@triton.jit
def compute_weight(codes: tl.tuple, full_scale: tl.constexpr) -> tl.tensor:
    """Return the weight of `add_light` from a tile's sRGB values."""
    total = codes[0].to(tl.float32) + codes[1].to(tl.float32) + codes[2].to(tl.float32)
    return _compute_ramp(total * (1 / (3 * full_scale)), BRIGHTNESS_START, BRIGHTNESS_STOP, _clamp)


@triton.jit
def _sum_columns(
    image: tl.tensor, layout: tl.tuple, header: tl.tensor, cells: tl.tuple, columns: tl.tensor
) -> tl.tuple:
    """Return the clipped pixels (R, C) of each channel in the neighbourhoods' `columns` (1, C)."""
    strides, frame, full_scale = layout
    rows, _, first_row, last_row, _ = cells
    left = _clamp(locate_in_source(header, 1, 2 * columns), 0, frame[1] - 1) * strides[2]
    right = _clamp(locate_in_source(header, 1, 2 * columns + 1), 0, frame[1] - 1) * strides[2]
    start = CLIPPING_START * full_scale
    origin = locate_in_source(header, 0, 0)
    step = locate_in_source(header, 0, 1) - origin
    zeros = tl.zeros((rows.shape[0], columns.shape[1]), tl.float32)
    sums = (zeros, zeros, zeros)
    row = first_row - RADIUS
    while row <= last_row + RADIUS:
        upper = tl.minimum(tl.maximum(origin + step * 2 * row, 0), frame[0] - 1) * strides[1]
        lower = tl.minimum(tl.maximum(origin + step * (2 * row + 1), 0), frame[0] - 1) * strides[1]
        offsets = (upper + left, upper + right, lower + left, lower + right)
        weights = tl.where(tl.abs(rows - row) <= RADIUS, 1 / (full_scale - start), 0.0)
        updated = ()  # type: tl.tuple
        for colour in tl.static_range(3):
            channel, total = image + colour * strides[0], 0.0
            for pixel in tl.static_range(4):
                value = tl.load(channel + offsets[pixel]).to(tl.float32)
                total += tl.maximum(tl.minimum(value, full_scale) - start, 0.0)
            updated += (sums[colour] + weights * total,)
        sums = updated
        row += 1
    return sums


@triton.jit
def _average_rows(head: tl.tensor, tail: tl.tensor, start: tl.tensor) -> tl.tensor:
    """Return the mean of each neighbourhood, which begins at column `start` of `head`."""
    width: tl.constexpr = head.shape[1]
    stop = start + 2 * RADIUS
    head_sums = tl.cumsum(head, 1)
    total = tl.gather(head_sums, tl.minimum(stop, width - 1), 1)
    total -= tl.gather(head_sums - head, start, 1)
    tail_sums = tl.cumsum(tail, 1)
    if width > 2 * RADIUS:  # Triton 3.6 cannot compile a gather whose indices outnumber its values.
        repeats = tl.broadcast_to(
            tail_sums[:, None, :], head.shape[0], width // (2 * RADIUS), 2 * RADIUS
        )
        tail_sums = tl.reshape(repeats, head.shape)
    tail_total = tl.gather(tail_sums, tl.maximum(stop - width, 0), 1)
    return (total + tl.where(stop >= width, tail_total, 0.0)) * (0.25 / (2 * RADIUS + 1) ** 2)


@triton.jit
def measure_clipping(
    image: tl.tensor, layout: tl.tuple, header: tl.tensor, cells: tl.tuple
) -> tl.tuple:
    """Return the excess of each colour, and the interior, for a tile.

    Args:
        layout: The strides of `image`, its height and width, and the value of white.
        cells: The cell rows (R, 1) and columns (1, C) of the tile's values; then the first row,
            the last row and the first column.
    """
    _, columns, _, _, first_column = cells
    # The neighbourhoods are wider than the tile, whose width is a power of two.
    head_columns = first_column - RADIUS + tl.arange(0, columns.shape[1])[None, :]
    tail_columns = first_column - RADIUS + columns.shape[1] + tl.arange(0, 2 * RADIUS)[None, :]
    head = _sum_columns(image, layout, header, cells, head_columns)
    tail = _sum_columns(image, layout, header, cells, tail_columns)
    start = tl.broadcast_to(columns - first_column, head[0].shape)
    red = _average_rows(head[0], tail[0], start)
    green = _average_rows(head[1], tail[1], start)
    blue = _average_rows(head[2], tail[2], start)
    lowest = tl.minimum(tl.minimum(red, green), blue)
    highest = tl.maximum(tl.maximum(red, green), blue)
    return (
        _compute_excess(red, lowest, highest, NOISE_FRACTION, _clamp),
        _compute_excess(green, lowest, highest, NOISE_FRACTION, _clamp),
        _compute_excess(blue, lowest, highest, NOISE_FRACTION, _clamp),
        _compute_ramp(lowest, INTERIOR_START, INTERIOR_STOP, _clamp),
    )


@triton.jit
def add_light(
    value: tl.tensor, weight: tl.tensor, maps: tl.tuple, header: tl.tensor, colour: tl.constexpr
) -> tl.tensor:
    """Add the lost light to RAW values, given the result of `measure_clipping`."""
    gains = header + GAINS
    max_gain = tl.maximum(tl.maximum(tl.load(gains), tl.load(gains + 1)), tl.load(gains + 2))
    level = tl.load(header + SHOULDER + 2) * tl.load(header + SATURATION)
    peak = level * max_gain / tl.load(gains + colour)
    return _add_light(value, peak, weight, maps[colour], maps[3], _clamp)
