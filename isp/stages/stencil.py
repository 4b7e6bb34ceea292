"""Stencil formulas on a mosaic, defined once and executed by both torch and the kernels.

A formula is ordinary Python on symbolic `Expression` objects, which record arithmetic.
`trace_formula` converts it to a `Program`: a list of steps on half-resolution planes. Each step is
a weighted sum of shifted planes, a fixed function of such a sum, or a selection or blend between
two planes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from isp.core import cfa

# Operation codes, as plain integers because the kernels compile them.
INPUT, SUM, MAGNITUDE, ROOT, SQUARE, CHOICE, BLEND = range(7)

INPUT_PLANE_COUNT = 4
ROOT_KNEE = 0.01  # Below this the root is nearly linear, which bounds its gain on noise at black.
MIN_BLEND_COST = 1e-6  # Added to the squared costs of a blend, so that smaller ones weigh equally.


class Tap(NamedTuple):
    """A weighted read of a plane at an offset of (dy, dx) cells."""

    plane: "Plane"
    dy: int
    dx: int
    weight: float


@dataclass(frozen=True, eq=False)
class Plane:
    """A node of the expression graph, with one value for each Bayer cell."""

    operation: int
    taps: tuple[Tap, ...] = ()


@dataclass(frozen=True)
class Expression:
    """The symbolic value of one pixel: a weighted sum of taps."""

    taps: tuple[Tap, ...]

    def __add__(self, other: "Expression") -> "Expression":
        weights: dict[tuple[Plane, int, int], float] = {}
        for plane, dy, dx, weight in self.taps + other.taps:
            weights[plane, dy, dx] = weights.get((plane, dy, dx), 0) + weight
        taps = (Tap(plane, dy, dx, weight) for (plane, dy, dx), weight in weights.items() if weight)
        return Expression(tuple(taps))

    def __mul__(self, factor: float) -> "Expression":
        taps = (Tap(plane, dy, dx, weight * factor) for plane, dy, dx, weight in self.taps)
        return Expression(tuple(taps))

    __rmul__ = __mul__

    def __sub__(self, other: "Expression") -> "Expression":
        return self + other * -1

    def __abs__(self) -> "Expression":
        return _record_operation(MAGNITUDE, self.taps)

    def reduce_taps(self) -> "Expression":
        """Return the sum as one tap, so that a later factor is not distributed over its terms."""
        return _record_operation(SUM, self.taps)

    def apply_root(self) -> "Expression":
        """Return `x / sqrt(|x| + ROOT_KNEE)`, a signed square root that is smooth at 0."""
        return _record_operation(ROOT, self.taps)

    def invert_root(self) -> "Expression":
        """Return the inverse of `apply_root`."""
        return _record_operation(SQUARE, self.taps)

    def as_tap(self) -> Tap:
        """Return the expression as one tap of weight 1, creating a plane for it if necessary."""
        if len(self.taps) == 1 and self.taps[0].weight == 1:
            return self.taps[0]
        return Tap(Plane(SUM, self.taps), 0, 0, 1)


Field = Callable[[int, int], Expression]  # (y, x) -> the value at that pixel.
ColourLookup = Callable[[int, int], int]  # (y, x) -> the RGB channel that the pixel measures.
Estimator = Callable[[int, int, int], Expression]  # (colour, y, x) -> the estimate at that pixel.
Formula = Callable[[Field, ColourLookup], Estimator]


def record_choice(
    first_cost: Expression, second_cost: Expression, first: Expression, second: Expression
) -> Expression:
    """Record the selection of the value with the lower cost. A tie selects `first`."""
    operands = (first_cost, second_cost, first, second)
    return _record_operation(CHOICE, tuple(operand.as_tap() for operand in operands))


def record_blend(
    first_cost: Expression, second_cost: Expression, first: Expression, second: Expression
) -> Expression:
    """Record the mean of two values, each weighted by the reciprocal of its squared cost."""
    operands = (first_cost, second_cost, first, second)
    return _record_operation(BLEND, tuple(operand.as_tap() for operand in operands))


# The kernels compile the next three functions, so they must remain plain arithmetic. Triton cannot
# resolve Tensor in an unquoted annotation, and the interpreter of 3.6 lacks the methods of roots.


def compute_root(x: "Tensor", knee: float, rsqrt: "Callable[[Tensor], Tensor]") -> Tensor:
    """Evaluate ROOT."""
    return x * rsqrt(x.abs() + knee)


def compute_square(x: "Tensor", knee: float, sqrt: "Callable[[Tensor], Tensor]") -> Tensor:
    """Evaluate SQUARE."""
    return x * (x.abs() + sqrt(x * x + 4 * knee)) / 2


def blend_by_cost(
    first_cost: "Tensor", second_cost: "Tensor", first: "Tensor", second: "Tensor", epsilon: float
) -> Tensor:
    """Evaluate BLEND."""
    first_weight = second_cost * second_cost + epsilon
    second_weight = first_cost * first_cost + epsilon
    return first + (second - first) * (second_weight / (first_weight + second_weight))


def _record_operation(operation: int, taps: tuple[Tap, ...]) -> Expression:
    return Expression((Tap(Plane(operation, taps), 0, 0, 1),))


def cache_field(field: Field) -> Field:
    """Store `field` in planes, so that each pixel is computed once however often it is read."""

    @cache
    def get_site_tap(y: int, x: int) -> Tap:
        return field(y, x).as_tap()

    def read_field(y: int, x: int) -> Expression:
        tap = get_site_tap(y % 2, x % 2)
        return Expression((Tap(tap.plane, tap.dy + y // 2, tap.dx + x // 2, 1),))

    return read_field


class Border(NamedTuple):
    """The number of cells by which a plane extends beyond each edge of the image."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


