"""Parsing a DNG's opcode lists: the corrections that a reader applies to the stored pixels."""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from isp.utils.types import Array, Size

OPCODE_COUNT = struct.Struct(">I")
OPCODE_HEADER = struct.Struct(">4I")  # Opcode ID, DNG version, flags, byte count.
AREA = struct.Struct(">4i4I")  # The fields of `Area`.
GAIN_MAP_HEADER = struct.Struct(">2I4dI")  # Rows, columns, spacing, origin, planes.
GAIN_MAP_ID = 9
OPTIONAL_FLAG = 1
MAX_DNG_VERSION = (1, 7, 1, 0)

_LENS_WARP_NAMES = {1: "WarpRectilinear", 2: "WarpFisheye", 14: "WarpRectilinear2"}
_MAX_POLYNOMIAL_DEGREE = 8


class Area(NamedTuple):
    """The samples that an opcode changes. An empty rectangle stands for the whole image."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0
    first_plane: int = 0
    plane_count: int = 3
    row_pitch: int = 1
    column_pitch: int = 1

    @property
    def planes(self) -> range:
        """The indices of the planes."""
        return range(self.first_plane, self.first_plane + self.plane_count)

    def get_ranges(self, size: Size) -> tuple[range, range]:
        """Return the rows and the columns, which may extend outside an image of `size`."""
        if self.bottom <= self.top or self.right <= self.left:
            return range(0, size[0], self.row_pitch), range(0, size[1], self.column_pitch)
        return (
            range(self.top, self.bottom, self.row_pitch),
            range(self.left, self.right, self.column_pitch),
        )


class GainMap(NamedTuple):
    """Gains (rows, columns, planes) on a grid. Pairs are (y, x), relative to the image size."""

    area: Area
    spacing: tuple[float, float]
    origin: tuple[float, float]
    gains: Array

    def compute_gains(self, plane: int, y: Array, x: Array, aspect: float) -> Array:
        """Return the gains (len(y), len(x)) at coordinates that run from 0 to 1 over the image."""
        gains: Array = self.gains[..., min(plane, self.gains.shape[2] - 1)]
        for axis, coordinates in ((1, x), (0, y)):
            last = gains.shape[axis] - 1
            spacing = self.spacing[axis]
            positions = (coordinates - self.origin[axis]).clip(0, last * spacing) / spacing
            lower = positions.astype(int)
            weights = np.expand_dims(positions - lower, 1 - axis).astype(np.float32)
            lower_gains = gains.take(lower, axis)
            upper_gains = gains.take(np.minimum(lower + 1, last), axis)
            gains = lower_gains + weights * (upper_gains - lower_gains)
        return gains


class RadialVignette(NamedTuple):
    """The gain 1 + k0 r^2 + ... + k4 r^10, where r is 1 at the corner farthest from `centre`."""

    coefficients: Array
    centre: tuple[float, float]  # (y, x), relative to the image size.
    area: Area = Area()

    def compute_gains(self, plane: int, y: Array, x: Array, aspect: float) -> Array:
        """As for `GainMap`. `aspect` is the image's displayed width divided by its height."""
        centre_y, centre_x = self.centre
        max_radius = np.hypot(max(centre_y, 1 - centre_y), aspect * max(centre_x, 1 - centre_x))
        squared_y = np.square((y - centre_y) / max_radius, dtype=np.float32)
        squared_x = np.square(aspect * (x - centre_x) / max_radius, dtype=np.float32)
        return evaluate_polynomial([1, *self.coefficients], squared_y[:, None] + squared_x)


class MapTable(NamedTuple):
    """A look-up table from 16-bit values to 16-bit values. Its last entry repeats."""

    area: Area
    table: Array


class MapPolynomial(NamedTuple):
    """A polynomial of each value, with the constant term first."""

    area: Area
    coefficients: Array


