"""The robust cost function of a calibration, and its Gauss-Newton normal equations.

See `parameters` for the dimensions S, P and N.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from isp.calibration.parameters import (
    CAMERA_COLUMNS,
    CAMERA_EXPOSURE_INDEX,
    EXPOSURE_INDEX,
    IMAGE_COLUMNS,
    PARAMETER_COUNT,
)
from isp.calibration.problem import CalibrationProblem

# Model errors are correlated across a surface, so the effective number of independent
# measurements in an image is far below its number of blocks and pixels.
EFFECTIVE_BLOCK_COUNT = 200
EFFECTIVE_PIXEL_COUNT = 8000
EFFECTIVE_SAMPLE_COUNT = EFFECTIVE_BLOCK_COUNT + EFFECTIVE_PIXEL_COUNT

CAUCHY_SCALE = 3.0  # The residual, in residual scales, at which a sample's influence peaks.
MAX_RMS_TO_MEDIAN = 6  # The residual scale of pixels is their RMS, up to this many medians.
MIN_RESIDUAL_SCALE = 2e-4
# The lower bound on the log exposure, and the violation of it that costs one standard deviation.
EXPOSURE_MARGIN = 0.02

_EXPOSURE_COLUMNS = [CAMERA_EXPOSURE_INDEX, IMAGE_COLUMNS.start + EXPOSURE_INDEX]


@dataclass
class SolverState:
    """The current estimate and hyperparameters of a fit.

    Attributes:
        camera_parameters: (S,) parameters shared by all images.
        image_parameters: (N, P) parameters of each image.
        image_prior_std: (P,) prior standard deviation of `image_parameters`.
        strengths: Prior standard deviation of each optional block of `camera_parameters`.
        residual_scales: (N, 2) robust residual scale of each image's blocks, and of its pixels.
        global_hessians: (N, 4, 4) quadratic form from a change in an image's global parameters to
            its mean squared residual, in units of the residual scale.
    """

    camera_parameters: Tensor
    image_parameters: Tensor
    image_prior_std: Tensor
    strengths: dict[str, float]
    residual_scales: Tensor = field(init=False)
    global_hessians: Tensor = field(init=False)

    @property
    def block_residual_scales(self) -> Tensor:
        """(N,) residual scale of each image's block samples."""
        return self.residual_scales[:, 0]


class ReducedEquations(NamedTuple):
    """Normal equations of the camera parameters, after eliminating the image parameters."""

    hessian: Tensor  # (N, S, S)
    negative_gradient: Tensor  # (N, S)
    back_substitution: Tensor  # (N, P, S + 1)

    def compute_image_step(self, camera_step: Tensor) -> Tensor:
        """Return the optimal step (N, P) of the image parameters, given `camera_step` (S,)."""
        coupling, offset = self.back_substitution[..., :-1], self.back_substitution[..., -1]
        return offset - coupling @ camera_step


def compute_cost(
    problem: CalibrationProblem,
    state: SolverState,
    camera_parameters: Tensor,
    image_parameters: Tensor,
    prior_precision: Tensor,
) -> float:
    """Return the Cauchy loss plus all priors, using the scales and image prior of `state`."""
    raw = problem.predict_raw(camera_parameters, image_parameters)
    residuals, _ = _compute_residuals(problem, raw)
    residuals = residuals / state.residual_scales[:, None, :, None]
    losses = (residuals / CAUCHY_SCALE).square().log1p()
    cost = CAUCHY_SCALE**2 * (losses * _compute_sample_weights(residuals)).sum()
    violation = _compute_exposure_violation(camera_parameters, image_parameters)
    cost += (violation / EXPOSURE_MARGIN).square().sum()
    cost += problem.compute_gamut_residuals(camera_parameters).square().sum()
    deviation = camera_parameters - problem.prior_mean.double()
    camera_prior_cost = deviation @ prior_precision @ deviation
    image_prior_cost = (image_parameters / state.image_prior_std).square().sum()
    return float(cost + camera_prior_cost + image_prior_cost)


def build_normal_equations(
    problem: CalibrationProblem, state: SolverState, strip_count: int = 1
) -> tuple[Tensor, Tensor]:
    """Build the reweighted normal equations of the data term, and update `state.residual_scales`.

    Args:
        problem: The samples and their model.
        state: The estimate about which to linearise.
        strip_count: Each image is split into this many vertical strips, with separate equations.

    Returns:
        The Hessians (N * strip_count, S + P, S + P) and the negative gradients
        (N * strip_count, S + P), in float64.
    """
    raw, jacobian = problem.linearise(state.camera_parameters, state.image_parameters)
    residuals, weights = _compute_residuals(problem, raw)
    state.residual_scales = _estimate_residual_scales(residuals, weights)
    scales = state.residual_scales[:, None, :, None]
    residuals = residuals / scales
    weights = weights / scales
    robust_weights = _compute_sample_weights(residuals) / (1 + (residuals / CAUCHY_SCALE) ** 2)
    sqrt_weights = robust_weights.sqrt()
    jacobian *= (weights * sqrt_weights).flatten(1, 2)[..., None]
    system_count = len(raw) * strip_count
    jacobian = jacobian.view(system_count, -1, PARAMETER_COUNT).double()
    residuals = (residuals * sqrt_weights).view(system_count, -1, 1).double()
    return jacobian.mT @ jacobian, -(jacobian.mT @ residuals)[..., 0]


