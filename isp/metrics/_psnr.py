"""Peak signal-to-noise ratio."""

import math
from functools import partial
from typing import Literal, overload

from torch import Tensor
from torch.nn.functional import mse_loss

from isp.metrics.preprocessing import MetricInput, prepare_inputs
from isp.metrics.reduction import compute_chunked_mean, map_over_batch

MAX_PSNR = 107.0  # The PSNR of 16-bit quantisation, in dB. Apply it with `clamp_psnr`.


def psnr(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute the PSNR over all channels, with a peak value of 1.

    Args:
        test: The image to score, in any form that `rgb2raw` accepts; a tensor (..., C, H, W) with
            any number of channels; or a `Raw`, whose planes are scored.
        reference: The reference, of the same size. It must be a `Raw` if `test` is one.
        mask: Shape (..., H, W), True for the pixels to score. The values of the others do not
            affect the score. For Bayer RAW it may also have the size of the planes.
        scale: The factor by which to resize both inputs first.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.

    Returns:
        One score per image, in dB. Higher is better, and identical images score infinity.

    Raises:
        ValueError: If the shapes of the inputs or of `mask` do not match.
        TypeError: If only one input is a `Raw`.

    Examples:
        >>> import torch
        >>> psnr(torch.zeros(3, 4, 4), torch.full((3, 4, 4), 0.1)).round().item()
        20.0
    """
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=False, mask=mask, keep_integers=True
    )
    mse = map_over_batch(_compute_mse, test, reference, mask)
    if not mse.requires_grad:
        return -10 * mse.log10()
    # Keep log(0) out of the graph, so that identical images get a gradient of 0 instead of NaN.
    is_nonzero = mse != 0
    finite_psnr = -10 * mse.where(is_nonzero, 1).log10()
    return finite_psnr.where(is_nonzero, math.inf)


def _compute_mse(test: Tensor, reference: Tensor, mask: Tensor | None) -> Tensor:
    return compute_chunked_mean(partial(mse_loss, reduction="none"), test, reference, mask).mean(-1)


@overload
def clamp_psnr(decibels: Tensor | float) -> float: ...
@overload
def clamp_psnr(decibels: Tensor, *, keep_tensor: Literal[True]) -> Tensor: ...
def clamp_psnr(decibels: Tensor | float, *, keep_tensor: bool = False) -> Tensor | float:
    """Clamp a PSNR to at most `MAX_PSNR`, so that means and losses stay finite.

    Args:
        decibels: A single PSNR or, with `keep_tensor=True`, a tensor of any shape.
        keep_tensor: Whether to return a differentiable tensor instead of a float.
    """
    if keep_tensor and isinstance(decibels, Tensor):
        return decibels.clamp(max=MAX_PSNR)
    return min(float(decibels), MAX_PSNR)
