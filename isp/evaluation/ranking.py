"""`rank`: several cameras or models on the same pairs, by several metrics at several scales."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from isp.alignment import Flow, estimate_dis_flow
from isp.cameras.registry import CameraLike, resolve_camera
from isp.datasets import PairsLike
from isp.evaluation.results import PlotPanels, SweepResult, format_footnotes, format_table
from isp.evaluation.scoring import CameraScorer, format_overlap_note
from isp.evaluation.sweep import Metrics, Scores, Sweep
from isp.utils.filesystem import to_printable_name
from isp.utils.types import Json, ProgressCallback


@dataclass(frozen=True, repr=False)
class Ranking(SweepResult):
    """The result of `rank`. Print it for a table.

    Attributes:
        scores: By camera, an array (pairs, metrics, scales); NaN where a pair is too small.
        pairs: The names of the pairs.
        protocol: A description of what was compared.
        seen: By camera, the names of the scored pairs that it was fitted on, if there are any.
    """

    scores: Mapping[str, Scores]
    pairs: Sequence[str]
    protocol: str
    seen: Mapping[str, Sequence[str]]

    @property
    def means(self) -> dict[str, Scores]:
        """By camera, the mean over the pairs, with shape (metrics, scales)."""
        return {
            camera: self.sweep.clamp_scores(scores).mean(0)
            for camera, scores in self.scores.items()
        }

    @property
    def orders(self) -> dict[str, dict[str, list[str]]]:
        """By metric and scale, the cameras from best to worst. Scales with a NaN are omitted."""
        cameras = list(self.scores)
        # Shape (metrics, scales, cameras), with higher always better.
        signed_means = np.stack([means * self.sweep.signs for means in self.means.values()], -1)
        orders = {}
        for metric_name, metric_means in zip(self.sweep.names, signed_means, strict=True):
            orders[metric_name] = {
                label: [cameras[index] for index in np.argsort(-means, kind="stable")]
                for label, means in zip(self.sweep.labels, metric_means, strict=True)
                if not np.isnan(means).any()
            }
        return orders

    @property
    def holds(self) -> dict[str, bool | None]:
        """By metric, whether the order is the same at every scale.

        The value is None with fewer than two cameras or two scales.
        """
        is_stable: dict[str, bool | None] = {}
        for metric_name, order_by_scale in self.orders.items():
            if len(order_by_scale) < 2 or len(self.scores) < 2:
                is_stable[metric_name] = None
            else:
                distinct_orders = {tuple(order) for order in order_by_scale.values()}
                is_stable[metric_name] = len(distinct_orders) == 1
        return is_stable

    def _serialise_scores(self) -> Json:
        serialise = self.sweep.serialise_scores
        return {
            "protocol": self.protocol,
            "mean": {camera: serialise(means) for camera, means in self.means.items()},
            "order": self.orders,
            "order_holds": self.holds,
            "images": {
                camera: dict(zip(self.pairs, map(serialise, scores), strict=True))
                for camera, scores in self.scores.items()
            },
            "seen_in_the_fit": dict(self.seen),
        }

    def _format_scores(self) -> str:
        sweep = self.sweep
        camera_means = self.means.items()
        tables = []
        scale_note = ""
        if len(sweep.scales) == 1:
            rows = [(means[:, 0].tolist(), camera) for camera, means in camera_means]
            tables.append(format_table(sweep.names, rows))
            if not sweep.scales[0].is_default:
                scale_note = f", at {sweep.labels[0]}"
        else:
            for index, metric_name in enumerate(sweep.names):
                rows = [(means[index].tolist(), camera) for camera, means in camera_means]
                title = f"{metric_name}: {self._format_stability(metric_name)}"
                tables.append(f"{title}\n{format_table(sweep.labels, rows)}")
        notes = [f"Means of {len(self.pairs)} pair(s){scale_note}. {self.protocol}"]
        notes += [format_overlap_note(camera, names) for camera, names in self.seen.items()]
        notes += format_footnotes(sweep, self.scores.values())
        return "\n\n".join([*tables, "\n".join(notes)])

    def _format_stability(self, metric_name: str) -> str:
        order_by_scale = self.orders[metric_name]
        is_stable = self.holds[metric_name]
        if is_stable is None:
            return "too few cameras or scales to tell whether a ranking holds"
        if is_stable:
            return f"the ranking holds at {', '.join(order_by_scale)}"
        first_order = next(iter(order_by_scale.values()))
        changed_scales = [label for label, order in order_by_scale.items() if order != first_order]
        return f"the ranking CHANGES at {', '.join(changed_scales)}"

    def _get_plot_panels(self) -> PlotPanels:
        return {
            title: {camera: means[index] for camera, means in self.means.items()}
            for index, title in enumerate(self.sweep.titles)
        }


def rank(
    source: PairsLike,
    cameras: Sequence[CameraLike] | Mapping[str, CameraLike],
    metrics: Metrics = ("psnr", "ssim"),
    *,
    scales: Sequence[float] = (),
    shorter_sides: Sequence[int] = (),
    metadata: bool = False,
    flow: Flow | None = estimate_dis_flow,
    progress: ProgressCallback | None = None,
) -> Ranking:
    """Score several cameras or models on the same pairs, and rank them at each scale.

    Each pair is read and aligned once. As in `evaluate`, pixels that the sRGB does not cover, or
    that `Pair.mask` excludes, are not scored.

    Args:
        source: A directory or a list, as for `read_pairs`; or the result of `read_pairs`.
        cameras: A list of cameras or models, or a dict of them by display name.
        metrics: Names from `isp.metrics.names()`, or `Metric` objects.
        scales: The factors by which to resize the images. By default each metric uses its own
            setting.
        shorter_sides: Alternative to `scales`: lengths of the shorter side, in pixels.
        metadata: Whether to give the cameras the as-shot white balance of each RAW, and UPI also
            the colour matrix.
        flow: The flow estimator, as for `align`; None for pairs that are already aligned.
        progress: Called with the name of the step, the number of items done, and their total.

    Returns:
        The scores, the order of the cameras, and whether that order depends on the scale.

    Raises:
        TypeError: If `cameras` is not a non-empty list or dict.
        ValueError: If a metric or a scale is invalid, if the models differ in direction, if the
            pairs have no black level and the cameras differ in theirs, or if no pair can be scored.
    """
    cameras = _assign_camera_names(cameras)
    scorer = CameraScorer(source, cameras.values(), metadata=metadata, flow=flow)
    sweep = Sweep.create(metrics, scales, shorter_sides)
    run = scorer.score_pairs(lambda inputs, _: sweep.score_pair(*inputs), progress)
    scores = np.stack([pair.scores for pair in run.pairs], 1)  # (cameras, pairs, metrics, scales)
    description = scorer.protocol.format_description("in whole frames")
    description += " Pixels that the sRGB does not cover, or that are masked, are not scored."
    if metadata:
        description += " As-shot white balances were given."
    overlap_by_camera = zip(cameras, run.training_overlap, strict=True)
    return Ranking(
        sweep=sweep,
        skipped=run.skipped,
        scores=dict(zip(cameras, scores, strict=True)),
        pairs=[pair.name for pair in run.pairs],
        protocol=description,
        seen={camera: names for camera, names in overlap_by_camera if names},
    )


def _assign_camera_names(
    cameras: Sequence[CameraLike] | Mapping[str, CameraLike],
) -> Mapping[str, CameraLike]:
    """Return the cameras by display name. A repeated name gets its position as a suffix."""
    if not isinstance(cameras, Sequence | Mapping) or isinstance(cameras, str) or not cameras:
        raise TypeError("cameras must be a non-empty list or dict")
    if isinstance(cameras, Mapping):
        return cameras
    camera_by_name: dict[str, CameraLike] = {}
    for position, camera in enumerate(cameras, 1):
        if isinstance(camera, str | os.PathLike):
            name = to_printable_name(str(camera))
        else:
            name = resolve_camera(camera, seed=0).name
        if name in camera_by_name:
            name = f"{name} ({position})"
        camera_by_name[name] = camera
    return camera_by_name
