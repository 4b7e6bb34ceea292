"""Estimating the sharpening of an sRGB image from its RAW image, and removing it.

Sharpening exaggerates contrast, so a regression of RAW on sharpened sRGB flattens the tone curve.
Its inverse is modelled as `image - sum(weights[k] * (image - blur(image, BLUR_SIGMAS[k])))`, which
leaves flat regions unchanged.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import cv2
import numpy as np

from isp.alignment import Alignment
from isp.calibration.sampling import CLIPPING_TOLERANCE, sample_pixel_grid, sample_rgb
from isp.core.image import get_full_scale
from isp.raw.raw import Raw
from isp.utils.types import Array

BLUR_SIGMAS = (0.7, 1.4, 2.8, 5.6)  # In sRGB pixels.
# A wider blur, relative to the image's longer side, would also model local tone mapping.
MAX_RELATIVE_SIGMA = 1 / 64
LINE_COUNT = 160  # The weights are fitted on this many rows and columns.
MIN_PIXELS_PER_CHANNEL = 200
ITERATION_COUNT = 3
MAX_ERROR_RATIO = 0.8  # An image is sharpened if the weights scale the squared error by less.
MIN_OVERSHOOT = 5 / 255  # Of the 99.9th percentile. Removing only noise changes pixels by less.
WEIGHT_PENALTY = 1e-4  # Ridge penalty, relative to the squared error without the weights.


def estimate_sharpening(
    raw: Raw, image: Array, alignment: Alignment, is_valid: Array
) -> Array | None:
    """Return the weights that best predict `raw` from `image` (H, W, 3), or None if unsharpened.

    The camera is not known yet, so a polynomial in colour and position is fitted with the weights.

    Args:
        raw: The RAW image.
        image: Its sRGB image.
        alignment: The warp from `raw` to `image`.
        is_valid: (h, w) mask of the usable blocks of `raw`.
    """
    sigmas = _select_sigmas(image)
    if not sigmas:
        return None
    rows, columns, pixels, is_usable = sample_pixel_grid(
        raw, image, alignment, is_valid, LINE_COUNT
    )
    rgb = pixels.rgb.permute(1, 2, 0).double().numpy()
    details = np.stack(
        [rgb - sample_rgb(blurred, raw.size, alignment, rows, columns) for blurred in _blur(image)],
        -1,
    )
    is_usable &= (np.abs(rgb - 0.5) < 0.5 - CLIPPING_TOLERANCE).all(-1)
    positions = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1) / raw.size * 2 - 1
    masks = is_usable & (pixels.is_measured & (pixels.raw < 0.98)).numpy()
    if masks.sum((1, 2)).min() < MIN_PIXELS_PER_CHANNEL:
        return None
    targets = pixels.raw.double().clamp(min=0).sqrt().numpy()

    def compute_gram_matrix(weights: Array) -> Array:
        """Return the Gram matrix of the Jacobian and the residual, with the polynomial removed."""
        projected = [
            _linearise(rgb[mask], details[mask], positions[mask], target[mask], weights)
            for mask, target in zip(masks, targets, strict=True)
        ]
        stacked: Array = np.concatenate(projected)
        return stacked.T @ stacked

    weights = np.zeros(len(sigmas))
    gram_matrix = compute_gram_matrix(weights)
    initial_error = gram_matrix[-1, -1]
    ridge = (WEIGHT_PENALTY * initial_error + 1e-12) * np.eye(len(weights))
    for _ in range(ITERATION_COUNT):
        hessian, rhs = gram_matrix[:-1, :-1], gram_matrix[:-1, -1]
        weights += np.linalg.solve(hessian + ridge, rhs - ridge @ weights)
        gram_matrix = compute_gram_matrix(weights)
    is_significant = gram_matrix[-1, -1] < MAX_ERROR_RATIO * initial_error
    overshoot = np.quantile(np.abs(details[is_usable] @ weights), 0.999)
    # The sum is the attenuation of the finest detail. It is negative for a blurred image.
    is_sharpened = is_significant and overshoot > MIN_OVERSHOOT and weights.sum() > 0
    return weights if is_sharpened else None


def remove_sharpening(image: Array, weights: Array) -> Array:
    """Return float32 sRGB (H, W, 3) in [0, 1], given the result of `estimate_sharpening`."""
    full_scale = get_full_scale(image)
    restored: Array = image * np.float32((1 - weights.sum()) / full_scale)
    for weight, blurred in zip(weights, _blur(image), strict=True):
        cv2.addWeighted(restored, 1, blurred, weight / full_scale, 0, restored, cv2.CV_32F)
    return restored.clip(0, 1, out=restored)


def _select_sigmas(image: Array) -> list[float]:
    return [sigma for sigma in BLUR_SIGMAS if sigma <= MAX_RELATIVE_SIGMA * max(image.shape[:2])]


def _blur(image: Array) -> Iterator[Array]:
    for sigma in _select_sigmas(image):
        yield cv2.GaussianBlur(image, (0, 0), sigma)


def _linearise(
    rgb: Array, details: Array, positions: Array, target: Array, weights: Array
) -> Array:
    """Return the Jacobian by `weights` and the residual, (n, K + 1), for n pixels of one channel.

    Both are orthogonal to the polynomial's terms, which eliminates its coefficients.
    """
    step = 1e-3
    restored = rgb - details @ weights
    features = _compute_features(restored, positions)
    projection = np.linalg.pinv(features.T @ features, hermitian=True) @ features.T
    coefficients = projection @ target
    perturbed = [
        _compute_features(restored - step * detail, positions) @ coefficients
        for detail in np.moveaxis(details, -1, 0)
    ]
    jacobian = (np.stack(perturbed, -1) - (features @ coefficients)[:, None]) / step
    columns = np.column_stack([jacobian, target])
    projected: Array = columns - features @ (projection @ columns)
    return projected


def _compute_features(rgb: Array, positions: Array) -> Array:
    """Return a cubic polynomial's terms in `rgb` (n, 3), and those of a quadratic shading."""
    factors = [np.ones(len(rgb)), *(2 * rgb.T - 1)]
    colour_terms = [a * b * c for a, b, c in combinations_with_replacement(factors, 3)]
    y, x = positions.T
    brightness = rgb.mean(-1)
    shading_terms = [brightness * term for term in (x, y, x * x, x * y, y * y)]
    return np.stack(colour_terms + shading_terms, -1)
