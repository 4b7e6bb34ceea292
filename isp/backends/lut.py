"""Curves as lookup tables, computed by running the stages on a ramp.

A table for integers has one exact entry for each code. A table for floats has two halves, for
values under and over 0.5. The distance from 0 or from 1 indexes a half by its own bits, which
spaces the entries like floats: 256 to an octave, from 2^-32 to 0.5. That follows the steep ends of
gamma and tone curves.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from isp.backends.operations import UnsupportedError
from isp.core.noise_model import compute_tukey_quantile
from isp.stages import Stage
from isp.stages.base import get_stage_contents
from isp.utils.types import Array, FloatArray

FRACTION_BITS = 15  # The low bits of a distance, which interpolate between two entries.
FIRST_BITS, LAST_BITS = 95 << 23, 126 << 23  # The bits of 2^-32 and of 0.5.
HALF_LENGTH = ((LAST_BITS - FIRST_BITS) >> FRACTION_BITS) + 2  # A spare entry saves a check.
MIN_DISTANCE = 2.0**-32


@dataclass(frozen=True)
class _Request:
    """A cache key that carries its computation. Equal stage contents give equal requests."""

    key: Hashable
    code_count: int
    tolerance: float
    function: Callable[..., Tensor] = field(compare=False)
    stages: Sequence[Stage] = field(compare=False)


def build_lut(
    function: Callable[[Tensor], Tensor],
    stages: Sequence[Stage],
    key: Hashable,
    code_count: int = 0,
    tolerance: float = 0,
) -> FloatArray:
    """Return `function` as a cached table (1, 1 or 3, N). The middle axis is 1 if it is grey.

    Args:
        function: Maps (3, 1, N) value by value. It must depend only on `stages` and `key`.
        code_count: 256 or 65536 for integer codes; 0 for floats.
        tolerance: The largest interpolation error allowed, for floats.

    Raises:
        UnsupportedError: If the interpolation error is over `tolerance`.
    """
    contents = (key, *map(get_stage_contents, stages))
    lut = _tabulate_request(_Request(contents, code_count, tolerance, function, stages))
    if lut is None:
        names = ", ".join(type(stage).__name__ for stage in stages)
        raise UnsupportedError(f"a lookup table of {names} would be off by more than {tolerance:g}")
    return lut


@lru_cache(maxsize=256)
def build_tukey_lut(tukey_lambda: float) -> FloatArray:
    """Return the quantiles of Tukey-lambda noise with a variance of 1, as a float table (1, N)."""

    def compute_quantiles(probability: Tensor) -> Tensor:
        clamped = probability.double().clamp(2**-33, 1 - 2**-33)
        return compute_tukey_quantile(clamped, torch.tensor(tukey_lambda).double())

    lut: FloatArray = build_lut(compute_quantiles, [], ("tukey", tukey_lambda), 0, np.inf)[0]
    return lut


@cache
def get_float_inputs() -> FloatArray:
    """Return the input (N,) of each entry of a float table."""
    distances = _list_distances()[::2]
    return np.concatenate([distances, 1 - distances])


def get_cached_array(compute: Callable[[], Tensor], stage: Stage, key: Hashable) -> FloatArray:
    """Return `compute()`, which must depend only on `stage` and `key`, through a cache."""
    return _compute_request(_Request((key, get_stage_contents(stage)), 0, 0, compute, [stage]))


def copy_to_array(tensor: Tensor) -> FloatArray:
    """Copy a tensor's values. A view would dangle if torch moved them into shared memory."""
    return np.array(tensor.numpy(force=True), np.float32, order="C")


@lru_cache(maxsize=32)
def _compute_request(request: _Request) -> FloatArray:
    return copy_to_array(request.function())


@lru_cache(maxsize=256)
def _tabulate_request(request: _Request) -> FloatArray | None:
    if request.code_count:
        codes = np.arange(request.code_count, dtype=np.float32)
        values: FloatArray | None = _evaluate_ramp(request, codes / (request.code_count - 1))
    else:
        values = _tabulate_floats(request)
    if values is None:
        return None
    is_grey = (values == values[:1]).all()
    return np.array((values[:1] if is_grey else values)[None], order="C")


def _list_distances() -> FloatArray:
    """Return the distance of each entry of a half, followed by that of its midpoint."""
    half_steps = np.arange(2 * HALF_LENGTH, dtype=np.uint32) << FRACTION_BITS - 1
    distances = (FIRST_BITS + half_steps).view(np.float32)
    distances[0] = 0
    return distances


def _tabulate_floats(request: _Request) -> FloatArray | None:
    """Return the entries (3, N) of a float table, or None if its midpoints miss the tolerance."""
    distances = _list_distances()
    samples = _evaluate_ramp(request, np.concatenate([distances, 1 - distances]))
    entries, midpoints = samples[:, ::2], samples[:, 1::2]
    errors = np.abs((entries + np.roll(entries, -1, -1)) / 2 - midpoints)
    is_used = distances < 0.5
    # Floats are too coarse next to 1 for every midpoint to be a possible input.
    is_representable = 1 - (1 - distances) == distances
    is_checked = np.concatenate([is_used, is_used & is_representable])[1::2]
    return entries if (errors[:, is_checked] <= request.tolerance).all() else None


def _evaluate_ramp(request: _Request, inputs: Array) -> FloatArray:
    ramp = torch.from_numpy(inputs).expand(3, 1, -1)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return request.function(ramp).squeeze(-2).float().numpy()
