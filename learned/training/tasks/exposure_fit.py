"""Fitting the `ExposureHead` by regression."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from isp.calibration.regression import compute_limits
from isp.core import cfa
from isp.predictor import sample_thumbnail
from learned.architectures.exposure_head import compute_meter_readings
from learned.architectures.shot_predictor import METERING_THUMBNAIL_SIZE
from learned.training.data.frames import Frame
from learned.training.tasks.paired import PairedTask

# The Gaussian prior on the weights of the four exposure features. It weights the metered
# brightness and the camera's prediction equally.
PRIOR_MEAN = torch.tensor([0, 0.5, 0.5, 0])
PRIOR_STD = torch.tensor([100, 0.15, 0.15, 0.15])
MIN_ERROR_SCALE = 0.005  # In log gain.
ITERATION_COUNT = 12


@torch.no_grad()
def fit_exposure_head(task: PairedTask, gain_factors: Tensor) -> None:
    """Fit the model's exposure head to the whole frames, if the task trains a shot predictor.

    Args:
        gain_factors: (frames, 3) the ratio of the optimal gains to those that the camera predicts.
    """
    model = task.model
    if model.shots is None or not task.trains_shot_predictor:
        return
    head, camera = model.shots.meter, model.camera
    indices = task.thumbnails.is_full_frame.nonzero()[:, 0]
    if not head.is_fitted:
        greens = [_sample_green_thumbnail(task.frames[index]) for index in indices.tolist()]
        readings = compute_meter_readings(torch.stack(greens).to(gain_factors), camera)
        head.rule.copy_(fit_metering_weights(readings))

    shots = model.predict_local_tone(task.thumbnails, task.prior_shots)
    features = model.compute_exposure_features(task.thumbnails, shots)[indices].cpu()
    relative_gains = task.prior_shots.gains * gain_factors / camera.shot.gains
    log_exposures = relative_gains[indices, 1].log().cpu()
    head.weights.copy_(_fit_robust_regression(features, log_exposures))
    head.limits.copy_(compute_limits(log_exposures[:, None], camera.shot)[:, 0])
    head.is_fitted.fill_(1)


def fit_metering_weights(readings: Tensor) -> Tensor:
    """Return the convex weights (R,) that minimise the variance of `readings` (frames, R) @ w."""
    deviations = (readings - readings.mean(0)).numpy(force=True)
    frame_count, reading_count = deviations.shape
    # The last row is a soft constraint that the weights sum to 1. Violating it only scales them.
    matrix = np.vstack([deviations, np.ones(reading_count)])
    weights, _ = nnls(matrix, [0] * frame_count + [1])
    return torch.from_numpy(weights / weights.sum())


def _sample_green_thumbnail(frame: Frame) -> Tensor:
    top, left = cfa.get_site_positions(frame.shot.bayer_pattern)[1]
    green = frame.load_array("mosaic")[:, top::2, left::2]
    return sample_thumbnail(green, False, frame.shot, METERING_THUMBNAIL_SIZE)[0]


def _fit_robust_regression(features: Tensor, targets: Tensor) -> Tensor:
    """Regress `targets` (frames,) on `features` (frames, 4) by reweighted least squares.

    Outliers, such as badly rendered frames, get a low weight.
    """
    features = features.double()
    targets = targets.double()
    weights = PRIOR_MEAN.double()
    errors = targets - features @ weights
    errors -= errors.median()
    for _ in range(ITERATION_COUNT):
        # Student's t with 3 degrees of freedom, scaled by the median absolute error.
        error_scale = (1.4 * errors.abs().median()).clamp(min=MIN_ERROR_SCALE)
        weighted_features = features.T / (error_scale**2 + errors**2 / 3)
        hessian = weighted_features @ features + PRIOR_STD.pow(-2).diag()
        right_hand_side = weighted_features @ targets + PRIOR_MEAN / PRIOR_STD**2
        weights = torch.linalg.solve(hessian, right_hand_side)
        errors = targets - features @ weights
    return weights
