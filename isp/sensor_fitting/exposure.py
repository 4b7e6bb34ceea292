"""The exposures and the tone curve with which photographs give the green percentiles of the files.

An exposure alone moves every percentile by one factor. RAW also has less contrast than an inverted
photograph, whose shadows were deepened and whose highlights were stretched; the curve undoes that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import legendre
from scipy.optimize import least_squares
from scipy.special import ndtri

from isp.cameras.camera import Camera, get_stages_after_levels
from isp.core.shot import Shot
from isp.sensor_fitting.photos import BRIGHTNESS_PROBABILITY, COLOUR_GRID_SIZE, PhotoStatistics
from isp.sensor_fitting.summary import PROBABILITIES
from isp.stages import ToneCurve
from isp.stages.sequential import run_stages
from isp.utils.types import Array

PERCENTILES = np.array([1, 5, 25, 50, 75, 95, 99])
# The tolerated error of the logarithm of each percentile. Those of the shadows are wide, since
# a curve that lifts them much amplifies the quantisation of a photograph.
TOLERANCES = np.array([0.4, 0.4, 0.2, 0.02, 0.2, 0.15, 0.05])
SHADOW_OFFSET = 0.02  # Is added to each percentile, as a fraction of the median.
TONE_DEGREE = 3
TONE_DEVIATION = 0.25  # Of each coefficient of the log slopes.
MIN_EXPOSURE_SPREAD = 0.2  # The standard deviation of the log exposure.
QUANTILE_COUNT = 9
MIN_MEDIAN = 1e-5


class ExposureFit(NamedTuple):
    """The result of `fit_exposure`.

    Attributes:
        quantiles: Of the digital gain, at evenly spaced probabilities from 0 to 1.
        tone_offset: What to add to the log slopes of the tone curves.
        measured: The files' green values at `PERCENTILES`.
        predicted: Those of RAW from the photographs.
    """

    quantiles: Array
    tone_offset: Array
    measured: Array
    predicted: Array


def fit_exposure(
    green_quantiles: Sequence[Array], camera: Camera, photos: PhotoStatistics
) -> ExposureFit:
    """Match the percentiles of the pooled photographs to those of the pooled files.

    Args:
        green_quantiles: For each file, its green values at `PROBABILITIES`.
        camera: The sensor under its commonest light, with the mean of its tone curves.
        photos: The statistics of the photographs.
    """
    measured = np.percentile(green_quantiles, PERCENTILES).clip(0, 1)
    median = max(float(measured[PERCENTILES == 50][0]), MIN_MEDIAN)
    # Clipping a percentile that the files do not saturate would remove its gradient.
    limits = np.where(measured < 1, np.inf, 1)
    log_offsets = _estimate_log_offsets(green_quantiles, photos.brightness_spread)
    interval_offsets = torch.from_numpy(log_offsets[1:] + log_offsets[:-1]) / 2
    camera = camera.copy().double().requires_grad_(False)
    log_slopes = np.asarray(camera["tone"].log_slopes)
    basis = legendre.legvander(np.linspace(-1, 1, len(log_slopes)), TONE_DEGREE)[:, 1:]
    # The colours are shuffled over the frame, so that their shading is unrelated to their order.
    colours = np.random.default_rng(0).permutation(photos.colours).T / 255
    image = torch.from_numpy(colours).reshape(3, COLOUR_GRID_SIZE, -1)
    images = image.expand(len(interval_offsets), -1, -1, -1)

    def predict_percentiles(parameters: Array) -> Array:
        tone = ToneCurve(torch.from_numpy(log_slopes + basis @ parameters[1:]))
        stages = get_stages_after_levels(camera.replace(tone=tone), mosaic=False)
        shot = Shot(exposure=(parameters[0] + interval_offsets).exp()).with_defaults(camera.shot)
        with torch.no_grad():
            green = run_stages(stages, images, shot, "inverse")[:, 1]
        return np.asarray(np.percentile(green.numpy(), PERCENTILES).clip(0, limits))

    def compute_residuals(parameters: Array) -> Array:
        offset = SHADOW_OFFSET * median
        errors = np.log((predict_percentiles(parameters) + offset) / (measured + offset))
        return np.concatenate([errors / TOLERANCES, parameters[1:] / TONE_DEVIATION])

    initial = np.zeros(1 + TONE_DEGREE)
    initial[0] = np.log(max(predict_percentiles(initial)[PERCENTILES == 50][0], 1e-3) / median)
    # The offset of 1 gives the relative difference step a size at a parameter of 0.
    result = least_squares(
        lambda x: compute_residuals(x - 1), initial + 1, diff_step=0.01, ftol=0.02, xtol=0.005
    )
    solution = result.x - 1
    return ExposureFit(
        np.exp(solution[0] + log_offsets),
        basis @ solution[1:],
        measured,
        predict_percentiles(solution).clip(max=1),
    )


def _estimate_log_offsets(green_quantiles: Sequence[Array], photo_spread: float) -> Array:
    """Return the quantiles of the log exposure, relative to its centre.

    They follow the brightness of the files, shrunk by the variation that the photographs add. Files
    that vary less than the photographs get a narrow normal distribution.
    """
    brightness = [np.interp(BRIGHTNESS_PROBABILITY, PROBABILITIES, q) for q in green_quantiles]
    log_gains = -np.log(np.maximum(brightness, MIN_MEDIAN))
    spread = np.sqrt(max(log_gains.var() - photo_spread**2, 0))
    if spread <= MIN_EXPOSURE_SPREAD:
        return np.asarray(MIN_EXPOSURE_SPREAD * ndtri(np.linspace(0.02, 0.98, QUANTILE_COUNT)))
    quantiles = np.quantile(log_gains, np.linspace(0, 1, QUANTILE_COUNT))
    return np.asarray((quantiles - log_gains.mean()) * spread / log_gains.std())
