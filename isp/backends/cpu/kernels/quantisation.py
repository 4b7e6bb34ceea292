"""Recognising float images that came from 8 bits, for which the exact table is far faster."""

import numpy as np
from numpy import float32, int32, uint64

from isp.backends.cpu.numba_compat import compile_fused
from isp.utils.types import Array, FloatArray

_CHUNK_SIZE = 4096
_TOLERANCE = float32(4e-5)  # In codes: the rounding of a division, or of a product with 1 / 255.


def recover_codes(image: Array) -> Array:
    """Return a float32 `image` as uint8 if that loses nothing, and otherwise unchanged."""
    axes = np.argsort(image.strides)[::-1]
    values = image.transpose(axes)
    if not values.flags.c_contiguous:
        return image
    codes = np.empty(values.shape, np.uint8)
    flat_values = values.reshape(-1)
    flat_values.setflags(write=False)  # Otherwise Numba compiles once more for read-only arrays.
    is_exact = _round_to_codes(flat_values, codes.reshape(-1))
    return codes.transpose(np.argsort(axes)) if is_exact else image


@compile_fused
def _round_to_codes(values: FloatArray, codes: Array) -> bool:
    """Fill `codes`, and return True; or return False soon after a value that is not a code."""
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk, output, is_exact = values[start : start + _CHUNK_SIZE], codes[start:], int32(1)
        for i in range(uint64(len(chunk))):
            value = chunk[i] * float32(255)
            code = int32(min(max(value, float32(0)), float32(255)) + float32(0.5))
            is_exact = int32(is_exact & (abs(value - float32(code)) <= _TOLERANCE))
            output[i] = code
        if not is_exact:
            return False
    return True
