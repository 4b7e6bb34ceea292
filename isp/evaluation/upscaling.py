"""`evaluate_upscaling`: the protocol of AIM 2020's video extreme super-resolution challenge."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import tee, zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from isp.core.image import as_float, as_tensor, quantise_pixels
from isp.evaluation.flicker import FlickerMeter
from isp.evaluation.results import format_table
from isp.evaluation.sweep import Metrics, Sweep, serialise_float
from isp.functional.resize import imresize
from isp.io.image_input import ImageLike, as_pixels, as_planes
from isp.io.video_reader import ClipLike, find_clips, read_frames
from isp.metrics import Metric
from isp.utils.filesystem import to_printable_name
from isp.utils.types import FilePath, Json, ProgressCallback

# A function from low-resolution uint8 frames (3, h, w) to upscaled frames, or the path of those.
UpscalerLike = Callable[[Iterator[Tensor]], Iterable[Any]] | FilePath

BASELINE_NAME = "bicubic"
DEFAULT_SCALE = 16


@dataclass(frozen=True, repr=False)
class UpscalingScores:
    """The result of `evaluate_upscaling`. Print it for a table.

    Attributes:
        frames: By upscaler and metric, the score of each frame. The first frame of a clip has no
            "flicker", and it is NaN for a frame that shares no pixel with the previous one. The
            upscaler "bicubic" is the baseline.
        scale: The upscaling factor.
        clips: The paths of the clips that were scored.
    """

    frames: Mapping[str, Mapping[str, list[float]]]
    scale: int
    clips: Sequence[str]

    @property
    def means(self) -> dict[str, dict[str, float]]:
        """By upscaler and metric, the mean over the frames. A NaN flicker is left out."""
        return {
            name: {metric: _average_scores(metric, values) for metric, values in scores.items()}
            for name, scores in self.frames.items()
        }

    def as_json(self) -> Json:
        """Convert the result to JSON-serialisable types.

        Returns:
            The dict that `isp evaluate-upscaling --json` prints.
        """
        means = {
            name: {metric: serialise_float(mean) for metric, mean in scores.items()}
            for name, scores in self.means.items()
        }
        frames = {
            name: {metric: list(map(serialise_float, values)) for metric, values in scores.items()}
            for name, scores in self.frames.items()
        }
        return {"scale": self.scale, "clips": self.clips, "mean": means, "frames": frames}

    def __repr__(self) -> str:
        baseline_scores = self.frames[BASELINE_NAME]
        frame_count = max(len(values) for values in baseline_scores.values())
        rows = [(list(means.values()), name) for name, means in self.means.items()]
        lines = [
            format_table(list(baseline_scores), rows),
            "",
            f"Means of {frame_count} frame(s), reduced x{self.scale} by MATLAB's bicubic; "
            "in 8-bit RGB, with no border left out.",
            "Flicker is how much the error changes from frame to frame along the true motion, "
            "in 8-bit levels.",
        ]
        if cut_count := sum(map(math.isnan, baseline_scores.get("flicker", []))):
            lines.append(f"No flicker for {cut_count} frame(s) with no pixel of the previous one.")
        lines += [f"Clip: {clip}" for clip in self.clips]
        return "\n".join(lines)


@torch.no_grad()
def evaluate_upscaling(
    clips: ClipLike,
    upscalers: Mapping[str, UpscalerLike] | None = None,
    scale: int | None = None,
    metrics: Metrics = ("psnr", "ssim", "lpips"),
    *,
    progress: ProgressCallback | None = None,
) -> UpscalingScores:
    """Crop reference frames to a multiple of `scale`, downscale them, and score each upscaler.

    Frames are streamed, so a clip may have any length.

    Args:
        clips: The high-resolution references: a video, a directory of frames or a sequence of
            images; or a directory of such videos or directories.
        upscalers: By name: a `learned.Upscaler`; a function from the low-resolution frames, uint8
            (3, h, w), to the upscaled ones; or the path of clips that are already upscaled and
            have the names of the references.
        scale: The upscaling factor. By default it is that of the models, or else the
            challenge's 16.
        metrics: Names from `isp.metrics.names()`, or `Metric` objects.
        progress: Called with the name of the step, the number of clips done, and their total.

    Returns:
        The per-frame scores and flicker of each upscaler and of bicubic interpolation.

    Raises:
        ValueError: If the scales disagree or are not an integer of at least 2, if an upscaler is
            named "bicubic" or returns NaN or the wrong number or size of frames, or if `clips` is
            empty.
    """
    upscalers = dict(upscalers or {})
    sweep = Sweep.create(metrics)
    factor = _resolve_scale(upscalers.values(), scale)
    if BASELINE_NAME in upscalers:
        raise ValueError(f"the upscaler name {BASELINE_NAME!r} is reserved for the baseline")
    upscalers[BASELINE_NAME] = lambda frames: (imresize(frame, factor) for frame in frames)
    clip_list: list[ClipLike] = [clips]
    if isinstance(clips, str | os.PathLike):
        clip_list = list(find_clips(Path(clips)))

    scores: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in upscalers}
    for completed_count, clip in enumerate(clip_list, 1):
        clip_name = None
        if len(clip_list) > 1 and isinstance(clip, Path):
            clip_name = _get_clip_name(clip)
        clip_scores = _iterate_scores(clip, clip_name, upscalers, factor, sweep.metrics)
        for upscaler_name, metric_name, score in clip_scores:
            scores[upscaler_name][metric_name].append(score)
        if progress:
            progress("Scoring", completed_count, len(clip_list))
    if not scores[BASELINE_NAME]:
        raise ValueError(f"found no frames in {clips}")
    return UpscalingScores(
        frames={name: dict(metric_scores) for name, metric_scores in scores.items()},
        scale=factor,
        clips=[to_printable_name(str(clip)) for clip in clip_list if isinstance(clip, Path)],
    )


def _average_scores(metric_name: str, scores: Sequence[float]) -> float:
    if metric_name == "flicker":
        scores = [score for score in scores if not math.isnan(score)]
    return fmean(scores) if scores else math.nan


def _resolve_scale(upscalers: Iterable[UpscalerLike], scale: int | None) -> int:
    scales = {upscaler.scale for upscaler in upscalers if hasattr(upscaler, "scale")}
    if scale is not None:
        scales.add(scale)
    if len(scales) > 1:
        raise ValueError(f"the models and the protocol must have one scale, got {sorted(scales)}")
    factor = scales.pop() if scales else DEFAULT_SCALE
    if not isinstance(factor, int) or factor < 2:
        raise ValueError(f"scale must be an integer of at least 2, got {factor!r}")
    return factor


def _iterate_scores(
    clip: ClipLike,
    clip_name: str | None,
    upscalers: Mapping[str, UpscalerLike],
    scale: int,
    metrics: Sequence[Metric],
) -> Iterator[tuple[str, str, float]]:
    """Yield (upscaler name, metric name, score) for each frame of `clip`."""
    cropped_frames = (_prepare_reference(frame, scale) for frame in read_frames(clip))
    references, *input_streams = tee(cropped_frames, len(upscalers) + 1)
    output_streams = []
    for upscaler, frames in zip(upscalers.values(), input_streams, strict=True):
        low_resolution = (imresize(frame, 1 / scale, dtype=torch.uint8) for frame in frames)
        output_streams.append(_run_upscaler(upscaler, low_resolution, clip_name))

    flicker_meter = FlickerMeter()
    for reference, *outputs in zip_longest(references, *output_streams):
        for name, output in zip(upscalers, outputs, strict=True):
            if (reference is None) != (output is None):
                raise ValueError(f"{name} returned another number of frames than the clip has")
        flicker_meter.update_reference(reference)
        for name, output in zip(upscalers, outputs, strict=True):
            pixels = as_float(as_planes(output)).cpu()
            if pixels.isnan().any():
                raise ValueError(f"{name} returned a frame that contains NaN")
            frame = quantise_pixels(pixels, torch.uint8)
            if frame.shape != reference.shape:
                raise ValueError(
                    f"{name} returned a frame of shape {tuple(frame.shape)}, expected "
                    f"{tuple(reference.shape)}"
                )
            for metric in metrics:
                yield name, metric.name, float(metric.clamp_scores(metric(frame, reference)))
            flicker = flicker_meter.measure_flicker(name, frame)
            if flicker is not None:
                yield name, "flicker", flicker


def _prepare_reference(frame: ImageLike, scale: int) -> Tensor:
    """Crop `frame` to a multiple of `scale`, and convert it to uint8 (3, H, W) on the CPU."""
    pixels = as_pixels(frame)
    height, width = (length // scale * scale for length in pixels.shape[-2:])
    if pixels.ndim > 3 or not height or not width:
        raise ValueError(
            f"a frame must be a single image of at least {scale}x{scale} pixels, got shape "
            f"{tuple(pixels.shape)}"
        )
    cropped = as_float(as_tensor(pixels[:, :height, :width]))
    return quantise_pixels(cropped.cpu(), torch.uint8)


def _get_clip_name(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _run_upscaler(
    upscaler: UpscalerLike, low_resolution: Iterator[Tensor], clip_name: str | None
) -> Iterable[Any]:
    """Return the upscaled frames. If `upscaler` is a path, `clip_name` selects one of its clips."""
    if not isinstance(upscaler, str | os.PathLike):
        upscale_frames = getattr(upscaler, "clip", upscaler)
        return upscale_frames(low_resolution)
    paths = list(find_clips(Path(upscaler)))
    if clip_name is not None:
        paths = [path for path in paths if _get_clip_name(path) == clip_name]
    if len(paths) != 1:
        qualifier = "" if clip_name is None else f" named {clip_name}"
        raise ValueError(f"{upscaler} must contain one clip{qualifier}, found {len(paths)}")
    # `low_resolution` is consumed too, or `tee` would buffer the whole clip.
    return (frame for frame, _ in zip_longest(read_frames(paths[0]), low_resolution))
