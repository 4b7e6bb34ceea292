"""`ReadOut` on the CPU, in one pass over each row."""

from typing import Any

import numpy as np
from numpy import float32, uint64
from torch import Tensor

from isp.backends.cpu.kernels.common import SITES
from isp.backends.cpu.kernels.fixed_pattern import add_fixed_pattern
from isp.backends.cpu.numba_compat import compile_allocating, compile_kernel
from isp.backends.cpu.parallel import launch_kernel, select_batch_item
from isp.backends.dispatch import Launcher
from isp.backends.operations import ReadOut
from isp.backends.readout import SATURATION_TOLERANCE
from isp.core.noise_model import STREAM_COUNT
from isp.utils.types import FloatArray, IntArray

_ABSENT = np.empty((0, 0, 0), float32)
_FIXED_TERMS = ("fixed_gain_variance", "fixed_variance", "hot_share", "hot_level")


def prepare_readout(operation: ReadOut) -> Launcher:
    """Return the launcher of `_read_rows`, given that `operation.is_plain`."""
    noise, shot = operation.noise, operation.state.geometry
    levels = operation.state.template.sensor_levels
    planes = operation.source.numpy()
    height, width = planes.shape[-2:]

    def to_array(values: Tensor | None, default: Any = _ABSENT) -> FloatArray:
        array = default if values is None else values.numpy(force=True)
        return np.asarray(array, float32, order="C")

    floor = None if operation.variance is None else noise.floor
    fixed_terms = np.zeros(len(_FIXED_TERMS), float32)
    if operation.fixed_pattern is not None:
        terms = (to_array(getattr(operation.fixed_pattern, name), 0) for name in _FIXED_TERMS)
        fixed_terms = np.stack(np.broadcast_arrays(*terms), -1)
    # Each array with the number of its axes that belong to one image.
    arrays = [
        (planes, 3),
        (to_array(operation.clean), 3),
        (to_array(operation.variance), 3),
        (to_array(operation.dark_crops), 3),
        (to_array(noise.dark_shading), 3),
        (to_array(shot.origin, (0, 0)), 1),
        (to_array(shot.frame, (2 * height, 2 * width)), 1),
        (to_array(levels.black), 1),
        (to_array(levels.white), 1),
        (to_array(noise.shot), 1),
        (to_array(floor, (0, 0, 0)), 1),
        (to_array(noise.amplification, 1)[..., None], 1),
        (fixed_terms, 1),
    ]
    seed = (noise.sensor_seed or 0) * STREAM_COUNT % 2**32
    constants = (SITES[shot.bayer_pattern], seed, bool(noise.whole_counts), bool(noise.saturates))
    jobs = [
        (*(select_batch_item(*array, index) for array in arrays), *constants)
        for index in np.ndindex(planes.shape[:-3])
    ]

    def run_kernel() -> Tensor:
        launch_kernel(_read_rows, jobs, height, 4 * height * width)
        return operation.source

    return run_kernel


@compile_kernel
def _locate_cell(cell: int, origin: float, frame: float, node_count: int) -> tuple[int, int, Any]:
    """Return the grid nodes on both sides of a cell's centre, and the weight of the second."""
    position = min(max((origin + 2 * cell + 1) / frame, 0.0), 1.0) * (node_count - 1)
    node = int(position)
    return node, min(node + 1, node_count - 1), float32(position - node)


@compile_allocating
def _read_rows(
    planes: FloatArray,
    clean: FloatArray,
    variance: FloatArray,
    dark_crop: FloatArray,
    grid: FloatArray,
    origin: FloatArray,
    frame: FloatArray,
    black: FloatArray,
    white: FloatArray,
    shot: FloatArray,
    floor: FloatArray,
    amplification: FloatArray,
    fixed_terms: FloatArray,
    sites: IntArray,
    seed: int,
    whole_counts: bool,
    saturates: bool,
    start_row: int,
    stop_row: int,
) -> None:
    """Update a range of rows of `planes` (4, h, w). An empty array disables its step."""
    width, gain = uint64(planes.shape[2]), amplification[0]
    threshold = gain * float32(1 - SATURATION_TOLERANCE)
    scratch, gain_variance = np.empty(planes.shape[2], float32), fixed_terms[0]
    grid_rows = np.empty((len(grid), grid.shape[1], planes.shape[2]), float32)
    for x in range(planes.shape[2] if grid.size else 0):
        left, right, weight = _locate_cell(x, origin[1], frame[1], grid.shape[2])
        for plane in range(4):
            for node in range(grid.shape[1]):
                value = grid[plane, node, left]
                grid_rows[plane, node, x] = value + weight * (grid[plane, node, right] - value)
    for plane in range(4):
        offset, scale = black[plane], (white[plane] - black[plane]) / gain
        slope, intercept = shot[sites[plane, 2]], floor[sites[plane, 2]]
        first_y, first_x = round(origin[0]) + sites[plane, 0], round(origin[1]) + sites[plane, 1]
        for row in range(start_row, stop_row):
            values, signal, y = planes[plane, row], clean[plane, row], first_y + 2 * row
            add_fixed_pattern(values, signal, fixed_terms, seed, y, first_x, scratch)
            if grid.size:
                top, bottom, weight = _locate_cell(row, origin[0], frame[0], grid.shape[1])
                above, below = grid_rows[plane, top], grid_rows[plane, bottom]
                for i in range(width):
                    values[i] += above[i] + weight * (below[i] - above[i])
            if dark_crop.size:
                dark = dark_crop[plane, row]
                for i in range(width):
                    values[i] += dark[i] * gain
            if whole_counts:
                for i in range(width):
                    count = max(np.rint(values[i] * scale + offset), float32(0))
                    values[i] = (count - offset) / scale
            if saturates:
                for i in range(width):
                    values[i] = gain if signal[i] >= threshold else min(values[i], gain)
            if variance.size:
                output = variance[plane, row]
                for i in range(width):
                    value = max(values[i], float32(0))
                    output[i] = value * (slope + gain_variance * value) + intercept
