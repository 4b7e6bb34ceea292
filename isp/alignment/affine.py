"""Estimating the scale, crop and rotation between a RAW image and its rendering."""

from collections.abc import Iterator

import cv2
import numpy as np

from isp.alignment.preprocessing import compute_similarity, downsample_to_limit, warp_affine
from isp.core.shot import UPRIGHT_TRANSFORMS
from isp.utils.types import Array, Size

MAX_FEATURE_IMAGE_SIZE = 512
MAX_SCORING_IMAGE_SIZE = 128
EXPECTED_ORIENTATION_BONUS = 0.03  # Any other candidate must score this much higher to be selected.
MIN_MATCH_COUNT = 6
MAX_DISTANCE_RATIO = 0.8  # Of a feature's nearest match to its second nearest.


def estimate_affine(raw_grey: Array, rgb_grey: Array, orientation: int) -> Array:
    """Select the best of the eight centred orientations and a SIFT match.

    Args:
        raw_grey: (h, w) the RAW image.
        rgb_grey: (H, W) its rendering.
        orientation: The EXIF code that is expected to rotate the RAW to match the rendering.

    Returns:
        The affine matrix (2, 3) from the RAW's (x, y) to the rendering's, both in [0, 1].
    """
    orientations = dict.fromkeys([orientation, *UPRIGHT_TRANSFORMS])
    candidates = [
        build_centred_affine(raw_grey.shape, rgb_grey.shape, code) for code in orientations
    ]
    candidates += _match_features(raw_grey, rgb_grey)
    reference = downsample_to_limit(raw_grey, MAX_SCORING_IMAGE_SIZE)
    moving = downsample_to_limit(rgb_grey, MAX_SCORING_IMAGE_SIZE)
    interior = np.pad(np.ones_like(moving)[2:, 2:], 1)
    from_reference_pixels = np.linalg.inv(_build_pixel_transform(reference.shape))
    to_moving_pixels = _build_pixel_transform(moving.shape)

    def score_candidate(affine: Array) -> float:
        pixel_affine = (to_moving_pixels @ affine @ from_reference_pixels)[:2]
        warped = warp_affine(moving, pixel_affine, reference.shape)
        coverage = warp_affine(interior, pixel_affine, reference.shape) > 0
        detail_correlation, tone_correlation = compute_similarity(reference, warped, coverage)
        overlap_weight = min(float(coverage.mean()) * 10, 1)
        return (detail_correlation + tone_correlation / 2) * overlap_weight

    scores = np.array([score_candidate(candidate) for candidate in candidates])
    scores[0] += EXPECTED_ORIENTATION_BONUS
    return candidates[scores.argmax()][:2]


def build_centred_affine(raw_size: Size, rgb_size: Size, orientation: int) -> Array:
    """Return the matrix (3, 3) for a rendering that is the largest centre crop of its shape."""
    is_transposed, flipped_axes = UPRIGHT_TRANSFORMS[orientation]
    permutation = np.eye(2)[::-1] if is_transposed else np.eye(2)
    signs = np.array([[-1 if axis in flipped_axes else 1] for axis in (-1, -2)])
    rotation = permutation * signs
    size_ratios = np.abs(rotation) @ raw_size[::-1] / rgb_size[::-1]
    linear = rotation * (size_ratios / size_ratios.min())[:, None]
    translation = 0.5 - linear.sum(1) / 2
    return np.vstack([np.column_stack([linear, translation]), [0, 0, 1]])


def _match_features(raw_grey: Array, rgb_grey: Array) -> Iterator[Array]:
    """Yield the similarity transform (3, 3) of the SIFT matches, if RANSAC finds a valid one."""
    raw_image = downsample_to_limit(raw_grey, MAX_FEATURE_IMAGE_SIZE)
    rgb_image = downsample_to_limit(rgb_grey, MAX_FEATURE_IMAGE_SIZE)
    detector = cv2.SIFT.create(1000, contrastThreshold=0.02)
    raw_keypoints, raw_descriptors = detector.detectAndCompute(
        _normalise_histogram(raw_image), None
    )
    rgb_keypoints, rgb_descriptors = detector.detectAndCompute(
        _normalise_histogram(rgb_image), None
    )
    if min(len(raw_keypoints), len(rgb_keypoints)) < 2:
        return
    neighbours = cv2.BFMatcher().knnMatch(raw_descriptors, rgb_descriptors, 2)
    matches = [
        nearest
        for nearest, second_nearest in neighbours
        if nearest.distance < MAX_DISTANCE_RATIO * second_nearest.distance
    ]
    if len(matches) < MIN_MATCH_COUNT:
        return
    similarity, inliers = cv2.estimateAffinePartial2D(
        np.array([raw_keypoints[match.queryIdx].pt for match in matches]),
        np.array([rgb_keypoints[match.trainIdx].pt for match in matches]),
        ransacReprojThreshold=4,
    )
    if inliers.sum() < MIN_MATCH_COUNT:
        return
    scale = np.hypot(*similarity[0, :2])
    if 0.2 < scale < 5:
        to_raw_pixels = _build_pixel_transform(raw_image.shape)
        from_rgb_pixels = np.linalg.inv(_build_pixel_transform(rgb_image.shape))
        yield from_rgb_pixels @ np.vstack([similarity, [0, 0, 1]]) @ to_raw_pixels


def _normalise_histogram(grey: Array) -> Array:
    """Convert a float image to uint8 with an equalised histogram."""
    return cv2.equalizeHist(cv2.convertScaleAbs(grey, alpha=200))


def _build_pixel_transform(size: Size) -> Array:
    """Return the matrix (3, 3) from (x, y) in [0, 1] to the pixel coordinates of `size`."""
    height, width = size
    return np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])