def add_exposure_penalty(hessian: Tensor, negative_gradient: Tensor, state: SolverState) -> None:
    """Add the lower bound on the exposure to each image's normal equations, in place."""
    violation = _compute_exposure_violation(state.camera_parameters, state.image_parameters)
    for index in _EXPOSURE_COLUMNS:
        hessian[:, index, _EXPOSURE_COLUMNS] += (violation < 0)[:, None] / EXPOSURE_MARGIN**2
        negative_gradient[:, index] -= violation / EXPOSURE_MARGIN**2


def compute_schur_complement(
    hessian: Tensor, negative_gradient: Tensor, image_parameters: Tensor, image_prior_std: Tensor
) -> ReducedEquations:
    """Add the prior of the image parameters, and eliminate them by the Schur complement."""
    image_precision = image_prior_std.double() ** -2
    coupling = hessian[:, IMAGE_COLUMNS, CAMERA_COLUMNS]
    image_hessian = hessian[:, IMAGE_COLUMNS, IMAGE_COLUMNS] + image_precision.diag()
    image_rhs = negative_gradient[:, IMAGE_COLUMNS] - image_precision * image_parameters
    back_substitution = torch.linalg.solve(
        image_hessian, torch.cat([coupling, image_rhs[..., None]], -1)
    )
    correction = coupling.mT @ back_substitution
    hessian_correction, gradient_correction = correction[..., :-1], correction[..., -1]
    return ReducedEquations(
        hessian[:, CAMERA_COLUMNS, CAMERA_COLUMNS] - hessian_correction,
        negative_gradient[:, CAMERA_COLUMNS] - gradient_correction,
        back_substitution,
    )


def _compute_residuals(problem: CalibrationProblem, raw: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted residuals of the predicted `raw`, and their weights.

    Both have shape (N, n / 2, 2, 3), where axis 2 is (block, pixel). A clipped sample is an
    inequality: its weight is 0 when the prediction satisfies it.
    """
    samples = problem.samples
    difference = raw - samples.raw
    is_satisfied = torch.where(difference > 0, samples.is_lower_bound, samples.is_upper_bound)
    weights = samples.weight * ~is_satisfied
    return (difference * weights).unflatten(1, (-1, 2)), weights.unflatten(1, (-1, 2))


def _estimate_residual_scales(residuals: Tensor, weights: Tensor) -> Tensor:
    """Return the robust scale (N, 2) of each image's block residuals and pixel residuals."""
    magnitudes = residuals.abs().where(weights > 0, torch.nan)
    block_magnitudes, pixel_magnitudes = magnitudes.transpose(1, 2).flatten(2).unbind(1)
    # Large pixel residuals are what the fit should reduce; large block residuals are outliers.
    block_scales = 1.5 * block_magnitudes.nanmedian(1).values
    pixel_rms = pixel_magnitudes.square().nanmean(1).sqrt()
    pixel_scales = pixel_rms.minimum(MAX_RMS_TO_MEDIAN * pixel_magnitudes.nanmedian(1).values)
    return torch.stack([block_scales, pixel_scales], 1).nan_to_num(1).clamp(min=MIN_RESIDUAL_SCALE)


def _compute_sample_weights(residuals: Tensor) -> Tensor:
    """Return the weights (2, 1) of one channel of a block, and of a pixel's measured channel."""
    effective_counts = torch.tensor([[EFFECTIVE_BLOCK_COUNT / 3], [EFFECTIVE_PIXEL_COUNT]])
    return effective_counts / residuals.shape[1]


def _compute_exposure_violation(camera_parameters: Tensor, image_parameters: Tensor) -> Tensor:
    """Return min(log exposure - EXPOSURE_MARGIN, 0) for each image, (N,).

    With a log exposure below 0, sRGB white would map above sensor saturation. The top of the tone
    curve can nearly always compensate for the bound.
    """
    log_exposure = camera_parameters[CAMERA_EXPOSURE_INDEX] + image_parameters[:, EXPOSURE_INDEX]
    return (log_exposure - EXPOSURE_MARGIN).clamp(max=0)
