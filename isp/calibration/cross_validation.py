"""Scoring each pair with a camera that was fitted without its scene."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from isp.calibration.camera_builder import fit_camera
from isp.calibration.sampling import build_sensor_grid
from isp.calibration.solver import assign_folds
from isp.calibration.summary import PairSummary
from isp.cameras.camera import Camera
from isp.core.shot import Shot
from isp.functional.conversion import raw2rgb, rgb2raw
from isp.metrics import psnr
from isp.metrics._psnr import clamp_psnr
from isp.raw.raw import Raw

FOLD_COUNT = 3


class HeldOutScores(NamedTuple):
    """The held-out PSNR of one pair, in dB. RAW is scored on a grid of single pixels.

    Attributes:
        name: The pair's name.
        psnr: sRGB to RAW, from the sRGB alone.
        psnr_as_shot: The same, given the as-shot white balance; None if the RAW has none.
        upi_psnr: sRGB to RAW with the UPI baseline, from the sRGB alone.
        forward_psnr: RAW and its metadata to sRGB, on the preview images.
        error: (h, w) the per-pixel RMS error behind `psnr`; NaN at pixels that were not scored.
    """

    name: str
    psnr: float
    psnr_as_shot: float | None
    upi_psnr: float
    forward_psnr: float
    error: Tensor


class CrossValidationFold(NamedTuple):
    """The pairs on which one camera is fitted, and the pairs on which it is scored."""

    training_pairs: list[PairSummary]
    validation_pairs: list[PairSummary]

    def compute_scores(self, fixed_blocks: Set[str]) -> list[HeldOutScores]:
        """Fit a camera from scratch, including its strengths and predictor, and score it."""
        camera = fit_camera(self.training_pairs, fixed_blocks).camera
        is_black_fitted = "black" not in fixed_blocks
        return [_score_pair(pair, camera, is_black_fitted) for pair in self.validation_pairs]


def generate_folds(pairs: Sequence[PairSummary]) -> Iterator[CrossValidationFold]:
    """Split `pairs` by scene. A single scene gives one fold, split by a checkerboard."""
    fold_indices = assign_folds([pair.scene for pair in pairs], FOLD_COUNT).tolist()
    fold_count = max(fold_indices) + 1
    if fold_count == 1:
        splits = [_split_by_checkerboard(pair) for pair in pairs]
        yield CrossValidationFold(
            [training for training, _ in splits], [validation for _, validation in splits]
        )
        return
    indexed_pairs = list(zip(fold_indices, pairs, strict=True))
    for held_out_index in range(fold_count):
        yield CrossValidationFold(
            [pair for index, pair in indexed_pairs if index != held_out_index],
            [pair for index, pair in indexed_pairs if index == held_out_index],
        )


def _split_by_checkerboard(pair: PairSummary) -> tuple[PairSummary, PairSummary]:
    """Split the sensor into 6 rows and 8 columns of alternating training and validation squares.

    Returns:
        `pair` with its samples restricted to the training squares, and `pair` with its mask
        restricted to the validation squares.
    """

    def is_training_square(coordinates: Tensor) -> Tensor:
        return ((coordinates + 1) * torch.tensor([3, 4])).floor().sum(-1) % 2 == 0

    samples = pair.samples
    corners = build_sensor_grid(2).permute(2, 0, 1)
    pixel_coordinates = pair.geometry.interpolate_grid(corners, pair.rgb).permute(1, 2, 0)
    is_training = is_training_square(samples.coordinates)
    is_validation = ~is_training_square(pixel_coordinates)
    if not (is_validation & pair.mask).any() or not is_training.any():
        # The pair's mask coincides with the checkerboard, so split into left and right halves.
        _, sample_x = samples.coordinates.unbind(-1)
        _, pixel_x = pixel_coordinates.unbind(-1)
        is_training = sample_x < 0
        is_validation = pixel_x >= 0
    training_samples = samples._replace(weight=samples.weight * is_training[:, None])
    return replace(pair, samples=training_samples), replace(pair, mask=pair.mask & is_validation)


def _score_pair(pair: PairSummary, camera: Camera, is_black_fitted: bool) -> HeldOutScores:
    predictor = camera.predictor
    assert predictor is not None
    rgb, target, is_measured = pair.pixels
    raw_preview = pair.raw
    if is_black_fitted:
        source_levels = pair.camera.sensor_levels
        target = camera.sensor_levels.forward(source_levels.inverse(target))
        raw_preview = camera.sensor_levels.forward(source_levels.inverse(raw_preview))

    def predict_shot(thumbnail: Tensor, *, is_raw: bool) -> Shot:
        shot = predictor.predict(thumbnail, is_raw, camera.shot, pair.is_full_frame)
        return pair.geometry.with_defaults(shot)

    def compute_error_map(camera: Camera | str, shot: Shot) -> Tensor:
        raw = rgb2raw(rgb, camera, shot=shot, mosaic=False, fast=False).planes
        return (((raw - target) * is_measured).square().sum(0) / is_measured.sum(0)).sqrt()[None]

    def compute_psnr(error_map: Tensor) -> float:
        return clamp_psnr(psnr(error_map, torch.zeros_like(error_map), pair.mask))

    rgb_thumbnail, raw_thumbnail = pair.thumbnails
    shot_from_rgb = predict_shot(rgb_thumbnail, is_raw=False)
    shot_from_raw = predict_shot(raw_thumbnail, is_raw=True)
    as_shot = Shot(pair.white_balance)
    error_map = compute_error_map(camera, shot_from_rgb)
    developed = raw2rgb(Raw(raw_preview, camera, as_shot.with_defaults(shot_from_raw)), fast=False)
    psnr_as_shot = None
    if pair.white_balance is not None:
        psnr_as_shot = compute_psnr(compute_error_map(camera, as_shot.with_defaults(shot_from_rgb)))
    return HeldOutScores(
        name=pair.name,
        psnr=compute_psnr(error_map),
        psnr_as_shot=psnr_as_shot,
        upi_psnr=compute_psnr(compute_error_map("upi", pair.geometry)),
        forward_psnr=clamp_psnr(psnr(developed, pair.rgb, pair.mask)),
        error=error_map[0].where(pair.mask, torch.nan),
    )
