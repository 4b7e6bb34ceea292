"""Regression of variance on level, with intervals that cover sampling error and texture."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx

from isp.noise.block_statistics import HIGH_COEFFICIENT_COUNT, MID_COEFFICIENT_COUNT

type Array = NDArray[np.float64]

MIN_BLOCK_COUNT = 60
BINS_PER_OCTAVE = 2
MIN_BIN_LEVEL = 2**-14  # Darker blocks share the first bin.
MIN_BIN_SIZE = 8
# A block is smooth if its low power is at most this multiple of a quantile of its bin.
SMOOTH_POWER_RATIO = 1.5
SMOOTH_QUANTILE = 0.05
# The texture in the high band, as a multiple of the excess of the mid band over the high band.
# The maximum assumes that texture has at most 2.5 / 3.5 of its mid power in the high band.
TYPICAL_TEXTURE_RATIO = 1.0
MAX_TEXTURE_RATIO = 2.5
MID_BAND_WEIGHT = 0.5
SYSTEMATIC_ERROR = 0.02  # The relative error of a bin's variance that averaging does not reduce.
INTERVAL_SIGMAS = 2.5


class UndeterminedNoiseError(ValueError):
    """The blocks do not determine the noise."""


class Coefficient(NamedTuple):
    """A positive estimate, and the bounds of its interval. `lower` may be negative."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class _LevelBins:
    """The means of the smooth blocks in each level bin, and their sampling variances."""

    level: Array
    mid_power: Array
    high_power: Array
    mid_variance: Array
    high_variance: Array

    def compute_lower_bound(self, influence: Array, variance_scale: float) -> float:
        """Return a lower bound of `influence @ noise_power`.

        Texture adds between 0 and `MAX_TEXTURE_RATIO * (mid_power - high_power)` to each bin. The
        worst case is the maximum where `influence` is positive, and 0 elsewhere.
        """
        ratio = MAX_TEXTURE_RATIO * (influence > 0)
        texture = max(float(influence @ (ratio * (self.mid_power - self.high_power))), 0)
        variance = (1 + ratio) ** 2 * self.high_variance + ratio**2 * self.mid_variance
        variance += (SYSTEMATIC_ERROR * self.high_power) ** 2
        error = INTERVAL_SIGMAS * np.sqrt(variance_scale * influence**2 @ variance)
        return float(influence @ self.high_power - texture - error)


def fit_variance_line(statistics: Array) -> tuple[Coefficient, Coefficient]:
    """Fit `variance = shot * level + read` to the smoothest blocks, by weighted least squares.

    Args:
        statistics: (4, block_count), from `compute_block_statistics`.

    Returns:
        `shot` and `read`.

    Raises:
        UndeterminedNoiseError: If the blocks are too few, have one level, contain no detectable
            white noise, or contradict the model.
    """
    bins, noise_power, variance = _measure_bins(statistics)
    # Each coefficient is linear in the bins' powers: `influence @ noise_power`.
    weights = 1 / variance / (1 / variance).sum()
    mean_level = weights @ bins.level
    centred_level = bins.level - mean_level
    shot_influence = weights * centred_level / (weights @ centred_level**2)
    read_influence = weights - mean_level * shot_influence
    predicted = (shot_influence @ bins.high_power) * bins.level + read_influence @ bins.high_power
    # Residuals beyond their expected size widen the intervals (the Birge ratio).
    chi_squared = ((bins.high_power - predicted) ** 2 / variance).sum()
    variance_scale = max(chi_squared / max(len(variance) - 2, 1), 1)

    def estimate_coefficient(name: str, influence: Array) -> Coefficient:
        lower = bins.compute_lower_bound(influence, variance_scale)
        upper = -bins.compute_lower_bound(-influence, variance_scale)
        if upper <= 0:
            raise UndeterminedNoiseError(
                f"the variance does not follow shot * x + read: {name} is at most {upper:.2g}, "
                "expected a positive value. The black level is wrong, the values are not linear, "
                "or texture exceeds the noise"
            )
        standard_error = float(np.sqrt(variance_scale * influence**2 @ variance))
        value = _compute_positive_mean(float(influence @ noise_power), standard_error)
        return Coefficient(min(max(value, lower), upper), lower, upper)

    shot = estimate_coefficient("shot", shot_influence)
    return shot, estimate_coefficient("read", read_influence)


