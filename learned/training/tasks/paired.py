"""The base class of the tasks that train a camera model on crops of aligned pairs."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn

from isp.core import batching, cfa
from isp.core.shot import Shot
from isp.metrics._psnr import clamp_psnr
from isp.raw.raw import Raw
from learned.architectures.shot_predictor import ThumbnailBatch, sample_thumbnails
from learned.config import Recipe
from learned.inference.self_ensemble import DihedralTransform
from learned.inference.tiling import UNBOUNDED_SIZE
from learned.models.camera_model import Model
from learned.training.data.crops import CropBatch, RandomCropDataset, sample_grid_crops
from learned.training.data.frames import Frame
from learned.training.losses import compute_frame_means
from learned.training.tasks.base import TrainingTask

SATURATION_THRESHOLD = 0.99
# With fewer scenes, the tone and colour that a network learns do not generalise; only detail does.
MIN_SCENE_COUNT = 10
# The shot predictor sees few distinct frames, so its learning rate is lower.
SHOT_PREDICTOR_LR_SCALE = 0.3
# Over all validation frames. Larger frames are scored in crops on a regular grid.
VALIDATION_PIXEL_COUNT = 2.5e6


class PredictionBatch(NamedTuple):
    """The arguments of a `Loss`.

    Attributes:
        predicted: RAW planes or sRGB (frames, crops, C, h, w).
        target: The ground truth, of the same shape.
        mask: (frames, crops, h, w), True where `target` is valid.
        raw: `target` with its metadata; None for sRGB.
    """

    predicted: Tensor
    target: Tensor
    mask: Tensor
    raw: Raw | None


def clamp_saturated_predictions(predicted: Tensor, target: Tensor) -> Tensor:
    """Clamp `predicted` to at most 1 where `target >= SATURATION_THRESHOLD`.

    The output is clipped in inference, so the loss must not penalise overshoot at those pixels.
    """
    return predicted.where(target < SATURATION_THRESHOLD, predicted.clamp(max=1))


class PairedTask(TrainingTask):
    """Runs a camera model on crops, with the shots and thumbnails of their whole frames.

    Attributes:
        prior_shots: (frames,) the calibrated camera's prediction, with the sensor geometry.
        thumbnails: (frames,) the inputs of the shot predictor.
        gain_factors: (frames, 3) the ratio of the gains used in training to those of `prior_shots`.
        trains_shot_predictor: Whether the model has one, and there are enough whole frames for it.
        has_white_balance: Whether every frame has an as-shot white balance, which is then exact.
    """

    model: Model

    def __init__(
        self,
        model: Model,
        frames: Sequence[Frame],
        recipe: Recipe,
        validation_scenes: Collection[str] = (),
    ) -> None:
        self.model = model
        self.frames = frames
        self.recipe = recipe
        self.training_indices = [
            index for index, frame in enumerate(frames) if frame.scene not in validation_scenes
        ]
        self.validation_indices = [
            index for index, frame in enumerate(frames) if frame.scene in validation_scenes
        ]
        self.validation_names = [frames[index].name for index in self.validation_indices]

        shots, thumbnails = zip(*map(self._read_frame_context, frames), strict=True)
        self.prior_shots: Shot = batching.stack_batched(shots, ())
        self.thumbnails = ThumbnailBatch(*map(torch.stack, zip(*thumbnails, strict=True)))
        self.gain_factors = torch.ones(len(frames), 3)
        self.has_white_balance = all(frame.shot.white_balance is not None for frame in frames)

        full_frame_scenes = {
            frame.scene
            for frame, is_full_frame in zip(frames, self.thumbnails.is_full_frame, strict=True)
            if is_full_frame
        }
        has_enough_scenes = len(full_frame_scenes) >= MIN_SCENE_COUNT
        self.trains_shot_predictor = model.shots is not None and has_enough_scenes
        if model.shots is not None:
            model.shots.requires_grad_(self.trains_shot_predictor)

    def get_trainable_modules(self) -> list[tuple[nn.Module, float]]:
        modules = (self.model.correction, 1.0), (self.model.shots, SHOT_PREDICTOR_LR_SCALE)
        return [(module, lr_scale) for module, lr_scale in modules if module is not None]

    def get_state(self) -> Tensor:
        return self.gain_factors

    def set_state(self, state: Tensor) -> None:
        self.gain_factors = state

    def move_to_device(self, device: torch.device) -> None:
        self.prior_shots = self.prior_shots.map(lambda tensor, _: tensor.to(device))
        self.thumbnails = ThumbnailBatch(*[tensor.to(device) for tensor in self.thumbnails])
        self.gain_factors = self.gain_factors.to(device)

    def create_dataset(self, seed: Sequence[int]) -> RandomCropDataset:
        return RandomCropDataset(self.frames, self.training_indices, self.recipe, seed)

    def run_validation(self, step: int) -> float:
        """Score the model as `rgb2raw` would run it, with the gains that it predicts."""
        gain_factors = self._predict_gain_factors()
        crop_size = 2 * self.recipe.crop or UNBOUNDED_SIZE
        pixel_count = VALIDATION_PIXEL_COUNT / len(self.validation_indices)
        scores = []
        for frame_index in self.validation_indices:
            batch = sample_grid_crops(self.frames, frame_index, crop_size, pixel_count)
            predicted, target, mask, _ = self.predict_batch(batch, gain_factors)
            if mask.any():
                mse = compute_frame_means((predicted.clamp(0, 1) - target) ** 2, mask)
                scores.append(clamp_psnr(-10 * float(mse.log10())))
        if not scores:
            raise ValueError(
                f"the validation crops of {', '.join(self.validation_names)} have no valid pixel; "
                "select other scenes with another seed or a larger validation fraction"
            )
        return fmean(scores)

    def predict_batch(
        self, batch: CropBatch, gain_factors: Tensor | None = None
    ) -> PredictionBatch:
        """Return the model's output and its target. `gain_factors` overrides the attribute."""
        rgb, raw, mask = self._prepare_batch(batch, gain_factors)
        predicted = self._run_model(batch, rgb, raw)
        if self.model.direction == "forward":
            predicted = clamp_saturated_predictions(predicted, rgb)
            return PredictionBatch(predicted, rgb, mask.all(-3), None)
        predicted = clamp_saturated_predictions(predicted, raw.planes)
        cell_mask = cfa.pack_mosaic(mask, "RGGB").all(-3)
        return PredictionBatch(predicted, raw.planes, cell_mask, raw)

    @abstractmethod
    def _run_model(self, batch: CropBatch, rgb: Tensor, raw: Raw) -> Tensor:
        """Return the RAW planes predicted from `rgb`, or for a forward model the sRGB of `raw`."""

    def _prepare_batch(
        self, batch: CropBatch, gain_factors: Tensor | None = None
    ) -> tuple[Tensor, Raw, Tensor]:
        """Return the sRGB, RAW and mask after the batch's transform, which makes them RGGB."""
        if gain_factors is None:
            gain_factors = self.gain_factors
        batch = batch.to_device(self.gain_factors.device)
        raw = Raw(batch.mosaic, self.model.camera, self._build_crop_shots(batch, gain_factors))
        transform = batch.transform
        return transform(batch.rgb), transform(raw), transform(batch.mask)

    def _build_crop_shots(self, batch: CropBatch, gain_factors: Tensor) -> Shot:
        """Return the shots (frames, crops) of a batch, before its transform."""
        shot = self._select_prior_shots(batch.frame_indices)
        assert shot.white_balance is not None
        assert shot.exposure is not None
        origin, axes, frame_size = (tensor[:, None] for tensor in shot.get_sensor_geometry((1, 1)))
        factors = gain_factors[batch.frame_indices]
        transform = batch.transform
        local_tone = shot.local_tone
        if self.trains_shot_predictor:
            local_tone = self._predict_local_tone(batch.frame_indices, transform)
        return shot.with_values(
            origin=origin + (axes * batch.corners.unsqueeze(-2)).sum(-1),
            axes=axes,
            frame=frame_size,
            pattern=cfa.shift_pattern("RGGB", transform.vertical, transform.horizontal),
            white_balance=shot.white_balance * (factors / factors[:, 1:2]),
            exposure=shot.exposure * factors[:, 1],
            local_tone=local_tone,
        )

    def _select_prior_shots(self, frame_indices: Tensor) -> Shot:
        select = partial(batching.select_batch, batch=(len(self.frames),), index=frame_indices)
        return self.prior_shots.map(select)

    def _predict_local_tone(self, frame_indices: Tensor, transform: DihedralTransform) -> Tensor:
        """Return the predicted gain grids of some frames, augmenting the inputs by `transform`."""
        assert self.model.shots is not None
        thumbnails = ThumbnailBatch(*[tensor[frame_indices] for tensor in self.thumbnails])
        thumbnails = thumbnails._replace(averaged=transform(thumbnails.averaged))
        prior = self._select_prior_shots(frame_indices)
        assert prior.local_tone is not None
        prior = prior.with_values(local_tone=transform(prior.local_tone))
        grids: Tensor = self.model.shots(thumbnails, prior)
        return transform.inverse(grids)

    def _predict_gain_factors(self) -> Tensor:
        """Return (frames, 3): the ratio of the model's predicted gains to the camera's."""
        if not self.trains_shot_predictor:
            return torch.ones_like(self.gain_factors)
        shots = self.model.predict_from_thumbnails(self.thumbnails, self.prior_shots)
        return shots.gains / self.prior_shots.gains

    def _read_frame_context(self, frame: Frame) -> tuple[Shot, ThumbnailBatch]:
        """Return a frame's prior shot and thumbnails."""
        rgb = frame.load_array("rgb")
        camera = self.model.camera
        geometry = frame.shot.with_values(white_balance=None, exposure=None, local_tone=None)
        if self.model.direction == "forward":
            shot = Raw(frame.read_mosaic(), camera, frame.shot).shot
        else:
            shot = camera.resolve_shot(geometry, rgb, frame.size, is_raw=False)
        # The shots of all frames are stacked, so they need the same fields and pattern.
        shot = shot.fill_defaults(frame.size).with_values(pattern=None)
        shot = shot.with_defaults(Shot(local_tone=[[1.0]]))
        return shot, sample_thumbnails(rgb, geometry)