class LineCorrection(NamedTuple):
    """A factor or an offset for each row (axis 0) or column (axis 1) of the area."""

    area: Area
    values: Array
    axis: int
    is_factor: bool


class BadPixels(NamedTuple):
    """The pixels to interpolate: those equal to `constant`, or those in `rectangles`.

    BayerPhase is omitted in favour of CFAPattern: the specification and Adobe's SDK disagree on it.
    """

    constant: int | None
    rectangles: Array  # (N, 4): top, left, bottom, right.


class TrimBounds(NamedTuple):
    """A crop."""

    top: int
    left: int
    bottom: int
    right: int


type Operation = (
    GainMap | RadialVignette | MapTable | MapPolynomial | LineCorrection | BadPixels | TrimBounds
)


class Opcode(NamedTuple):
    """An entry of an opcode list. `operation` is None if the entry is to be left unapplied."""

    name: str
    is_optional: bool
    operation: Operation | None


def evaluate_polynomial(coefficients: Array | list[float], x: Array) -> Array:
    """Return the polynomial at `x`, in the dtype of `x` and without temporary arrays."""
    result = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result *= x
        result += x.dtype.type(coefficient)
    return result


def parse_opcodes(data: bytes) -> Iterator[Opcode]:
    """Yield the entries of an opcode list, which may be empty.

    Raises:
        ValueError: If an opcode is unknown or invalid, and is neither optional nor a lens warp.
    """
    offset = OPCODE_COUNT.size
    for _ in range(int.from_bytes(data[:offset])):
        body_start = offset + OPCODE_HEADER.size
        if body_start > len(data):
            yield Opcode("an opcode with a truncated header", True, None)
            return
        opcode_id, version, flags, byte_count = OPCODE_HEADER.unpack_from(data, offset)
        offset = body_start + byte_count
        is_optional = bool(flags & OPTIONAL_FLAG)
        if opcode_id in _LENS_WARP_NAMES:
            yield Opcode(_LENS_WARP_NAMES[opcode_id], is_optional, None)
            continue
        name, parse_body = _PARSERS.get(opcode_id, (f"opcode {opcode_id}", None))
        operation = None
        try:
            if parse_body is None or version > int.from_bytes(MAX_DNG_VERSION):
                raise ValueError("it is not supported, only the opcodes of DNG 1.7")
            if offset > len(data):
                raise ValueError(f"it has {len(data) - body_start} of {byte_count} bytes")
            operation = parse_body(data[body_start:offset])
        except (ValueError, struct.error) as error:
            if not is_optional:
                raise build_opcode_error(name, error) from error
        yield Opcode(name, is_optional, operation)


def build_opcode_error(name: str, cause: Exception) -> ValueError:
    """Return the error for a mandatory opcode that cannot be applied."""
    return ValueError(f"cannot apply {name}, which the DNG does not mark as optional: {cause}")


def _read_values(body: bytes, offset: int, dtype: str, count: int) -> Array:
    """Return the `count` finite numbers that fill `body` from `offset`, in native byte order."""
    expected_bytes = offset + count * np.dtype(dtype).itemsize
    if len(body) != expected_bytes:
        raise ValueError(f"its parameters require {expected_bytes} bytes, got {len(body)}")
    values = np.frombuffer(body, f">{dtype}", offset=offset).astype(dtype)
    if not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise ValueError("its parameters must be finite")
    return values


def _parse_area(body: bytes) -> Area:
    area = Area(*AREA.unpack_from(body))
    if min(area.plane_count, area.row_pitch, area.column_pitch) < 1:
        raise ValueError(f"plane_count and the pitches must be at least 1, got {area}")
    return area


def _parse_area_values(body: bytes, dtype: str, extra_count: int = 0) -> tuple[Area, Array]:
    """Parse an area, a count, and that many values plus `extra_count`."""
    (count,) = struct.unpack_from(">I", body, AREA.size)
    if count + extra_count < 1:
        raise ValueError("its table is empty")
    return _parse_area(body), _read_values(body, AREA.size + 4, dtype, count + extra_count)


