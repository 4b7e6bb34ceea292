"""The CIEDE2000 colour difference, after Sharma, Wu and Dalal (2005)."""

import math

import torch
from torch import Tensor

from isp.metrics.preprocessing import MetricInput, prepare_inputs
from isp.metrics.reduction import compute_chunked_mean, map_over_batch
from isp.stages import Gamma
from isp.stages.colour_matrix import SRGB_TO_XYZ

type Lab = tuple[Tensor, Tensor, Tensor]

EPSILON = 1e-12  # Added under each square root, to keep its gradient finite.
LAB_DELTA = 6 / 29  # CIELAB's transfer function is linear below the cube of this value.
# The (amplitude, harmonic, phase in degrees) of each cosine in the hue weighting function T.
HUE_HARMONICS = ((-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.2, 4, -63))
_SRGB_TO_RELATIVE_XYZ = SRGB_TO_XYZ / SRGB_TO_XYZ.sum(1, keepdims=True)
_SRGB_GAMMA = Gamma()


def ciede2000(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute the mean CIEDE2000 colour difference of two sRGB images, under D65.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts, or a `Raw`.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score, as for `psnr`.
        scale: The factor by which to resize both inputs first.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image. Lower is better, and about 1 is a just-noticeable difference.

    Raises:
        ValueError: If the shapes of the inputs or of `mask` do not match.
        TypeError: If only one input is a `Raw`.
    """
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=True, mask=mask, keep_integers=True
    )
    return map_over_batch(_score_batch, test, reference, mask)


def _score_batch(test: Tensor, reference: Tensor, mask: Tensor | None) -> Tensor:
    return compute_chunked_mean(_compute_difference_map, test, reference, mask).squeeze(1)


def _compute_difference_map(test: Tensor, reference: Tensor) -> Tensor:
    return compute_delta_e(_convert_to_lab(test), _convert_to_lab(reference)).unsqueeze(1)


def _convert_to_lab(rgb: Tensor) -> Lab:
    """Convert sRGB (B, 3, H, W) to the CIELAB channels (B, H, W) under D65."""
    xyz = rgb.new_tensor(_SRGB_TO_RELATIVE_XYZ) @ _SRGB_GAMMA.decode(rgb).flatten(-2)
    threshold = LAB_DELTA**3
    # The cube root above the threshold, continued by its tangent below.
    compressed = (xyz.clamp(min=threshold).log() / 3).exp()
    compressed = compressed + (xyz - threshold).clamp(max=0) / (3 * LAB_DELTA**2)
    x, y, z = compressed.view(rgb.shape).unbind(1)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def compute_delta_e(first: Lab, second: Lab) -> Tensor:
    """Compute CIEDE2000 element-wise between two colours (L, a, b).

    Hues are unit vectors, so that their mean and difference need no branches for wrap-around.
    """
    lightness1, a1, b1 = first
    lightness2, a2, b2 = second
    a_scale = 1.5 - 0.5 * _compute_chroma_weight(
        (_compute_chroma(a1, b1) + _compute_chroma(a2, b2)) / 2
    )
    a1 = a1 * a_scale
    a2 = a2 * a_scale
    chroma1 = _compute_chroma(a1, b1)
    chroma2 = _compute_chroma(a2, b2)
    cos1, sin1 = a1 / chroma1, b1 / chroma1
    cos2, sin2 = a2 / chroma2, b2 / chroma2
    # In [0, 2 pi]. EPSILON defines the hue, and so the gradient, for two achromatic colours.
    mean_hue = math.pi - torch.atan2(sin1 + sin2, EPSILON - (cos1 + cos2))
    hue_difference = (chroma1 * chroma2).sqrt() * (
        mean_hue.cos() * (sin2 - sin1) - mean_hue.sin() * (cos2 - cos1)
    )

    mean_chroma = (chroma1 + chroma2) / 2
    squared_lightness_offset = ((lightness1 + lightness2) / 2 - 50) ** 2
    hue_weight = 1 + sum(
        amplitude * (harmonic * mean_hue + math.radians(phase)).cos()
        for amplitude, harmonic, phase in HUE_HARMONICS
    )
    lightness_term = (lightness2 - lightness1) / (
        1 + 0.015 * squared_lightness_offset / (20 + squared_lightness_offset).sqrt()
    )
    chroma_term = (chroma2 - chroma1) / (1 + 0.045 * mean_chroma)
    hue_term = hue_difference / (1 + 0.015 * mean_chroma * hue_weight)

    blue_distance = (mean_hue - math.radians(275)) / math.radians(25)
    # The clamp keeps the Gaussian's tail from becoming denormal numbers, which are very slow.
    blue_weight = (-blue_distance.square().clamp(max=30)).exp()
    rotation = -2 * _compute_chroma_weight(mean_chroma) * (math.radians(60) * blue_weight).sin()
    squared_delta_e = (
        lightness_term**2 + chroma_term**2 + hue_term**2 + rotation * chroma_term * hue_term
    )
    delta_e: Tensor = (squared_delta_e + EPSILON).sqrt() - math.sqrt(EPSILON)
    return delta_e


def _compute_chroma(a: Tensor, b: Tensor) -> Tensor:
    return (a * a + b * b + EPSILON).sqrt()


def _compute_chroma_weight(chroma: Tensor) -> Tensor:
    """Return sqrt(C^7 / (C^7 + 25^7))."""
    ratio = 25 / chroma.clamp(min=0.01)
    return (1 + (ratio**3).square() * ratio).rsqrt()
