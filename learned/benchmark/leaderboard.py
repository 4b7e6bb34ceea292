"""The result of a contest, and its table, files and plot."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from isp.datasets.pairs import format_skipped_files
from isp.evaluation.results import format_table
from isp.utils.filesystem import write_atomically
from isp.utils.types import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMN_TITLES = ("PSNR", "SSIM", "Parameters", "kMAC a pixel", "Steps", "Layers follow")


class LeaderboardRow(NamedTuple):
    """One model's mean scores and cost. The fields are the columns of standings.csv.

    The baselines are not trained, and have no cost. `steps` is also None for a run that diverged.
    """

    model: str
    psnr: float
    ssim: float
    parameters: int | None = None
    macs_per_pixel: float | None = None
    steps: int | None = None
    follows: str = ""


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """The result of `contest`.

    Attributes:
        rows: The models and baselines, in descending order of PSNR.
        notes: The budget, the protocol, and any caveats about a score.
        skipped: The reason for each skipped file, by name.
    """

    rows: Sequence[LeaderboardRow]
    notes: Sequence[str]
    skipped: Mapping[str, str]

    def as_json(self) -> Json:
        """Return the rows, notes and skipped files as JSON types."""
        rows = [row._asdict() for row in self.rows]
        return {"models": rows, "notes": list(self.notes), "skipped": dict(self.skipped)}

    def save(self, output_directory: Path) -> None:
        """Write standings.csv, standings.json and standings.png, replacing existing files."""
        csv_buffer = io.StringIO()
        csv.writer(csv_buffer).writerows([LeaderboardRow._fields, *self.rows])
        png_buffer = io.BytesIO()
        self.figure().savefig(png_buffer, format="png", dpi=120)
        contents = {
            "standings.csv": csv_buffer.getvalue().encode(),
            "standings.json": json.dumps(self.as_json(), indent=2).encode(),
            "standings.png": png_buffer.getvalue(),
        }
        for name, content in contents.items():
            with write_atomically(output_directory / name, overwrite=True) as file:
                file.write(content)

    def figure(self) -> "Figure":
        """Return the plot of PSNR against cost, with a horizontal line for each baseline."""
        from isp.plots.complexity import draw_costs

        points = [
            (row.model, row.follows or "this library", row.macs_per_pixel / 1000, row.psnr)
            for row in self.rows
            if row.macs_per_pixel
        ]
        baselines = {row.model: row.psnr for row in self.rows if not row.macs_per_pixel}
        return draw_costs(points, baselines)

    def __repr__(self) -> str:
        table = format_table(COLUMN_TITLES, [(_format_cells(row), row.model) for row in self.rows])
        lines = [table, "", *self.notes]
        if self.skipped:
            lines.append(f"Left out:{format_skipped_files(self.skipped, len(self.skipped))}")
        return "\n".join(lines)


def _format_cells(row: LeaderboardRow) -> list[float | str]:
    if row.macs_per_pixel is None:
        return [row.psnr, row.ssim, "", "", "", ""]
    return [
        row.psnr,
        row.ssim,
        f"{row.parameters:,}",
        f"{row.macs_per_pixel / 1000:.1f}",
        f"{row.steps:,}" if row.steps else "",
        row.follows,
    ]
