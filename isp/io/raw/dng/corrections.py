"""Applying a DNG's opcodes to its pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from isp.core import cfa
from isp.io.raw.dng.opcodes import (
    Area,
    BadPixels,
    GainMap,
    LineCorrection,
    MapPolynomial,
    MapTable,
    Opcode,
    Operation,
    RadialVignette,
    TrimBounds,
    build_opcode_error,
    evaluate_polynomial,
)
from isp.raw.operations import MAX_COUNT
from isp.utils.types import Array, FloatArray, Size

_GREEN_NEIGHBOURS = ((-1, -1), (-1, 1), (1, -1), (1, 1))
_RED_BLUE_NEIGHBOURS = ((-2, 0), (2, 0), (0, -2), (0, 2))
_MAX_FILL_PASS_COUNT = 32  # Each pass fills at least one pixel inwards from a defect's edges.


class _Block(NamedTuple):
    """A view of the samples of one plane in some rows and columns."""

    values: FloatArray
    plane: int
    rows: Array
    columns: Array


@dataclass
class OpcodeImage:
    """The pixels between two opcodes.

    Attributes:
        values: A mosaic (1, H, W) or linear RGB (3, H, W), which the opcodes edit in place.
        pattern: The Bayer pattern at the first pixel; None for linear RGB.
        pixel_aspect: A pixel's width divided by its height.
        max_count: The maximum of stored integers, which OpcodeList1 edits. None if `values` are
            floats, or have black at 0 and white at 1.
        is_clipped: Whether results are limited to `max_count` or 1. Float files are not.
        is_quad_bayer: Whether `pattern` is that of 2x2 blocks.
    """

    values: FloatArray
    pattern: str | None
    pixel_aspect: float
    max_count: int | None
    is_clipped: bool
    is_quad_bayer: bool = False

    @property
    def size(self) -> Size:
        """The height and width."""
        return self.values.shape[1], self.values.shape[2]

    def apply_opcodes(self, opcodes: Iterable[Opcode], list_number: int) -> list[str]:
        """Apply the entries of OpcodeList1, 2 or 3, and return the names of those left out.

        Raises:
            ValueError: If an opcode that is not optional does not fit the image.
        """
        unapplied = []
        for name, is_optional, operation in opcodes:
            if operation is None:
                unapplied.append(name)
                continue
            try:
                with np.errstate(all="ignore"):
                    self._apply_operation(operation, list_number)
            except ValueError as error:
                if not is_optional:
                    raise build_opcode_error(name, error) from error
                unapplied.append(name)
        return unapplied

    def _apply_operation(self, operation: Operation, list_number: int) -> None:
        needs_pattern = isinstance(operation, TrimBounds | BadPixels) or list_number == 3
        if self.is_quad_bayer and needs_pattern:
            raise ValueError(f"quad Bayer does not support it in OpcodeList{list_number}")
        if isinstance(operation, TrimBounds):
            self._crop_image(operation, list_number)
        elif isinstance(operation, BadPixels):
            self._fix_bad_pixels(operation)
        else:
            blocks = list(self._iterate_blocks(operation.area, is_demosaiced=list_number == 3))
            results = [self._clip_result(self._compute_block(operation, block)) for block in blocks]
            for block, result in zip(blocks, results, strict=True):
                block.values[...] = result

    def _iterate_blocks(self, area: Area, is_demosaiced: bool) -> Iterator[_Block]:
        """Yield the samples in `area`. After demosaicing, a mosaic's plane is a pixel's colour."""
        sources: list[tuple[FloatArray, int, tuple[int, int] | None]]
        if self.pattern and is_demosaiced:
            sites = zip(cfa.SITE_COLOURS, cfa.get_site_positions(self.pattern), strict=True)
            sources = [(self.values[0], colour, position) for colour, position in sites]
        else:
            sources = [(values, plane, None) for plane, values in enumerate(self.values)]
        for values, plane, position in sources:
            indices = []
            for axis, selected in enumerate(area.get_ranges(self.size)):
                lines = np.arange(max(selected.start, 0), min(selected.stop, self.size[axis]))
                lines = lines[(lines - selected.start) % selected.step == 0]
                indices.append(lines[lines % 2 == position[axis]] if position else lines)
            rows, columns = indices
            if plane in area.planes and rows.size and columns.size:
                yield _Block(values[_to_slice(rows), _to_slice(columns)], plane, rows, columns)

    def _compute_block(
        self,
        operation: GainMap | RadialVignette | MapTable | MapPolynomial | LineCorrection,
        block: _Block,
    ) -> Array:
        values = block.values
        match operation:
            case GainMap() | RadialVignette():
                height, width = self.size
                y, x = (block.rows + 0.5) / height, (block.columns + 0.5) / width
                aspect = self.pixel_aspect * width / height
                return values * operation.compute_gains(block.plane, y, x, aspect)
            case MapTable(table=table):
                indices = np.rint(values * self._table_scale).clip(0, len(table) - 1)
                return table[indices.astype(np.uint32)] / np.float32(self._table_scale)
            case MapPolynomial(coefficients=coefficients):
                inputs = values.clip(0, self.max_count or 1) if self.is_clipped else values
                return evaluate_polynomial(coefficients, inputs)
            case LineCorrection():
                return self._correct_lines(operation, block)

    @property
    def _table_scale(self) -> int:
        """The factor from `values` to the 16-bit integers that some opcodes specify."""
        return 1 if self.max_count else MAX_COUNT

    def _correct_lines(self, correction: LineCorrection, block: _Block) -> Array:
        area, amounts, axis, is_factor = correction
        selected = area.get_ranges(self.size)[axis]
        if len(selected) != len(amounts):
            raise ValueError(
                f"its area has {len(selected)} lines, but it has {len(amounts)} values"
            )
        lines = block.columns if axis else block.rows
        selected_amounts = np.expand_dims(
            amounts[(lines - selected.start) // selected.step], 1 - axis
        )
        if is_factor:
            return block.values * selected_amounts
        # The specification's offsets are fractions of white in lists 2 and 3, but Adobe's SDK takes
        # them as 16-bit counts in an integer file. No fraction would exceed 1.
        if self.is_clipped and np.abs(amounts).max() > 1:
            selected_amounts = selected_amounts / self._table_scale
        return block.values + selected_amounts

    def _clip_result(self, values: Array) -> Array:
        """Round and clip the result of an opcode, in place. Noise below black is kept."""
        if not np.isfinite(values).all():
            raise ValueError("its result is not finite")
        if self.max_count:
            return np.floor(values + 0.5).clip(0, self.max_count)
        return values.clip(-1, 1, out=values) if self.is_clipped else values

    def _crop_image(self, bounds: TrimBounds, list_number: int) -> None:
        top, left, bottom, right = bounds
        height, width = self.size
        if list_number == 1 and bounds != (0, 0, height, width):
            raise ValueError("it is supported only in OpcodeList2 and OpcodeList3")
        if not (0 <= top < bottom - 1 < height and 0 <= left < right - 1 < width):
            raise ValueError(f"{bounds} must be at least 2x2, and within {width}x{height} pixels")
        self.values = self.values[:, top:bottom, left:right]
        self.pattern = self.pattern and cfa.shift_pattern(self.pattern, top, left)

    def _fix_bad_pixels(self, defects: BadPixels) -> None:
        """Replace each bad pixel by the mean of its good neighbours of the same colour."""
        if not self.pattern:
            raise ValueError("it requires a Bayer mosaic, but the image is linear RGB")
        mosaic = self.values[0].copy()
        if defects.constant is None:
            is_bad = np.zeros(self.size, bool)
            for top, left, bottom, right in defects.rectangles.clip(0).tolist():
                is_bad[top:bottom, left:right] = True
        else:
            is_bad = np.rint(mosaic * self._table_scale) == defects.constant
        is_good = np.pad(~is_bad, 2)
        rows, columns = np.nonzero(is_bad)
        green_parity = self.pattern.index("G")
        # A constant also matches large regions, such as masked borders, which are left as they are.
        for _ in range(_MAX_FILL_PASS_COUNT if defects.constant is None else 1):
            is_green = (rows + columns) % 2 == green_parity
            totals = np.zeros(len(rows), np.float32)
            counts = np.zeros(len(rows), np.float32)
            for green, other in zip(_GREEN_NEIGHBOURS, _RED_BLUE_NEIGHBOURS, strict=True):
                y = rows + np.where(is_green, green[0], other[0])
                x = columns + np.where(is_green, green[1], other[1])
                is_usable = is_good[y + 2, x + 2]
                totals[is_usable] += mosaic[y[is_usable], x[is_usable]]
                counts += is_usable
            is_fixed = counts > 0
            y, x = rows[is_fixed], columns[is_fixed]
            mosaic[y, x] = self._clip_result(totals[is_fixed] / counts[is_fixed])
            is_good[y + 2, x + 2] = True
            rows, columns = rows[~is_fixed], columns[~is_fixed]
        if rows.size and defects.constant is None:
            raise ValueError(f"{rows.size} of its pixels are too far from a good pixel")
        self.values = mosaic[None]


def _to_slice(indices: Array) -> slice:
    """Return the slice that selects evenly spaced, increasing `indices`."""
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    return slice(indices[0], indices[-1] + 1, step)
