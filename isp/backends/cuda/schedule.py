"""Dividing a stencil program, and its derivative, into passes of one kernel launch each.

A thread computes one cell, and cannot read a value that another computes in the same launch. So
the planes that are costly to recompute at each offset are stored, in slots of a scratch array, and
a later pass loads them. Every other plane is recomputed in registers.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from isp.stages.demosaic import PROGRAMS
from isp.stages.stencil import BLEND, CHOICE, INPUT, SUM, Plane, Program, Tap

LOAD = BLEND + 1
# DERIVATIVE + operation multiplies a gradient, the last operand, by a partial derivative of that
# operation. The last weight is the index of the operand that it differentiates by.
DERIVATIVE = LOAD + 1
MAX_INLINE_COST = 8  # In instructions. A higher value gives fewer passes with more arithmetic.

type _Read = tuple[Plane, int, int]  # A plane at an offset of (dy, dx) cells.
type _Draft = tuple[list[tuple[int, Any, Any]], dict[Plane, int], tuple[int, ...]]
type Segment = tuple[tuple[float, ...], ...]
"""The instructions that a kernel unrolls, as flat tuples, since Triton 3.6 takes no deeper nesting.

Each instruction appends one value to those that the kernel supplies. The tuples are:
    operations: The code of each instruction.
    starts: Where its operands and weights start, and then where the last ones end.
    operands: Indices of values. Those of LOAD are a slot, dy and dx.
    weights: One for each operand.
    slots: The slots to store.
    stored: The index of the value for each of those.
    results: The indices of the values to return.
