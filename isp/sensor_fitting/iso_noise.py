"""The noise at each ISO, from the blocks of the images and from the dark frames."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor

from isp.cameras.iso_noise import IsoNoise
from isp.core.noise_model import Noise
from isp.noise.estimation import MAX_SHOT_FACTOR, check_consistency
from isp.noise.variance_regression import UndeterminedNoiseError, measure_noise_curve
from isp.sensor_fitting.measurements import Measurements
from isp.sensor_fitting.noise_curve import NoiseCurve, fit_noise_curve
from isp.sensor_fitting.report import Report, format_list
from isp.utils.types import Array

ASSUMED_ISO = 100.0
MAX_ISO_RATIO = 2  # The report names wider intervals between measured ISOs.
MAX_LOG_ERRORS = (0.1, 0.15)  # Of `shot` and `read`. The report names the ISOs that exceed them.
# A fixed pattern slows synthesis, so the gains' variance is kept only if it adds more than this
# fraction to the shot noise at half of the white level.
MIN_GAIN_NOISE_FRACTION = 0.05


def fit_iso_noise(measurements: Measurements, report: Report) -> list[IsoNoise]:
    """Return the noise at each ISO of the frames, weighted by the number of images.

    Raises:
        ValueError: If no ISO has measurable white noise, or images without an ISO differ in noise.
    """
    dark = {}
    for iso, stack in sorted(measurements.dark_stacks.items()):
        try:
            dark[iso] = stack.estimate_noise()
        except ValueError as error:
            raise ValueError(f"at ISO {iso:g}, {error}") from error
    blocks = _group_blocks(measurements, {iso: noise for iso, (noise, _) in dark.items()})
    clipped = measurements.clipped_dark_variances
    dark_variances = {iso: float(np.mean(variances)) for iso, variances in clipped.items()}
    dark_variances |= {iso: _get_pixel_variance(noise) for iso, (noise, _) in dark.items()}
    weights = Counter(image.iso for image in measurements.images)
    if set(weights) == {0}:
        if {*blocks, *dark_variances} != {0}:
            raise ValueError(
                "the images state no ISO, but the dark or flat frames do; specify iso= (--iso)"
            )
        check_consistency(blocks[0])
        _assume_iso(blocks, weights, dark, dark_variances)
        report.undetermined.append(
            f"ISO: the files state none, so their noise is stored as that of ISO {ASSUMED_ISO:g}. "
            "Specify iso= (--iso)."
        )
    elif 0 in dark_variances:
        raise ValueError("the dark frames state no ISO, but the images do; specify iso= (--iso)")
    elif blocks.pop(0, None) is not None:
        names = format_list(item.name for item in measurements.block_sets if not item.iso)
        report.undetermined.append(f"ISO of {names}: none is stated, so their noise is not used.")

    step = measurements.levels.step / measurements.levels.count_range
    curves = _measure_curves(blocks, report)
    curve = fit_noise_curve(curves, dark_variances, step, measurements.gain_variance)
    if curve.errors[0].min() > np.log(MAX_SHOT_FACTOR):
        raise ValueError(
            f"the files do not determine the shot noise within a factor of {MAX_SHOT_FACTOR} at "
            "any ISO. Their variance does not rise with the level, as after lossy compression or "
            "denoising, or they lack smooth bright regions. Add images, or flat frames"
        )
    isos = np.array(sorted({*blocks, *dark_variances}))
    shots, reads = curve.evaluate(isos)
    reads += step**2 / 12
    if dark:  # The blocks exclude row noise, whereas `read` contains it where it is not given.
        row_ratios = [float(dark[iso][0].row_variance or 0) / dark_variances[iso] for iso in dark]
        reads *= 1 + np.interp(np.log(isos), np.log(list(dark)), row_ratios)
    has_gain_noise = measurements.gain_variance / 2 > MIN_GAIN_NOISE_FRACTION * shots[0]
    gain_variance = measurements.gain_variance if has_gain_noise else None

    entries = []
    for iso, shot, read in zip(isos.tolist(), shots.tolist(), reads.tolist(), strict=True):
        frames: Tensor | None
        noise, frames = dark.get(iso, (Noise(0, read), None))
        noise = noise.replace(shot=shot, poisson=True, fixed_gain_variance=gain_variance)
        entries.append(IsoNoise(iso, noise, weights[iso], frames))
    _report_noise(entries, measurements, report)
    _report_gaps(curve, measurements, report)
    return entries


def _assume_iso(*tables: dict[float, Any]) -> None:
    """Move each table's entry for the unknown ISO, 0, to `ASSUMED_ISO`."""
    for table in filter(None, tables):
        table[ASSUMED_ISO] = table.pop(0)