def measure_noise_curve(statistics: Array) -> Array:
    """Return (3, bin_count): each level bin's level, noise variance, and the latter's error.

    Raises:
        UndeterminedNoiseError: If the blocks are too few, have one level, or contain no detectable
            white noise.
    """
    bins, noise_power, variance = _measure_bins(statistics)
    return np.stack([bins.level, noise_power, np.sqrt(variance)])


def _measure_bins(statistics: Array) -> tuple[_LevelBins, Array, Array]:
    """Return the level bins, their noise power without texture, and its squared error."""
    bins = _average_smooth_blocks(statistics)
    excess = bins.mid_power - bins.high_power
    excess_error = np.sqrt(bins.mid_variance + bins.high_variance)
    significant_excess = np.maximum(excess - excess_error, 0)
    # The point estimate pools both bands as far as they agree, and subtracts the typical texture.
    texture = np.minimum(TYPICAL_TEXTURE_RATIO * significant_excess, bins.high_power / 2)
    noise_power = bins.high_power + MID_BAND_WEIGHT * np.minimum(excess, excess_error) - texture
    variance = bins.high_variance + (SYSTEMATIC_ERROR * bins.high_power) ** 2
    variance += significant_excess**2

    relative_weights = bins.high_power / variance  # These do not favour the dark bins.
    if bins.compute_lower_bound(relative_weights, 1) <= 0:
        power_ratio = relative_weights @ bins.mid_power / (relative_weights @ bins.high_power)
        raise UndeterminedNoiseError(
            "found no white sensor noise: the smoothest blocks have "
            f"{power_ratio:.2f} times as much power at "
            "mid frequencies as at high frequencies, expected 1. Texture exceeds the noise, or "
            "lossy compression, demosaicing or denoising has altered it"
        )
    return bins, noise_power, variance


def _compute_positive_mean(mean: float, sigma: float) -> float:
    """Return the mean of a normal distribution that is truncated to positive values."""
    return float(mean + sigma * np.sqrt(2 / np.pi) / erfcx(-mean / (sigma * np.sqrt(2))))


def _average_smooth_blocks(statistics: Array) -> _LevelBins:
    """Group the blocks into logarithmic level bins, and average the smoothest of each bin."""
    if statistics.shape[1] < MIN_BLOCK_COUNT:
        raise UndeterminedNoiseError(
            "too few noisy, unclipped blocks to estimate the noise from: "
            f"found {statistics.shape[1]}, expected at least {MIN_BLOCK_COUNT}"
        )
    bin_indices = np.floor(BINS_PER_OCTAVE * np.log2(statistics[0].clip(min=MIN_BIN_LEVEL)))
    rows = []
    for bin_index in np.unique(bin_indices):
        blocks = statistics[:, bin_indices == bin_index]
        low_power = blocks[1]
        if len(low_power) >= MIN_BIN_SIZE:
            is_smooth = low_power <= SMOOTH_POWER_RATIO * np.quantile(low_power, SMOOTH_QUANTILE)
            rows.append([*blocks[:, is_smooth].mean(1), is_smooth.sum()])
    if len(rows) < 2:
        raise UndeterminedNoiseError(
            f"too few levels to separate shot from read: found {len(rows)} with {MIN_BIN_SIZE} or "
            "more blocks, expected at least 2. Pass images with both shadows and bright regions"
        )
    level, _, mid_power, high_power, block_count = np.transpose(rows)
    # The variance of the mean square of n Gaussian values is 2 / n of its squared expectation.
    mid_variance = 2 * mid_power**2 / (MID_COEFFICIENT_COUNT * block_count)
    high_variance = 2 * high_power.clip(min=mid_power) ** 2 / (HIGH_COEFFICIENT_COUNT * block_count)
    return _LevelBins(level, mid_power, high_power, mid_variance, high_variance)
