"""Robust Levenberg-Marquardt, with the prior strengths selected by cross-validation.

The per-image parameters are eliminated from the normal equations, so the run time is linear in
the number of images.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from isp.calibration.objective import (
    EFFECTIVE_SAMPLE_COUNT,
    SolverState,
    add_exposure_penalty,
    build_normal_equations,
    compute_cost,
    compute_schur_complement,
)
from isp.calibration.parameters import (
    BRIGHTNESS_INDICES,
    CAMERA_SLICES,
    IMAGE_COLUMNS,
    IMAGE_GAINS,
    IMAGE_GLOBALS,
    IMAGE_PARAMETER_COUNT,
    IMAGE_TONE,
    IMAGE_TONE_GRID,
    TONE_GRID_INDICES,
    WHITE_BALANCE_INDICES,
)
from isp.calibration.problem import FIXED_STD, STRENGTH_CANDIDATES, CalibrationProblem
from isp.calibration.sampling import BLOCK_SAMPLES

INITIAL_STRENGTHS = {"look": 0.03, "local": 0.3, "asymmetric": 0.01, "radial": 0.3}
INITIAL_DAMPING = 1e-4
MAX_DAMPING_ATTEMPTS = 8
CONVERGENCE_RATIO = 0.999  # Stop when an iteration does not scale the cost by less than this.
TIE_THRESHOLD = 3.0  # In residual scales. A group of image parameters with less effect is tied.

MIN_SCENE_COUNT = 3  # For cross-validation by scene.
MAX_FOLD_COUNT = 20
STRIP_COUNT = 4  # With fewer scenes, the folds are this many vertical strips of each image.
MIN_IMPROVEMENT = 0.03  # An optional block must reduce the squared error by this fraction.


def solve_problem(problem: CalibrationProblem, scenes: Sequence[str]) -> SolverState:
    """Fit the camera and image parameters. `scenes` names the scene of each image."""
    state = _initialise_state(problem, len(scenes))
    _run_levenberg_marquardt(problem, state, max_iterations=10)
    _tie_image_parameters(problem, state)
    _run_levenberg_marquardt(problem, state, max_iterations=3)
    state.strengths = _select_strengths(problem, state, scenes)
    is_fixed = problem.build_prior_precision(state.strengths).diagonal() > 0.5 / FIXED_STD**2
    state.camera_parameters = problem.prior_mean.where(is_fixed, state.camera_parameters)
    _run_levenberg_marquardt(problem, state, max_iterations=6)
    state.camera_parameters = problem.prior_mean.where(is_fixed, state.camera_parameters)
    state.image_parameters *= state.image_prior_std > FIXED_STD
    return state


def assign_folds(scenes: Sequence[str], max_fold_count: int = MAX_FOLD_COUNT) -> Tensor:
    """Return the fold index of each image. Images of the same scene are in the same fold."""
    unique_scenes = sorted(set(scenes))
    return torch.tensor([unique_scenes.index(scene) % max_fold_count for scene in scenes])


def _initialise_state(problem: CalibrationProblem, image_count: int) -> SolverState:
    """Start from the prior mean, with gains that match each image's mean block colour."""

    def compute_log_mean(raw: Tensor) -> Tensor:
        return raw[:, BLOCK_SAMPLES].mean(1).clamp(min=1e-4).log()

    camera_parameters = problem.prior_mean.clone()
    image_parameters = torch.zeros(image_count, IMAGE_PARAMETER_COUNT)
    predicted = problem.predict_raw(camera_parameters, image_parameters)
    log_ratios = compute_log_mean(predicted) - compute_log_mean(problem.samples.raw)
    red, green, blue = log_ratios.unbind(-1)
    log_gains = torch.stack([green, red - green, blue - green], -1)
    camera_parameters[CAMERA_SLICES["gains"]] = log_gains.mean(0)
    image_parameters[:, IMAGE_GAINS] = log_gains - log_gains.mean(0)

    image_prior_std = torch.full((IMAGE_PARAMETER_COUNT,), FIXED_STD)
    if image_count > 1:
        image_prior_std[IMAGE_GAINS] = 0.5
        image_prior_std[IMAGE_TONE] = 0.1
        image_prior_std[IMAGE_TONE_GRID] = 0.02
    return SolverState(
        camera_parameters, image_parameters, image_prior_std, dict(INITIAL_STRENGTHS)
    )


