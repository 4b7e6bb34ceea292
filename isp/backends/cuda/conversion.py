"""Device functions that apply a plan. They know its forms, and no camera formula.

A tile is given by its pixel rows (R, 1) and columns (1, C), and `header` points to the fields of
its image; see `isp.backends.cuda.parameters`.
"""

import triton
import triton.language as tl

from isp.backends import lut
from isp.backends.cuda.parameters import FIELD_OFFSETS
from isp.backends.cuda.triton_compat import compile_formula
from isp.stages import colour_look, highlights, local_tone

SOURCE_START = tl.constexpr(FIELD_OFFSETS["source_start"])
SOURCE_STEP = tl.constexpr(FIELD_OFFSETS["source_step"])
SENSOR_START = tl.constexpr(FIELD_OFFSETS["sensor_start"])
SENSOR_STEP = tl.constexpr(FIELD_OFFSETS["sensor_step"])
IS_TRANSPOSED = tl.constexpr(FIELD_OFFSETS["is_transposed"])
MATRIX = tl.constexpr(FIELD_OFFSETS["matrix"])
GAINS = tl.constexpr(FIELD_OFFSETS["gains"])
SHOULDER = tl.constexpr(FIELD_OFFSETS["shoulder"])
SATURATION = tl.constexpr(FIELD_OFFSETS["saturation"])

FIRST_BITS = tl.constexpr(lut.FIRST_BITS)
FRACTION_BITS = tl.constexpr(lut.FRACTION_BITS)
FRACTION_MASK = tl.constexpr(2**lut.FRACTION_BITS - 1)
FRACTION_UNIT = tl.constexpr(2.0**-lut.FRACTION_BITS)
HALF_LENGTH = tl.constexpr(lut.HALF_LENGTH)
MIN_DISTANCE = tl.constexpr(lut.MIN_DISTANCE)
LOOK_LIFT_GAIN = tl.constexpr(colour_look.LOOK_LIFT_GAIN)
SATURATION_OUTPUT = tl.constexpr(highlights.SATURATION_OUTPUT)

_invert_shoulder = compile_formula(highlights.invert_shoulder)
_compute_lift = compile_formula(local_tone.compute_lift)


@triton.jit
def clip_to_unit(x: tl.tensor) -> tl.tensor:
    """Clip to [0, 1]."""
    return tl.minimum(tl.maximum(x, 0.0), 1.0)


