"""Device functions for the pointwise stages of a forward plan, and for their derivatives."""

import triton
import triton.language as tl

from isp.backends.cuda.conversion import (
    GAINS,
    IS_TRANSPOSED,
    LOOK_LIFT_GAIN,
    MATRIX,
    apply_colour_look,
    clip_to_unit,
    lift_shadows,
    load_shoulder,
    mix_colours,
    sample_sensor_grid,
    shift_hues,
)
from isp.backends.cuda.kernels import (
    COLOUR_LOOK,
    LOCAL_TONE,
    LOCAL_TONE_OFFSET,
    SECTORS_OFFSET,
    SHADING,
    SHADING_OFFSET,
    SHOULDER,
)
from isp.backends.cuda.triton_compat import compile_formula
from isp.stages import highlights

_apply_shoulder = compile_formula(highlights.apply_shoulder)


@triton.jit
def apply_gains(
    value: tl.tensor,
    parameters: tl.tuple,
    y: tl.tensor,
    x: tl.tensor,
    plane: tl.constexpr,
    is_bayer: tl.constexpr,
    features: tl.constexpr,
) -> tl.tuple:
    """Apply the shading, the gain and the shoulder. Return the result and its derivative.

    Args:
        parameters: The buffer, the image's header, and the size of the shading grid.
    """
    colour: tl.constexpr = (plane + 1) // 2 if is_bayer else plane
    buffer, header, grid_size = parameters
    gain = tl.load(header + GAINS + colour)
    slope = gain
    if SHADING & features:
        grid = buffer + tl.load(header + SHADING_OFFSET).to(tl.int32)
        site = plane
        if colour == 1 and is_bayer:  # Transposition exchanges Gr and Gb.
            site = plane + (3 - 2 * plane) * tl.load(header + IS_TRANSPOSED).to(tl.int32)
        grid += site * grid_size[0] * grid_size[1]
        shading = sample_sensor_grid(grid, grid_size, header, y, x)
        value *= shading
        slope = shading * gain
    value *= gain
    if SHOULDER & features:
        level, ceiling, steepness = load_shoulder(header)
        limit = _apply_shoulder(value, slope * level, ceiling, steepness)
        slope = tl.where(limit < value, 1.0 / (level * steepness), slope)
        value = tl.where(limit < value, limit, value)  # Unlike `tl.minimum`, it keeps NaN.
    return value, slope


@triton.jit
def _sample_local_tone(parameters: tl.tuple, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    buffer, header, grid_size = parameters
    grid = buffer + tl.load(header + LOCAL_TONE_OFFSET).to(tl.int32)
    return sample_sensor_grid(grid, grid_size, header, y, x)


@triton.jit
def compute_linear_rgb(
    rgb: tl.tuple, parameters: tl.tuple, y: tl.tensor, x: tl.tensor, features: tl.constexpr
) -> tl.tuple:
    """Return the input of the curves, and then the result of the matrix.

    Args:
        parameters: The buffer, the image's header, and the size of the local tone's grid.
    """
    buffer, header, _ = parameters
    mixed = (mix_colours(rgb, header, 0), mix_colours(rgb, header, 1), mix_colours(rgb, header, 2))
    linear = mixed
    if COLOUR_LOOK & features:
        sectors = buffer + tl.load(header + SECTORS_OFFSET).to(tl.int32)
        linear = apply_colour_look(linear, 1.0, sectors)
    if LOCAL_TONE & features:
        linear = lift_shadows(linear, _sample_local_tone(parameters, y, x))
    return linear, mixed


@triton.jit
def _backpropagate_lift(gradient: tl.tuple, rgb: tl.tuple, gain: tl.tensor) -> tl.tuple:
    """Return the gradient of the input `rgb` of `lift_shadows`."""
    results = ()  # type: tl.tuple
    for colour in tl.static_range(3):
        denominator = 1.0 + clip_to_unit(rgb[colour]) * (gain - 1.0)
        slope = tl.where(rgb[colour] > 1.0, 1.0, gain / (denominator * denominator))
        results += (gradient[colour] * slope,)
    return results


@triton.jit
def _backpropagate_hue_shift(gradient: tl.tuple, rgb: tl.tuple, sectors: tl.tensor) -> tl.tuple:
    """Return the gradient of the input `rgb` of `shift_hues`. Ties are resolved as in torch."""
    u = rgb[0] - rgb[1]
    v = rgb[2] - rgb[1]
    u_gradient, v_gradient = 0.0, 0.0
    for hue in tl.static_range(6):
        k = ()  # type: tl.tuple
        for index in tl.static_range(7):
            k += (tl.load(sectors + 7 * hue + index),)
        first_ramp, second_ramp = k[0] * u + k[1] * v, k[2] * u + k[3] * v
        total = gradient[0] * k[4] + gradient[1] * k[5] + gradient[2] * k[6]
        total = tl.where(tl.minimum(first_ramp, second_ramp) >= 0, total, 0.0)
        weight = tl.where(first_ramp < second_ramp, 0.0, 1.0)
        weight = tl.where(first_ramp == second_ramp, 0.5, weight)
        u_gradient += total * (k[0] + weight * (k[2] - k[0]))
        v_gradient += total * (k[1] + weight * (k[3] - k[1]))
    return gradient[0] + u_gradient, gradient[1] - u_gradient - v_gradient, gradient[2] + v_gradient


@triton.jit
def backpropagate_linear_rgb(
    gradient: tl.tuple,
    mixed: tl.tuple,
    parameters: tl.tuple,
    y: tl.tensor,
    x: tl.tensor,
    features: tl.constexpr,
) -> tl.tuple:
    """Return the gradient of the input of `compute_linear_rgb`, given its second result."""
    buffer, header, _ = parameters
    gain = 1.0
    if LOCAL_TONE & features:
        gain = _sample_local_tone(parameters, y, x)
    if COLOUR_LOOK & features:
        sectors = buffer + tl.load(header + SECTORS_OFFSET).to(tl.int32)
        lifted = lift_shadows(mixed, LOOK_LIFT_GAIN)
        gradient = _backpropagate_lift(gradient, shift_hues(lifted, sectors), gain / LOOK_LIFT_GAIN)
        gradient = _backpropagate_hue_shift(gradient, lifted, sectors)
        gradient = _backpropagate_lift(gradient, mixed, LOOK_LIFT_GAIN)
    elif LOCAL_TONE & features:
        gradient = _backpropagate_lift(gradient, mixed, gain)
    results = ()  # type: tl.tuple
    for colour in tl.static_range(3):
        column = header + MATRIX + colour
        total = tl.load(column) * gradient[0] + tl.load(column + 3) * gradient[1]
        results += (total + tl.load(column + 6) * gradient[2],)
    return results
