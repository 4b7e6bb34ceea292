"""The training task of upscalers."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from isp.metrics import psnr
from isp.metrics._psnr import clamp_psnr
from isp.synthesis.pairs import NoisyPairs
from learned.architectures.aim2020.base import Clip, ClipBatch
from learned.config import Recipe
from learned.models.upscaler import Upscaler
from learned.training.data.synthetic_bursts import BurstBatch, SyntheticBurstDataset
from learned.training.losses import Loss
from learned.training.tasks.base import TrainingTask

VALIDATION_BATCH_COUNT = 4
VALIDATION_BATCH_SIZE = 4


class UpscalingTask(TrainingTask):
    """Trains and validates an upscaler on bursts synthesised from photographs in .npy files."""

    model: Upscaler

    def __init__(
        self,
        model: Upscaler,
        recipe: Recipe,
        sensor: NoisyPairs,
        training_files: list[Path],
        validation_files: list[Path],
    ) -> None:
        self.model = model
        self.recipe = recipe
        self.sensor = sensor
        self.training_files = training_files
        self.validation_files = validation_files

    def create_dataset(self, seed: Sequence[int]) -> SyntheticBurstDataset:
        batch_size = self.recipe.frames * self.recipe.crops
        return SyntheticBurstDataset(self.training_files, self.model, self.sensor, batch_size, seed)

    def compute_loss(self, batch: BurstBatch, loss: Loss) -> Tensor:
        def compute_unmasked_loss(predicted: Tensor, target: Tensor) -> Tensor:
            mask = torch.ones_like(target[:, :1], dtype=torch.bool)
            value: Tensor = loss(predicted[:, None].float(), target[:, None], mask)
            return value

        clip = Clip(batch.frames, batch.motion)
        clip_batch = ClipBatch(clip, batch.targets, compute_unmasked_loss, loss.progress_fraction)
        return self.model.network.compute_loss(clip_batch)

    def run_validation(self, step: int) -> float:
        dataset = SyntheticBurstDataset(
            self.validation_files,
            self.model,
            self.sensor,
            VALIDATION_BATCH_SIZE,
            seed=[0],
            is_training=False,
        )
        return fmean(self._score_batch(dataset[index]) for index in range(VALIDATION_BATCH_COUNT))

    def _score_batch(self, batch: BurstBatch) -> float:
        """Return the mean PSNR of the reference frames, with motion estimated as in inference."""
        device = next(self.model.parameters()).device
        clip = self.model.build_clip(batch.frames.to(device))
        predicted = self.model.network(clip).clamp(0, 1)
        target = batch.targets[:, batch.targets.shape[1] // 2].to(device)
        scores = [clamp_psnr(score) for score in psnr(predicted, target)]
        return float(torch.tensor(scores).mean())
