"""The training task of models that correct a calibrated camera."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from isp.functional.conversion import raw2rgb, rgb2raw
from isp.raw.raw import Raw
from learned.config import Recipe
from learned.models.camera_model import Model
from learned.training.data.crops import CropBatch
from learned.training.data.frames import Frame
from learned.training.losses import Loss
from learned.training.tasks.exposure_fit import fit_exposure_head
from learned.training.tasks.gain_fit import fit_gain_factors, normalise_gain_factors
from learned.training.tasks.paired import PairedTask


class ResidualTask(PairedTask):
    """Trains a residual network, a shot predictor, or both.

    Attributes:
        fits_gains: Whether `gain_factors` are refitted at each validation. A reverse residual
            trains with each frame's optimal gains, because it could remove the error of the
            predicted gains only by memorising the frames.
    """

    def __init__(
        self,
        model: Model,
        frames: Sequence[Frame],
        recipe: Recipe,
        validation_scenes: Collection[str] = (),
    ) -> None:
        super().__init__(model, frames, recipe, validation_scenes)
        self.fits_gains = model.direction == "reverse" and not model.settings["alone"]
        if self.fits_gains and self.has_white_balance:
            shots = [frame.shot for frame in frames]
            balances = [shot.white_balance for shot in shots if shot.white_balance is not None]
            factors = torch.stack(balances) / self.prior_shots.gains
            self.gain_factors = factors / factors[:, 1:2]

    def compute_loss(self, batch: CropBatch, loss: Loss) -> Tensor:
        value: Tensor = loss(*self.predict_batch(batch))
        return value

    def run_validation(self, step: int) -> float:
        """Refit the gains and the exposure head, and then score the model."""
        if self.fits_gains:
            factors = fit_gain_factors(self)
            if factors.isfinite().all():
                if step > 0:  # Step 0 scores the unmodified calibrated camera.
                    fit_exposure_head(self, factors)
                self.gain_factors = normalise_gain_factors(factors, self.has_white_balance)
        return super().run_validation(step)

    def _run_model(self, batch: CropBatch, rgb: Tensor, raw: Raw) -> Tensor:
        if self.model.direction == "forward":
            return self.model.correct_rgb(raw2rgb(raw), raw)
        estimate = rgb2raw(rgb, self.model.camera, shot=raw.camera_state.shot)
        return self.model.correct_raw(estimate, rgb).planes
