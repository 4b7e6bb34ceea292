"""Device functions that run a segment of a `Schedule`, which the compiler unrolls."""

import triton
import triton.language as tl

from isp.backends.cuda import schedule
from isp.backends.cuda.triton_compat import compile_formula
from isp.stages import stencil

SUM = tl.constexpr(stencil.SUM)
MAGNITUDE = tl.constexpr(stencil.MAGNITUDE)
ROOT = tl.constexpr(stencil.ROOT)
SQUARE = tl.constexpr(stencil.SQUARE)
CHOICE = tl.constexpr(stencil.CHOICE)
LOAD = tl.constexpr(schedule.LOAD)
DERIVATIVE = tl.constexpr(schedule.DERIVATIVE)
ROOT_KNEE = tl.constexpr(stencil.ROOT_KNEE)
MIN_BLEND_COST = tl.constexpr(stencil.MIN_BLEND_COST)

_compute_root = compile_formula(stencil.compute_root)
_compute_square = compile_formula(stencil.compute_square)
_blend_by_cost = compile_formula(stencil.blend_by_cost)


@triton.jit
def _compute_rsqrt(x: tl.tensor) -> tl.tensor:
    return tl.rsqrt(x)


@triton.jit
def _compute_sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def _apply_operation(operation: tl.constexpr, x: tl.tuple) -> tl.tensor:
    if operation == MAGNITUDE:
        result = tl.abs(x[0])
    elif operation == ROOT:
        result = _compute_root(x[0], ROOT_KNEE, _compute_rsqrt)
    elif operation == SQUARE:
        result = _compute_square(x[0], ROOT_KNEE, _compute_sqrt)
    elif operation == CHOICE:
        result = tl.where(x[0] <= x[1], x[2], x[3])
    else:
        result = _blend_by_cost(x[0], x[1], x[2], x[3], MIN_BLEND_COST)
    return result


@triton.jit
def _compute_derivative(operation: tl.constexpr, x: tl.tuple, operand: tl.constexpr) -> tl.tensor:
    """Return the partial derivative of `_apply_operation` by `x[operand]`."""
    if operation == MAGNITUDE:
        result = tl.where(x[0] > 0, 1.0, tl.where(x[0] < 0, -1.0, 0.0))
    elif operation == ROOT:
        reciprocal = tl.rsqrt(tl.abs(x[0]) + ROOT_KNEE)
        result = (0.5 * tl.abs(x[0]) + ROOT_KNEE) * reciprocal * reciprocal * reciprocal
    elif operation == SQUARE:
        root = tl.sqrt(x[0] * x[0] + 4 * ROOT_KNEE)
        result = (tl.abs(x[0]) + root) * (tl.abs(x[0]) + root) / (2 * root)
    elif operation == CHOICE:
        result = tl.where(x[0] <= x[1], 3.0 - operand, operand - 2.0)
    else:
        weights = (x[1] * x[1] + MIN_BLEND_COST, x[0] * x[0] + MIN_BLEND_COST)
        total = weights[0] + weights[1]
        if operand >= 2:
            result = weights[operand - 2] / total
        else:
            result = (x[3 - operand] - x[2 + operand]) * 2 * x[operand] / total
            result *= weights[operand] / total
    return result


@triton.jit
def run_segment(segment: tl.constexpr, values: tl.tuple, cells: tl.tuple) -> tl.tuple:
    """Run the instructions on the supplied `values`, store planes, and return the results.

    Args:
        cells: The first slot of an image; the flat positions of the cells within a slot; and a
            slot's row stride and length. A read beyond the slot gives 0, and one beyond a row wraps
            around: both affect only padding that no pixel depends on.
    """
    slots, positions, stride, length = cells
    operations: tl.constexpr = segment[0]
    starts: tl.constexpr = segment[1]
    operands: tl.constexpr = segment[2]
    weights: tl.constexpr = segment[3]
    for i in tl.static_range(len(operations)):
        if operations[i] == LOAD:
            shifted = positions + (operands[starts[i] + 1] * stride + operands[starts[i] + 2])
            slot = slots + operands[starts[i]] * length
            value = tl.load(slot + shifted, (shifted >= 0) & (shifted < length), other=0.0)
        elif operations[i] == SUM:
            value = values[operands[starts[i]]] * weights[starts[i]]
            for tap in tl.static_range(tl.constexpr(starts[i] + 1), tl.constexpr(starts[i + 1])):
                value += values[operands[tap]] * weights[tap]
        else:
            x = ()  # type: tl.tuple
            for tap in tl.static_range(tl.constexpr(starts[i]), tl.constexpr(starts[i + 1])):
                x += (values[operands[tap]],)
            if operations[i] < DERIVATIVE:
                value = _apply_operation(operations[i], x)
            else:
                value = values[operands[starts[i + 1] - 1]] * _compute_derivative(
                    operations[i] - DERIVATIVE, x, weights[starts[i + 1] - 1]
                )
        values += (value,)
    for i in tl.static_range(len(segment[4])):
        slot = slots + segment[4][i] * length
        tl.store(slot + positions, values[segment[5][i]], positions < length)
    results = ()  # type: tl.tuple
    for i in tl.static_range(len(segment[6])):
        results += (values[segment[6][i]],)
    return results
