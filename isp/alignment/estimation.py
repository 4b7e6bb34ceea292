"""Aligning a pair: an affine map, a spline fitted to optical flow, then subpixel refinement."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from isp.alignment import spline
from isp.alignment.affine import build_centred_affine, estimate_affine
from isp.alignment.confidence import clip_highlights, measure_agreement
from isp.alignment.flow import Flow, estimate_dis_flow
from isp.alignment.preprocessing import (
    compute_camera_rgb,
    compute_local_mean,
    compute_similarity,
    downsample_image,
    downsample_to_limit,
    erode_mask,
    limit_size,
    match_intensity,
    normalise_contrast,
    render_guide,
)
from isp.alignment.result import Alignment
from isp.core.image import get_full_scale
from isp.io.image_input import ImageLike, as_array
from isp.raw.raw import Raw
from isp.utils.types import Array, Size

# Image sizes, in pixels.
MIN_IMAGE_SIZE = 32
MAX_FLOW_SIZE = 640
MAX_REFINEMENT_SIZE = 2048
MAX_CONFIDENCE_SIZE = 256

SPLINE_SPAN_COUNT = 16  # Along the longer axis.
MIN_SPAN_SIZE = 16  # In pixels.
STIFFNESS = 3e-4
LENS_PRIOR_WEIGHT = 3e-5
ROBUST_LOSS_SCALE = 0.1  # Larger differences in normalised detail are down-weighted.
MIN_TEXTURE_RMS = 0.05  # Regions with less normalised detail are down-weighted.
CONFIDENCE_TOLERANCE = 0.01  # The confidence is too coarse to measure a subpixel improvement.

_GREEN = 1


def align(raw: Raw, rgb: ImageLike, *, flow: Flow | None = estimate_dis_flow) -> Alignment:
    """Estimate the scale, crop, rotation and smooth warp between a RAW image and its rendering.

    Tone, colour and resolution may differ. Check `matches` before using the result.

    Args:
        raw: A single RAW image.
        rgb: Its sRGB rendering, in any form that `rgb2raw` accepts.
        flow: An optical flow estimator. It takes two images (B, 3, H, W) in [0, 1] and returns
            (B, 2, H, W): the x and y displacement of each pixel of the first in the second, or NaN
            where that is unknown. Pass None for a pair that is already aligned, to measure only
            the confidence.

    Returns:
        The warp, its validity mask and its confidence.

    Raises:
        TypeError: If `raw` is not a `Raw`.
        ValueError: If an input is a batch or has a height or width below 32 pixels, if `raw` is
            not finite, or if `flow` returns the wrong shape.
    """
    if not isinstance(raw, Raw):
        raise TypeError(f"raw must be a Raw, got {type(raw).__name__}; see isp.read_raw")
    image = as_array(rgb)
    if raw.batch_shape or image.ndim > 3:
        raise ValueError(
            "align takes one RAW and one image, not a batch; got "
            f"raw.batch_shape={tuple(raw.batch_shape)} and an rgb array of shape {image.shape}"
        )
    rgb_size = (image.shape[0], image.shape[1])
    if min(*raw.size, *rgb_size) < MIN_IMAGE_SIZE:
        raise ValueError(
            f"raw and rgb must be at least {MIN_IMAGE_SIZE} pixels high and wide, "
            f"got sizes {raw.size} and {rgb_size}"
        )
    if not raw.planes.sum().isfinite():
        raise ValueError("raw contains NaN or infinity")
    guide = render_guide(compute_camera_rgb(raw, MAX_REFINEMENT_SIZE))
    rendering = downsample_to_limit(image, MAX_REFINEMENT_SIZE).astype(np.float32)
    rendering /= get_full_scale(image)
    orientation = int(raw.camera_state.shot.orientation or 1)
    assumed_orientation = 1 if raw.size == rgb_size else orientation
    flow_size = limit_size(guide.shape, MAX_FLOW_SIZE)
    spacing = max(max(flow_size) / SPLINE_SPAN_COUNT, MIN_SPAN_SIZE)
    centred = Alignment(
        confidence=0,
        raw_size=raw.size,
        rgb_size=rgb_size,
        affine=build_centred_affine(raw.size, rgb_size, assumed_orientation)[:2],
        control_points=spline.create_control_points(flow_size, spacing),
        consistency_mask=np.ones((1, 1), bool),
    )
    centred, has_texture = _assess_alignment(centred, guide, rendering)
    if flow is None:
        return replace(centred, consistency_mask=np.ones((1, 1), bool))
    if centred.matches and not has_texture:
        return centred  # A warp would be fitted to the noise and the lens shading.
    affine = estimate_affine(guide[..., _GREEN], rendering[..., _GREEN], orientation)
    warped = replace(centred, affine=affine)
    if has_texture:  # Otherwise the spline would mistake a difference in tone for a displacement.
        warped = _estimate_spline(warped, guide, rendering, flow)
    warped, _ = _assess_alignment(warped, guide, rendering)
    # With little texture, the estimate can be worse than no warp at all.
    is_worse = warped.confidence < centred.confidence - CONFIDENCE_TOLERANCE
    return centred if is_worse or (centred.matches and not warped.matches) else warped


def _estimate_spline(alignment: Alignment, guide: Array, rendering: Array, flow: Flow) -> Alignment:
    """Add the smooth warp, coarse to fine, up to the highest resolution that both images have."""
    max_size = min(max(guide.shape), max(alignment.raw_size) * alignment.scale)
    flow_size = limit_size(guide.shape, min(MAX_FLOW_SIZE, max_size))
    # Flow can degrade a nearly correct affine map, so that map alone is also a candidate.
    candidates = [alignment, _fit_spline_to_flow(alignment, guide, rendering, flow_size, flow)]
    for level_scale, stiffness_factor in ((1 / 4, 10), (1 / 2, 3)):
        level_size = level_scale * max(flow_size)
        candidates = [
            _refine_spline(candidate, guide, rendering, level_size, stiffness_factor * STIFFNESS)
            for candidate in candidates
        ]
    alignment = max(candidates, key=lambda candidate: _score_candidate(candidate, guide, rendering))
    alignment = _refine_spline(alignment, guide, rendering, max(flow_size), STIFFNESS)
    if max_size > 1.5 * MAX_FLOW_SIZE:
        alignment = _refine_spline(alignment, guide, rendering, max_size, STIFFNESS, step_count=2)
    return alignment


def _prepare_grey_pair(
    alignment: Alignment, guide: Array, rendering: Array, size: Size
) -> tuple[Array, Array, Array]:
    """Return the guide's green, the warped rendering matched to it, and the coverage mask."""
    reference = downsample_image(guide[..., _GREEN], size)
    coverage = alignment.compute_coverage(size)
    moving = match_intensity(alignment.resample(rendering, size), reference, coverage)
    return reference, moving, coverage