def _group_blocks(measurements: Measurements, dark: dict[float, Noise]) -> dict[float, list[Array]]:
    """Return the block statistics of each frame by ISO, on the sensor's scale and without bias."""
    groups = defaultdict(list)
    for _, iso, levels, blocks in measurements.block_sets:
        blocks = blocks * measurements.levels.get_scale(levels) ** np.array([[1], [2], [2], [2]])
        if iso in dark and (bias := dark[iso].bias) is not None:
            blocks[0] -= float(bias.mean())
        groups[iso].append(blocks)
    return dict(groups)


def _measure_curves(blocks: dict[float, list[Array]], report: Report) -> dict[float, Array]:
    curves, failures = {}, {}
    for iso, statistics in sorted(blocks.items()):
        try:
            curves[iso] = measure_noise_curve(np.concatenate(statistics, 1))
        except UndeterminedNoiseError as error:
            failures[iso] = error
    if not curves:
        iso, failure = max(failures.items())
        raise ValueError(
            f"the files do not determine the noise at any ISO. At ISO {iso:g}: {failure}. "
            "Pass images with smooth regions, or flat frames"
        )
    if failures:
        report.undetermined.append(
            f"Noise at ISO {format_list(failures)}: the images have too few smooth regions with "
            "white noise, so it follows from the other ISOs."
        )
    return curves


def _get_pixel_variance(noise: Noise) -> float:
    """Return the variance of a dark frame, without its row noise."""
    return float(noise.read.mean()) + float(noise.fixed_variance or 0)


def _report_noise(entries: list[IsoNoise], measurements: Measurements, report: Report) -> None:
    count_range = measurements.levels.count_range / measurements.levels.step
    for iso, noise, weight, _ in entries:
        line = (
            f"Noise at ISO {iso:g} (images: {weight:g}): {noise.shot[1] * count_range:.3g} counts "
            f"per electron, and read noise of {noise.read[1].sqrt() * count_range:.3g} counts"
        )
        if noise.row_variance is not None and noise.dark_shading is not None:
            line += (
                f"; from dark frames, row noise of {noise.row_variance.sqrt() * count_range:.2g}, "
                f"dark shading of {noise.dark_shading.std() * count_range:.2g}, and a Tukey lambda "
                f"of {noise.tukey_lambda:.2f}"
            )
        report.measured.append(line + ".")
    if (gain_variance := entries[0].noise.fixed_gain_variance) is not None:
        report.measured.append(f"The pixels' gains vary by {gain_variance.sqrt():.2%}.")


def _report_gaps(curve: NoiseCurve, measurements: Measurements, report: Report) -> None:
    remedies = {"Shot": "flat frames or smooth bright regions", "Read": "dark frames or shadows"}
    for (name, remedy), errors, limit in zip(
        remedies.items(), curve.errors, MAX_LOG_ERRORS, strict=True
    ):
        if (errors > limit).any():
            report.undetermined.append(
                f"{name} noise at ISO {format_list(curve.isos[errors > limit].tolist())}: its "
                f"variance is uncertain by a factor of up to {np.exp(errors.max()):.2g}. "
                f"Add {remedy}."
            )
    low, high = curve.isos[[0, -1]]
    isos = f"other than {low:g}" if low == high else f"below {low:g} or above {high:g}"
    report.undetermined.append(f"Noise at an ISO {isos}: it is extrapolated as a pure gain.")
    if gaps := [f"{a:g} and {b:g}" for a, b in pairwise(curve.isos) if b > MAX_ISO_RATIO * a]:
        report.undetermined.append(
            f"Read noise between ISO {format_list(gaps)}: it is interpolated, which is wrong for "
            "a sensor that switches its conversion gain there."
        )
    stacks = measurements.dark_stacks
    if clipped := measurements.clipped_dark_variances:
        report.undetermined.append(
            f"The shape of the dark frames' noise at ISO {format_list(clipped)}: the camera "
            "clips it at black, so they give only the read variance."
        )
    if not stacks:
        report.undetermined.append(
            "Row noise, dark shading, hot pixels and the tails of the read noise: they need dark "
            "frames (dark=, --dark). The read noise is assumed Gaussian."
        )
    elif missing := [iso for iso in curve.isos.tolist() if iso not in stacks and 0 not in stacks]:
        report.undetermined.append(
            f"Row noise, dark shading and tails at ISO {format_list(missing)}: there are no dark "
            "frames, so they follow from the other ISOs."
        )
    if single := [iso for iso, stack in stacks.items() if stack.frame_count == 1]:
        report.undetermined.append(
            f"The fixed pattern at ISO {format_list(single)}: in one dark frame it counts as read "
            "noise. Add a second."
        )
