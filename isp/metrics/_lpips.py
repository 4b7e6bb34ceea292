"""LPIPS, which compares the features of a network that was trained on ImageNet."""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from isp.metrics.backbones import ALEX, VGG, compute_feature_means
from isp.metrics.masking import sum_weighted
from isp.metrics.preprocessing import MetricInput, check_minimum_size, prepare_inputs
from isp.metrics.pretrained import load_channel_weights, load_pretrained
from isp.metrics.reduction import map_over_batch
from isp.utils.types import FilePath
from isp.utils.validation import check_choice

BACKBONES = {"vgg": VGG, "alex": ALEX}
EPSILON = 1e-10


def lpips(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    net: str = "vgg",
    weights: FilePath | None = None,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute LPIPS (Zhang et al. 2018), version 0.1.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts, or a `Raw`.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score, as for `psnr`.
        net: The backbone, "vgg" or "alex". Their scores differ, so report which one was used.
        weights: The path of torchvision's weights for `net`, as .pth or .safetensors. By default
            they are downloaded on first use.
        scale: The factor by which to resize both inputs first.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image. Lower is better, and identical images score 0.

    Raises:
        ValueError: If `net` is unknown, if `weights` is not a checkpoint of `net`, or if the
            inputs differ in shape or are smaller than 16x16 (31x31 for "alex").
        TypeError: If only one input is a `Raw`.
        OSError: If the weights cannot be read or downloaded.
    """
    check_choice("net", net, BACKBONES)
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=True, mask=mask
    )
    backbone = BACKBONES[net]
    check_minimum_size("LPIPS", test, backbone.min_size)
    backbone_weights = load_pretrained(backbone.source, weights, test)
    channel_weights = load_channel_weights(f"lpips-{net}")

    def sum_distances(layer_index: int, a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
        difference = _normalise_channels(a.movedim(1, -1)) - _normalise_channels(b.movedim(1, -1))
        layer_weights = channel_weights[str(layer_index)].to(difference)
        return sum_weighted((difference.square() @ layer_weights).unsqueeze(1), mask)

    def score_batch(a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
        layer_distances = compute_feature_means(
            backbone, backbone_weights, (a, b), sum_distances, mask
        )
        return torch.cat(layer_distances, 1).sum(1)

    return map_over_batch(score_batch, test, reference, mask)


def _normalise_channels(features: Tensor) -> Tensor:
    """Scale the feature vectors of (B, H, W, C) to unit length."""
    inverse_norm: Tensor = 1 / (vector_norm(features, dim=-1, keepdim=True) + EPSILON)
    return features * inverse_norm
