"""PieAPP (Prashnani, Cai, Mostofi and Sen 2018): a weighted mean of per-patch errors."""

from itertools import batched, pairwise, product

import torch
from torch import Tensor
from torch.nn.functional import linear, max_pool2d

from isp.metrics.preprocessing import MetricInput, check_minimum_size, prepare_inputs
from isp.metrics.pretrained import Weights, WeightSource, load_pretrained
from isp.metrics.reduction import map_over_batch
from isp.metrics.winograd import apply_convolution
from isp.utils.types import FilePath

PATCH_SIZE = 64
PATCH_BATCH_SIZE = 32
CHANNEL_COUNTS = (3, 64, 64, 64, 128, 128, 128, 256, 256, 256, 512, 512)
_CONV_SHAPES = [
    (f"conv{layer_number}", (out_channels, in_channels, 3, 3))
    for layer_number, (in_channels, out_channels) in enumerate(pairwise(CHANNEL_COUNTS), 1)
]
WEIGHT_SOURCE = WeightSource(
    "PieAPP",
    "https://web.ece.ucsb.edu/~ekta/projects/PieAPPv0.1/weights/PieAPPv0.1.pth",
    (
        *_CONV_SHAPES,
        ("fc1_score", (512, 120832)),
        ("fc2_score", (1, 512)),
        ("fc1_weight", (512, 2048)),
        ("fc2_weight", (1, 512)),
        ("ref_score_subtract", (1, 1)),
    ),
)


def pieapp(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    stride: int = 27,
    weights: FilePath | None = None,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute PieAPP. Unlike the other metrics, it is not symmetric in its inputs.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts, or a `Raw`.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score, as for `psnr`.
        stride: The distance between patches, in pixels. The authors' sparse setting is 27, and
            their dense setting is 6.
        weights: The path of the authors' PieAPPv0.1.pth, which is licensed for non-commercial
            use. By default it is downloaded on first use.
        scale: The factor by which to resize both inputs first.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image. Lower is better, and identical images score about 0.

    Raises:
        ValueError: If `stride` is not a positive integer, if `weights` is not a PieAPP
            checkpoint, or if the inputs differ in shape or are smaller than 64x64.
        TypeError: If only one input is a `Raw`.
        OSError: If the weights cannot be read or downloaded.
    """
    if not isinstance(stride, int) or stride < 1:
        raise ValueError(f"stride must be a positive integer, got {stride!r}")
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=True, mask=mask
    )
    check_minimum_size("PieAPP", test, PATCH_SIZE)
    network_weights = load_pretrained(WEIGHT_SOURCE, weights, test)
    height, width = test.shape[-2:]
    origins = list(product(_list_patch_starts(height, stride), _list_patch_starts(width, stride)))

    def score_batch(a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
        origins_per_batch = max(PATCH_BATCH_SIZE // len(a), 1)
        outputs = [
            _score_patches(
                [_extract_patches(images, batch_origins) for images in (a, b)], network_weights
            )
            for batch_origins in batched(origins, origins_per_batch)
        ]
        errors, patch_weights = torch.cat(outputs, 1).view(2, len(origins), -1)
        if mask is not None:
            valid_fractions = [_crop_patch(mask, origin).mean((1, 2, 3)) for origin in origins]
            patch_weights = patch_weights * torch.stack(valid_fractions)
        weighted_mean: Tensor = (errors * patch_weights).sum(0) / patch_weights.sum(0)
        return weighted_mean

    return map_over_batch(score_batch, test, reference, mask)


def _list_patch_starts(length: int, stride: int) -> list[int]:
    """Return the patch offsets along an axis. As in the authors' code, the last is at the edge."""
    last_start = length - PATCH_SIZE
    return [*range(0, last_start, stride), last_start]


def _crop_patch(images: Tensor, origin: tuple[int, int]) -> Tensor:
    top, left = origin
    return images[..., top : top + PATCH_SIZE, left : left + PATCH_SIZE]


def _extract_patches(rgb: Tensor, origins: tuple[tuple[int, int], ...]) -> Tensor:
    """Return patches (len(origins) * B, 3, 64, 64) as BGR in [0, 255], like the authors' code."""
    patches = torch.cat([_crop_patch(rgb, origin) for origin in origins])
    return (255 * patches.flip(1)).contiguous(memory_format=torch.channels_last)


def _score_patches(pair: list[Tensor], weights: Weights) -> Tensor:
    """Return the error and the weight (2, N, 1) of each patch of `pair`, [test, reference]."""

    def apply_linear(layer_name: str, features: Tensor) -> Tensor:
        return linear(features, weights[f"{layer_name}.weight"], weights[f"{layer_name}.bias"])

    differences = []
    for layer_number in range(1, len(CHANNEL_COUNTS)):
        is_pooled = layer_number % 2 == 0
        pair = [apply_convolution(features, weights, f"conv{layer_number}") for features in pair]
        if is_pooled:
            pair = [max_pool2d(features, 2) for features in pair]
        pair = [features.relu_() for features in pair]
        if not is_pooled and layer_number > 1:
            test_features, reference_features = pair
            differences.append((reference_features - test_features).flatten(1))
    error = apply_linear("fc1_score", torch.cat(differences, 1)).relu()
    error = apply_linear("fc2_score", error)
    patch_weight = apply_linear("fc1_weight", differences[-1]).relu()
    patch_weight = apply_linear("fc2_weight", patch_weight) + 1e-6
    return torch.stack([apply_linear("ref_score_subtract", 0.01 * error), patch_weight])
