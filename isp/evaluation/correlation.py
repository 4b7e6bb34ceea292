"""`study`: the agreement of each metric with human opinions, at each image scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from isp.datasets.opinion_scores import read_opinions
from isp.datasets.pairs import SensorMetadata, format_skipped_files
from isp.evaluation.images import score_files
from isp.evaluation.results import PlotPanels, SweepResult, format_table
from isp.evaluation.sweep import (
    DEFAULT_SCALES,
    Metrics,
    Scores,
    Sweep,
    serialise_float,
)
from isp.utils.filesystem import to_printable_name
from isp.utils.types import FilePath, Json, ProgressCallback

MIN_OPINION_SCORES = 3
LOGISTIC_PARAMETER_COUNT = 4
CORRELATION_NAMES = ("srcc", "krcc", "plcc", "plcc_logistic")  # As `compute_correlations` returns.
STATISTIC_TITLES = {
    "srcc": "Rank correlation (Spearman)",
    "krcc": "Rank correlation (Kendall)",
    "plcc": "Linear correlation (Pearson)",
    "plcc_logistic": "The same after a logistic fit",
    "agreement": "Agreement with the choices",
}


@dataclass(frozen=True, repr=False)
class Study(SweepResult):
    """The result of `study`. Print it for a table.

    Every statistic is signed so that 1 is perfect agreement, whichever direction a metric has.

    Attributes:
        statistics: Arrays (metrics, scales): "srcc", "krcc", "plcc" and "plcc_logistic" for
            opinion scores, or "agreement" for pairwise choices. The first is the primary
            statistic, which determines `best_scales` and `spreads`.
        count: The number of opinions that were used.
        lower_is_better: Whether a lower opinion score was taken to mean better quality.
    """

    statistics: Mapping[str, Scores]
    count: int
    lower_is_better: bool

    @property
    def best_scales(self) -> dict[str, str | None]:
        """By metric, the scale with the highest primary statistic; in a tie, the largest scale."""
        labels = self.sweep.labels
        return {
            name: None if np.isnan(row).all() else labels[np.nanargmax(row)]
            for name, row in self._get_primary_statistic().items()
        }

    @property
    def spreads(self) -> dict[str, float]:
        """By metric, the range of the primary statistic; NaN with one scale or a missing value."""
        return {
            name: float(np.ptp(row)) if len(row) > 1 else np.nan
            for name, row in self._get_primary_statistic().items()
        }

    def _get_primary_statistic(self) -> dict[str, Scores]:
        primary_statistic = next(iter(self.statistics.values()))
        return dict(zip(self.sweep.names, primary_statistic, strict=True))

    def _serialise_scores(self) -> Json:
        serialise = self.sweep.serialise_scores
        return {
            **{name: serialise(values) for name, values in self.statistics.items()},
            "best_scale": self.best_scales,
            "spread": {name: serialise_float(spread) for name, spread in self.spreads.items()},
            "count": self.count,
            "lower_is_better": self.lower_is_better,
        }

    def _format_scores(self) -> str:
        best_scales = self.best_scales
        spreads = self.spreads
        tables = []
        for index, (statistic, values) in enumerate(self.statistics.items()):
            headers = self.sweep.labels
            rows = list(zip(values.tolist(), self.sweep.names, strict=True))
            if index == 0:
                headers = [*headers, "Best", "Spread"]
                rows = [
                    ([*row, best_scales[name] or "-", spreads[name]], name) for row, name in rows
                ]
            tables.append(f"{STATISTIC_TITLES[statistic]}\n{format_table(headers, rows)}")
        if "agreement" in self.statistics:
            summary = f"{self.count} choices."
        else:
            direction = "lower" if self.lower_is_better else "higher"
            summary = f"{self.count} opinion scores, of which {direction} is better."
        return "\n\n".join([*tables, summary])

    def _get_plot_panels(self) -> PlotPanels:
        return {
            STATISTIC_TITLES[statistic]: dict(zip(self.sweep.names, values, strict=True))
            for statistic, values in self.statistics.items()
        }


def study(
    source: FilePath,
    metrics: Metrics = ("psnr", "ssim"),
    *,
    scales: Sequence[float] = (),
    shorter_sides: Sequence[int] = (),
    lower_is_better: bool | None = None,
    progress: ProgressCallback | None = None,
) -> Study:
    """Measure the agreement of each metric with human opinions, at each scale.

    Args:
        source: The directory of TID2013 or KADID-10k, or a CSV file whose paths are relative to
            its directory. Its columns are `reference`, `distorted`, and `mos` or `dmos`; or
            `reference`, `a`, `b`, and `choice` or `share_a`.
        metrics: Names from `isp.metrics.names()`, or `Metric` objects.
        scales: The factors by which to resize the images; by default 1, 0.75, 0.5, 0.375 and 0.25.
        shorter_sides: Alternative to `scales`: lengths of the shorter side, in pixels.
        lower_is_better: Whether a lower opinion score means better quality. By default it does
            only if the column is `dmos` and the data set is not KADID-10k.
        progress: Called with the name of the step, the number of items done, and their total.

    Returns:
        The correlations with opinion scores, or the agreement with pairwise choices.

    Raises:
        ValueError: If `source` is malformed or lists a missing image, if a metric or a scale is
            invalid, if too few opinions can be used or all their scores are equal, or if
            `lower_is_better` is True for pairwise choices.
    """
    opinions, source_lower_is_better = read_opinions(Path(source))
    if lower_is_better is None:
        lower_is_better = source_lower_is_better
    is_pairwise = len(opinions[0].tests) == 2
    if is_pairwise and lower_is_better:
        raise ValueError("lower_is_better applies to opinion scores, not to pairwise choices")
    sweep = Sweep.create(metrics, scales, shorter_sides, default_scales=DEFAULT_SCALES)

    pairs = [(test, opinion.reference) for opinion in opinions for test in opinion.tests]
    scores, failures = score_files(
        sweep, {pair: pair for pair in pairs}, progress, SensorMetadata()
    )
    skipped = {to_printable_name(str(test)): reason for (test, _), reason in failures.items()}
    opinions = [
        opinion
        for opinion in opinions
        if all((test, opinion.reference) in scores for test in opinion.tests)
    ]
    min_count = 1 if is_pairwise else MIN_OPINION_SCORES
    if len(opinions) < min_count:
        raise ValueError(
            f"need at least {min_count} usable opinion(s), got {len(opinions)}"
            + format_skipped_files(skipped)
        )

    # Shape (opinions, tests, metrics, scales), with higher always better.
    metric_scores = np.array(
        [[scores[test, opinion.reference] for test in opinion.tests] for opinion in opinions]
    )
    metric_scores = sweep.clamp_scores(metric_scores) * sweep.signs
    opinion_values = np.array([opinion.value for opinion in opinions])
    if is_pairwise:
        agreement = compute_agreement(metric_scores[:, 0], metric_scores[:, 1], opinion_values)
        statistics = {"agreement": agreement}
    else:
        if np.ptp(opinion_values) == 0:
            raise ValueError(f"{source}: all opinion scores are equal, so no correlation exists")
        quality = -opinion_values if lower_is_better else opinion_values
        correlations = np.apply_along_axis(compute_correlations, 0, metric_scores[:, 0], quality)
        statistics = dict(zip(CORRELATION_NAMES, correlations, strict=True))
    return Study(sweep, skipped, statistics, len(opinions), lower_is_better)


def compute_agreement(scores_a: Scores, scores_b: Scores, fractions_a: Scores) -> Scores:
    """Compute the mean fraction of observers who chose the image with the higher score.

    A tie in the scores counts as 0.5.

    Args:
        scores_a: The scores (choices, ...) of the first image of each choice.
        scores_b: The scores of the second image.
        fractions_a: The fraction (choices,) of the observers who chose the first image.
    """
    preferences = np.sign(scores_a - scores_b)
    agreement: Scores = 0.5 + np.tensordot(fractions_a - 0.5, preferences, 1) / len(fractions_a)
    return agreement


def compute_correlations(scores: Scores, opinions: Scores) -> Scores:
    """Return Spearman's, Kendall's and Pearson's correlation, and Pearson's after a logistic fit.

    All are NaN if `scores` is constant or contains NaN.
    """
    from scipy import stats

    if not np.ptp(scores) > 0:
        return np.full(len(CORRELATION_NAMES), np.nan)
    spearman = stats.spearmanr(scores, opinions).statistic
    kendall = stats.kendalltau(scores, opinions).statistic
    pearson = stats.pearsonr(scores, opinions).statistic
    pearson_logistic = np.nan
    # With no more points than parameters, the fit is meaningless.
    if len(scores) > LOGISTIC_PARAMETER_COUNT:
        pearson_logistic = np.copysign(_compute_logistic_correlation(scores, opinions), pearson)
    return np.array([spearman, kendall, pearson, pearson_logistic])


def _compute_logistic_correlation(scores: Scores, opinions: Scores) -> float:
    """Return the magnitude of Pearson's correlation after fitting a four-parameter logistic."""
    from scipy import optimize, special, stats

    x = stats.zscore(scores)
    y = stats.zscore(opinions)

    def compute_residuals(parameters: Scores) -> Scores:
        log_slope, midpoint = parameters
        curve = special.expit(np.exp(log_slope) * (x - midpoint))
        # The other two parameters, the amplitude and the offset, are solved linearly.
        design_matrix = np.stack([curve / curve.max(), np.ones_like(x)], 1)
        coefficients, *_ = np.linalg.lstsq(design_matrix, y)
        residuals: Scores = design_matrix @ coefficients - y
        return residuals

    bounds = ([-6, -8], [3, 8])
    cost = min(
        optimize.least_squares(compute_residuals, [0, initial_midpoint], bounds=bounds).cost
        for initial_midpoint in (-1, 0, 1)
    )
    # `cost` is half the residual sum of squares, and `y` has unit variance.
    r_squared = max(1 - 2 * cost / len(x), 0)
    return float(np.sqrt(r_squared))
