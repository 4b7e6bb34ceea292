"""DISTS, which compares the structure and texture of VGG16 features."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from isp.metrics.backbones import Pool, build_vgg16, compute_feature_means, sum_over_strips
from isp.metrics.masking import sum_weighted, sum_weights
from isp.metrics.preprocessing import MetricInput, check_minimum_size, prepare_inputs
from isp.metrics.pretrained import load_channel_weights, load_pretrained
from isp.metrics.reduction import map_over_batch
from isp.utils.types import FilePath

EPSILON = 1e-6  # Stabilises the denominators of the texture and structure terms.


def dists(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    weights: FilePath | None = None,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute DISTS (Ding et al. 2020).

    DISTS was trained at `shorter_side=256`. Like the authors' module, this function does not
    resize by default.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts, or a `Raw`.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score, as for `psnr`.
        weights: The path of torchvision's VGG16 weights, as .pth or .safetensors. By default
            they are downloaded on first use.
        scale: The factor by which to resize both inputs first.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image. Lower is better, and identical images score 0.

    Raises:
        ValueError: If the inputs differ in shape or are smaller than 16x16, or if `weights` is
            not a VGG16 checkpoint.
        TypeError: If only one input is a `Raw`.
        OSError: If the weights cannot be read or downloaded.
    """
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=True, mask=mask
    )
    check_minimum_size("DISTS", test, _L2_POOLED_VGG.min_size)
    backbone_weights = load_pretrained(_L2_POOLED_VGG.source, weights, test)
    channel_weights = load_channel_weights("dists")
    alpha = channel_weights["alpha"].to(test)
    beta = channel_weights["beta"].to(test)

    def score_batch(a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
        # Without centring, the variance of a flat image would be lost to cancellation.
        centre = b.detach().mean((-2, -1), keepdim=True)
        pixel_sums = sum_over_strips(
            lambda x, y, strip_mask: _sum_moments(x - centre, y - centre, strip_mask), a, b, mask
        )
        pixel_moments = pixel_sums / sum_weights(a, mask)
        feature_moments = compute_feature_means(
            _L2_POOLED_VGG, backbone_weights, (a, b), lambda _, *tile: _sum_moments(*tile), mask
        )
        mean_a, mean_b, power, difference_power = torch.cat([pixel_moments, *feature_moments], -1)

        # The paper's structure and texture similarities are 1 minus these distances.
        squared_mean_difference = (mean_a - mean_b) ** 2
        difference_variance = difference_power - squared_mean_difference
        variance_sum = (power - mean_a**2 - mean_b**2).relu()
        structure_distance = difference_variance / (variance_sum + EPSILON)
        # Only the first three channels, which are the pixels, were centred.
        offset = pad(centre.flatten(1), (0, len(alpha) - 3))
        squared_mean_sum = (mean_a + offset) ** 2 + (mean_b + offset) ** 2
        texture_distance = squared_mean_difference / (squared_mean_sum + EPSILON)
        weighted_sum: Tensor = texture_distance @ alpha + structure_distance @ beta
        return weighted_sum / (alpha.sum() + beta.sum())

    return map_over_batch(score_batch, test, reference, mask)


def _sum_moments(a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
    """Return the weighted spatial sums (4, B, C) of a, b, a^2 + b^2 and (a - b)^2."""
    moments = (a, b, (a * a).addcmul_(b, b), (a - b).square())
    return torch.stack([sum_weighted(moment, mask) for moment in moments])


def _apply_l2_pooling(features: Tensor) -> Tensor:
    """Downsample by 2 with the root of the blurred square, which aliases less than max pooling."""
    channel_count = features.shape[1]
    taps = features.new_tensor([0.25, 0.5, 0.25])
    kernel = taps.outer(taps).expand(channel_count, 1, 3, 3)
    bias = features.new_full((channel_count,), 1e-12)
    blurred = conv2d(features * features, kernel, bias, stride=2, padding=1, groups=channel_count)
    return blurred.sqrt_()


_L2_POOLED_VGG = build_vgg16(Pool(_apply_l2_pooling, receptive_radius=1))
