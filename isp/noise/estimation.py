"""Estimation of shot and read noise from the smooth regions of ordinary images."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from isp.core.noise_model import Noise
from isp.noise.block_statistics import compute_block_statistics
from isp.noise.frame_estimation import fit_calibration_frames
from isp.noise.frames import Frames, SensorValidator
from isp.noise.variance_regression import (
    Array,
    Coefficient,
    UndeterminedNoiseError,
    fit_variance_line,
)

# `Noise.fit` requires that both bounds of `shot` are within this factor of its estimate, and that
# the margin of error of `read` is at most the variance at `SHADOW_LEVEL`.
MAX_SHOT_FACTOR = 2
SHADOW_LEVEL = 1 / 64
# Two images are inconsistent if their intervals are further apart than these factors. The read
# noise of one sensor varies with its temperature and the exposure time.
MAX_GAP_FACTORS = {"shot": 1.3, "read": 3.0}


@dataclass(frozen=True)
class NoiseEstimate:
    """The result of `isp.estimate_noise`.

    Attributes:
        noise: The estimate, with the same `shot` and `read` for every colour.
        shot_interval: The lower and upper bound of `noise.shot`.
        read_interval: The lower and upper bound of `noise.read`. A lower bound of 0 means that the
            images determine only the upper bound.
    """

    noise: Noise
    shot_interval: tuple[float, float]
    read_interval: tuple[float, float]


def estimate_noise(images: Frames) -> NoiseEstimate:
    """Estimate `shot` and `read`, with an interval for each, from ordinary images.

    The intervals cover sampling error and texture, at a nominal level of 95% or more. Texture that
    is independent between adjacent pixels cannot be distinguished from noise, and counts as noise.
    Unlike `Noise.fit`, this returns an estimate however wide its intervals are.

    Args:
        images: `Raw` objects, RAW files or a directory, from one sensor at one ISO.

    Returns:
        The noise and its intervals.

    Raises:
        ValueError: If the images differ in camera, ISO or noise, have too few unclipped blocks or
            levels, or contain no white noise of variance `shot * x + read`.
    """
    return _build_estimate(*_fit_images(images))


def fit_noise(images: Frames, dark: Frames, flat: Frames) -> Noise:
    """Estimate noise from ordinary `images`, or from `dark` and `flat` frames. See `Noise.fit`."""
    if dark != () or flat != ():
        if images != ():
            raise ValueError("pass either ordinary images, or dark= and flat= frames, not both")
        return fit_calibration_frames(dark, flat)
    shot, read = _fit_images(images)
    if not _is_precise(shot, read):
        raise UndeterminedNoiseError(
            f"the images do not determine the noise: shot is {_format_interval(shot)} and read is "
            f"{_format_interval(read)}. Pass more images with smooth shadows and smooth bright "
            "regions, or dark= and flat= frames. isp.estimate_noise returns the imprecise estimate"
        )
    if read.lower <= 0:
        warnings.warn(
            f"the images determine only an upper bound of read: it is {_format_interval(read)}, "
            f"and the estimate is {read.value:.2g}. Pass images with deeper shadows to measure it",
            stacklevel=3,
        )
    return _build_estimate(shot, read).noise


def _fit_images(images: Frames) -> tuple[Coefficient, Coefficient]:
    """Return `shot` and `read` of the pooled blocks, after checking that the images agree."""
    frames = SensorValidator().iterate_frames(images)
    statistics = [compute_block_statistics(raw).double().numpy() for raw in frames]
    if not statistics:
        raise ValueError("found no RAW images to estimate the noise from")
    if len(statistics) > 1:
        check_consistency(statistics)
    return fit_variance_line(np.concatenate(statistics, 1))


def check_consistency(statistics: list[Array]) -> None:
    """Raise a ValueError if two images each determine the noise, and contradict each other."""
    fits: dict[str, dict[int, Coefficient]] = {"shot": {}, "read": {}}
    for index, image_statistics in enumerate(statistics):
        with suppress(UndeterminedNoiseError):
            shot, read = fit_variance_line(image_statistics)
            if _is_precise(shot, read):
                fits["shot"][index], fits["read"][index] = shot, read
    if not fits["shot"]:
        return
    for name, coefficients in fits.items():
        low_index, low = min(coefficients.items(), key=lambda item: item[1].upper)
        high_index, high = max(coefficients.items(), key=lambda item: item[1].lower)
        if high.lower > MAX_GAP_FACTORS[name] * low.upper:
            raise ValueError(
                f"the images differ in noise: {name} is {_format_interval(low)} in image "
                f"{low_index} and {_format_interval(high)} in image {high_index}, counting from 0. "
                "Pass images from one sensor at one ISO"
            )


def _is_precise(shot: Coefficient, read: Coefficient) -> bool:
    return (
        shot.upper / MAX_SHOT_FACTOR <= shot.value <= shot.lower * MAX_SHOT_FACTOR
        and (read.upper - read.lower) / 2 <= shot.value * SHADOW_LEVEL + read.value
    )


def _build_estimate(shot: Coefficient, read: Coefficient) -> NoiseEstimate:
    return NoiseEstimate(Noise(shot.value, read.value), _get_interval(shot), _get_interval(read))


def _get_interval(coefficient: Coefficient) -> tuple[float, float]:
    return max(coefficient.lower, 0.0), coefficient.upper


def _format_interval(coefficient: Coefficient) -> str:
    return "between {:.2g} and {:.2g}".format(*_get_interval(coefficient))