def _fit_spline_to_flow(
    alignment: Alignment, guide: Array, rendering: Array, size: Size, flow: Flow
) -> Alignment:
    """Fit the spline to the flow along the image gradient, by iteratively reweighted steps."""
    reference = downsample_image(guide, size)
    moving = alignment.resample(rendering, size)
    with torch.no_grad():
        flow_batch = flow(_to_flow_input(reference), _to_flow_input(moving))
    if flow_batch.shape != (1, 2, *size):
        raise ValueError(f"the flow must have shape {(1, 2, *size)}, got {tuple(flow_batch.shape)}")
    displacement = flow_batch[0].float().numpy(force=True)
    is_valid = alignment.compute_coverage(size) & np.isfinite(displacement).all(0)
    displacement = np.nan_to_num(displacement, posinf=0, neginf=0)
    gradients = _compute_gradients(normalise_contrast(reference[..., _GREEN])) * is_valid
    pixel_scale = np.array(size[::-1], np.float32)[:, None, None]
    control_points = alignment.control_points
    for outlier_scale in (1000, 4, 2, 1):  # In pixels.
        residual_flow = displacement - spline.evaluate_field(control_points, size) * pixel_scale
        weighted_gradients = gradients / (1 + (residual_flow**2).sum(0) / outlier_scale**2) ** 0.5
        residuals = (weighted_gradients * residual_flow).sum(0)
        control_points = spline.update_control_points(
            control_points, weighted_gradients, residuals, 30 * STIFFNESS
        )
    return replace(alignment, control_points=control_points)


def _refine_spline(
    alignment: Alignment,
    guide: Array,
    rendering: Array,
    max_size: float,
    stiffness: float,
    step_count: int = 3,
) -> Alignment:
    """Take Gauss-Newton steps on the difference between the images' contrast-normalised green."""
    size = limit_size(guide.shape, max(max_size, MIN_IMAGE_SIZE))
    for _ in range(step_count):
        reference, moving, coverage = _prepare_grey_pair(alignment, guide, rendering, size)
        moving_detail = normalise_contrast(moving)
        difference = normalise_contrast(reference) - moving_detail
        local_error = compute_local_mean(difference**2)
        weights = erode_mask(coverage) / np.sqrt(1 + local_error / ROBUST_LOSS_SCALE**2)
        # In a textureless region, the curvature of the lens shading would be mistaken for detail.
        energy = compute_local_mean(moving_detail**2)
        weights *= energy / (energy + MIN_TEXTURE_RMS**2)
        gradients = _compute_gradients(moving_detail) * weights
        control_points = spline.update_control_points(
            alignment.control_points, gradients, difference * weights, stiffness, LENS_PRIOR_WEIGHT
        )
        alignment = replace(alignment, control_points=control_points)
    return alignment


def _score_candidate(alignment: Alignment, guide: Array, rendering: Array) -> float:
    """Return the lower of the correlations in detail and in tone, over all covered pixels."""
    size = limit_size(guide.shape, MAX_CONFIDENCE_SIZE)
    return max(min(compute_similarity(*_prepare_grey_pair(alignment, guide, rendering, size))), 0)


def _assess_alignment(
    alignment: Alignment, guide: Array, rendering: Array
) -> tuple[Alignment, bool]:
    """Return `alignment` with its confidence and mask, and whether the pair has texture."""
    size = limit_size(guide.shape, MAX_CONFIDENCE_SIZE)
    coverage = alignment.compute_coverage(size)
    resampled = alignment.resample(rendering, size)
    green = np.ascontiguousarray(resampled[..., _GREEN])
    reference = clip_highlights(downsample_image(guide[..., _GREEN], size), green, coverage)
    matched = match_intensity(resampled, reference, coverage)
    confidence, mask, has_texture = measure_agreement(reference, matched, green, coverage)
    return replace(alignment, confidence=confidence, consistency_mask=mask), has_texture


def _to_flow_input(image: Array) -> Tensor:
    return torch.from_numpy(image.clip(0, 1)).permute(2, 0, 1)[None]


def _compute_gradients(grey: Array) -> Array:
    """Return the central differences (2, H, W) of `grey` along x and y."""
    gradient_x = cv2.Sobel(grey, -1, 1, 0, ksize=1, scale=0.5)
    gradient_y = cv2.Sobel(grey, -1, 0, 1, ksize=1, scale=0.5)
    return np.stack([gradient_x, gradient_y])
