"""Detecting a sensor that saturates below its stated white level."""

import math

import numpy as np

from isp.core import cfa
from isp.utils.types import Array

_MAX_SAMPLE_COUNT = 2**16  # Of Bayer cells or RGB pixels.
_MIN_PLATEAU_COUNT = 16  # Of those samples. Up to half as many hot pixels are ignored.
_MIN_LEVEL = 0.75  # This and the widths are fractions of the range from black to the stated white.
_PLATEAU_WIDTH = 0.005
_BAND_COUNT = 8  # The number of bands of that width below the plateau that it is compared with.
_MIN_DENSITY_RATIO = 3  # The crest of a sine wave has a ratio of 2.4.
_MIN_CAST = 1.05  # The factor by which another colour exceeds the plateau after white balance.


def detect_saturation(
    counts: Array, pattern: str | None, black: float, white: float, gains: Array
) -> float | None:
    """Return the count at which the highlights form a clear plateau below `white`, or None.

    The plateau is a peak at the top of the histogram of the colour that saturates first. A uniform
    surface without noise also has one, so two of these three signs are required as well: the
    histogram is continuous below the peak; all colours stop at the same count; and the peak would
    develop with a colour cast.

    Args:
        counts: An integer mosaic (1, H, W), or linear RGB (3, H, W).
        pattern: The Bayer pattern; None for linear RGB.
        black: The black level in counts.
        white: The stated white level in counts.
        gains: The white balance for R, G and B.
    """
    samples = _sample_colours(counts, pattern)
    if samples.shape[1] < _MIN_PLATEAU_COUNT:
        return None
    gains = np.asarray(gains, float)[:3]
    first_colour = 1 if gains[1] == gains.min() else gains.argmin()
    values = samples[first_colour]
    rank = -_MIN_PLATEAU_COUNT // 2
    top = float(np.partition(values, rank)[rank])
    if not black + _MIN_LEVEL * (white - black) <= top < white:
        return None

    width = max(_PLATEAU_WIDTH * (white - black), 1)
    is_plateau = values > top - width
    depths = (top - values[~is_plateau]) // width - 1
    band_counts = np.bincount(depths[depths < _BAND_COUNT].astype(int), minlength=_BAND_COUNT)
    if is_plateau.sum() < max(_MIN_PLATEAU_COUNT, _MIN_DENSITY_RATIO * band_counts.max()):
        return None

    highlights = samples[:, is_plateau]
    balanced = (highlights - black) * gains[:, None]
    # A small image samples a steep edge sparsely, so a wider range also shows continuity.
    shoulder = values[(values <= top - width) & (values > black + (top - black) / 2)]
    signs = [
        np.count_nonzero(band_counts) >= _BAND_COUNT / 2
        or _is_clipped_ramp(shoulder, top, highlights.shape[1]),
        (np.abs(highlights - top) <= 2 * width).all(0).sum() >= _MIN_PLATEAU_COUNT,
        (balanced.max(0) > _MIN_CAST * balanced[first_colour]).sum() >= _MIN_PLATEAU_COUNT,
    ]
    if sum(map(bool, signs)) < 2:
        return None
    # Read noise spreads the plateau over a few counts, all of which must develop to white.
    levels, frequencies = np.unique(values[is_plateau], return_counts=True)
    min_frequency = max(frequencies.max() / 20, _MIN_DENSITY_RATIO * band_counts.max() / width)
    return float(levels[frequencies >= min(min_frequency, frequencies.max())][0])


def _is_clipped_ramp(values: Array, top: float, plateau_count: int) -> bool:
    """Return whether `values` rise to `top` in many even steps, each much rarer than `top`."""
    levels, frequencies = np.unique(values, return_counts=True)
    steps = np.diff(levels, append=top)
    return len(steps) >= _BAND_COUNT and bool(
        steps.max() <= 2 * np.median(steps)
        and plateau_count >= _MIN_DENSITY_RATIO * frequencies.max()
    )


def _sample_colours(counts: Array, pattern: str | None) -> Array:
    """Return R, G and B (3, N) as floats, from an even grid of cells or pixels."""
    if pattern:
        height, width = (length // 2 * 2 for length in counts.shape[1:])
        red, green, _, blue = cfa.get_site_positions(pattern)
        planes = [counts[0, y:height:2, x:width:2] for y, x in (red, green, blue)]
    else:
        planes = list(counts)
    step = max(math.ceil(math.sqrt(planes[0].size / _MAX_SAMPLE_COUNT)), 1)
    return np.stack([plane[::step, ::step] for plane in planes], dtype=np.float32).reshape(3, -1)
