"""Whether two aligned images show the same scene.

Only structure that one image has and the other lacks is evidence of a mismatch. Noise, lens shading
and the absence of texture are not, nor is structure in highlights that the rendering clips.
"""

from typing import NamedTuple

import cv2
import numpy as np

from isp.alignment.preprocessing import (
    CONTRAST_FLOOR,
    DETAIL_CORRELATION_FLOOR,
    TONE_CORRELATION_FLOOR,
    WINDOW_SIZE,
    compute_correlation,
    compute_detail,
    compute_local_mean,
    erode_mask,
    normalise_contrast,
)
from isp.utils.types import Array

MAX_CONSISTENT_DIFFERENCE = 0.6  # The local mean squared difference in normalised detail.
MIN_DETAIL_RMS = CONTRAST_FLOOR / 2
# White noise of variance 1 has a detail energy of 0.067. Texture must have three times as much.
MIN_DETAIL_TO_NOISE_RATIO = 0.2
MIN_TEXTURED_FRACTION = 0.002
MAX_SHADING_GAIN = 1.6  # Relative to the mean, at gamma 2: a range of 2.7 stops in linear values.
MAX_CONTRAST_LOSS = 4  # No tone curve gives the rendering this many times the guide's contrast.
CLIPPING_THRESHOLD = 0.98  # Of the rendering. It allows for JPEG noise below white.
MAX_UNCLIPPED_LEVEL = 0.9  # Of the rendering.
MIN_CLIPPING_LEVEL = 0.35  # Of the guide, at gamma 2: 3 stops below its brightest regions.
_NOISE_KERNEL = np.array([1, -2, 1], np.float32) / np.sqrt(6)  # Of unit norm.


class Agreement(NamedTuple):
    """The comparison of two aligned images.

    Attributes:
        confidence: The lower of their correlations in detail and in tone, in [0, 1].
        consistency_mask: False where their content differs.
        has_texture: Whether the rendering has detail from which to estimate a warp.
    """

    confidence: float
    consistency_mask: Array
    has_texture: bool


def measure_agreement(reference: Array, matched: Array, green: Array, coverage: Array) -> Agreement:
    """Compare a RAW image with its warped rendering. All arguments have shape (h, w).

    Args:
        reference: The green channel of the RAW's guide image.
        matched: The rendering after `match_intensity`.
        green: The green channel of the rendering.
        coverage: True where the rendering covers the RAW image.
    """
    interior = erode_mask(coverage)
    if not interior.any():
        return Agreement(0, coverage, has_texture=True)
    # Matching to a blank RAW image flattens any rendering, which would hide the mismatch.
    if MAX_CONTRAST_LOSS * matched[coverage].std() < green[coverage].std():
        matched = green
    reference = reference / _fit_shading(_smooth_tone(reference), _smooth_tone(matched), coverage)
    rendering_texture = _find_texture(green)
    is_textured = _find_texture(reference) | rendering_texture
    reference_detail = normalise_contrast(reference) * is_textured
    matched_detail = normalise_contrast(matched) * is_textured
    detail_correlation = compute_correlation(
        reference_detail, matched_detail, interior, DETAIL_CORRELATION_FLOOR
    )
    tone_correlation = compute_correlation(
        _smooth_tone(reference), _smooth_tone(matched), coverage, TONE_CORRELATION_FLOOR
    )
    difference = compute_local_mean((reference_detail - matched_detail) ** 2, 5)
    return Agreement(
        confidence=max(min(detail_correlation, tone_correlation), 0),
        consistency_mask=difference < MAX_CONSISTENT_DIFFERENCE,
        has_texture=bool(rendering_texture[interior].mean() >= MIN_TEXTURED_FRACTION),
    )


def clip_highlights(reference: Array, green: Array, coverage: Array) -> Array:
    """Clip the RAW's `reference` as much as the rendering's `green` is clipped. All are (h, w).

    One level applies everywhere, since clipping by position would copy the rendering's shapes into
    `reference`. Darker pixels keep their structure, so white still contradicts deep shadows.
    """
    is_clipped = green[coverage] >= CLIPPING_THRESHOLD
    if not is_clipped.any():
        return reference
    level = max(float(np.quantile(reference[coverage], 1 - is_clipped.mean())), MIN_CLIPPING_LEVEL)
    unclipped = reference[coverage & (green < MAX_UNCLIPPED_LEVEL)]
    if unclipped.size:  # What the rendering shows must remain comparable.
        level = max(level, float(np.quantile(unclipped, 0.9)))
    return reference.clip(max=level)


def _smooth_tone(grey: Array) -> Array:
    return cv2.blur(grey, (5, 5))


def _find_texture(grey: Array) -> Array:
    """Return where `grey` (h, w) has more detail than its noise explains."""
    noise = cv2.sepFilter2D(grey, -1, _NOISE_KERNEL, _NOISE_KERNEL)
    threshold = MIN_DETAIL_RMS**2 + MIN_DETAIL_TO_NOISE_RATIO * compute_local_mean(noise**2)
    # Near the border, the padding of the filter turns a smooth gradient into detail.
    margin = WINDOW_SIZE - 1
    detail = np.zeros_like(grey)
    detail[margin:-margin, margin:-margin] = compute_detail(grey)[margin:-margin, margin:-margin]
    is_textured: Array = compute_local_mean(detail**2) > threshold
    return is_textured


def _fit_shading(shaded: Array, unshaded: Array, mask: Array) -> Array:
    """Return the smooth, bounded gain (h, w) that best maps `unshaded` to `shaded` in `mask`."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in mask.shape), indexing="ij")
    xx, yy = x * x, y * y
    basis = np.stack([np.ones_like(x), x, y, x * y, xx, yy, xx * xx, xx * yy, yy * yy], -1)
    # Weighting by brightness keeps the noisy ratios of dark pixels from dominating.
    weights = unshaded[mask].clip(CONTRAST_FLOOR)
    log_ratios = np.log(shaded[mask].clip(CONTRAST_FLOOR) / weights)
    design = basis[mask] * weights[:, None]
    log_gain = basis @ np.linalg.lstsq(design.T @ design, design.T @ (log_ratios * weights))[0]
    limit = np.log(MAX_SHADING_GAIN)
    gain: Array = np.exp((log_gain - log_gain[mask].mean()).clip(-limit, limit), dtype=np.float32)
    return gain
