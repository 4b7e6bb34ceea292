"""One model of shot and read noise over all ISOs, fitted to the noise curve of each.

The shot coefficient is nearly proportional to the ISO. The read variance has one part that the
gain amplifies and one that it does not (Hasinoff et al. 2010). Each ISO may deviate from that
model as far as its own measurements require, as it does where the conversion gain switches.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from isp.utils.types import Array

# Standard deviations of the priors, in natural logarithms.
SHOT_DEVIATION = 0.04
READ_DEVIATION = 0.2
READ_PRIOR_WIDTH = 2.5
TYPICAL_READ_ELECTRONS = 3
# Of the white texture that is proportional to the signal, as a variance relative to level ** 2.
TEXTURE_SCALE = 1e-4
DARK_FRAME_ERROR = 0.01
# Texture only adds variance, so a bin above the model has this weight, and one below it has 1.
EXCESS_WEIGHT = 0.6


@dataclass(frozen=True)
class NoiseCurve:
    """The fitted model. Variances are on the RAW's scale, and exclude quantisation.

    Attributes:
        isos: (n,) the measured ISOs, ascending.
        parameters: The logarithms of `shot`, of the amplified and of the constant read variance at
            the first ISO; the texture; then n deviations of log `shot` and n of log `read`.
        errors: (2, n) standard errors of log `shot` and log `read` at each ISO.
    """

    isos: Array
    parameters: Array
    errors: Array

    def evaluate(self, isos: Array) -> Array:
        """Return (2, len(isos)): `shot` and `read`. Deviations are interpolated in log ISO."""
        log_shot, log_amplified, log_constant = self.parameters[:3]
        shot_deviation, read_deviation = (
            np.interp(np.log(isos), np.log(self.isos), deviations)
            for deviations in self.parameters[4:].reshape(2, -1)
        )
        log_gain = np.log(isos / self.isos[0]) + shot_deviation
        log_read = np.logaddexp(log_amplified + 2 * log_gain, log_constant) + read_deviation
        return np.asarray(np.exp([log_shot + log_gain, log_read]))


def fit_noise_curve(
    curves: Mapping[float, Array],
    dark_variances: Mapping[float, float],
    step: float,
    gain_variance: float = 0,
) -> NoiseCurve:
    """Fit `variance = shot * x + read + step ** 2 / 12 + gain_variance * x ** 2` at every ISO.

    Args:
        curves: The result of `measure_noise_curve` for each ISO; at least one.
        dark_variances: The variance of the dark frames' pixels, for each ISO that has any.
        step: One count on the RAW's scale.
        gain_variance: The known variance of the pixels' gains.
    """
    isos = np.array(sorted({*curves, *dark_variances}))
    dark_curves = [
        (iso, np.array([[0], [variance], [DARK_FRAME_ERROR * variance]]))
        for iso, variance in dark_variances.items()
    ]
    # A bin that is far below black holds edges, which the correction for clipping has misjudged.
    lit_curves = [(iso, bins[:, bins[0] > -np.sqrt(bins[1])]) for iso, bins in curves.items()]
    measurements = [*lit_curves, *dark_curves]
    level, variance, error = np.concatenate([curve for _, curve in measurements], 1)
    bin_isos = np.concatenate([np.full(curve.shape[1], iso) for iso, curve in measurements])
    is_lit = level > 0
    initial_shot = np.median((variance * isos[0] / bin_isos)[is_lit] / level[is_lit])
    prior_widths = np.repeat([SHOT_DEVIATION, READ_DEVIATION], len(isos))

    def build_curve(parameters: Array) -> NoiseCurve:
        return NoiseCurve(isos, parameters, np.zeros(0))

    def compute_residuals(parameters: Array) -> Array:
        shot, read = build_curve(parameters).evaluate(bin_isos)
        log_shot, log_amplified, log_constant, texture = parameters[:4]
        quadratic = gain_variance + TEXTURE_SCALE * texture
        predicted = shot * level.clip(0) + read + step**2 / 12 + quadratic * level**2
        priors = [
            (log_amplified - 2 * (log_shot + np.log(TYPICAL_READ_ELECTRONS))) / READ_PRIOR_WIDTH,
            (log_constant - 2 * np.log(step)) / READ_PRIOR_WIDTH,
            texture,
        ]
        misfit = np.log(predicted / variance) * variance / error
        misfit[(misfit < 0) & (level != 0)] *= EXCESS_WEIGHT
        return np.concatenate([misfit, priors, parameters[4:] / prior_widths])

    initial = np.zeros(4 + 2 * len(isos))
    initial[:4] = (
        *np.log([initial_shot, (TYPICAL_READ_ELECTRONS * initial_shot) ** 2, step**2]),
        0.1,
    )
    lower_bounds = np.full_like(initial, -np.inf)
    lower_bounds[3] = 0
    result = least_squares(
        compute_residuals, initial, bounds=(lower_bounds, np.inf), loss="soft_l1"
    )

    # Propagate the parameters' covariance to the logarithms of the coefficients.
    delta = 1e-5
    values = np.log(build_curve(result.x).evaluate(isos))
    shifted = [build_curve(x).evaluate(isos) for x in result.x + delta * np.eye(len(initial))]
    jacobian = (np.log(shifted) - values) / delta
    covariance = np.linalg.pinv(result.jac.T @ result.jac)
    errors = np.sqrt(np.einsum("pki,pq,qki->ki", jacobian, covariance, jacobian))
    return NoiseCurve(isos, result.x, errors)
