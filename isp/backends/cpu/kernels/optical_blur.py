"""The kernel that blurs linear RAW. It computes only the colour that each pixel samples."""

import numpy as np
from numpy import float32, uint64

from isp.backends.cpu.numba_compat import compile_allocating, compile_fused
from isp.utils.types import FloatArray, IntArray


@compile_fused
def _add_pair(total: FloatArray, first: FloatArray, second: FloatArray, weight: float) -> None:
    for i in range(uint64(len(total))):
        total[i] += weight * (first[i] + second[i])


@compile_fused
def _blur_row(
    image: FloatArray, y: int, weights: FloatArray, line: FloatArray, blurred: FloatArray
) -> None:
    """Fill `blurred` with the row `y` of the interior of `image`. `line` is scratch."""
    margin = len(weights) // 2
    centre, weight = image[y + margin], weights[margin]
    for i in range(uint64(len(line))):
        line[i] = weight * centre[i]
    for tap in range(margin):
        _add_pair(line, image[y + tap], image[y + 2 * margin - tap], weights[tap])
    centre = line[margin:]
    for i in range(uint64(len(blurred))):
        blurred[i] = weight * centre[i]
    for tap in range(margin):
        _add_pair(blurred, line[tap:], line[2 * margin - tap :], weights[tap])


@compile_allocating
def blur_rows(
    linear: FloatArray,
    planes: FloatArray,
    sites: IntArray,
    weights: FloatArray,
    maximum: float,
    start_row: int,
    stop_row: int,
) -> None:
    """Fill a range of rows of Bayer or linear `planes` from `linear` (3, H, W), which has a margin.

    Sites beyond an odd size are left to `cfa.reflect_missing_sites`.
    """
    height, width = linear.shape[1] - len(weights) + 1, linear.shape[2] - len(weights) + 1
    cell_size = 2 if len(sites) == 4 else 1
    line, blurred = np.empty(linear.shape[2], float32), np.empty(width, float32)
    for row in range(start_row, stop_row):
        for plane in range(len(sites)):
            y, dx = min(row * cell_size + sites[plane, 0], height - 1), sites[plane, 1]
            _blur_row(linear[sites[plane, 2]], y, weights, line, blurred)
            output, source = planes[plane, row], blurred[dx:]
            if cell_size == 2:  # A constant stride lets the loop be vectorised.
                for i in range(uint64((len(source) + 1) // 2)):
                    output[i] = min(source[uint64(2) * i], float32(maximum))
            else:
                for i in range(uint64(width)):
                    output[i] = min(source[i], float32(maximum))
