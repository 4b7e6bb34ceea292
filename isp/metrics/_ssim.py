"""Structural similarity, at one scale and at five."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.backends.dispatch import run_operation
from isp.backends.operations import ComputeSsimMap
from isp.core.image import as_float
from isp.metrics.masking import pool_weights
from isp.metrics.preprocessing import MetricInput, check_minimum_size, prepare_inputs
from isp.metrics.reduction import compute_chunked_mean, map_over_batch

SIGMA, TAPS = 1.5, 11
EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # From the finest scale.
GREY = (0.298936021293775, 0.587043074451121, 0.114020904255103)  # Of MATLAB's rgb2gray.


def ssim(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    grey: bool = False,
    taps: int = TAPS,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute SSIM (Wang et al. 2004) over the windows that lie inside the image.

    Args:
        test: An image, a batch or a `Raw`, in any form that `psnr` takes.
        reference: The same size as `test`.
        mask: As for `psnr`; True for the centres of the windows to score.
        grey: Scores the 8-bit grey of the sRGB, as users of the original code do.
        taps: The size of the Gaussian window, whose sigma is 1.5.
        scale: Resizes both images by this factor first.
        shorter_side: Resizes both to this many pixels on the shorter side first.

    Returns:
        (...) the mean over the channels for each image; 1 for equal images.

    Raises:
        ValueError: If the sizes differ, `taps` is not odd, or the image is smaller than the window.
    """
    if not isinstance(taps, int) or taps < 1 or not taps % 2:
        raise ValueError(f"taps must be an odd number from 1, got {taps!r}")
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=grey, mask=mask, keep_integers=not grey
    )
    check_minimum_size("SSIM", test, taps)

    def score_batch(a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
        a, b = (_to_grey(a), _to_grey(b)) if grey else (a, b)
        return compute_chunked_mean(partial(_compute_ssim_map, taps=taps), a, b, mask, taps).mean(
            -1
        )

    return map_over_batch(score_batch, test, reference, mask)


def ms_ssim(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    *,
    grey: bool = False,
    scale: float | None = None,
    shorter_side: int | None = None,
) -> Tensor:
    """Compute MS-SSIM (Wang, Simoncelli and Bovik 2003).

    Args:
        test: As for `ssim`, with at least 161 pixels on each side.
        reference: The same size as `test`.
        mask: As for `ssim`.
        grey: As for `ssim`.
        scale: As for `ssim`.
        shorter_side: As for `ssim`.

    Returns:
        (...) a score from 0 to 1 for each image.

    Raises:
        ValueError: If the sizes differ, or the image is too small.
    """
    test, reference, mask = prepare_inputs(
        test, reference, scale, shorter_side, in_srgb=grey, mask=mask, keep_integers=not grey
    )
    check_minimum_size("MS-SSIM", test, (TAPS - 1) * 2 ** (len(EXPONENTS) - 1) + 1)

    def score_batch(a: Tensor, b: Tensor, mask: Tensor | None) -> Tensor:
        a, b = (_to_grey(a), _to_grey(b)) if grey else (a, b)
        terms = []
        for _ in EXPONENTS[:-1]:
            terms.append(
                compute_chunked_mean(
                    partial(_compute_ssim_map, include_luminance=False), a, b, mask, TAPS
                )
            )
            a, b = _halve_size(a), _halve_size(b)
            mask = pool_weights(mask, 2)
        terms.append(compute_chunked_mean(_compute_ssim_map, a, b, mask, TAPS))
        # An image and its negative have terms under 0, whose powers are not real.
        powers = torch.stack(terms, -1).clamp(min=1e-12) ** terms[0].new_tensor(EXPONENTS)
        return powers.prod(-1).mean(-1)

    return map_over_batch(score_batch, test, reference, mask)


def _halve_size(images: Tensor) -> Tensor:
    """Average 2x2 blocks of (B, C, H, W). Integers become floats one channel at a time."""
    if images.is_floating_point():
        return avg_pool2d(images, 2, ceil_mode=True)
    return torch.cat([_halve_size(as_float(channel)) for channel in images.split(1, 1)], 1)


def _compute_ssim_map(
    a: Tensor, b: Tensor, taps: int = TAPS, include_luminance: bool = True
) -> Tensor:
    """Return the map of SSIM, or of its contrast and structure alone."""
    offsets = torch.arange(taps, device=a.device, dtype=a.dtype) - taps // 2
    window = (offsets.square() / (-2 * SIGMA**2)).softmax(0)
    return run_operation(ComputeSsimMap(a, b, window, include_luminance))


def _to_grey(rgb: Tensor) -> Tensor:
    """Return (B, 1, H, W), rounded to 8 bits. The gradient passes as if it were not."""
    grey = torch.einsum("bchw,c->bhw", rgb, rgb.new_tensor(GREY))[:, None]
    return grey + ((255 * grey).round() / 255 - grey).detach()
