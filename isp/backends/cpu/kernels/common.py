"""Helpers that several kernels call.

Kernels release the GIL and run on a range of rows, so that threads can divide an image: Numba's
own parallel mode kills forked workers. Indices are unsigned, which spares a test for negative
ones, and constants are float32, since any other would widen the arithmetic around it.
"""

from typing import Any

import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from isp.backends.cpu.numba_compat import compile_allocating, compile_fused, compile_kernel
from isp.backends.lut import FIRST_BITS, FRACTION_BITS, HALF_LENGTH, MIN_DISTANCE
from isp.core import cfa
from isp.stages import local_tone
from isp.stages.colour_look import LOOK_LIFT_GAIN
from isp.stages.highlights import SATURATION_OUTPUT
from isp.utils.types import Array, FloatArray, IntArray

_MIN_DISTANCE = float32(MIN_DISTANCE)
NO_CEILING = float32(1e20)

# For each plane of each pattern: its row and column within a cell, and its colour.
SITES: dict[str | None, Array] = {
    pattern: np.column_stack([cfa.get_site_positions(pattern), cfa.SITE_COLOURS])
    for pattern in cfa.PATTERNS
}
SITES[None] = np.array([[0, 0, colour] for colour in range(3)])  # Linear RAW.

_compute_lift: Any = compile_fused(local_tone.compute_lift)


@compile_fused
def apply_lut(lut: FloatArray, channel: int, line: FloatArray, indices: NDArray[uint32]) -> None:
    """Pass `line`, clipped to [0, 1], through a float table in place. `indices` is scratch."""
    row = uint64(min(channel, len(lut) - 1))
    # Lookups cannot be vectorised, so all the other work has a loop of its own.
    for i in range(uint64(len(line))):
        is_upper = line[i] > float32(0.5)
        distance = float32(1) - line[i] if is_upper else line[i]
        distance = (
            distance if distance > _MIN_DISTANCE else _MIN_DISTANCE
        )  # So NaN cannot become an index.
        bits = uint32(float32(distance).view(uint32) - uint32(FIRST_BITS))
        indices[i] = (bits >> uint32(FRACTION_BITS)) + uint32(HALF_LENGTH if is_upper else 0)
        fraction = np.int32(bits & uint32(2**FRACTION_BITS - 1))
        line[i] = float32(fraction) * float32(2.0**-FRACTION_BITS)
    for i in range(uint64(len(line))):
        low = lut[row, indices[i]]
        line[i] = low + line[i] * (lut[row, indices[i] + uint64(1)] - low)


@compile_kernel
def get_shoulder_constants(gains: FloatArray, shoulder: tuple[float, ...]) -> tuple[Any, Any]:
    """Return the shoulder's ceiling and steepness; without one, no value reaches it.

    `shoulder` is the steepness, the headroom and the shot's saturation. The results describe the
    same line, by its output for a RAW value of 1.
    """
    steepness, headroom, saturation = shoulder
    if not steepness:
        return NO_CEILING, float32(1)
    min_gain = min(gains[0], gains[1], gains[2]) * float32(saturation)
    ceiling = min(min_gain, float32(SATURATION_OUTPUT)) + float32(headroom)
    return ceiling + float32((1 / saturation - 1) / steepness), float32(steepness * saturation)


@compile_fused
def _lift_shadows(x: Any, gain: Any) -> Any:
    return _compute_lift(x, min(max(x, float32(0)), float32(1)), gain, float32(1))


@compile_kernel
def _unpack_sector(sector: FloatArray) -> tuple[Any, ...]:
    return sector[0], sector[1], sector[2], sector[3], sector[4], sector[5], sector[6]


