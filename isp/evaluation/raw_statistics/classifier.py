"""A cross-validated logistic regression that separates real from synthetic noise, and its AUC."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtrit

from isp.evaluation.raw_statistics.features import PLANE_COLOURS
from isp.evaluation.raw_statistics.matching import MatchedPatches
from isp.evaluation.raw_statistics.summary import encode_level
from isp.utils.types import Array

MIN_PENALTY, MAX_PENALTY = 2.0, 1e4
NEWTON_STEP_COUNT = 8
MIN_FEATURE_STD = 1e-3  # A feature that varies less is constant except for rounding errors.
MAX_STANDARD_SCORE = 4


class Auc(NamedTuple):
    """The area under the ROC curve and its 95% confidence interval. Chance is 0.5."""

    value: float
    low: float
    high: float


def compute_auc(features: Array, patches: MatchedPatches) -> Auc:
    """Return the AUC of held-out predictions from `features` (n, k) of the matched `patches`."""
    design = _build_design_matrix(features, patches)
    folds, patch_counts = np.unique(patches.folds, return_counts=True)
    aucs = []
    for fold in folds:
        is_held_out = patches.folds == fold
        weights = _fit_logistic_regression(design[~is_held_out], patches.is_synthetic[~is_held_out])
        scores = (design[is_held_out] @ weights).round(9)  # Rounding errors must not break ties.
        aucs.append(_compute_fold_auc(scores, patches.is_synthetic[is_held_out]))
    return _combine_folds(np.array(aucs), patch_counts)


def _build_design_matrix(features: Array, patches: MatchedPatches) -> Array:
    """Return standardised features, their squares, and their products with level, ISO and colour.

    The squares detect a wrong spread. The products detect an error whose sign changes, such as too
    much noise in the shadows and too little in the highlights. No step uses the labels.
    """
    level = _standardise_columns(encode_level(patches.levels)[:, None])
    residuals = features.astype(float)
    for iso in np.unique(patches.isos):
        rows = patches.isos == iso
        trend = level[rows] ** np.arange(4)
        residuals[rows] -= trend @ np.linalg.lstsq(trend, residuals[rows])[0]
    standardised = _standardise_columns(residuals)
    colour_indicators = PLANE_COLOURS[patches.plane_indices, None] == [0, 2]
    modifiers = np.column_stack([level, np.log1p(patches.isos), colour_indicators])
    products = standardised[:, :, None] * _standardise_columns(modifiers)[:, None]
    columns = [standardised, (standardised**2 - 1) / 2, products.reshape(len(level), -1)]
    return np.column_stack([*columns, np.ones(len(level))])


def _standardise_columns(values: Array) -> Array:
    scores: Array = (values - values.mean(0)) / np.maximum(values.std(0), MIN_FEATURE_STD)
    return scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


def _fit_logistic_regression(design: Array, labels: Array) -> Array:
    """Return the weights, each with a ridge penalty that MacKay's evidence update selects.

    With one penalty for all, the uninformative features would hide a defect in a small set.
    """
    weights = np.zeros(design.shape[1])
    penalties = np.full_like(weights, MIN_PENALTY)
    for _ in range(NEWTON_STEP_COUNT):
        probabilities = expit(design @ weights)
        gradient = design.T @ (probabilities - labels) + penalties * weights
        hessian = design.T * (probabilities * (1 - probabilities)) @ design
        covariance = np.linalg.inv(hessian + np.diag(penalties))
        weights -= covariance @ gradient
        determination = 1 - penalties * covariance.diagonal()
        penalties = (determination / (weights**2 + 1e-12)).clip(MIN_PENALTY, MAX_PENALTY)
    return weights


def _compute_fold_auc(scores: Array, is_synthetic: Array) -> float:
    """Return the probability that a synthetic patch outscores a real one; a tie counts half."""
    real, synthetic = np.sort(scores[~is_synthetic]), scores[is_synthetic]
    ranks = real.searchsorted(synthetic) + real.searchsorted(synthetic, "right")
    return float(ranks.mean() / (2 * len(real)))


def _combine_folds(aucs: Array, patch_counts: Array) -> Auc:
    """Return the weighted mean of the folds' AUCs, with an interval from Student's t.

    The patches of a scene are not independent, so each fold counts as one observation.
    """
    weights = patch_counts / patch_counts.sum()
    auc = float(weights @ aucs)
    degrees_of_freedom = len(aucs) - 1
    variance = ((weights * (aucs - auc)) ** 2).sum() * len(aucs) / degrees_of_freedom
    # A few folds may agree by chance, so the variance of independent patches is a lower bound.
    min_variance = 4 / 3 * auc * (1 - auc) / patch_counts.sum()
    margin = float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(max(variance, min_variance)))
    return Auc(auc, max(auc - margin, 0.0), min(auc + margin, 1.0))