def _parse_gain_map(body: bytes) -> GainMap:
    rows, columns, *geometry, planes = GAIN_MAP_HEADER.unpack_from(body, AREA.size)
    gains = _read_values(body, AREA.size + GAIN_MAP_HEADER.size, "f4", rows * columns * planes)
    # An axis with one node has no meaningful spacing or origin.
    spacing_y, origin_y = geometry[::2] if rows > 1 else (1, 0)
    spacing_x, origin_x = geometry[1::2] if columns > 1 else (1, 0)
    spacing, origin = (spacing_y, spacing_x), (origin_y, origin_x)
    if not gains.size or not np.isfinite([spacing, origin]).all() or min(spacing) <= 0:
        raise ValueError(f"its grid is invalid: {rows}x{columns}x{planes}, {spacing=}, {origin=}")
    return GainMap(_parse_area(body), spacing, origin, gains.reshape(rows, columns, planes))


def _parse_vignette(body: bytes) -> RadialVignette:
    values = _read_values(body, 0, "f8", 7)
    x, y = values[5:].tolist()
    if not (0 <= x <= 1 and 0 <= y <= 1):
        raise ValueError(f"its centre must be within [0, 1], got ({x:g}, {y:g})")
    return RadialVignette(values[:5], (y, x))


def _parse_table(body: bytes) -> MapTable:
    return MapTable(*_parse_area_values(body, "u2"))


def _parse_polynomial(body: bytes) -> MapPolynomial:
    area, coefficients = _parse_area_values(body, "f8", extra_count=1)
    degree = len(coefficients) - 1
    if degree > _MAX_POLYNOMIAL_DEGREE:
        raise ValueError(f"its degree must be at most {_MAX_POLYNOMIAL_DEGREE}, got {degree}")
    return MapPolynomial(area, coefficients)


def _parse_line_correction(body: bytes, axis: int, is_factor: bool) -> LineCorrection:
    return LineCorrection(*_parse_area_values(body, "f4"), axis, is_factor)


def _parse_bad_pixel_constant(body: bytes) -> BadPixels:
    constant, _ = _read_values(body, 0, "u4", 2).tolist()
    return BadPixels(constant, np.empty((0, 4), int))


def _parse_bad_pixel_list(body: bytes) -> BadPixels:
    _, point_count, rectangle_count = struct.unpack_from(">3I", body)
    values = _read_values(body, 12, "i4", 2 * point_count + 4 * rectangle_count).astype(int)
    points = values[: 2 * point_count].reshape(-1, 2)
    rectangles = values[2 * point_count :].reshape(-1, 4)
    return BadPixels(None, np.vstack([np.hstack([points, points + 1]), rectangles]))


def _parse_trim_bounds(body: bytes) -> TrimBounds:
    return TrimBounds(*_read_values(body, 0, "i4", 4).tolist())


_PARSERS: dict[int, tuple[str, Callable[[bytes], Operation]]] = {
    3: ("FixVignetteRadial", _parse_vignette),
    4: ("FixBadPixelsConstant", _parse_bad_pixel_constant),
    5: ("FixBadPixelsList", _parse_bad_pixel_list),
    6: ("TrimBounds", _parse_trim_bounds),
    7: ("MapTable", _parse_table),
    8: ("MapPolynomial", _parse_polynomial),
    GAIN_MAP_ID: ("GainMap", _parse_gain_map),
    10: ("DeltaPerRow", partial(_parse_line_correction, axis=0, is_factor=False)),
    11: ("DeltaPerColumn", partial(_parse_line_correction, axis=1, is_factor=False)),
    12: ("ScalePerRow", partial(_parse_line_correction, axis=0, is_factor=True)),
    13: ("ScalePerColumn", partial(_parse_line_correction, axis=1, is_factor=True)),
}
