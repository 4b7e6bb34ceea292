"""The report of a calibration, as text, as JSON and as a self-contained HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from statistics import fmean
from typing import Any

import numpy as np

from isp.calibration.cross_validation import HeldOutScores
from isp.calibration.summary import PairSummary
from isp.cameras.camera import Camera
from isp.datasets.pairs import format_skipped_files
from isp.stages.colour_look import HUES
from isp.utils.filesystem import write_html_page
from isp.utils.types import FilePath

SCORE_LABELS = {
    "psnr": "To RAW, from the sRGB alone",
    "psnr_as_shot": "To RAW, given the as-shot white balance",
    "upi_psnr": "To RAW with UPI, from the sRGB alone",
    "forward_psnr": "To sRGB, on downsampled images",
}
MAX_PLOTTED_PAIRS = 24


@dataclass(frozen=True, repr=False)
class Report:
    """The scores and diagnostics of `calibrate`. It prints as text; a notebook displays the HTML.

    Attributes:
        camera: The fitted camera.
        pairs: A summary of each pair on which the camera was fitted.
        held_out: The scores of each of `pairs`, with a camera that was fitted without its scene.
        skipped: The reason why each skipped file was not used, by name.
        warnings: Messages about what the pairs could not determine.
        strengths: The prior standard deviation that cross-validation selected for "look", "local"
            (local tone), "lopsided" (asymmetric shading) and "radial" (radial shading). A value
            of 0 disables that component.
    """

    camera: Camera
    pairs: Sequence[PairSummary]
    held_out: Sequence[HeldOutScores]
    skipped: Mapping[str, str]
    warnings: Sequence[str]
    strengths: Mapping[str, float]

    @property
    def means(self) -> dict[str, float]:
        """The mean of each held-out score that is available for every pair, in dB."""
        columns = {name: [getattr(row, name) for row in self.held_out] for name in SCORE_LABELS}
        return {name: fmean(column) for name, column in columns.items() if None not in column}

    @property
    def method(self) -> str:
        """A phrase that describes the held-out data."""
        if len({pair.scene for pair in self.pairs}) > 1:
            return "on scenes that the fit did not see"
        return "in areas of the one scene that the fit did not see"

    def as_json(self) -> dict[str, Any]:
        """Convert the report to JSON-serialisable values.

        Returns:
            A dictionary with the keys "description", "held_out", "pairs", "skipped", "warnings"
            and "strengths".
        """
        rows = [
            {"name": pair.name, "confidence": pair.alignment.confidence}
            | {name: getattr(scores, name) for name in SCORE_LABELS}
            for pair, scores in zip(self.pairs, self.held_out, strict=True)
        ]
        return {
            "description": self.camera.description,
            "held_out": {"method": self.method, **self.means},
            "pairs": rows,
            "skipped": dict(self.skipped),
            "warnings": list(self.warnings),
            "strengths": dict(self.strengths),
        }

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the report as an HTML page.

        Args:
            path: The output file.
            overwrite: Whether to replace an existing file.

        Raises:
            FileExistsError: If `path` exists and `overwrite` is False.
        """
        write_html_page(path, self.as_html(), overwrite)

    def as_html(self) -> str:
        """Render the curves, matrix, shading, alignments, error maps and scores.

        Returns:
            HTML with its styles and images embedded.
        """
        from jinja2 import Template

        from isp.plots import camera as camera_plots
        from isp.plots.alignment import draw_error_scale, draw_pair
        from isp.plots.png import to_data_url

        rows = sorted(zip(self.pairs, self.held_out, strict=True), key=lambda row: row[1].psnr)
        template_text = files(__package__).joinpath("report.html").read_text("utf-8")
        srgb_to_camera = self.camera.get_parameter("matrix.srgb_to_camera").detach()
        look_changes = self.camera.get_parameter("look.changes").tolist()
        predictor = self.camera.predictor
        html: str = Template(template_text, autoescape=True).render(
            report=self,
            camera=self.camera,
            score_labels=SCORE_LABELS,
            stages_plot=to_data_url(camera_plots.draw_camera(self.camera)),
            camera_to_srgb=np.linalg.inv(srgb_to_camera).tolist(),
            look_rows=zip(HUES, look_changes, strict=True),
            shot_stds=predictor.spread.diagonal().sqrt().tolist() if predictor else [],
            error_scale_plot=to_data_url(draw_error_scale()),
            rows=rows,
            pair_plots=[
                (pair.name, to_data_url(draw_pair(pair.rgb, pair.raw, pair.mask, scores.error)))
                for pair, scores in rows[:MAX_PLOTTED_PAIRS]
            ],
        )
        return html

    def _repr_html_(self) -> str:
        return self.as_html()

    def __repr__(self) -> str:
        lines = [self.camera.description, f"PSNR {self.method}:"]
        lines += [f"  {value:5.1f} dB  {SCORE_LABELS[name]}" for name, value in self.means.items()]
        if self.skipped:
            lines.append(f"Skipped:{format_skipped_files(self.skipped)}")
        lines += [f"Note: {warning}" for warning in self.warnings]
        return "\n".join(lines)
