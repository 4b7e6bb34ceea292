"""Estimation of every noise term from dark and flat calibration frames."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.core import cfa
from isp.core.noise_model import HOT_LEVEL_MEAN, Noise, compute_tukey_quantile
from isp.noise.frames import MAX_DARK_FRAME_MEAN, Frames, SensorValidator

# A pixel is hot if its minimum over the frames is this many standard deviations above the median.
HOT_PIXEL_SIGMAS = 8
TAIL_FRACTION = 0.01  # The largest residuals, from which `tukey_lambda` is estimated.
TILE_SIZE = 16  # A flat frame's illumination is assumed constant over a tile of each plane.
MIN_TILE_COUNT = 16
MIN_FLAT_LEVEL = 0.005
SATURATION_LEVEL = 0.98
SATURATION_MARGIN_SIGMAS = 5
REWEIGHTING_ITERATIONS = 3
LATTICE_POINT_COUNT = 100_000


def fit_calibration_frames(dark: Frames, flat: Frames) -> Noise:
    """Estimate the signal-independent terms from `dark`, and the others from `flat` if given."""
    validator = SensorValidator()
    dark_terms, is_hot = estimate_dark_terms(raw.packed for raw in validator.iterate_frames(dark))
    dark_noise = Noise(0, **dark_terms)
    tiles = [_compute_tile_statistics(raw.packed, is_hot) for raw in validator.iterate_frames(flat)]
    if not tiles:
        return dark_noise

    level, variance = torch.cat(tiles, 2).double()
    level = level - dark_terms["bias"][:, None]
    read_variance = cfa.as_sites(dark_noise.read[:, None, None])[:, 0]
    noise_floor = read_variance + dark_terms["fixed_variance"]
    is_valid = variance.isfinite() & (level > MIN_FLAT_LEVEL)
    if is_valid.sum() < MIN_TILE_COUNT:
        raise ValueError(
            "the flat frames are black, clipped or too small: "
            f"found {int(is_valid.sum())} usable tiles, expected at least {MIN_TILE_COUNT}"
        )
    shot, gain_variance = _fit_photon_transfer_curve(
        level[is_valid], (variance - noise_floor)[is_valid], noise_floor.expand_as(level)[is_valid]
    )
    if shot == 0:
        raise ValueError(
            "the flat frames have no shot noise: their variance does not exceed that of the dark "
            "frames in proportion to their level. They may be denoised, or from another sensor"
        )
    return dark_noise.replace(shot=shot, poisson=True, fixed_gain_variance=gain_variance)


def _fit_photon_transfer_curve(
    level: Tensor, signal_variance: Tensor, noise_floor: Tensor
) -> tuple[float, float | None]:
    """Fit `signal_variance = shot * level + gain_variance * level**2`.

    Returns:
        `shot` and `gain_variance`. The latter is None unless `level` spans more than a factor of
        2, since the two terms cannot be separated otherwise.
    """
    has_quadratic_term = level.max() > 2 * level.min()
    design = torch.stack([level, level**2] if has_quadratic_term else [level], 1)
    target = signal_variance[:, None]
    coefficients = torch.linalg.lstsq(design[:, :1], target).solution
    for _ in range(REWEIGHTING_ITERATIONS):
        predicted = design[:, : len(coefficients)] @ coefficients.abs()
        weights = 1 / (predicted + noise_floor[:, None])
        coefficients = torch.linalg.lstsq(design * weights, target * weights).solution
    values = coefficients.clamp(min=0).flatten().tolist()
    return values[0], values[1] if has_quadratic_term else None


def estimate_dark_terms(dark: Iterable[Tensor]) -> tuple[dict[str, Any], Tensor]:
    """Return keyword arguments for `Noise`, and a mask (4, h, w) of the hot pixels.

    `dark` yields the planes of each frame. Differences between frames give the read and row noise.
    Their mean gives the fixed pattern.
    """
    frames = (planes.double() for planes in dark)
    previous = next(frames, torch.zeros(0))
    total = previous.clone()
    minimum = previous
    pair_statistics = []
    for planes in frames:
        if planes.shape != previous.shape:
            raise ValueError(
                "the dark frames differ in size: got planes of shape "
                f"{tuple(previous.shape)} and {tuple(planes.shape)}"
            )
        pair_statistics.append(_compute_difference_statistics(planes - previous))
        total = total + planes
        minimum = minimum.minimum(planes)
        previous = planes
    if not pair_statistics:
        raise ValueError("pass at least two dark frames: noise is estimated from their differences")

    *read_variances, row_variance, tail_ratio = torch.stack(pair_statistics).mean(0)
    read_variance = torch.stack(read_variances)
    frame_count = len(pair_statistics) + 1
    mean = total / frame_count
    if mean.mean() > MAX_DARK_FRAME_MEAN:
        raise ValueError(
            f"the frames are not dark: their mean is {mean.mean():.2f} of the white level, "
            f"expected at most {MAX_DARK_FRAME_MEAN}"
        )
    if not read_variance.all():
        raise ValueError("the dark frames are identical, or clipping has removed their noise")

    median = mean.median()
    median_deviation = (mean - median).abs().median()
    sigma = (read_variance.mean() + row_variance + median_deviation**2).sqrt()
    is_hot = minimum > median + HOT_PIXEL_SIGMAS * sigma
    masked_mean = mean.where(~is_hot, torch.nan)
    row_residuals = masked_mean - masked_mean.nanmean(2, keepdim=True)
    width = mean.shape[2]
    spatial_variance = row_residuals.square().nanmean() * width / (width - 1)
    fixed_variance = spatial_variance - read_variance.mean() / frame_count
    terms = {
        "read": cfa.as_colours(read_variance[:, None, None]).flatten().float(),
        "tukey_lambda": float(np.interp(-tail_ratio, *_build_tail_ratio_lut())),
        "row_variance": float(row_variance.clamp(min=0)),
        "bias": masked_mean.nanmean((1, 2)).float(),
        "fixed_variance": float(fixed_variance.clamp(min=0)),
    }
    if is_hot.any():
        terms["hot_share"] = float(is_hot.double().mean())
        terms["hot_level"] = float((mean[is_hot] - median).mean() / HOT_LEVEL_MEAN)
    return terms, is_hot


def _compute_difference_statistics(difference: Tensor) -> Tensor:
    """Return four read variances, the row variance and the tail ratio of a frame difference."""
    # R and Gr lie on the same sensor row, as do Gb and B.
    sensor_rows = difference.unflatten(0, (2, 2))
    row_means = sensor_rows.mean((1, 3), keepdim=True)
    row_length = 2 * difference.shape[2]
    residuals = (sensor_rows - row_means).flatten(0, 1)
    # A difference of two frames has twice the variance of one frame.
    read_variance = residuals.square().mean((1, 2)) * row_length / (row_length - 1) / 2
    row_variance = row_means.var() / 2 - read_variance.mean() / row_length
    read_sigma = read_variance.sqrt().clamp(min=1e-30)
    tail_ratio = _compute_tail_ratio(residuals / read_sigma[:, None, None])
    return torch.stack([*read_variance, row_variance, tail_ratio])


def _compute_tail_ratio(residuals: Tensor) -> Tensor:
    """Return the mean magnitude of the largest `TAIL_FRACTION` of `residuals`, over their RMS."""
    magnitudes = residuals.flatten().abs()
    tail_count = max(int(TAIL_FRACTION * len(magnitudes)), 1)
    tail_mean = magnitudes.topk(tail_count, sorted=False).values.mean()
    return tail_mean / magnitudes.square().mean().sqrt()


@cache
def _build_tail_ratio_lut() -> tuple[list[float], list[float]]:
    """Tabulate the tail ratio of the difference of two Tukey-lambda variables.

    Returns:
        The ratios, negated so that they increase as `np.interp` requires, and their lambdas.
    """
    lambdas = torch.linspace(-0.35, 0.5, 35, dtype=torch.float64)
    # A golden-ratio lattice covers the unit square with lower discrepancy than random points.
    u = (torch.arange(LATTICE_POINT_COUNT, dtype=torch.float64) + 0.5) / LATTICE_POINT_COUNT
    v = (u * LATTICE_POINT_COUNT * (5**0.5 - 1) / 2) % 1
    negated_ratios = []
    for tukey_lambda in lambdas:
        differences = compute_tukey_quantile(u, tukey_lambda) - compute_tukey_quantile(
            v, tukey_lambda
        )
        negated_ratios.append(-float(_compute_tail_ratio(differences)))
    return negated_ratios, lambdas.tolist()


def _compute_tile_statistics(planes: Tensor, is_hot: Tensor) -> Tensor:
    """Return (2, 4, tile_count): the mean and variance of each tile of a flat frame.

    The variance of a clipped tile is NaN. Hot pixels are excluded if `is_hot` covers `planes`.
    """
    if min(planes.shape[1:]) < TILE_SIZE:
        raise ValueError(
            f"a flat frame is too small: its planes are {tuple(planes.shape[1:])}, "
            f"expected at least {TILE_SIZE} along each axis"
        )
    height = planes.shape[1] // 2 * 2
    width = planes.shape[2] // 2 * 2
    planes = planes[:, :height, :width].double()
    if is_hot.shape[1] >= height and is_hot.shape[2] >= width:
        planes = planes.where(~is_hot[:, :height, :width], torch.nan)
    # The diagonal difference of a 2x2 block cancels illumination gradients and row noise.
    dx = planes[..., ::2] - planes[..., 1::2]
    power = (dx[:, ::2] - dx[:, 1::2]).square() / 4
    level = _average_tiles(planes, TILE_SIZE)
    variance = _average_tiles(power, TILE_SIZE // 2)
    is_unclipped = level + SATURATION_MARGIN_SIGMAS * variance.sqrt() < SATURATION_LEVEL
    return torch.stack([level, variance.where(is_unclipped, torch.nan)]).flatten(2)


def _average_tiles(values: Tensor, tile_size: int) -> Tensor:
    """Return the mean of each tile, ignoring NaN."""
    valid_fraction = avg_pool2d(values.isfinite().double(), tile_size)
    return avg_pool2d(values.nan_to_num(0), tile_size) / valid_fraction
