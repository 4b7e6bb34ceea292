"""Least-squares fitting of each training frame's exposure and white balance."""

import torch
from torch import Tensor

from isp.core import cfa
from learned.training.data.crops import sample_grid_crops
from learned.training.tasks.paired import SATURATION_THRESHOLD, PairedTask

# The crops of each frame on which its gains are fitted.
CROP_SIZE = 48
PIXEL_COUNT = 50_000
MAX_GAIN_UPDATE = 4
EPSILON = 1e-9


def fit_gain_factors(task: PairedTask) -> Tensor:
    """Return (frames, 3): the ratio of the optimal gains to those that the camera predicts."""
    updates = [_solve_gain_update(task, index) for index in range(len(task.frames))]
    return torch.cat(updates) * task.gain_factors


def normalise_gain_factors(factors: Tensor, has_white_balance: bool) -> Tensor:
    """Divide `factors` by their median; by green's alone if the white balance is as-shot.

    An error that is common to all frames must be learned by the residual. If the factors absorbed
    it, it would reappear in inference, which uses the camera's gains.
    """
    medians = factors.median(0).values
    return factors / (medians[1] if has_white_balance else medians)


def _solve_gain_update(task: PairedTask, frame_index: int) -> Tensor:
    """Return the multipliers (1, 3) of a frame's current gains, fitted on unsaturated pixels."""
    batch = sample_grid_crops(task.frames, frame_index, CROP_SIZE, PIXEL_COUNT)
    predicted, target, mask, _ = task.predict_batch(batch)
    is_unsaturated = (predicted < SATURATION_THRESHOLD) & (target < SATURATION_THRESHOLD)
    is_valid = mask.unsqueeze(-3) & is_unsaturated

    def correlate_prediction(planes: Tensor) -> Tensor:
        plane_means = (predicted * planes * is_valid).mean((1, 3, 4))
        colour_means = cfa.as_colours(plane_means[..., None, None]).flatten(1)
        if task.has_white_balance:  # Only the exposure is fitted.
            return colour_means.sum(1, keepdim=True).expand(-1, 3)
        return colour_means

    update = (correlate_prediction(predicted) + EPSILON) / (correlate_prediction(target) + EPSILON)
    return update.clamp(1 / MAX_GAIN_UPDATE, MAX_GAIN_UPDATE)
