"""The kernel that computes an SSIM map with a separable window."""

from typing import Any

import numpy as np
from numpy import float32, uint64

from isp.backends.cpu.numba_compat import compile_fused, compile_kernel
from isp.backends.formulas import compute_ssim, compute_ssim_moments
from isp.utils.types import FloatArray

_compute_ssim_moments: Any = compile_fused(compute_ssim_moments)
_compute_ssim: Any = compile_fused(compute_ssim)


def _compute_rows(
    a: FloatArray,
    b: FloatArray,
    result: FloatArray,
    window: Any,
    include_luminance: bool,
    constants: Any,
    start: int,
    stop: int,
) -> None:
    taps, width = uint64(len(window)), uint64(a.shape[1])
    second_start, third_start, fourth_start, line_length = (
        width,
        uint64(2) * width,
        uint64(3) * width,
        uint64(4) * width,
    )
    ring_buffer, row_weights = np.empty((taps, line_length), float32), np.empty(taps, float32)
    column_blur, blurred_line = np.empty(line_length, float32), np.empty(line_length, float32)
    for row in range(start, stop + len(window) - 1):
        line, row_a, row_b = ring_buffer[row % len(window)], a[row], b[row]
        for i in range(width):
            line[i], line[second_start + i], line[third_start + i], line[fourth_start + i] = (
                _compute_ssim_moments(row_a[i], row_b[i], constants)
            )
        top = row - len(window) + 1
        if top < start:
            continue
        for tap in range(len(window)):
            row_weights[(top + tap) % len(window)] = window[tap]
        for i in range(line_length):
            total = float32(0)
            for k in range(taps):
                total += row_weights[k] * ring_buffer[k, i]
            column_blur[i] = total
        # The four moments lie end to end. Windows that straddle two of them are never read.
        for i in range(line_length - taps + uint64(1)):
            total = float32(0)
            for k in range(taps):
                total += window[k] * column_blur[i + k]
            blurred_line[i] = total
        output = result[top]
        for i in range(uint64(len(output))):
            blurred = (
                blurred_line[i],
                blurred_line[second_start + i],
                blurred_line[third_start + i],
                blurred_line[fourth_start + i],
            )
            output[i] = _compute_ssim(blurred, include_luminance, constants)


compute_rows = compile_kernel(_compute_rows, fuses=True, allocates=True)
