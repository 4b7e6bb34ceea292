"""The lookup tables of a sequence of curves, whose parameters may differ between images."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.backends.lut import build_lut
from isp.backends.operations import UnsupportedError
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims, select_batch
from isp.stages import Curve
from isp.stages.base import get_stage_contents
from isp.utils.types import Direction, FloatArray, Shape

# The shoulder magnifies errors on the way to RAW, but only near white, where a table is finest.
_CURVE_TOLERANCES = {"forward": 5e-5, "inverse": 2e-5}
MAX_TABLE_COUNT = 64  # That a `_TableSet` accumulates. One batch may have more.


class _TableSet(NamedTuple):
    """The tables of recent batches. Random cameras repeat a few curves, so it soon stops changing.

    Attributes:
        indices: The index of each table, by the bytes of its curves' parameters.
        curves: The unbatched curves of each table.
    """

    indices: dict[bytes, int]
    curves: list[list[Curve]]
    luts: FloatArray
    get_slope_luts: Callable[[], FloatArray]


def fold_curves(
    curves: Sequence[Curve], direction: Direction, code_count: int
) -> tuple[FloatArray, NDArray[np.intp] | None, Callable[[], FloatArray]]:
    """Return the `curve_luts`, `curve_indices` and `get_slope_luts` of a plan."""
    batch_shape = broadcast_batch_shapes(*[curve.batch_shape for curve in curves])
    if not batch_shape:
        luts = _tabulate_curves(curves, direction, code_count)
        return luts, None, cache(partial(_tabulate_slopes, curves))
    if 0 in batch_shape:
        raise UnsupportedError("the batch is empty")
    keys = _list_parameter_bytes(curves, batch_shape)
    structure = [get_stage_contents(curve.map(_create_zeros)) for curve in curves]
    holder = _get_table_set_holder((direction, code_count, *structure))
    tables = holder[0] if holder else None
    if tables is None or not tables.indices.keys() >= set(keys):
        items = {} if tables is None else dict(zip(tables.indices, tables.curves, strict=True))
        if len(items.keys() | keys) > MAX_TABLE_COUNT:
            items = {}
        for key, index in zip(keys, np.ndindex(batch_shape), strict=True):
            if key not in items:
                items[key] = [c.map(partial(_copy_item, batch_shape, index)) for c in curves]
        tables = _build_table_set(items, direction, code_count)
        holder[:] = [tables]
    indices = np.fromiter(map(tables.indices.__getitem__, keys), np.intp).reshape(batch_shape)
    return tables.luts, indices, tables.get_slope_luts


def encode_curves(curves: Sequence[Curve], x: Tensor) -> Tensor:
    """Apply the curves in the forward direction, and clip the result."""
    return reduce(lambda x, curve: curve.encode(x), curves, x).clamp(0, 1)


def compute_slopes(curves: Sequence[Curve], ramp: Tensor) -> tuple[Tensor, Tensor]:
    """Return `encode_curves` of `ramp`, and its derivative."""
    with torch.enable_grad():
        x = ramp.clone().requires_grad_()
        values = encode_curves(curves, x)
        return values.detach(), torch.autograd.grad(values.sum(), x)[0]


@lru_cache(maxsize=8)
def _get_table_set_holder(_structure: Hashable) -> list[_TableSet]:
    """Return a list of at most one set, which is replaced and never edited, for thread safety."""
    return []


def _build_table_set(
    items: dict[bytes, list[Curve]], direction: Direction, code_count: int
) -> _TableSet:
    def stack_tables(tabulate: Callable[[list[Curve]], FloatArray]) -> FloatArray:
        return np.concatenate(np.broadcast_arrays(*map(tabulate, items.values())))

    return _TableSet(
        {key: index for index, key in enumerate(items)},
        list(items.values()),
        stack_tables(partial(_tabulate_curves, direction=direction, code_count=code_count)),
        cache(partial(stack_tables, _tabulate_slopes)),
    )


def _list_parameter_bytes(curves: Sequence[Curve], batch_shape: Shape) -> list[bytes]:
    """Return the parameters of each image's curves."""
    columns = [
        expand_batch_dims(tensor, len(curve.shapes[name]), batch_shape)
        .numpy(force=True)
        .reshape(np.prod(batch_shape), -1)
        for curve in curves
        for name, tensor in curve.get_tensors().items()
    ]
    rows = np.ascontiguousarray(np.concatenate(columns, 1))
    keys: list[bytes] = rows.view(f"V{rows[0].nbytes}").ravel().tolist()
    return keys


def _create_zeros(values: Tensor, event_ndim: int) -> Tensor:
    return values.new_zeros(values.shape[values.ndim - event_ndim :])


def _copy_item(batch_shape: Shape, index: Shape, values: Tensor, event_ndim: int) -> Tensor:
    with torch.inference_mode(False):  # A later call may differentiate the curve.
        return select_batch(values.detach(), event_ndim, batch_shape, index).clone()


def _tabulate_curves(curves: Sequence[Curve], direction: Direction, code_count: int) -> FloatArray:
    def decode_all(x: Tensor) -> Tensor:
        return reduce(lambda x, curve: curve.decode(x), reversed(curves), x)

    def encode_if_saturating(x: Tensor) -> Tensor:
        # The kernel clips before its table, which is right only if the curves are flat beyond.
        probes = x.new_tensor([-1, 0, 1, 2]).expand(*x.shape[:-1], 4)
        below, black, white, above = encode_curves(curves, probes).unbind(-1)
        is_flat = ((below - black).abs() + (above - white).abs()).amax() < 1e-6
        return encode_curves(curves, x) if is_flat else torch.full_like(x, torch.nan)

    function = encode_if_saturating if direction == "forward" else decode_all
    return build_lut(function, curves, direction, code_count, _CURVE_TOLERANCES[direction])


def _tabulate_slopes(curves: Sequence[Curve]) -> FloatArray:
    return build_lut(lambda ramp: compute_slopes(curves, ramp)[1], curves, "slope", 0, np.inf)