@compile_fused
def _apply_sector(colour: tuple[Any, ...], sector: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add one hue's offset to a colour, given as its original R - G and B - G, then R, G and B."""
    u, v, r, g, b = colour
    amount = max(min(sector[0] * u + sector[1] * v, sector[2] * u + sector[3] * v), float32(0))
    return u, v, r + amount * sector[4], g + amount * sector[5], b + amount * sector[6]


@compile_fused
def apply_colour_look(
    rgb: FloatArray, before: FloatArray, sectors: FloatArray, after: FloatArray
) -> None:
    """Lift linear `rgb` (3, n) by `before`, shift its hues, and lift it by `after`, in place.

    Lifts compose by their product, so the local tone is merged into those of the colour look.
    """
    red, green, blue = rgb[0], rgb[1], rgb[2]
    if not len(sectors):
        for line in (red, green, blue):
            for i in range(uint64(len(before))):
                line[i] = _lift_shadows(line[i], before[i] * after[i])
        return
    # Scalar copies, which no store can alias, let the loop be vectorised.
    k0, k1, k2 = _unpack_sector(sectors[0]), _unpack_sector(sectors[1]), _unpack_sector(sectors[2])
    k3, k4, k5 = _unpack_sector(sectors[3]), _unpack_sector(sectors[4]), _unpack_sector(sectors[5])
    for i in range(uint64(len(before))):
        gain_before, gain_after = (
            before[i] * float32(LOOK_LIFT_GAIN),
            after[i] * float32(1 / LOOK_LIFT_GAIN),
        )
        r, g, b = (
            _lift_shadows(red[i], gain_before),
            _lift_shadows(green[i], gain_before),
            _lift_shadows(blue[i], gain_before),
        )
        colour = _apply_sector(_apply_sector(_apply_sector((r - g, b - g, r, g, b), k0), k1), k2)
        _, _, r, g, b = _apply_sector(_apply_sector(_apply_sector(colour, k3), k4), k5)
        red[i], green[i], blue[i] = (
            _lift_shadows(r, gain_after),
            _lift_shadows(g, gain_after),
            _lift_shadows(b, gain_after),
        )


@compile_kernel
def find_grid_interval(
    transform: Array, axis: int, pixel: int, node_count: int
) -> tuple[Any, Any, Any]:
    """Return the grid nodes on either side of a pixel's row (axis 0) or column, and a weight.

    The weight is that of the second node. See `orient_grid` for `transform`.
    """
    coordinate = transform[axis, 0] + pixel * transform[axis, 1]
    coordinate = min(max(coordinate, 0.0), node_count - 1.0)
    before = int(coordinate)
    return uint64(before), uint64(min(before + 1, node_count - 1)), float32(coordinate - before)


@compile_kernel
def reflect_index(index: int, size: int) -> int:
    """Reflect an index into an image of `size` pixels."""
    if 0 <= index < size:
        return index
    index %= 2 * size - 2
    return min(index, 2 * size - 2 - index)


@compile_allocating
def interpolate_grid_columns(
    grid: FloatArray, transform: Array, sites: IntArray, cell_size: int, width: int
) -> FloatArray:
    """Interpolate a gain grid along its rows, to one value for each column of each plane."""
    grid_columns = np.empty(
        (len(sites), grid.shape[1], (width + cell_size - 1) // cell_size), float32
    )
    for plane in range(len(sites)):
        nodes = grid[plane % len(grid)]
        for column in range(grid_columns.shape[2]):
            x = reflect_index(column * cell_size + sites[plane, 1], width)
            left, right, weight = find_grid_interval(transform, 1, x, grid.shape[2])
            for row in range(grid.shape[1]):
                low = nodes[row, left]
                grid_columns[plane, row, column] = low + weight * (nodes[row, right] - low)
    return grid_columns


@compile_kernel
def interpolate_grid_row(
    grid_columns: FloatArray, transform: Array, y: int, start: int, line: FloatArray
) -> None:
    """Fill `line` for image row `y` from a plane of `interpolate_grid_columns`, at `start`."""
    above, below, weight = find_grid_interval(transform, 0, y, len(grid_columns))
    upper_row, lower_row = grid_columns[above, start:], grid_columns[below, start:]
    for i in range(uint64(len(line))):
        line[i] = upper_row[i] + weight * (lower_row[i] - upper_row[i])