@triton.jit
def apply_lut(table: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Look up integer codes, or interpolate floats clipped to [0, 1]; see `isp.backends.lut`."""
    if x.dtype.is_int():
        result = tl.load(table + x.to(tl.int32))
    else:
        value = x.to(tl.float32)
        is_upper = value > 0.5
        distance = tl.where(is_upper, 1.0 - value, value)
        distance = tl.where(distance > MIN_DISTANCE, distance, MIN_DISTANCE)  # Also for NaN.
        bits = distance.to(tl.int32, bitcast=True) - FIRST_BITS
        entry = table + ((bits >> FRACTION_BITS) + tl.where(is_upper, HALF_LENGTH, 0))
        fraction = (bits & FRACTION_MASK).to(tl.float32) * FRACTION_UNIT
        low = tl.load(entry)
        result = low + fraction * (tl.load(entry + 1) - low)
    return result


@triton.jit
def locate_in_source(header: tl.tensor, axis: tl.constexpr, pixel: tl.tensor) -> tl.tensor:
    """Map rows (axis 0) or columns of the output through its crop and flips."""
    start = tl.load(header + SOURCE_START + axis).to(tl.int32)
    return start + tl.load(header + SOURCE_STEP + axis).to(tl.int32) * pixel


@triton.jit
def load_codes(
    image: tl.tensor, strides: tl.tuple, header: tl.tensor, y: tl.tensor, x: tl.tensor
) -> tl.tuple:
    """Read a tile's red, green and blue."""
    channel_stride, row_stride, column_stride = strides
    offsets = (
        locate_in_source(header, 0, y) * row_stride + locate_in_source(header, 1, x) * column_stride
    )
    return (
        tl.load(image + offsets),
        tl.load(image + channel_stride + offsets),
        tl.load(image + 2 * channel_stride + offsets),
    )


@triton.jit
def linearise_codes(codes: tl.tuple, luts: tl.tensor, lut_stride: tl.tensor) -> tl.tuple:
    """Pass each colour through its table."""
    return (
        apply_lut(luts, codes[0]),
        apply_lut(luts + lut_stride, codes[1]),
        apply_lut(luts + 2 * lut_stride, codes[2]),
    )


@triton.jit
def _locate_on_grid(
    header: tl.tensor, axis: tl.constexpr, pixel: tl.tensor, node_count: tl.tensor
) -> tl.tensor:
    fraction = tl.load(header + SENSOR_START + axis) + tl.load(header + SENSOR_STEP + axis) * pixel
    return clip_to_unit(fraction) * (node_count - 1)


@triton.jit
def interpolate_grid(
    grid: tl.tensor, grid_size: tl.tuple, header: tl.tensor, tile: tl.tuple
) -> tl.tensor:
    """Interpolate a grid that spans the sensor. `tile` is y, x and two bounds on y.

    A tile touches few rows of the grid, so each is interpolated once for all the tile's columns,
    and no pixel needs a lookup of its own.
    """
    row_count, column_count = grid_size
    y, x, y_range = tile
    grid_y = _locate_on_grid(header, 0, y, row_count)
    grid_x = _locate_on_grid(header, 1, x, column_count)
    left = grid_x.to(tl.int32)
    right = tl.minimum(left + 1, column_count - 1)
    first_y = _locate_on_grid(header, 0, y_range[0], row_count)
    last_y = _locate_on_grid(header, 0, y_range[1], row_count)
    row = tl.minimum(first_y, last_y).to(tl.int32)
    stop_row = tl.minimum(tl.maximum(first_y, last_y).to(tl.int32) + 2, row_count)
    total = tl.zeros((y.shape[0], x.shape[1]), tl.float32)
    while row < stop_row:
        low = tl.load(grid + row * column_count + left)
        high = tl.load(grid + row * column_count + right)
        total += tl.maximum(1.0 - tl.abs(grid_y - row), 0.0) * (
            low + (grid_x - left) * (high - low)
        )
        row += 1
    return total


@triton.jit
def sample_grid(grid: tl.tensor, grid_size: tl.tuple, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Interpolate a contiguous array bilinearly. The coordinates are clamped to its nodes."""
    row_count, column_count = grid_size
    y = tl.minimum(tl.maximum(y, 0.0), row_count - 1.0)
    x = tl.minimum(tl.maximum(x, 0.0), column_count - 1.0)
    top, left = y.to(tl.int32), x.to(tl.int32)
    above = grid + top * column_count
    below = grid + tl.minimum(top + 1, row_count - 1) * column_count
    right = tl.minimum(left + 1, column_count - 1)
    upper, lower = tl.load(above + left), tl.load(below + left)
    upper += (x - left) * (tl.load(above + right) - upper)
    lower += (x - left) * (tl.load(below + right) - lower)
    return upper + (y - top) * (lower - upper)


@triton.jit
def sample_sensor_grid(
    grid: tl.tensor, grid_size: tl.tuple, header: tl.tensor, y: tl.tensor, x: tl.tensor
) -> tl.tensor:
    """Like `interpolate_grid`, for pixels that need not form a tile, and may be transposed."""
    is_transposed = tl.load(header + IS_TRANSPOSED).to(tl.int32)
    y, x = y + is_transposed * (x - y), x + is_transposed * (y - x)
    grid_y = _locate_on_grid(header, 0, y, grid_size[0])
    return sample_grid(grid, grid_size, grid_y, _locate_on_grid(header, 1, x, grid_size[1]))


@triton.jit
def lift_shadows(rgb: tl.tuple, gain: tl.tensor) -> tl.tuple:
    """Apply `local_tone.compute_lift` to each colour."""
    red, green, blue = rgb
    return (
        _compute_lift(red, clip_to_unit(red), gain, 1.0),
        _compute_lift(green, clip_to_unit(green), gain, 1.0),
        _compute_lift(blue, clip_to_unit(blue), gain, 1.0),
    )


@triton.jit
def shift_hues(rgb: tl.tuple, sectors: tl.tensor) -> tl.tuple:
    """Add the offset of each of six hue sectors."""
    red, green, blue = rgb
    u = red - green
    v = blue - green
    for hue in tl.static_range(6):
        sector = sectors + 7 * hue
        first_ramp = tl.load(sector) * u + tl.load(sector + 1) * v
        second_ramp = tl.load(sector + 2) * u + tl.load(sector + 3) * v
        amount = tl.maximum(tl.minimum(first_ramp, second_ramp), 0.0)
        red += amount * tl.load(sector + 4)
        green += amount * tl.load(sector + 5)
        blue += amount * tl.load(sector + 6)
    return red, green, blue


@triton.jit
def apply_colour_look(rgb: tl.tuple, gain: tl.tensor, sectors: tl.tensor) -> tl.tuple:
    """Lift by `gain`, and shift the hues. Lifts compose by product."""
    shifted = shift_hues(lift_shadows(rgb, gain * LOOK_LIFT_GAIN), sectors)
    return lift_shadows(shifted, 1 / LOOK_LIFT_GAIN)


@triton.jit
def mix_colours(rgb: tl.tuple, header: tl.tensor, colour: tl.constexpr) -> tl.tensor:
    """Apply one row of the matrix."""
    row = header + MATRIX + 3 * colour
    return tl.load(row) * rgb[0] + tl.load(row + 1) * rgb[1] + tl.load(row + 2) * rgb[2]


@triton.jit
def compute_fade_factor(
    rgb: tl.tuple, header: tl.tensor, colour: tl.constexpr, fade_lut: tl.tensor
) -> tl.tensor:
    """Return the factor that cancels a colour's gain towards white."""
    total = mix_colours(rgb, header, 0) + mix_colours(rgb, header, 1) + mix_colours(rgb, header, 2)
    excess = tl.maximum(tl.load(header + GAINS + colour) - 1.0, 0.0)
    return 1.0 + apply_lut(fade_lut, total * (1 / 3)) * excess


@triton.jit
def load_shoulder(header: tl.tensor) -> tl.tuple:
    """Return the shot's saturation, and the shoulder's ceiling and steepness."""
    gains = header + GAINS
    min_gain = tl.minimum(tl.minimum(tl.load(gains), tl.load(gains + 1)), tl.load(gains + 2))
    level = tl.load(header + SATURATION)
    ceiling = tl.minimum(min_gain * level, SATURATION_OUTPUT) + tl.load(header + SHOULDER + 1)
    return level, ceiling, tl.load(header + SHOULDER)


@triton.jit
def invert_gains(
    value: tl.tensor,
    shading: tl.tensor,
    header: tl.tensor,
    colour: tl.constexpr,
    has_shoulder: tl.constexpr,
) -> tl.tensor:
    """Undo the shoulder, the gain and the shading."""
    saturation = shading * tl.load(header + GAINS + colour)
    if has_shoulder:
        level, ceiling, steepness = load_shoulder(header)
        value = tl.maximum(value, _invert_shoulder(value, saturation * level, ceiling, steepness))
    return value / saturation
