"""Several metrics at several scales, as `compare`, `rank` and `study` compute for each pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.core.image import as_tensor
from isp.metrics.preprocessing import (
    MetricInput,
    TooSmallError,
    extract_pixels,
    resize_pixels,
    resolve_scale,
)
from isp.metrics.registry import Metric, find
from isp.raw.raw import Raw

DEFAULT_SCALES = (1, 0.75, 0.5, 0.375, 0.25)  # The default of `study` and of `--sweep`.

type Scores = NDArray[np.float64]  # (..., metrics, scales); NaN where an image is too small.
type Metrics = str | Metric | Sequence[str | Metric]


class Scale(NamedTuple):
    """A resize factor, or the length of the shorter side in pixels."""

    factor: float | None = None
    shorter_side: int | None = None

    @property
    def is_default(self) -> bool:
        """Whether neither is set, so that each metric applies its default resizing."""
        return self.factor is None and self.shorter_side is None

    def __str__(self) -> str:
        if self.factor is not None:
            return f"{self.factor:g}x"
        if self.shorter_side is not None:
            return f"{self.shorter_side} px"
        return "default"


@dataclass(frozen=True)
class Sweep:
    """A list of metrics, and a list of scales in descending order."""

    metrics: Sequence[Metric]
    scales: Sequence[Scale]

    @classmethod
    def create(
        cls,
        metrics: Metrics,
        scales: Sequence[float] = (),
        shorter_sides: Sequence[int] = (),
        default_scales: Sequence[float] = (),
    ) -> Self:
        """Validate the arguments, and load the weights of the metrics.

        `default_scales` applies if both `scales` and `shorter_sides` are empty.
        """
        resolved_metrics = _resolve_metrics(metrics)
        resolved_scales = _resolve_scales(scales, shorter_sides, default_scales)
        for metric in resolved_metrics:
            metric.load()
        return cls(resolved_metrics, resolved_scales)

    @property
    def names(self) -> list[str]:
        """The name of each metric."""
        return [metric.name for metric in self.metrics]

    @property
    def titles(self) -> list[str]:
        """The plot title of each metric, which states whether higher or lower is better."""
        return [
            f"{metric.name} ({'higher' if metric.higher_is_better else 'lower'} is better)"
            for metric in self.metrics
        ]

    @property
    def labels(self) -> list[str]:
        """The label of each scale."""
        return [str(scale) for scale in self.scales]

    @property
    def signs(self) -> Scores:
        """The factors (metrics, 1) that make a higher score better for every metric."""
        return np.array([[1.0 if metric.higher_is_better else -1.0] for metric in self.metrics])

    @torch.no_grad()
    def score_pair(
        self, test: MetricInput, reference: MetricInput, mask: Tensor | None = None
    ) -> Scores:
        """Return the scores (metrics, scales), developing once and resizing once per scale.

        Raises:
            TooSmallError: If the images are too small for every metric at every scale.
            ValueError: If `mask` excludes every pixel.
        """
        scores = np.full((len(self.metrics), len(self.scales)), np.nan)
        # Only RAW has two representations: its planes, and its development.
        needs_srgb = [metric.in_srgb and isinstance(reference, Raw) for metric in self.metrics]
        representations = {
            in_srgb: extract_pixels(test, reference, in_srgb, mask) for in_srgb in set(needs_srgb)
        }
        error_messages = []
        for (column, scale), in_srgb in product(enumerate(self.scales), representations):
            test_pixels, reference_pixels, pixel_mask = representations[in_srgb]
            check_mask_nonempty(pixel_mask)
            factor = resolve_scale(reference, reference_pixels, scale.factor, scale.shorter_side)
            options: dict[str, Any]
            if pixel_mask is None:
                test_pixels = resize_pixels(test_pixels, factor)
                reference_pixels = resize_pixels(reference_pixels, factor)
                # An explicit scale replaces a metric's default resizing, which scale=1 disables.
                options = {"scale": None if factor is None else 1}
            else:
                # The metric resizes, because a resized mask is no longer boolean.
                options = {"scale": factor, "mask": pixel_mask}
            for row, metric in enumerate(self.metrics):
                if needs_srgb[row] != in_srgb:
                    continue
                try:
                    score = metric(as_tensor(test_pixels), as_tensor(reference_pixels), **options)
                except TooSmallError as error:
                    error_messages.append(str(error))
                else:
                    scores[row, column] = score
        if len(error_messages) == scores.size:
            raise TooSmallError(error_messages[0])
        return scores

    def clamp_scores(self, scores: Scores) -> Scores:
        """Apply `Metric.clamp_scores` to `scores` (..., metrics, scales), for a statistic."""
        rows = zip(self.metrics, torch.tensor(scores).unbind(-2), strict=True)
        return torch.stack([metric.clamp_scores(row) for metric, row in rows], -2).numpy()

    def serialise_scores(self, scores: Scores) -> dict[str, dict[str, Any]]:
        """Convert `scores` (metrics, scales) to dicts by metric name and scale label."""
        return {
            name: dict(zip(self.labels, map(serialise_float, row), strict=True))
            for name, row in zip(self.names, scores.tolist(), strict=True)
        }


def check_mask_nonempty(mask: Tensor | None) -> None:
    """Raise a ValueError if `mask` is given and has no True element."""
    if mask is not None and not mask.any():
        raise ValueError("the mask excludes every pixel, so there is nothing to score")


def serialise_float(value: float) -> float | str | None:
    """Convert NaN to None and infinity to "Infinity", because JSON has neither."""
    if math.isnan(value):
        return None
    return "Infinity" if value == math.inf else value


def _resolve_metrics(metrics: Metrics) -> list[Metric]:
    requested = [metrics] if isinstance(metrics, str | Metric) else list(metrics)
    resolved = [find(metric) for metric in dict.fromkeys(requested)]
    if not resolved or len({metric.name for metric in resolved}) < len(resolved):
        raise ValueError(f"metrics must name at least one metric, and each once; got {requested}")
    return resolved


def _resolve_scales(
    scales: Sequence[float], shorter_sides: Sequence[int], default_scales: Sequence[float]
) -> list[Scale]:
    factors = sorted(set(np.ravel(scales).tolist()), reverse=True)
    lengths = sorted(set(np.ravel(shorter_sides).tolist()), reverse=True)
    if factors and lengths:
        raise ValueError(
            f"pass scales or shorter_sides, not both; got {scales} and {shorter_sides}"
        )
    if not all(0 < factor < math.inf for factor in factors):
        raise ValueError(f"scales must be positive and finite, got {scales}")
    if not all(isinstance(length, int) and length > 0 for length in lengths):
        raise ValueError(f"shorter_sides must be positive integers, got {shorter_sides}")
    if lengths:
        return [Scale(shorter_side=length) for length in lengths]
    if factors or default_scales:
        return [Scale(factor) for factor in factors or default_scales]
    return [Scale()]
