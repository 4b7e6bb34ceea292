"""Validation, conversion and resizing of the inputs of a metric."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.image import Pixels, as_float, as_tensor
from isp.functional.conversion import raw2rgb
from isp.functional.resize import imresize
from isp.io.image_input import ImageLike, as_planes
from isp.metrics.masking import compute_pixel_weights, fill_masked_pixels, validate_mask
from isp.raw.raw import Raw
from isp.utils.torch_compat import can_inspect

type MetricInput = ImageLike | Raw

MAX_PIXEL_MEAN = 4  # Neither noise nor network overshoot raises the mean of an image this far.


class TooSmallError(ValueError):
    """The images, at the requested scale, are smaller than the window of a metric."""


def prepare_inputs(
    test: MetricInput,
    reference: MetricInput,
    scale: float | None,
    shorter_side: int | None,
    *,
    in_srgb: bool,
    mask: Tensor | None = None,
    keep_integers: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Validate, resize and broadcast the inputs of a metric.

    Args:
        test: The image or `Raw` to score.
        reference: Its reference.
        scale: The factor by which to resize both inputs.
        shorter_side: Alternative to `scale`: the length of the shorter side, in pixels.
        in_srgb: Whether to develop `Raw` inputs and require three channels. Otherwise the planes
            of `Raw` inputs are returned.
        mask: Shape (..., H, W), True at the valid pixels, before resizing. For Bayer RAW it may
            have the size of the mosaic or of the planes.
        keep_integers: Whether to skip `convert_to_common_float`, so that the caller can convert
            a few rows at a time.

    Returns:
        `test` and `reference` as tensors of the same shape (..., C, h, w), in at least float32;
        and the weight (..., 1, h, w) of each pixel, or None if no pixel is masked.
    """
    test_pixels, reference_pixels, mask = extract_pixels(test, reference, in_srgb, mask)
    scale = resolve_scale(reference, reference_pixels, scale, shorter_side)
    batch_shape = broadcast_batch_shapes(
        tuple(test_pixels.shape[:-3]), tuple(reference_pixels.shape[:-3])
    )
    test = expand_batch_dims(resize_pixels(test_pixels, scale), 3, batch_shape)
    reference = expand_batch_dims(resize_pixels(reference_pixels, scale), 3, batch_shape)
    if test.device != reference.device:
        raise ValueError(
            f"test and reference must be on one device, got {test.device} and {reference.device}"
        )
    weights = None if mask is None else compute_pixel_weights(mask.to(test.device), scale)
    if not keep_integers:
        test, reference = convert_to_common_float(test, reference)
    return test, reference, weights


