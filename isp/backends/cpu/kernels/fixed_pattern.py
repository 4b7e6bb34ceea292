"""The fixed pattern of `isp.noise.fixed_pattern`, for a row of an upright Bayer plane."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

from isp.backends.cpu.kernels.noise import compute_log
from isp.backends.cpu.numba_compat import compile_fused, compile_kernel
from isp.core.noise_model import (
    GAIN_STREAM,
    HOT_LEVEL_HALF_WIDTH,
    HOT_LEVEL_MEAN,
    HOT_LEVEL_STREAM,
    HOT_MASK_STREAM,
    OFFSET_STREAM,
)
from isp.utils.types import FloatArray

# The polynomials of Giles, "Approximating the erfinv function" (2010), from the highest power.
_CENTRE = (
    2.81022636e-08,
    3.43273939e-07,
    -3.5233877e-06,
    -4.39150654e-06,
    0.00021858087,
    -0.00125372503,
    -0.00417768164,
    0.246640727,
    1.50140941,
)
_TAIL = (
    -0.000200214257,
    0.000100950558,
    0.00134934322,
    -0.00367342844,
    0.00573950773,
    -0.0076224613,
    0.00943887047,
    1.00167406,
    2.83297682,
)


@compile_kernel
def _hash_uint32(value: Any) -> Any:
    x = uint32(value)
    x = uint32(uint32(x ^ (x >> uint32(16))) * uint32(0x21F0AAAD))
    x = uint32(uint32(x ^ (x >> uint32(15))) * uint32(0x735A2D97))
    return uint32(x ^ (x >> uint32(15)))


@compile_kernel
def _compute_row_key(seed: int, y: int, x: int) -> Any:
    return uint32(_hash_uint32(_hash_uint32(np.int64(_hash_uint32(seed)) + y)) + uint32(x))


@compile_kernel
def _compute_uniform(key: Any, cell: Any) -> Any:
    bits = _hash_uint32(key + uint32(2) * uint32(cell))
    return float32(int32(int32(bits >> uint32(8)) * 2 + (1 - 2**24))) * float32(2.0**-24)


@compile_fused
def _fill_normals(normals: FloatArray, key: Any) -> None:
    for i in range(uint64(len(normals))):
        x = _compute_uniform(key, i)
        w = max(-compute_log((float32(1) - x) * (float32(1) + x)), float32(0))
        centre = tail = float32(0)
        for n in range(len(_CENTRE)):
            centre = centre * (w - float32(2.5)) + float32(_CENTRE[n])
            tail = tail * (np.sqrt(w) - float32(3)) + float32(_TAIL[n])
        normals[i] = float32(2**0.5) * x * (centre if w < float32(5) else tail)


@compile_kernel
def add_fixed_pattern(
    values: FloatArray,
    clean: FloatArray,
    terms: FloatArray,
    seed: int,
    y: int,
    x: int,
    normals: FloatArray,
) -> None:
    """Add the pattern to a row whose first pixel is at (`y`, `x`). `normals` is scratch.

    Args:
        terms: `fixed_gain_variance`, `fixed_variance`, `hot_share` and `hot_level`.
        seed: That of the first stream.
    """
    count = uint64(len(values))
    gain_sigma, sigma, hot_share, hot_level = (
        np.sqrt(terms[0]),
        np.sqrt(terms[1]),
        terms[2],
        terms[3],
    )
    if gain_sigma:
        _fill_normals(normals, _compute_row_key(seed + GAIN_STREAM, y, x))
        for i in range(count):
            values[i] += clean[i] * gain_sigma * normals[i]
    if sigma:
        _fill_normals(normals, _compute_row_key(seed + OFFSET_STREAM, y, x))
        for i in range(count):
            values[i] += sigma * normals[i]
    if hot_share:
        mask_key = _compute_row_key(seed + HOT_MASK_STREAM, y, x)
        level_key = _compute_row_key(seed + HOT_LEVEL_STREAM, y, x)
        for i in range(count):
            spread = float32(HOT_LEVEL_HALF_WIDTH) * _compute_uniform(level_key, i)
            is_hot = abs(_compute_uniform(mask_key, i)) < hot_share
            values[i] += (float32(HOT_LEVEL_MEAN) + spread) * (hot_level if is_hot else float32(0))
