"""The comparison of real and synthetic RAW, as text, as JSON and as a self-contained HTML page."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal, Self

import numpy as np

from isp.evaluation.raw_statistics.classifier import Auc, compute_auc
from isp.evaluation.raw_statistics.features import (
    PLANE_COLOURS,
    compute_coefficients,
    compute_features,
    compute_noise_variance,
)
from isp.evaluation.raw_statistics.matching import (
    MatchedPatches,
    can_match_isos,
    match_patches,
    round_isos,
)
from isp.evaluation.raw_statistics.summary import (
    HISTOGRAM_EDGES,
    LEVEL_SCALE,
    MAX_TEXTURE_RATIO,
    PERCENTILES,
    SetSummary,
    encode_level,
)
from isp.utils.filesystem import write_html_page
from isp.utils.types import Array, FilePath

MAX_PASSING_AUC = 0.6
MIN_PATCH_COUNT = 50  # Of each set.
MIN_PATCHES_PER_CURVE_POINT = 5
MAX_EXPOSURE_RATIO = 2


@dataclass(frozen=True, repr=False)
class RawComparison:
    """The result of `compare_raw_statistics`. It prints as text; a notebook displays the HTML.

    Attributes:
        real: The statistics of the real images.
        synthetic: Those of the synthetic images.
        patches: The flat patches of both, matched in colour, brightness and ISO.
        auc: The held-out AUC of the classifier: `value`, and the 95% interval `low` to `high`.
            None if too few patches match.
        feature_aucs: The AUC from each property of the noise alone, highest first.
    """

    real: SetSummary
    synthetic: SetSummary
    patches: MatchedPatches
    auc: Auc | None
    feature_aucs: dict[str, Auc]

    @classmethod
    def from_summaries(cls, real: SetSummary, synthetic: SetSummary) -> Self:
        """Match the flat patches of two sets, and score the classifier on them."""
        patches = match_patches(real.tiles, synthetic.tiles)
        if patches.is_synthetic.sum() < MIN_PATCH_COUNT or len(np.unique(patches.folds)) < 2:
            return cls(real, synthetic, patches, None, {})
        tile_features = compute_features(patches.tiles, real.count_steps)
        features = {name: patches.select_patches(x) for name, x in tile_features.items()}
        aucs = {name: compute_auc(columns, patches) for name, columns in features.items()}
        auc = compute_auc(np.hstack(list(features.values())), patches)
        sorted_aucs = dict(sorted(aucs.items(), key=lambda item: -item[1].value))
        return cls(real, synthetic, patches, auc, sorted_aucs)

    @property
    def sets(self) -> dict[str, SetSummary]:
        """The statistics under the keys "real" and "synthetic"."""
        return {"real": self.real, "synthetic": self.synthetic}

    @property
    def verdict(self) -> Literal["similar", "different", "inconclusive"]:
        """Whether the interval of the AUC is at most 0.6, is above 0.6, or contains it.

        The interval of any one property above 0.6 also makes the noise "different".
        """
        if self.auc is None:
            return "inconclusive"
        if any(auc.low > MAX_PASSING_AUC for auc in (self.auc, *self.feature_aucs.values())):
            return "different"
        return "similar" if self.auc.high <= MAX_PASSING_AUC else "inconclusive"

    @property
    def description(self) -> str:
        """The verdict and its reason, as sentences."""
        if self.auc is None:
            return (
                f"Inconclusive: only {self.patches.is_synthetic.sum()} flat patches match in "
                f"brightness, and the classifier needs {MIN_PATCH_COUNT} from several regions. "
                "Use more or larger images, of similar exposure and with smooth areas."
            )
        score = "AUC {:.2f} ({:.2f} to {:.2f}), where 0.5 is chance".format(*self.auc)
        if self.verdict == "similar":
            return f"The synthetic noise is similar to the real noise: {score}."
        if self.verdict == "inconclusive":
            return (
                f"Inconclusive: {score}. The interval contains the limit of {MAX_PASSING_AUC}; "
                "more files narrow it."
            )
        names = [name for name, auc in self.feature_aucs.items() if auc.value > MAX_PASSING_AUC]
        causes = ", ".join(names or list(self.feature_aucs)[:1])
        return f"The synthetic noise differs from the real noise, most in {causes}: {score}."

    @property
    def warnings(self) -> list[str]:
        """Messages about differences other than noise, and about what weakens the verdict."""
        messages = [
            f"The {name} images have almost no tiles of white noise, so their flattest were used. "
            "Either their noise is correlated or absent, or texture exceeds it everywhere."
            for name, summary in self.sets.items()
            if summary.texture_threshold > MAX_TEXTURE_RATIO
        ]
        isos = [set(round_isos(x.tiles.isos).tolist()) - {0} for x in self.sets.values()]
        if len(isos[0] | isos[1]) > 1 and not can_match_isos(self.real.tiles, self.synthetic.tiles):
            real, synthetic = (", ".join(f"{x:.0f}" for x in sorted(y)) or "unknown" for y in isos)
            messages.append(
                f"The patches are not matched in ISO: that of the real images is {real}, and that "
                f"of the synthetic images is {synthetic}."
            )
        if self.auc is not None and not self.patches.is_split_by_scene:
            messages.append(
                "A set has flat patches in fewer than 3 scenes, so strips of its images were held "
                "out instead. The interval omits the variation between scenes."
            )
        medians = [summary.compute_green_percentiles()[1] for summary in self.sets.values()]
        if np.ptp(encode_level(np.array(medians))) > np.log(MAX_EXPOSURE_RATIO):
            messages.append(
                "The exposure differs: the median green is {:.3f} in the real images and {:.3f} "
                "in the synthetic images.".format(*medians)
            )
        if self.synthetic.fractions["above_white"] and not self.real.fractions["above_white"]:
            messages.append(
                "The synthetic images exceed the white level, and the real ones do not."
            )
        return messages

    def compute_noise_curves(self) -> dict[str, dict[str, list[list[float]]]]:
        """Measure the noise of the matched patches, at the ISO that has the most.

        Returns:
            For "real" and "synthetic", and then for "R", "G" and "B", points [level, variance] half
            a stop apart, with black 0 and white 1.
        """
        patches = self.patches
        variances = compute_noise_variance(self._compute_patch_power())
        level_bins = encode_level(patches.levels) // (np.log(2) / 2)
        is_selected = patches.isos == self._get_main_iso()

        def compute_curve(is_synthetic: bool, colour: int) -> list[list[float]]:
            rows = is_selected & (patches.is_synthetic == is_synthetic)
            rows &= PLANE_COLOURS[patches.plane_indices] == colour
            masks = (rows & (level_bins == value) for value in np.unique(level_bins))
            return [
                [float(patches.levels[mask].mean()), float(np.median(variances[mask]))]
                for mask in masks
                if mask.sum() >= MIN_PATCHES_PER_CURVE_POINT
            ]

        return {
            name: {x: compute_curve(name == "synthetic", index) for index, x in enumerate("RGB")}
            for name in self.sets
        }

    def as_json(self) -> dict[str, Any]:
        """Convert the comparison to JSON-serialisable values.

        Returns:
            A dictionary with the keys "verdict", "description", "auc", "feature_aucs",
            "patch_count" (of each set), "warnings", "real" and "synthetic".
        """
        curves = self.compute_noise_curves()
        return {
            "verdict": self.verdict,
            "description": self.description,
            "auc": self.auc and self.auc._asdict(),
            "feature_aucs": {name: auc._asdict() for name, auc in self.feature_aucs.items()},
            "patch_count": int(self.patches.is_synthetic.sum()),
            "warnings": self.warnings,
        } | {
            name: {
                "images": summary.names,
                "green_percentiles": dict(
                    zip(map(str, PERCENTILES), summary.compute_green_percentiles(), strict=True)
                ),
                "fractions": summary.fractions,
                "noise_curves": curves[name],
            }
            for name, summary in self.sets.items()
        }

    def as_html(self) -> str:
        """Render the verdict, the AUCs, the noise curves, the spectra and the histograms.

        Returns:
            HTML with its styles and images embedded.
        """
        from jinja2 import Template

        from isp.plots import raw_statistics as plots
        from isp.plots.png import to_data_url

        histograms = {name: summary.histograms for name, summary in self.sets.items()}
        spectra = {name: summary.spectrum for name, summary in self.sets.items()}
        figures = {"histograms": plots.draw_histograms(histograms, HISTOGRAM_EDGES, LEVEL_SCALE)}
        noise_spectra = {}
        if self.auc is not None:
            aucs = {"all features": self.auc} | self.feature_aucs
            figures["aucs"] = plots.draw_aucs(aucs, MAX_PASSING_AUC)
            figures["noise"] = plots.draw_noise_curves(self.compute_noise_curves(), LEVEL_SCALE)
            power = self._compute_patch_power()
            power /= compute_noise_variance(power)[:, None, None]
            is_synthetic = self.patches.is_synthetic
            noise_spectra = {"real": power[~is_synthetic].mean(0)}
            noise_spectra["synthetic"] = power[is_synthetic].mean(0)
        figures["spectra"] = plots.draw_spectra(noise_spectra, spectra)
        template_text = files(__package__).joinpath("report.html").read_text("utf-8")
        html: str = Template(template_text, autoescape=True).render(
            report=self.as_json(),
            max_auc=MAX_PASSING_AUC,
            iso=self._get_main_iso(),
            plots={name: to_data_url(png) for name, png in figures.items()},
        )
        return html

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the comparison as an HTML page.

        Args:
            path: The output file.
            overwrite: Whether to replace an existing file.

        Raises:
            FileExistsError: If `path` exists and `overwrite` is False.
        """
        write_html_page(path, self.as_html(), overwrite)

    def _compute_patch_power(self) -> Array:
        return compute_coefficients(self.patches.select_patches(self.patches.tiles)) ** 2

    def _get_main_iso(self) -> int:
        return int(np.bincount(self.patches.isos.astype(int), minlength=1).argmax())

    def _repr_html_(self) -> str:
        return self.as_html()

    def __repr__(self) -> str:
        lines = [self.description]
        lines += [f"  {auc.value:.2f}  {name}" for name, auc in self.feature_aucs.items()]
        for name, summary in self.sets.items():
            percentiles = ", ".join(f"{x:.3f}" for x in summary.compute_green_percentiles())
            lines.append(
                f"{name.capitalize()}: green's 1st, 50th and 99th percentiles are {percentiles}; "
                f"{summary.fractions['clipped']:.2%} of the pixels are clipped"
            )
        return "\n".join(lines + [f"Note: {warning}" for warning in self.warnings])