def convert_to_common_float(test: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Convert both tensors to floats in [0, 1] of the same dtype, at least float32."""
    test = as_float(test)
    reference = as_float(reference)
    dtype = torch.result_type(test, reference)
    return test.to(dtype), reference.to(dtype)


def extract_pixels(
    test: MetricInput, reference: MetricInput, in_srgb: bool, mask: Tensor | None = None
) -> tuple[Pixels, Pixels, Tensor | None]:
    """Return the validated pixels (..., C, H, W) of both inputs, without resizing.

    The third value is `mask` as booleans (..., 1, H, W), or None if it masks nothing. The masked
    pixels are replaced by `fill_masked_pixels`.
    """
    test_pixels: Pixels
    reference_pixels: Pixels
    if isinstance(test, Raw) and isinstance(reference, Raw):
        test_pixels, reference_pixels, mask = _extract_raw_pixels(test, reference, in_srgb, mask)
    else:
        test_pixels, reference_pixels = _extract_image_pair(test, reference, in_srgb)
    if mask is not None:
        batch_shape = broadcast_batch_shapes(
            tuple(test_pixels.shape[:-3]), tuple(reference_pixels.shape[:-3])
        )
        height, width = test_pixels.shape[-2:]
        mask = validate_mask(mask, batch_shape, (height, width))
        if mask.all():
            mask = None
        else:
            test_pixels, reference_pixels = fill_masked_pixels(test_pixels, reference_pixels, mask)
    if not isinstance(reference, Raw):
        _check_range(test_pixels)
        _check_range(reference_pixels)
    return test_pixels, reference_pixels, mask


def _extract_image_pair(
    test: MetricInput, reference: MetricInput, in_srgb: bool
) -> tuple[Pixels, Pixels]:
    if isinstance(test, Raw) or isinstance(reference, Raw):
        raise TypeError(
            "cannot compare RAW with an image or a plain tensor: develop it with raw2rgb, or "
            "attach metadata to the planes with raw.replace(planes)"
        )
    test_pixels = _extract_image_pixels(test, in_srgb)
    reference_pixels = _extract_image_pixels(reference, in_srgb)
    if test_pixels.shape[-3:] != reference_pixels.shape[-3:]:
        raise ValueError(
            "test and reference must have the same size (..., C, H, W), got "
            f"{tuple(test_pixels.shape)} and {tuple(reference_pixels.shape)}"
        )
    return test_pixels, reference_pixels


def _extract_raw_pixels(
    test: Raw, reference: Raw, in_srgb: bool, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if test.size != reference.size or test.pattern != reference.pattern:
        raise ValueError(
            f"test and reference must have the same size and pattern, got {test} and {reference}"
        )
    batch_shape = broadcast_batch_shapes(test.batch_shape, reference.batch_shape)
    if mask is not None:
        mask = _convert_to_plane_mask(mask, reference, batch_shape)
    height, width = reference.size
    if not in_srgb:
        if not reference.pattern:
            return test.planes, reference.planes, mask
        packed_mask = None if mask is None else mask[..., : height // 2, : width // 2]
        return test.packed, reference.packed, packed_mask
    test_planes = expand_batch_dims(test.planes, 3, batch_shape)
    if mask is not None and not mask.all():
        # Demosaicing would spread the masked values to their valid neighbours.
        test_planes, reference_planes = fill_masked_pixels(test_planes, reference.planes, mask)
        reference = reference.replace(reference_planes)
    if mask is not None and reference.pattern:
        mask = mask.repeat_interleave(2, -2).repeat_interleave(2, -1)[..., :height, :width]
    return raw2rgb(reference.replace(test_planes)), raw2rgb(reference), mask


def _convert_to_plane_mask(mask: Tensor, raw: Raw, batch_shape: tuple[int, ...]) -> Tensor:
    """Return `mask` at the size of `raw.planes`. A Bayer cell is valid if all its pixels are."""
    if not raw.pattern:
        return validate_mask(mask, batch_shape, raw.size)
    height, width = raw.size
    mask = validate_mask(mask, batch_shape, raw.size, (height // 2, width // 2))
    if mask.shape[-2:] == raw.size:
        return cfa.pack_mosaic(mask, raw.pattern).all(-3, keepdim=True)
    return pad(mask, (0, width % 2, 0, height % 2))


def _check_range(pixels: Pixels) -> None:
    """Raise a ValueError if `pixels` is a float tensor whose values are far above 1."""
    if not isinstance(pixels, Tensor) or not pixels.is_floating_point():
        return
    # A network's output may diverge in training, which the training loop reports more clearly.
    should_check_range = can_inspect(pixels) and not pixels.requires_grad
    if should_check_range and (mean := pixels[..., ::16, ::16].float().mean()) > MAX_PIXEL_MEAN:
        raise ValueError(
            f"float images must be approximately in [0, 1], got a mean of about {mean:.3g}; "
            "divide by 255, or pass uint8"
        )


def _extract_image_pixels(image: ImageLike, in_srgb: bool) -> Pixels:
    pixels = as_planes(image)
    if not in_srgb or not isinstance(pixels, Tensor) or not pixels.is_floating_point():
        return pixels
    if pixels.shape[-3] not in (1, 3):
        raise ValueError(
            f"this metric takes sRGB (..., 3, H, W) or a Raw, got shape {tuple(pixels.shape)}"
        )
    return pixels.expand(*pixels.shape[:-3], 3, -1, -1)


def resolve_scale(
    image: MetricInput, pixels: Pixels, scale: float | None, shorter_side: int | None
) -> float | None:
    """Return the resize factor that `scale` or `shorter_side` requests, or None for neither.

    For a `Raw`, `shorter_side` refers to the mosaic, not to the half-size planes in `pixels`.
    """
    if shorter_side is None:
        return scale
    if scale is not None:
        raise ValueError(
            f"pass scale or shorter_side, not both; got scale={scale}, shorter_side={shorter_side}"
        )
    size = image.size if isinstance(image, Raw) else pixels.shape[-2:]
    current_shorter_side: int = min(size)
    return shorter_side / current_shorter_side


def resize_pixels(pixels: Pixels, scale: float | None) -> Tensor:
    """Return `pixels` (..., C, H, W) as a tensor. Integers stay so if `scale` is None or 1."""
    tensor = as_tensor(pixels)
    return tensor if scale is None or scale == 1 else imresize(tensor, scale)


def check_minimum_size(metric_name: str, images: Tensor, min_size: int) -> None:
    """Raise a `TooSmallError` if the height or width of `images` is less than `min_size`."""
    height, width = images.shape[-2:]
    if min(height, width) < min_size:
        raise TooSmallError(
            f"{metric_name} needs {min_size}x{min_size} pixels, got {width}x{height}"
        )
