"""`evaluate`: PSNR and SSIM of `rgb2raw` against real RAW, with UPI as the baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from isp.alignment import Flow, estimate_dis_flow
from isp.alignment.preprocessing import downsample_image
from isp.cameras.presets import UPI
from isp.cameras.registry import CameraLike
from isp.core.image import as_float
from isp.datasets import Pair, PairsLike, aim2022
from isp.evaluation.protocol import ScoringInputs
from isp.evaluation.results import BaseResult
from isp.evaluation.scoring import CameraScorer, format_overlap_note
from isp.evaluation.sweep import check_mask_nonempty
from isp.metrics import psnr, ssim
from isp.metrics._psnr import clamp_psnr
from isp.metrics.preprocessing import extract_pixels
from isp.raw.raw import Raw
from isp.utils.types import Json, ProgressCallback, Size

METRIC_NAMES = ("psnr", "ssim", "upi_psnr", "upi_ssim")
MIN_WIDTH = 16
MIN_MASK_COVERAGE = 0.999  # A downsampled pixel is scored only if all its inputs are valid.
AIM_IDENTICAL_PSNR = 999.0  # The AIM 2022 scorer reports this instead of infinity.
AIM_FULL_SCALE = 1024
AIM_SSIM_TAPS = 13


class Score(NamedTuple):
    """The scores of one image.

    Attributes:
        name: The name of the pair or, for AIM 2022, of the tile.
        psnr: The PSNR of the camera, in dB.
        ssim: The SSIM of the camera.
        upi_psnr: The PSNR of UPI, in dB.
        upi_ssim: The SSIM of UPI.
        used_metadata: Whether both received the as-shot white balance.
    """

    name: str
    psnr: float
    ssim: float
    upi_psnr: float
    upi_ssim: float
    used_metadata: bool


class _ImageScore(NamedTuple):
    """The scores of one camera on one image."""

    name: str
    psnr: float
    ssim: float


@dataclass(frozen=True, repr=False)
class Evaluation(BaseResult):
    """The result of `evaluate`. Print it for a table.

    Attributes:
        scores: The scores of each image.
        protocol: A description of what was compared.
        skipped: The reason for each file that was not scored, by name.
        seen: The names of the scored pairs that the camera was fitted on.
    """

    scores: Sequence[Score]
    protocol: str
    skipped: Mapping[str, str]
    seen: Sequence[str]

    @property
    def mean(self) -> dict[str, float]:
        """The means of "psnr", "ssim", "upi_psnr" and "upi_ssim" over the images."""
        return {name: fmean(self._sort_scores(name)) for name in METRIC_NAMES}

    @property
    def worst_quartile(self) -> dict[str, float]:
        """For each key of `mean`, the mean of its lowest quarter of the scores."""
        count = math.ceil(len(self.scores) / 4)
        return {name: fmean(self._sort_scores(name)[:count]) for name in METRIC_NAMES}

    @property
    def metadata(self) -> str:
        """A sentence that states which metadata the cameras received."""
        count = sum(score.used_metadata for score in self.scores)
        if not count:
            return "No metadata was used."
        return (
            f"Metadata was used for {count} of {len(self.scores)} images: the as-shot white "
            "balance, and for UPI also the matrix."
        )

    def _serialise_scores(self) -> Json:
        return {
            "protocol": self.protocol,
            "used_metadata": any(score.used_metadata for score in self.scores),
            "mean": self.mean,
            "worst_quartile": self.worst_quartile,
            "images": [score._asdict() for score in self.scores],
            "seen_in_the_fit": list(self.seen),
        }

    def _format_scores(self) -> str:
        rows = [(score.name, score._asdict()) for score in self.scores]
        rows += [("Mean", self.mean), ("Worst quartile", self.worst_quartile)]
        row_template = "{psnr:7.2f} {ssim:7.4f} {upi_psnr:9.2f} {upi_ssim:9.4f}  "
        lines = ["   PSNR    SSIM  UPI PSNR  UPI SSIM"]
        lines += [row_template.format(**values) + name for name, values in rows]
        return "\n".join(lines)

    def _format_footer(self) -> list[str]:
        overlap_notes = [format_overlap_note("the camera", self.seen)] if self.seen else []
        return [*overlap_notes, self.protocol, self.metadata]

    def _sort_scores(self, metric_name: str) -> list[float]:
        return sorted(getattr(score, metric_name) for score in self.scores)


def evaluate(
    source: PairsLike,
    camera: CameraLike,
    *,
    metadata: bool = False,
    flow: Flow | None = estimate_dis_flow,
    width: int | None = None,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Score how accurately `camera` converts the sRGB of each pair to its RAW.

    AIM 2022 directories are scored tile by tile, as in the challenge. Other pairs are aligned and
    scored on their four planes, normalised to black 0 and white 1, where the sRGB covers them. A
    model that was trained in the forward direction is scored on the sRGB that it develops instead.

    Args:
        source: A directory or a list, as for `read_pairs`; or the result of `read_pairs`.
        camera: A camera or a model, or its name or path.
        metadata: Whether to give the camera the as-shot white balance of each RAW, and UPI also
            the colour matrix.
        flow: The flow estimator, as for `align`; None for pairs that are already aligned.
        width: The width to which the planes are averaged before scoring, which removes noise.
        progress: Called with the name of the step, the number of items done, and their total.

    Returns:
        The PSNR and SSIM of `camera` and of UPI for each image.

    Raises:
        ValueError: If no pair can be scored, or if `width` is less than 16 or is given for an
            AIM 2022 directory.
    """
    scorer = CameraScorer(source, [camera, UPI], metadata=metadata, flow=flow)
    protocol = scorer.protocol
    if width is not None and protocol.is_aim:
        raise ValueError(f"the AIM 2022 protocol does not take a width, got {width}")
    if width is not None and width < MIN_WIDTH:
        raise ValueError(f"width must be at least {MIN_WIDTH}, got {width}")

    def score_prediction(inputs: ScoringInputs, pair: Pair) -> list[_ImageScore]:
        if protocol.is_aim:
            return _score_aim_tiles(inputs, pair)
        return [_score_image(inputs, pair.name, width)]

    run = scorer.score_pairs(score_prediction, progress)
    scores = [
        Score(
            image.name.lstrip("/"), image.psnr, image.ssim, upi.psnr, upi.ssim, pair.used_metadata
        )
        for pair in run.pairs
        for image, upi in zip(*pair.scores, strict=True)
    ]
    if protocol.is_aim:
        description = "The AIM 2022 protocol: counts over 1024, tile by tile, without alignment."
    else:
        size_description = "at full size" if width is None else f"at a width of {width}"
        description = protocol.format_description(size_description)
    camera_overlap, _ = run.training_overlap
    return Evaluation(scores, description, run.skipped, camera_overlap)


