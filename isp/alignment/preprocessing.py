"""Making a RAW image and its rendering comparable, although their tone and colour differ."""

import math

import cv2
import numpy as np
import torch

from isp.core import cfa
from isp.raw.raw import Raw
from isp.utils.types import Array, Size

WINDOW_SIZE = 9  # Of the neighbourhood in which contrast is normalised, in pixels.
CONTRAST_FLOOR = 0.01  # Lower contrast is treated as noise, and is not amplified to full strength.
DETAIL_CORRELATION_FLOOR = 0.15
TONE_CORRELATION_FLOOR = 2 * CONTRAST_FLOOR


def compute_camera_rgb(raw: Raw, max_size: float) -> Array:
    """Downsample `raw` to camera RGB (h, w, 3), with at most one pixel for each Bayer cell."""
    planes = raw.planes.float().numpy(force=True)
    size = limit_size(planes.shape[1:], max_size)
    height, width = raw.size
    if raw.pattern and (height % 2 or width % 2):
        # Along an axis of odd length, the planes extend one pixel beyond the image.
        scale = np.divide(raw.size, planes.shape[1:])[::-1] / 2
        matrix = np.column_stack([np.diag(scale), (scale - 1) / 2])
        planes = np.stack([warp_affine(plane, matrix, plane.shape) for plane in planes])
    downsampled = torch.from_numpy(np.stack([downsample_image(plane, size) for plane in planes]))
    return np.ascontiguousarray(cfa.as_colours(downsampled).permute(1, 2, 0))


def downsample_raw(raw: Raw, max_size: float) -> Raw:
    """Return `compute_camera_rgb` as linear RAW with the same camera, shot and sensor region."""
    camera_rgb = torch.from_numpy(compute_camera_rgb(raw, max_size)).permute(2, 0, 1)
    camera, shot = raw.camera_state.camera, raw.camera_state.shot
    _, height, width = camera_rgb.shape
    geometry = shot.resize_geometry(raw.size, (height, width))
    return Raw(camera_rgb, camera, geometry.with_defaults(shot))


def warp_affine(image: Array, matrix: Array, size: Size) -> Array:
    """Sample `image` at `matrix @ (x, y, 1)` for each pixel of `size`, replicating its border."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def render_guide(camera_rgb: Array) -> Array:
    """Approximate a rendering of `camera_rgb` (h, w, 3): normalise each channel, apply gamma 2."""
    white_levels = np.quantile(downsample_to_limit(camera_rgb, 128), 0.98, axis=(0, 1))
    normalised = np.maximum(camera_rgb / np.maximum(white_levels, 1e-4), 0)
    guide: Array = np.sqrt(normalised, dtype=np.float32)
    return guide


def limit_size(size: tuple[int, ...], max_size: float) -> Size:
    """Scale (height, width, ...) down, if necessary, so that neither exceeds `max_size`."""
    height, width = size[:2]
    scale = min(max_size / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def downsample_image(image: Array, size: Size) -> Array:
    """Downsample `image`, (H, W) or (H, W, C), to `size` by area averaging."""
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)


def downsample_to_limit(image: Array, max_size: float) -> Array:
    """Downsample `image`, if necessary, so that its height and width are at most `max_size`."""
    return downsample_image(image, limit_size(image.shape, max_size))


def compute_local_mean(image: Array, window_size: int = WINDOW_SIZE) -> Array:
    """Blur `image` (H, W) with a triangular kernel: two box filters of `window_size`."""
    kernel_size = (window_size, window_size)
    return cv2.blur(cv2.blur(image, kernel_size), kernel_size)


def compute_detail(grey: Array) -> Array:
    """Band-pass `grey` (H, W), which removes its finest noise and its local mean."""
    detail: Array = cv2.GaussianBlur(grey, (5, 5), 1) - compute_local_mean(grey)
    return detail


def normalise_contrast(grey: Array) -> Array:
    """Band-pass `grey` (H, W) and divide by its local RMS, which nearly cancels a tone curve."""
    detail = compute_detail(grey)
    normalised: Array = detail / np.sqrt(compute_local_mean(detail * detail) + CONTRAST_FLOOR**2)
    return normalised


def erode_mask(mask: Array) -> Array:
    """Clear the pixels of `mask` whose window extends outside the mask or the image."""
    kernel = np.ones((WINDOW_SIZE, WINDOW_SIZE))
    return cv2.erode(mask.astype(np.uint8), kernel, borderValue=[0]) > 0


def match_intensity(source: Array, target: Array, mask: Array) -> Array:
    """Map `source` (h, w, 3) to the grey image that best fits `target` (h, w) inside `mask`.

    The map is pointwise, so it cannot displace anything.
    """
    stride = math.ceil(math.sqrt(mask.size / 4096))
    sample_mask = mask[::stride, ::stride]
    inputs = source[::stride, ::stride][sample_mask]
    outputs = target[::stride, ::stride][sample_mask]
    if not len(inputs):
        return source[..., 1]
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    ridge = 1e-4 * len(inputs) * np.eye(4)
    # Regularised towards the green channel, in case the images are not yet aligned.
    green_prior = ridge[1]
    channel_weights = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ outputs + green_prior)
    # A tone curve would shift a soft edge, so a cubic is fitted too, regularised towards identity.
    powers = np.vander(inputs @ channel_weights, 4)
    identity_prior = ridge[2] / 100
    curve = np.linalg.solve(powers.T @ powers + ridge / 100, powers.T @ outputs + identity_prior)
    grey = cv2.transform(source, channel_weights[None])
    matched: Array = np.polyval(curve.astype(np.float32), grey)
    return matched


def compute_correlation(first: Array, second: Array, mask: Array, floor: float) -> float:
    """Correlate two images inside `mask`. It tends to 1 if both contrasts are far below `floor`."""
    if not mask.any():
        return 0.0
    first, second = (image[mask] - image[mask].mean() for image in (first, second))
    first_variance = (first * first).mean() + floor**2
    second_variance = (second * second).mean() + floor**2
    covariance = (first * second).mean() + floor**2
    return float(covariance) / math.sqrt(first_variance * second_variance)


def compute_similarity(first: Array, second: Array, mask: Array) -> tuple[float, float]:
    """Return the correlations of two grey images in detail and in tone, each in [-1, 1]."""
    detail_correlation = compute_correlation(
        normalise_contrast(first),
        normalise_contrast(second),
        erode_mask(mask),
        DETAIL_CORRELATION_FLOOR,
    )
    tone_correlation = compute_correlation(first, second, mask, TONE_CORRELATION_FLOOR)
    return detail_correlation, tone_correlation