"""


class Schedule(NamedTuple):
    """The passes of a program.

    Attributes:
        passes: The segment of each pass. The first takes the balanced planes.
        colour_pass: The index of the pass that computes `colours`. Its own segment takes the
            gradients of those, and only a backward schedule has later passes.
        colours: Yields the red, green and blue of each site.
        gradient_slots: The slots that finally hold the gradients of the balanced planes.
        slot_count: How many planes the scratch array holds for each image.
        margin: The cells of reflected padding on each side of a slot.
    """

    passes: tuple[Segment, ...]
    colour_pass: int
    colours: Segment
    gradient_slots: tuple[int, ...]
    slot_count: int
    margin: int


@cache
def build_schedule(method: str | None, pattern: str | None, is_backward: bool) -> Schedule:
    """Return the schedule of a demosaic method; without a pattern, that of linear RAW."""
    if method and pattern:
        program = PROGRAMS[method][pattern]
        planes, colours = _build_graph(program)
        margin = program.margin
    else:
        planes = colours = [Plane(INPUT) for _ in range(3)]
        margin = 0
    inputs = [plane for plane in planes if plane.operation == INPUT]
    seeds = [Plane(INPUT) for _ in colours] if is_backward else []
    adjoints, gradients = _differentiate_graph(planes, colours, seeds) if seeds else ([], [])

    scheduler = _Scheduler(planes, colours)
    scheduler.add_planes(planes, 0)
    colour_pass = max(1, *(scheduler.levels[plane] for plane in colours))
    scheduler.count_reads(adjoints, gradients)
    scheduler.add_planes([*seeds, *adjoints], colour_pass)
    last_pass = max((scheduler.levels[plane] for plane in gradients), default=colour_pass)
    scheduler.last_loads |= dict.fromkeys(gradients, last_pass + 1)

    # Later passes come first, since their loads determine what the earlier ones store.
    supplied = {0: inputs, colour_pass: seeds}
    drafts = []
    for level in range(last_pass, -1, -1):
        if level == colour_pass:
            colour_draft = scheduler.emit_draft(level, [], [], colours)
        stored = [plane for plane in scheduler.last_loads if scheduler.levels[plane] == level]
        drafts.append(scheduler.emit_draft(level, supplied.get(level, []), stored, []))
    slots = scheduler.assign_slots()
    return Schedule(
        tuple(_encode_segment(draft, slots) for draft in reversed(drafts)),
        colour_pass,
        _encode_segment(colour_draft, slots),
        tuple(slots[plane] for plane in gradients),
        max(slots.values()) + 1,
        margin,
    )


def _build_graph(program: Program) -> tuple[list[Plane], list[Plane]]:
    """Return the planes in execution order, and the outputs. Only a SUM has weights."""
    planes: list[Plane] = []
    results: list[Plane] = []
    for operation, reads, _ in program.steps:
        taps = tuple(Tap(results[index], dy, dx, weight) for index, dy, dx, weight in reads)
        is_plain_read = len(taps) == 1 and taps[0].weight == 1
        if operation not in (INPUT, SUM, CHOICE, BLEND) and not is_plain_read:
            planes.append(Plane(SUM, taps))
            taps = (Tap(planes[-1], 0, 0, 1),)
        planes.append(Plane(operation, taps))
        results.append(planes[-1])
    return planes, [results[index] for site in program.outputs for index in site]


def _differentiate_graph(
    planes: Sequence[Plane], outputs: Sequence[Plane], seeds: Sequence[Plane]
) -> tuple[list[Plane], list[Plane]]:
    """Return the planes of the backward pass in execution order, and the inputs' gradients.

    Each plane gathers its gradient from its readers, so no two threads add to the same value.

    Args:
        seeds: The gradient of each of `outputs`.
    """
    terms: dict[Plane, list[Tap]] = defaultdict(list)
    for output, seed in zip(outputs, seeds, strict=True):
        terms[output].append(Tap(seed, 0, 0, 1))
    adjoints, gradients = [], {}
    for plane in reversed(planes):
        if not terms[plane]:  # It only contributes to the costs of a CHOICE.
            continue
        gradient = gradients[plane] = Plane(SUM, tuple(terms[plane]))
        adjoints.append(gradient)
        for index, (operand, dy, dx, weight) in enumerate(plane.taps):
            if plane.operation == SUM:
                terms[operand].append(Tap(gradient, -dy, -dx, weight))
            elif plane.operation != CHOICE or index >= 2:
                taps = (*plane.taps, Tap(gradient, 0, 0, index))
                adjoints.append(Plane(DERIVATIVE + plane.operation, taps))
                terms[operand].append(Tap(adjoints[-1], -dy, -dx, 1))
    return adjoints, [gradients[plane] for plane in planes if plane.operation == INPUT]


class _Scheduler:
    """Decides which planes are stored and in which pass, and emits the instructions.

    Attributes:
        levels: The first pass that can compute each plane.
        last_loads: The last pass that loads each stored plane.
    """

    def __init__(self, planes: Sequence[Plane], results: Sequence[Plane]) -> None:
        self.levels: dict[Plane, int] = {}
        self.last_loads: dict[Plane, int] = {}
        self._read_counts: Counter[Plane] = Counter()
        self._storable: set[Plane] = set()
        self._expansions: dict[Plane, set[_Read]] = {}  # The values that one read computes.
        self.count_reads(planes, results)

    def count_reads(self, planes: Iterable[Plane], results: Iterable[Plane]) -> None:
        self._read_counts.update(tap.plane for plane in planes for tap in plane.taps)
        self._read_counts.update(results)

    def add_planes(self, planes: Iterable[Plane], input_level: int) -> None:
        """Give each plane its level. Inputs are in registers during the pass `input_level`."""
        for plane in planes:
            expansion = {
                (source, tap.dy + dy, tap.dx + dx)
                for tap in plane.taps
                for source, dy, dx in self._expansions[tap.plane]
            }
            level = self.levels[plane] = max(
                (
                    self.levels[source] + ((dy, dx) != (0, 0))
                    for source, dy, dx in expansion
                    if source in self._storable
                ),
                default=input_level,
            )
            is_costly = len(expansion) > MAX_INLINE_COST and self._read_counts[plane] > 1
            if is_costly or level == input_level:
                self._storable.add(plane)
                expansion = set()
            self._expansions[plane] = expansion | {(plane, 0, 0)}

    def emit_draft(
        self,
        level: int,
        supplied: Sequence[Plane],
        stored: Sequence[Plane],
        results: Sequence[Plane],
    ) -> _Draft:
        """Return instructions of the pass `level`, and the indices of `stored` and `results`."""
        indices: dict[_Read, int] = {(plane, 0, 0): index for index, plane in enumerate(supplied)}
        instructions: list[tuple[int, Any, Any]] = []

        def emit_read(plane: Plane, dy: int = 0, dx: int = 0) -> int:
            if (plane, dy, dx) not in indices:
                if plane in self._storable and self.levels[plane] < level:
                    self.last_loads.setdefault(plane, level)
                    instructions.append((LOAD, (plane, dy, dx), (0, 0, 0)))
                else:
                    operands = [emit_read(t.plane, dy + t.dy, dx + t.dx) for t in plane.taps]
                    weights = tuple(tap.weight for tap in plane.taps)
                    instructions.append((plane.operation, tuple(operands), weights))
                indices[plane, dy, dx] = len(indices)
            return indices[plane, dy, dx]

        stores = {plane: emit_read(plane) for plane in stored}
        result_indices = tuple(emit_read(plane) for plane in results)
        return instructions, stores, result_indices

    def assign_slots(self) -> dict[Plane, int]:
        """Give each stored plane a slot that no load of its own pass or a later one reads."""
        slots: dict[Plane, int] = {}
        for plane in sorted(self.last_loads, key=self.levels.__getitem__):
            level = self.levels[plane]
            live = {slot for other, slot in slots.items() if self.last_loads[other] >= level}
            slots[plane] = next(slot for slot in count() if slot not in live)
        return slots


def _encode_segment(draft: _Draft, slots: dict[Plane, int]) -> Segment:
    instructions, stores, results = draft
    operations, starts = [], [0]
    all_operands: list[int] = []
    all_weights: list[float] = []
    for operation, operands, weights in instructions:
        operations.append(operation)
        all_operands += (slots[operands[0]], *operands[1:]) if operation == LOAD else operands
        all_weights += weights
        starts.append(len(all_operands))
    store_slots, stored = [slots[plane] for plane in stores], list(stores.values())
    fields = (operations, starts, all_operands, all_weights, store_slots, stored, results)
    return tuple(tuple(field) for field in fields)
