"""Choosing the exposure of scene-linear light."""

import torch
from torch import Tensor

_LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)
_MIDDLE_GREY = 0.18
_DARKEST_GREY = 0.06
_HIGHLIGHT_QUANTILE = 0.97
_METERED_RANGE = 2**10  # Below the highlights. Darker pixels would dominate the logarithm.
_SAMPLES_PER_AXIS = 256


def compute_scene_scale(scene: Tensor) -> Tensor:
    """Return the factor (...) that exposes linear light (..., 3, H, W); 1 for a black image.

    It brings the geometric mean of the luminance to 0.18, or as low as 0.06 while more than 3% of
    the pixels exceed 1. Black pixels, such as the background of a render, are ignored.

    >>> round(compute_scene_scale(torch.full((3, 4, 4), 18.0)).item(), 4)
    0.01
    """
    row_step, column_step = (length // _SAMPLES_PER_AXIS + 1 for length in scene.shape[-2:])
    samples = scene.detach()[..., ::row_step, ::column_step].flatten(-2)
    samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
    luminance = (samples * samples.new_tensor(_LUMINANCE_WEIGHTS)[:, None]).sum(-2)
    luminance = luminance.where(luminance > 0, torch.nan)
    highlight = luminance.nanquantile(_HIGHLIGHT_QUANTILE, -1, keepdim=True)
    mean = luminance.maximum(highlight / _METERED_RANGE).log().nanmean(-1).exp()
    grey = (mean / highlight[..., 0]).clamp(_DARKEST_GREY, _MIDDLE_GREY)
    return (grey / mean).nan_to_num(1, 1)
