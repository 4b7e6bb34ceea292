"""Feature similarity (Zhang, Zhang, Mou and Zhang 2011), based on Kovesi's phase congruency."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from isp.metrics.phase_congruency import EPSILON, compute_phase_congruency
from isp.metrics.preprocessing import MetricInput, check_minimum_size, prepare_inputs
from isp.metrics.reduction import compute_chunked_mean, map_over_batch, map_rows

RGB_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))
MIN_SIZE = 8
TARGET_SHORTER_SIDE = 256  # The reference implementation downsamples to about this size.
# The stability constants of the similarity maps, for pixel values in [0, 255].
PHASE_CONSTANT = 0.85
GRADIENT_CONSTANT = 160
CHROMA_CONSTANT = 200
CHROMA_EXPONENT = 0.03


def fsim(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute FSIM on the luminance channel.

    Like the reference implementation, it first averages blocks of pixels to a shorter side near
    256. `scale` or `shorter_side` replaces that step.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts, or a `Raw`.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score, as for `psnr`.
        scale: The factor by which to resize both inputs first.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image. Higher is better, and identical images score 1.

    Raises:
        ValueError: If the inputs differ in shape or are smaller than 8x8.
        TypeError: If only one input is a `Raw`.
    """
    return _compute_fsim(test, reference, mask, scale, shorter_side, include_chroma=False)


def fsimc(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute FSIMc, which is `fsim` with a chrominance term.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts, or a `Raw`.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score, as for `psnr`.
        scale: The factor by which to resize both inputs, instead of the default block averaging.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image. Higher is better, and identical images score 1.

    Raises:
        ValueError: If the inputs differ in shape or are smaller than 8x8.
        TypeError: If only one input is a `Raw`.
    """
    return _compute_fsim(test, reference, mask, scale, shorter_side, include_chroma=True)


def _compute_fsim(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None,
    scale: float | None,
    shorter_side: int | None,
    *,
    include_chroma: bool,
) -> Tensor:
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=True, mask=mask
    )
    check_minimum_size("FSIM", test, MIN_SIZE)
    if scale is None and shorter_side is None:
        test = _average_blocks(test)
        reference = _average_blocks(reference)
        if mask is not None:
            mask = _average_blocks(mask) / _average_blocks(torch.ones_like(mask))
    return map_over_batch(
        partial(_score_batch, include_chroma=include_chroma), test, reference, mask
    )


def _average_blocks(rgb: Tensor) -> Tensor:
    """Downsample like MATLAB's zero-padded `conv2(..., 'same')` with a box filter and a stride."""
    height, width = rgb.shape[-2:]
    block_size = max(math.floor(min(height, width) / TARGET_SHORTER_SIDE + 0.5), 1)
    pooled = avg_pool2d(
        rgb.reshape(-1, *rgb.shape[-3:]),
        kernel_size=block_size,
        stride=block_size,
        padding=(block_size - 1) // 2,
        ceil_mode=True,
        divisor_override=block_size**2,
    )
    pooled = pooled[..., : math.ceil(height / block_size), : math.ceil(width / block_size)]
    return pooled.reshape(*rgb.shape[:-2], *pooled.shape[-2:])


def _score_batch(
    test: Tensor, reference: Tensor, mask: Tensor | None, include_chroma: bool
) -> Tensor:
    matrix = 255 * test.new_tensor(RGB_TO_YIQ if include_chroma else RGB_TO_YIQ[:1])
    border = (1, 1, 1, 1)  # The gradient's zero padding.

    def compute_features(rgb: Tensor) -> Tensor:
        """Return (B, 2 or 4, H + 2, W + 2): the phase congruency, then Y or YIQ."""
        luma = torch.einsum("c,bchw->bhw", matrix[0], rgb)
        congruency = compute_phase_congruency(luma, mask)
        features = map_rows(
            lambda first, rest: torch.cat([first, torch.einsum("kc,bchw->bkhw", matrix, rest)], 1),
            congruency[:, None],
            rgb,
        )
        return pad(features, border)

    weighted_similarity, weight = compute_chunked_mean(
        _compute_similarity_map,
        compute_features(test),
        compute_features(reference),
        None if mask is None else pad(mask, border),
        window=3,
    ).unbind(1)
    return weighted_similarity / weight


def _compute_similarity_map(test: Tensor, reference: Tensor) -> Tensor:
    """Return (B, 2, H, W), the weighted similarity and its weight, from padded features."""
    test_congruency, _, *test_chroma = test[..., 1:-1, 1:-1].unbind(1)
    reference_congruency, _, *reference_chroma = reference[..., 1:-1, 1:-1].unbind(1)
    similarity = _compute_similarity(test_congruency, reference_congruency, PHASE_CONSTANT)
    similarity = similarity * _compute_similarity(
        _compute_gradient_magnitude(test[:, 1]),
        _compute_gradient_magnitude(reference[:, 1]),
        GRADIENT_CONSTANT,
    )
    if test_chroma:
        i_similarity, q_similarity = (
            _compute_similarity(a, b, CHROMA_CONSTANT)
            for a, b in zip(test_chroma, reference_chroma, strict=True)
        )
        chroma_similarity = i_similarity * q_similarity
        # The reference implementation takes the real part of a negative number's power.
        real_factor = torch.where(chroma_similarity < 0, math.cos(math.pi * CHROMA_EXPONENT), 1)
        magnitude = (chroma_similarity.abs() + EPSILON) ** CHROMA_EXPONENT
        similarity = similarity * real_factor * magnitude
    # EPSILON defines the score of flat images, whose phase congruency is 0 everywhere.
    weights = torch.maximum(test_congruency, reference_congruency) + EPSILON
    return torch.stack([similarity * weights, weights], 1)


def _compute_similarity(a: Tensor, b: Tensor, constant: float) -> Tensor:
    return (2 * a * b + constant) / (a * a + b * b + constant)


def _compute_gradient_magnitude(padded: Tensor) -> Tensor:
    """Return the magnitude (B, H, W) of the Scharr gradient of `padded` (B, H + 2, W + 2)."""
    transposed = padded.mT
    dx = _apply_horizontal_scharr(padded)
    dy = _apply_horizontal_scharr(transposed).mT
    return (dx**2 + dy**2 + EPSILON).sqrt() / 16


def _apply_horizontal_scharr(padded: Tensor) -> Tensor:
    difference = padded[..., 2:] - padded[..., :-2]
    return 3 * (difference[:, 2:] + difference[:, :-2]) + 10 * difference[:, 1:-1]
