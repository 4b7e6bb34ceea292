"""Fitting the predictor by ridge regression, with penalties cross-validated by scene."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from isp.calibration.parameters import (
    BRIGHTNESS_INDICES,
    EXPOSURE_INDEX,
    GLOBAL_PARAMETER_COUNT,
    WHITE_BALANCE_INDICES,
)
from isp.calibration.solver import MIN_SCENE_COUNT, assign_folds
from isp.core.shot import Shot

DISABLING_PENALTY = 1e9  # Leaves only the intercept.
RIDGE_PENALTIES = (DISABLING_PENALTY, 30, 6, 1, 0.2, 0.04, 0.008, 0.001)
ERROR_FLOOR = 3  # The squared error that remains at the optimal values, in residual scales.
SELECTION_TOLERANCE = 0.02  # The strongest penalties within 2% of the lowest error are selected.


def fit_global_weights(
    statistics: Tensor, values: Tensor, hessians: Tensor, scenes: Sequence[str]
) -> Tensor:
    """Regress the global values of N images on their statistics.

    Args:
        statistics: (N, F) features, of which the first is the constant 1.
        values: (N, 4) log exposure, red gain, blue gain and tone.
        hessians: (N, 4, 4) weight an error in `values` by its effect on the image.
        scenes: The scene of each image.

    Returns:
        The weights (4, F). They are 0 for statistics that do not help on held-out scenes.
    """
    weights = torch.zeros(GLOBAL_PARAMETER_COUNT, statistics.shape[1])
    if len(set(scenes)) < MIN_SCENE_COUNT:
        return weights
    folds = assign_folds(scenes)
    # White balance is regressed separately, because metadata often overrides it.
    for indices in (BRIGHTNESS_INDICES, WHITE_BALANCE_INDICES):
        group_values = values[:, indices]
        if group_values.abs().max() < 1e-3:
            continue
        group_hessians = hessians[:, indices][:, :, indices]
        weights[indices] = _fit_ridge(
            statistics.double(), group_values.double(), group_hessians.double(), folds
        )
    return weights


def fit_local_weights(statistics: Tensor, log_tones: Tensor) -> Tensor:
    """Return the least-squares weights (L,) from `statistics` (N, L, h, w) to maps (N, h, w)."""
    features = statistics.movedim(1, -1).flatten(0, -2).double()
    row_count, feature_count = features.shape
    gram_matrix = features.T @ features / row_count + 1e-4 * torch.eye(feature_count)
    rhs = features.T @ log_tones.flatten().double() / row_count
    weights: Tensor = torch.linalg.solve(gram_matrix, rhs)
    return weights.float()


def compute_limits(values: Tensor, typical: Shot) -> Tensor:
    """Return the lower and upper limits (2, V) of a prediction: the range of `values`, plus 10%.

    Args:
        values: (N, V) logs of factors on `typical`. The first column is the exposure.
        typical: The camera's mean shot.
    """
    minimum, maximum = values.aminmax(dim=0)
    margin = 0.1 * (maximum - minimum)
    lower, upper = minimum - margin, maximum + margin
    # With a total gain below 1, sRGB white would map above sensor saturation.
    min_log_exposure = -typical.gains.min().log().clamp(min=0).to(lower)
    lower[EXPOSURE_INDEX].clamp_(min=min_log_exposure)
    return torch.stack([lower, upper])


def _fit_ridge(statistics: Tensor, values: Tensor, hessians: Tensor, folds: Tensor) -> Tensor:
    """Return the weights (2, F) for two `values` (N, 2), each with a cross-validated penalty."""
    mean = statistics.mean(0)
    std = statistics.std(0).clamp(min=0.02)
    mean[0], std[0] = 0, 1  # The intercept is not standardised.
    features = (statistics - mean) / std
    membership = one_hot(folds).T.double()

    # Normalising by the trace gives each image equal weight, as in a mean of decibels.
    traces = hessians.diagonal(0, 1, 2).sum(-1)
    error_weights = hessians / traces[:, None, None].clamp(min=1e-9)
    error_weights = error_weights + 1e-3 * torch.eye(values.shape[1])
    # Subscripts: k is a fold, p an image, a and b are values, f and g are features.
    fold_grams = torch.einsum("kp,pab,pf,pg->kafbg", membership, error_weights, features, features)
    fold_grams = fold_grams.flatten(3).flatten(1, 2)
    fold_rhs = torch.einsum("kp,pab,pb,pf->kaf", membership, error_weights, values, features)
    fold_rhs = fold_rhs.flatten(1)
    sensitivity = error_weights.diagonal(0, 1, 2).mean(0)

    def solve_weights(gram_matrix: Tensor, rhs: Tensor, penalties: Tensor) -> Tensor:
        ridge = (penalties * sensitivity)[:, None].repeat(1, features.shape[1])
        ridge[:, 0] = 1e-9  # The intercept is not penalised.
        solution: Tensor = torch.linalg.solve(gram_matrix + ridge.flatten().diag(), rhs)
        return solution.reshape(*rhs.shape[:-1], *ridge.shape)

    def compute_validation_error(penalties: Tensor) -> float:
        fold_weights = solve_weights(
            fold_grams.sum(0) - fold_grams, fold_rhs.sum(0) - fold_rhs, penalties
        )
        errors = (fold_weights[folds] @ features[..., None])[..., 0] - values
        squared_errors = torch.einsum("pa,pab,pb->p", errors, hessians, errors)
        return float((ERROR_FLOOR + squared_errors).log().mean())

    candidates = torch.cartesian_prod(*[torch.tensor(RIDGE_PENALTIES, dtype=torch.float64)] * 2)
    validation_errors = torch.tensor([compute_validation_error(row) for row in candidates])
    is_acceptable = validation_errors <= validation_errors.min() + SELECTION_TOLERANCE
    selected = max(candidates[is_acceptable], key=lambda penalties: penalties.log().sum())
    weights = solve_weights(fold_grams.sum(0), fold_rhs.sum(0), selected) / std
    weights[selected == DISABLING_PENALTY, 1:] = 0
    weights[:, 0] -= weights @ mean
    return weights.float()