class Step(NamedTuple):
    """The instruction that computes one plane.

    Attributes:
        operation: The operation code. CHOICE and BLEND take two costs and then two values.
        taps: (index of an earlier step, dy, dx, weight) for each read, with offsets in cells.
        border: The extent beyond the image that later steps read.
    """

    operation: int
    taps: tuple[tuple[int, int, int, float], ...]
    border: Border


class Program(NamedTuple):
    """A traced formula.

    Attributes:
        steps: The steps in execution order. The first four are the input planes R, Gr, Gb and B.
        outputs: For each site, the indices of the steps that compute its red, green and blue.
        margin: The maximum border of any step, in cells.
    """

    steps: tuple[Step, ...]
    outputs: tuple[tuple[int, ...], ...]
    margin: int


def trace_formula(formula: Formula, pattern: str) -> Program:
    """Record `formula(mosaic, get_colour)(colour, y, x)` for every site and colour."""
    inputs = [Plane(INPUT) for _ in range(INPUT_PLANE_COUNT)]

    def read_mosaic(y: int, x: int) -> Expression:
        plane = inputs[cfa.get_site_index(pattern, y, x)]
        return Expression((Tap(plane, y // 2, x // 2, 1),))

    def get_colour(y: int, x: int) -> int:
        return cfa.SITE_COLOURS[cfa.get_site_index(pattern, y, x)]

    estimate_colour = formula(read_mosaic, get_colour)
    output_planes = [
        [estimate_colour(colour, y, x).as_tap().plane for colour in range(3)]
        for y, x in cfa.get_site_positions(pattern)
    ]
    step_indices = {plane: index for index, plane in enumerate(inputs)}

    def schedule_plane(plane: Plane) -> int:
        """Append `plane` to the steps after its dependencies, and return its index."""
        if plane not in step_indices:
            for tap in plane.taps:
                schedule_plane(tap.plane)
            step_indices[plane] = len(step_indices)
        return step_indices[plane]

    outputs = tuple(tuple(schedule_plane(plane) for plane in site) for site in output_planes)
    borders = _compute_borders(list(step_indices))
    steps = []
    for plane in step_indices:
        taps = tuple((step_indices[tap.plane], tap.dy, tap.dx, tap.weight) for tap in plane.taps)
        steps.append(Step(plane.operation, taps, borders[plane]))
    margin = max(max(border) for border in borders.values())
    return Program(tuple(steps), outputs, margin)


def _compute_borders(planes: Sequence[Plane]) -> dict[Plane, Border]:
    """Propagate the required borders backwards through `planes`, which are in execution order."""
    borders = dict.fromkeys(planes, Border())
    for plane in reversed(planes):
        border = borders[plane]
        for tap in plane.taps:
            source_border = borders[tap.plane]
            borders[tap.plane] = Border(
                max(source_border.top, border.top - tap.dy),
                max(source_border.bottom, border.bottom + tap.dy),
                max(source_border.left, border.left - tap.dx),
                max(source_border.right, border.right + tap.dx),
            )
    return borders


def run_program(program: Program, mosaic: Tensor, pattern: str) -> Tensor:
    """Run a program in torch, with reflection padding: (..., 1, H, W) -> (..., 3, H, W)."""
    height, width = mosaic.shape[-2:]
    cfa.check_mosaic_size(height, width)
    row_count, column_count = (height + 1) // 2, (width + 1) // 2
    margin = program.margin
    padded = cfa.pad_reflect(mosaic, 2 * margin, 2 * margin + height % 2, 2 * margin + width % 2)
    # Each plane is stored with the row and column, within it, of the image's first cell.
    planes = [(plane, margin, margin) for plane in cfa.pack_mosaic(padded, pattern).unbind(-3)]

    def read_plane(index: int, dy: int, dx: int, border: Border) -> Tensor:
        plane, top, left = planes[index]
        return plane[
            ...,
            top + dy - border.top : top + dy + row_count + border.bottom,
            left + dx - border.left : left + dx + column_count + border.right,
        ]

    for operation, taps, border in program.steps[INPUT_PLANE_COUNT:]:
        terms = [read_plane(index, dy, dx, border) for index, dy, dx, _ in taps]
        weights = [weight for _, _, _, weight in taps]
        planes.append((_apply_operation(operation, terms, weights), border.top, border.left))

    no_border = Border()
    channels = [
        torch.stack([read_plane(site[colour], 0, 0, no_border) for site in program.outputs], -3)
        for colour in range(3)
    ]
    return cfa.unpack_planes(torch.stack(channels, -4), pattern, (height, width)).squeeze(-3)


def _apply_operation(operation: int, terms: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    if operation in (CHOICE, BLEND):
        first_cost, second_cost, first, second = terms
        if operation == CHOICE:
            return torch.where(first_cost <= second_cost, first, second)
        return blend_by_cost(first_cost, second_cost, first, second, MIN_BLEND_COST)
    # The kernels add in the same order. After the first tap, the weights that feed a CHOICE are
    # powers of two, so both backends round identically and break a near tie the same way.
    x = terms[0] if weights[0] == 1 else terms[0] * weights[0]
    for term, weight in zip(terms[1:], weights[1:], strict=True):
        x = x.add(term, alpha=weight)
    if operation == ROOT:
        return compute_root(x, ROOT_KNEE, torch.rsqrt)
    if operation == SQUARE:
        return compute_square(x, ROOT_KNEE, torch.sqrt)
    return x.abs() if operation == MAGNITUDE else x
