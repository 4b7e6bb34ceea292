"""Laying a demosaic program out on the kernel's tile."""

from functools import cache
from typing import NamedTuple

import numpy as np

from isp.backends.cpu.kernels.raw_to_rgb import TILE_COLUMNS, TILE_ROWS
from isp.core import cfa
from isp.stages.demosaic import PROGRAMS
from isp.stages.stencil import Program
from isp.utils.types import FloatArray, IntArray

_LINEAR = Program(steps=(), outputs=((0, 1, 2),), margin=0)


class Schedule(NamedTuple):
    """A program as offsets into one flat array, which holds the tile's planes end to end."""

    steps: IntArray  # Rows of: operation, start, length, first tap, last tap.
    taps: IntArray  # Where each read starts. A step has a multiple of four.
    weights: FloatArray
    outputs: IntArray  # For each row and column of a cell, the slots of its red, green and blue.
    margin: int
    slot_count: int  # How many planes the array must hold.


@cache
def build_schedule(method: str | None, pattern: str | None) -> Schedule:
    """Return the schedule of a demosaic method; without a pattern, the empty one of linear RAW."""
    program = PROGRAMS[method][pattern] if method and pattern else _LINEAR
    margin = program.margin
    stride = TILE_COLUMNS + 2 * margin
    slot_size = stride * (TILE_ROWS + 2 * margin)
    slots = _assign_slots(program)
    starts = [slot * slot_size for slot in slots]
    cell = (
        [[cfa.get_site_index(pattern, y, x) for x in (0, 1)] for y in (0, 1)] if pattern else [[0]]
    )
    steps = []
    taps: list[tuple[int, float]] = []
    for index, (operation, reads, (above, below, left, right)) in enumerate(program.steps[4:], 4):
        begin = (margin - above) * stride + margin - left
        end = (margin + TILE_ROWS + below - 1) * stride + margin + TILE_COLUMNS + right
        first_tap = len(taps)
        taps += [(starts[i] + begin + dy * stride + dx, weight) for i, dy, dx, weight in reads]
        taps += [(taps[-1][0], 0.0)] * (-len(taps) % 4)
        steps.append((operation, starts[index] + begin, end - begin, first_tap, len(taps)))
    return Schedule(
        np.array(steps, np.int64).reshape(-1, 5),
        np.array([start for start, _ in taps], np.int64),
        np.array([weight for _, weight in taps], np.float32),
        np.array(slots, np.int64)[np.array(program.outputs)[cell]],
        margin,
        max(slots) + 1,
    )


def _assign_slots(program: Program) -> list[int]:
    """Give each plane a slot, reusing those that no later step reads, to stay in the cache."""
    last_read = {tap[0]: index for index, step in enumerate(program.steps) for tap in step.taps}
    last_read |= {index: len(program.steps) for site in program.outputs for index in site}
    slots = [0, 1, 2, 3]
    for index in range(4, len(program.steps)):
        live_slots = {slot for plane, slot in enumerate(slots) if last_read[plane] >= index}
        slots.append(min(set(range(index + 1)) - live_slots))
    return slots
