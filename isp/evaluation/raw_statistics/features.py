"""The spectrum, the flatness and the noise features of Bayer tiles.

A tile is (4, 16, 16): the planes R, Gr, Gb, B of 32x32 pixels. A patch is one plane of a tile.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from isp.utils.types import Array

PATCH_SIZE = 16
MIN_POWER = 1e-16  # Keeps the ratios of a patch without noise finite.
PLANE_COLOURS = np.array([0, 1, 1, 2])
# For each plane, the index of its horizontal, vertical and diagonal neighbour on the sensor.
_NEIGHBOUR_PLANES = ([1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0])

_VERTICAL, _HORIZONTAL = np.indices((PATCH_SIZE, PATCH_SIZE))
_FREQUENCY = _VERTICAL + _HORIZONTAL
# Banding lies on the axes of the spectrum, so the bands that measure white noise exclude them.
_IS_OFF_AXIS = (_VERTICAL > 0) & (_HORIZONTAL > 0)
_LOW_BAND = _IS_OFF_AXIS & (_FREQUENCY >= 3) & (_FREQUENCY < 10)
_MID_BAND = _IS_OFF_AXIS & (_FREQUENCY >= 10) & (_FREQUENCY < 17)
_HIGH_BAND = _IS_OFF_AXIS & (_FREQUENCY >= 17)
_NOISE_BAND = _MID_BAND | _HIGH_BAND
_ROW_BAND = (_HORIZONTAL == 0) & (_VERTICAL >= 4)
_LOW_ROW_BAND = (_HORIZONTAL == 0) & (_VERTICAL >= 3) & (_VERTICAL < 8)
_HIGH_ROW_BAND = (_HORIZONTAL == 0) & (_VERTICAL >= 8)
_AXIS_RATIO_WEIGHT = 0.5  # The ratio along an axis has few coefficients, so it varies more.
_TREND = _FREQUENCY < 4


@cache
def _build_basis() -> Array:
    """Return (16, 16) orthonormal rows: a constant, a ramp, and then increasing frequencies.

    Unlike in the DCT, a smooth gradient does not leak into the higher coefficients.
    """
    ramp = np.arange(PATCH_SIZE) - (PATCH_SIZE - 1) / 2
    trend, complement = np.split(np.linalg.svd([np.full(PATCH_SIZE, PATCH_SIZE), ramp]).Vh, [2])
    differences = np.diff(complement)
    eigenvectors = np.linalg.eigh(differences @ differences.T).eigenvectors
    return np.vstack([trend, eigenvectors.T @ complement]).astype(np.float32)


def compute_coefficients(patches: Array) -> Array:
    """Return the orthonormal transform (..., 16, 16) of `patches`, without their mean."""
    basis = _build_basis()
    coefficients: Array = basis @ (patches - patches.mean((-2, -1), keepdims=True)) @ basis.T
    return coefficients


def _average_band(power: Array, band: Array) -> Array:
    mean: Array = power[..., band].mean(-1) + MIN_POWER
    return mean


def compute_noise_variance(power: Array) -> Array:
    """Return the variance (...) of the white noise, from squared coefficients (..., 16, 16)."""
    return _average_band(power, _NOISE_BAND)


def compute_texture_ratio(power: Array) -> Array:
    """Return each tile's low-frequency power over its noise variance, which is 1 for white noise.

    A horizontal or vertical edge has power only on an axis of the spectrum, as banding has. Unlike
    that of banding, its power decreases with frequency, so each axis has a ratio of its own.

    Args:
        power: Squared coefficients (n, 4, 16, 16).
    """
    power = power / compute_noise_variance(power)[..., None, None]
    mean_power = power.mean(1)
    axis_ratios = [
        _AXIS_RATIO_WEIGHT * _average_band(x, _LOW_ROW_BAND) / _average_band(x, _HIGH_ROW_BAND)
        for x in (mean_power, mean_power.mT)
    ]
    ratio: Array = np.max([_average_band(mean_power, _LOW_BAND), *axis_ratios], 0)
    return ratio


def compute_features(tiles: Array, count_steps: Collection[float]) -> dict[str, Array]:
    """Return the features (n, 4, k) of each patch, by the property of the noise that they measure.

    Args:
        tiles: Flat tiles (n, 4, 16, 16), with black 0 and white 1.
        count_steps: The size of one count of the real sensor on that scale; several if the white
            level differs between its files.
    """
    coefficients = compute_coefficients(tiles)
    power = coefficients**2
    basis = _build_basis()
    residuals = _normalise_vectors(_flatten_patches(basis.T @ (coefficients * ~_TREND) @ basis))
    noise = _normalise_vectors(coefficients[..., _NOISE_BAND])

    def compute_log_ratio(band: Array, reference_band: Array) -> Array:
        ratio: Array = np.log(_average_band(power, band) / _average_band(power, reference_band))
        return ratio

    values = np.sort(_flatten_patches(tiles))
    # The magnitude ignores the phase, so that a fractional black level does not matter.
    lattice_coherence = [
        np.abs(np.exp(2j * np.pi / step * values).mean(-1)) for step in count_steps
    ]
    is_wide = _HORIZONTAL > _VERTICAL
    features = {
        "variance": [np.log(compute_noise_variance(power))],
        "tails": [np.log1p((residuals**4).mean(-1)), np.arcsinh((residuals**3).mean(-1))],
        "row noise": [compute_log_ratio(_ROW_BAND, _NOISE_BAND)],
        "column noise": [compute_log_ratio(_ROW_BAND.T, _NOISE_BAND)],
        "spatial correlation": [
            compute_log_ratio(_MID_BAND, _HIGH_BAND),
            compute_log_ratio(_NOISE_BAND & is_wide, _NOISE_BAND & is_wide.T),
            *((noise * noise[:, planes]).mean(-1) for planes in _NEIGHBOUR_PLANES),
        ],
        "quantisation": [np.max(lattice_coherence, 0), _compute_log_value_spacing(values)],
    }
    return {name: np.stack(columns, -1) for name, columns in features.items()}


def _compute_log_value_spacing(sorted_values: Array) -> Array:
    """Return the log of the smallest gap between distinct values, which shows unused counts.

    Gaps below 2**-16 of white count as continuous, and a constant patch has a gap of 1.
    """
    gaps = np.diff(sorted_values)
    log_spacing: Array = np.log(gaps.min(-1, where=gaps > 0, initial=1).clip(2**-16))
    # Rounding to half an octave hides the rounding error of floats and of white levels.
    return np.asarray(log_spacing * (2 / np.log(2)) + 0.25).round()


def _flatten_patches(patches: Array) -> Array:
    return patches.reshape(*patches.shape[:-2], PATCH_SIZE**2)


def _normalise_vectors(vectors: Array) -> Array:
    normalised: Array = vectors / np.sqrt((vectors**2).mean(-1, keepdims=True) + MIN_POWER)
    return normalised