def _score_image(inputs: ScoringInputs, name: str, width: int | None) -> _ImageScore:
    prediction_pixels, target_pixels, mask = extract_pixels(
        inputs.prediction, inputs.target, in_srgb=False, mask=inputs.mask
    )
    prediction, target = as_float(prediction_pixels), as_float(target_pixels)
    full_height, full_width = target.shape[-2:]
    if width is not None and width < full_width:
        size = (max(round(width * full_height / full_width), 1), width)
        prediction = _downsample_planes(prediction, size)
        target = _downsample_planes(target, size)
        if mask is not None:
            mask = _downsample_planes(mask, size) > MIN_MASK_COVERAGE
    check_mask_nonempty(mask)
    ssim_score = ssim(prediction, target, mask)
    return _ImageScore(name, clamp_psnr(psnr(prediction, target, mask)), float(ssim_score))


def _downsample_planes(planes: Tensor, size: Size) -> Tensor:
    downsampled = [downsample_image(plane, size) for plane in planes.float().numpy()]
    return torch.from_numpy(np.stack(downsampled))


def _score_aim_tiles(inputs: ScoringInputs, pair: Pair) -> list[_ImageScore]:
    assert isinstance(inputs.prediction, Raw)
    assert isinstance(inputs.target, Raw)
    prediction = inputs.prediction.plane_counts.double() / AIM_FULL_SCALE
    target = inputs.target.plane_counts.double() / AIM_FULL_SCALE
    directory, _, _ = pair.name.rpartition("/")
    scores = []
    for tile_name, box in pair.tiles.items():
        tiles = [aim2022.extract_tile(planes, box) for planes in (prediction, target)]
        tile_psnr = min(float(psnr(*tiles)), AIM_IDENTICAL_PSNR)
        # The challenge blurs with 13 taps and trims 5 pixels, so it reads one reflected pixel.
        padded_tiles = [pad(tile.float(), (1, 1, 1, 1), "replicate") for tile in tiles]
        tile_ssim = float(ssim(*padded_tiles, taps=AIM_SSIM_TAPS))
        scores.append(_ImageScore(f"{directory}/{tile_name}", tile_psnr, tile_ssim))
    return scores
