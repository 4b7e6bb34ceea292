"""Base classes of the evaluation results, with their text, JSON, plot and notebook output."""

import math
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from isp.datasets.pairs import format_skipped_files
from isp.evaluation.sweep import Scores, Sweep
from isp.metrics._psnr import MAX_PSNR
from isp.utils.filesystem import check_output_path, write_atomically
from isp.utils.types import FilePath, Json
from isp.utils.validation import check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

type PlotPanels = Mapping[str, Mapping[str, Scores]]  # By panel title and curve label.
type TableRow = tuple[Sequence[float | str], str]  # The cells, and the label of the row.


class BaseResult(ABC):
    """The text and JSON output of an evaluation that may skip files.

    Attributes:
        skipped: The reason for each file that was not scored, by name.
    """

    skipped: Mapping[str, str]

    def as_json(self) -> Json:
        """Convert the result to JSON-serialisable types.

        Returns:
            The dict that the corresponding command prints with `--json`.
        """
        return {**self._serialise_scores(), "skipped": dict(self.skipped)}

    def __repr__(self) -> str:
        lines = [self._format_scores()]
        if self.skipped:
            lines.append(f"Left out:{format_skipped_files(self.skipped, len(self.skipped))}")
        return "\n".join([*lines, *self._format_footer()])

    @abstractmethod
    def _serialise_scores(self) -> Json:
        """Return every entry of `as_json` except "skipped"."""

    @abstractmethod
    def _format_scores(self) -> str:
        """Return the text that precedes the list of skipped files."""

    def _format_footer(self) -> list[str]:
        """Return the lines that follow the list of skipped files."""
        return []


@dataclass(frozen=True, repr=False)
class SweepResult(BaseResult):
    """The result of a sweep, with a value for each metric at each scale.

    Attributes:
        sweep: The metrics and the scales, in the order of the last two axes of the score arrays.
        skipped: The reason for each file that was not scored, by name.
    """

    sweep: Sweep
    skipped: Mapping[str, str]

    @abstractmethod
    def _get_plot_panels(self) -> PlotPanels:
        """Return the curves to plot, each with one value per scale."""

    def figure(self) -> "Figure":
        """Plot the result against the scale.

        Returns:
            A Matplotlib figure with one panel per metric or statistic.
        """
        from isp.plots.metric_curves import draw_curves

        positions = [scale.factor or scale.shorter_side or 1 for scale in self.sweep.scales]
        return draw_curves(self.sweep.labels, positions, self._get_plot_panels())

    def save_plot(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Save the plot of `figure`.

        Args:
            path: The output path, ending in .png, .svg or .pdf.
            overwrite: Whether to replace an existing file.

        Raises:
            ValueError: If `path` has another suffix.
            FileExistsError: If `path` exists and `overwrite` is False.
        """
        check_plot_path(path, overwrite)
        with write_atomically(path, overwrite) as file:
            self.figure().savefig(file, format=Path(path).suffix.removeprefix(".").lower())

    def _repr_html_(self) -> str | None:
        from isp.plots.png import as_png

        if len(self.sweep.scales) < 2:
            return None
        encoded_png = b64encode(as_png(self.figure())).decode()
        return f'<pre>{escape(repr(self))}</pre><img src="data:image/png;base64,{encoded_png}">'


def format_table(headers: Sequence[str], rows: Sequence[TableRow]) -> str:
    """Format right-aligned columns, with the label of each row last.

    With the labels last, characters of any display width cannot misalign the columns.
    """
    text_rows = [(list(headers), "")]
    text_rows += [([_format_cell(cell) for cell in cells], label) for cells, label in rows]
    columns = zip(*[cells for cells, _ in text_rows], strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    lines = []
    for cells, label in text_rows:
        aligned_cells = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([*aligned_cells, label]).rstrip())
    return "\n".join(lines)


def _format_cell(value: float | str) -> str:
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "-"
    precision = 4 if abs(value) < 10 else 2
    return f"{value:.{precision}f}"


def format_footnotes(sweep: Sweep, scores: Iterable[Scores]) -> list[str]:
    """Return lines that explain the NaN and the capped values in `scores`, if there are any."""
    values = np.array(list(scores))
    footnotes = []
    if np.isnan(values).any():
        footnotes.append("-: an image is too small for that metric at that scale.")
    if (sweep.clamp_scores(values) < values).any():
        footnotes.append(
            f"Identical and nearly identical images count as {MAX_PSNR:g} dB in a mean."
        )
    return footnotes


def check_plot_path(path: FilePath, overwrite: bool) -> None:
    """Raise an error unless a plot can be saved at `path`."""
    check_choice("plot format", Path(path).suffix.lower(), PLOT_SUFFIXES)
    check_output_path(path, overwrite)