def _run_levenberg_marquardt(
    problem: CalibrationProblem, state: SolverState, max_iterations: int
) -> None:
    """Minimise `compute_cost`, updating `state` in place."""
    damping = INITIAL_DAMPING
    for _ in range(max_iterations):
        hessian, negative_gradient = build_normal_equations(problem, state)
        image_hessian = hessian[:, IMAGE_COLUMNS, IMAGE_COLUMNS]
        global_hessian = image_hessian[:, IMAGE_GLOBALS, IMAGE_GLOBALS]
        state.global_hessians = global_hessian / EFFECTIVE_SAMPLE_COUNT
        add_exposure_penalty(hessian, negative_gradient, state)
        precision = problem.build_prior_precision(state.strengths)
        gamut_hessian, gamut_rhs = problem.build_gamut_equations(state.camera_parameters)
        prior_rhs = precision @ (problem.prior_mean.double() - state.camera_parameters) + gamut_rhs
        previous_cost = compute_cost(
            problem, state, state.camera_parameters, state.image_parameters, precision
        )
        for _ in range(MAX_DAMPING_ATTEMPTS):
            damped_hessian = hessian + damping * hessian.diagonal(0, 1, 2).diag_embed()
            reduced = compute_schur_complement(
                damped_hessian, negative_gradient, state.image_parameters, state.image_prior_std
            )
            camera_step = torch.linalg.solve(
                reduced.hessian.sum(0) + precision + gamut_hessian,
                reduced.negative_gradient.sum(0) + prior_rhs,
            )
            image_step = reduced.compute_image_step(camera_step)
            camera_parameters = state.camera_parameters + camera_step.float()
            image_parameters = state.image_parameters + image_step.float()
            cost = compute_cost(problem, state, camera_parameters, image_parameters, precision)
            if cost < previous_cost:
                state.camera_parameters = camera_parameters
                state.image_parameters = image_parameters
                damping /= 10
                break
            damping *= 10
        if not cost < CONVERGENCE_RATIO * previous_cost:  # Negated so that NaN also stops.
            return


def _tie_image_parameters(problem: CalibrationProblem, state: SolverState) -> None:
    """Fix at 0 each group of image parameters whose effect is within the model error.

    A fixed-gain camera then gets a single gain, and the shared stages are fitted for that gain.
    """
    reference = problem.predict_raw(state.camera_parameters, state.image_parameters)
    for indices in (BRIGHTNESS_INDICES, WHITE_BALANCE_INDICES, TONE_GRID_INDICES):
        tied_parameters = state.image_parameters.index_fill(1, torch.tensor(indices), 0)
        tied_raw = problem.predict_raw(state.camera_parameters, tied_parameters)
        change = ((tied_raw - reference) * problem.samples.weight)[:, BLOCK_SAMPLES]
        mean_squared_change = change.square().mean((1, 2)).mean()
        relative_change = (mean_squared_change / state.block_residual_scales.square().mean()).sqrt()
        if relative_change < TIE_THRESHOLD:
            state.image_parameters = tied_parameters
            state.image_prior_std[indices] = FIXED_STD
            reference = tied_raw


def _select_strengths(
    problem: CalibrationProblem, state: SolverState, scenes: Sequence[str]
) -> dict[str, float]:
    """Select the prior strengths that minimise the cross-validation error, by coordinate descent.

    The problem is nearly linear about the current estimate, so each fold costs one linear solve.
    """
    strip_count = 1 if len(set(scenes)) >= MIN_SCENE_COUNT else STRIP_COUNT
    hessian, negative_gradient = build_normal_equations(problem, state, strip_count)
    image_parameters = state.image_parameters.repeat_interleave(strip_count, 0)
    reduced = compute_schur_complement(
        hessian, negative_gradient, image_parameters, state.image_prior_std
    )
    folds = assign_folds(scenes) if strip_count == 1 else torch.arange(len(hessian)) % strip_count
    membership = one_hot(folds).T.double()
    fold_hessians = torch.tensordot(membership, reduced.hessian, 1)
    fold_rhs = membership @ reduced.negative_gradient
    fold_sizes = EFFECTIVE_SAMPLE_COUNT / strip_count * membership.sum(1)
    gamut_hessian, gamut_rhs = problem.build_gamut_equations(state.camera_parameters)

    def compute_validation_error(strengths: dict[str, float]) -> float:
        """Return the mean log ratio of each held-out fold's squared error to its current one."""
        precision = problem.build_prior_precision(strengths)
        prior_rhs = precision @ (problem.prior_mean - state.camera_parameters).double() + gamut_rhs
        prior_hessian = precision + gamut_hessian
        steps = torch.linalg.solve(
            fold_hessians.sum(0) - fold_hessians + prior_hessian,
            fold_rhs.sum(0) - fold_rhs + prior_rhs,
        )
        cost_changes = (steps * ((fold_hessians @ steps[..., None])[..., 0] - 2 * fold_rhs)).sum(-1)
        log_ratios = (cost_changes / fold_sizes).clamp(min=-0.9).log1p()
        return float((log_ratios * fold_sizes).sum() / fold_sizes.sum())

    selected = dict(state.strengths)
    for _ in range(2):
        for name, candidates in STRENGTH_CANDIDATES.items():
            errors = {
                strength: compute_validation_error(selected | {name: strength})
                for strength in candidates
            }
            best_strength = min(errors, key=lambda strength: errors[strength])
            disabled_error = errors[0]
            is_improvement = errors[best_strength] < disabled_error - MIN_IMPROVEMENT
            selected[name] = best_strength if is_improvement else 0
    return selected
