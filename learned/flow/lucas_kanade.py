"""Pyramidal Lucas-Kanade registration of frames, and their motion-compensated mean."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.utils.torch_compat import disable_autocast
from learned.flow.ops import (
    apply_box_filter,
    compute_spatial_gradients,
    create_pixel_grid,
    is_inside_frame,
    resize_flow,
    warp,
)

MIN_SIZE = 8  # Of the coarsest pyramid level, in pixels.
AFFINE_STEP_COUNT = 4
LOCAL_WINDOW_SIZE = 9
# Prior standard deviations, in a level's pixels, of the motion relative to the next coarser level.
TRANSLATION_STD = 1.0
LINEAR_STD = 0.07  # Of the linear term, from the image's centre to its edge.
LOCAL_STD = 0.3
NOISE_CHI_SQUARE = 1.0  # A local step with a smaller chi-square is attributed to noise.
INTERIOR_MARGIN = -0.999  # Excludes the outermost pixels, which the box filter's padding biases.
SQRT_OFFSET = 0.01
MERGE_TOLERANCE = 6  # The multiple of the median squared difference that merging tolerates.


@torch.no_grad()
def register_frames(reference: Tensor, frames: Tensor) -> Tensor:
    """Return the flow (B, 2, h, w) from `reference` to `frames`, both (B, C, h, w).

    Each pyramid level fits an affine motion, then a local correction where that is significant.
    """
    with disable_autocast(frames):
        grey_pair = torch.cat([x.float().mean(1, keepdim=True) for x in (reference, frames)], 1)
        pyramid = [grey_pair]
        while min(pyramid[-1].shape[-2:]) >= 2 * MIN_SIZE:
            pyramid.append(avg_pool2d(apply_box_filter(pyramid[-1], 3), 2))
        flow = torch.zeros_like(pyramid[-1])
        for pair in reversed(pyramid):
            flow = _refine_flow(resize_flow(flow, pair.shape[-2:]), pair)
        return flow


def _refine_flow(flow: Tensor, pair: Tensor) -> Tensor:
    """Run one pyramid level's steps on `pair` (B, 2, h, w), the grey reference and frame."""
    reference, frame = _stabilise_variance(apply_box_filter(pair, 3)).split(1, 1)
    is_interior = is_inside_frame(torch.zeros_like(flow), INTERIOR_MARGIN)
    gradients = compute_spatial_gradients(reference)
    for solve_step in [_solve_affine_step] * AFFINE_STEP_COUNT + [_solve_local_step]:
        error = reference - warp(frame, flow, "border", "bicubic")
        # Inverse-variance weights, reduced at outliers such as moving objects.
        variance = 2 * error.abs().mean((2, 3), keepdim=True) ** 2 + 1e-8
        is_valid = is_interior & is_inside_frame(flow, INTERIOR_MARGIN)
        weights = is_valid / (variance + error.square() / 4)
        flow = flow + solve_step(gradients, error, weights).clamp(-1, 1)
    return flow


def merge_aligned_frames(frames: Tensor, motion: Tensor) -> Tensor:
    """Return the mean (B, C, h, w) of linear `frames` (B, T, C, h, w), warped to the middle one.

    `motion` is (B, T, 2, h, w). A frame's weight falls where it differs from the middle frame by
    more than noise and aliasing explain, which prevents ghosting of moving objects.
    """
    batch_size, frame_count = frames.shape[:2]
    flows = motion.flatten(0, 1)
    aligned = warp(frames.flatten(0, 1), flows, "border", "bicubic")
    aligned = aligned.unflatten(0, (batch_size, frame_count))
    with torch.no_grad():
        stabilised = _stabilise_variance(apply_box_filter(aligned.flatten(0, 1), 3))
        stabilised = stabilised.unflatten(0, (batch_size, frame_count))
        reference = stabilised[:, frame_count // 2]
        distances = apply_box_filter((stabilised - reference[:, None]).square().mean(2), 3)
        detail = reference - apply_box_filter(reference, 3)
        contrast = apply_box_filter(detail.square().mean(1, keepdim=True), 5)
        median_distance = distances.sum(1).flatten(1).median(1).values / (frame_count - 1)
        threshold = MERGE_TOLERANCE * median_distance[:, None, None, None] + contrast + 1e-8
        is_valid = is_inside_frame(flows, 0.5).view(distances.shape)
        weights: Tensor = is_valid / (1 + (distances / threshold) ** 3)
    return torch.sum(aligned * weights[:, :, None], 1) / weights.sum(1, keepdim=True)


def _solve_affine_step(gradients: Tensor, error: Tensor, weights: Tensor) -> Tensor:
    """Return the affine flow update (B, 2, h, w), by regularised weighted least squares."""
    height, width = error.shape[-2:]
    x, y = create_pixel_grid(error)
    basis = torch.stack([torch.ones_like(x), 2 * x / width - 1, 2 * y / height - 1]).flatten(1)
    jacobian = (gradients.flatten(2)[:, :, None] * basis).flatten(1, 2)
    weighted_jacobian = jacobian * weights.flatten(2)
    prior_std = error.new_tensor([TRANSLATION_STD, LINEAR_STD, LINEAR_STD] * 2)
    hessian = weighted_jacobian @ jacobian.mT + prior_std.pow(-2).diag()
    coefficients = torch.linalg.solve(hessian, weighted_jacobian @ error.flatten(2).mT)
    step: Tensor = (coefficients.view(-1, 2, 3) @ basis).view(gradients.shape)
    return step


def _solve_local_step(gradients: Tensor, error: Tensor, weights: Tensor) -> Tensor:
    """Return the per-pixel flow update (B, 2, h, w), shrunk to 0 where it is not significant."""
    dx, dy = gradients.split(1, 1)
    products = torch.cat([dx * dx, dx * dy, dy * dy, dx * error, dy * error], 1) * weights
    # The box filter has correlated the errors within each 3x3 neighbourhood.
    independent_sample_count = (LOCAL_WINDOW_SIZE / 3) ** 2
    sums = apply_box_filter(products, LOCAL_WINDOW_SIZE) * independent_sample_count
    xx, xy, yy, x_error, y_error = sums.split(1, 1)
    xx = xx + LOCAL_STD**-2
    yy = yy + LOCAL_STD**-2
    determinant = (xx * yy - xy * xy).clamp(min=LOCAL_STD**-4)
    step = torch.cat([yy * x_error - xy * y_error, xx * y_error - xy * x_error], 1).div(determinant)
    chi_square = (step * torch.cat([x_error, y_error], 1)).sum(1, keepdim=True)
    return step * (1 - NOISE_CHI_SQUARE * chi_square.clamp(min=NOISE_CHI_SQUARE).reciprocal())


def _stabilise_variance(x: Tensor) -> Tensor:
    """Take the square root, which makes the variance of shot noise independent of brightness."""
    return (x.relu() + SQRT_OFFSET).sqrt()
