"""Layouts and dtypes of images: NumPy arrays are channels last, and tensors are channels first."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.utils.rng import Seed, derive_seed
from isp.utils.torch_compat import can_inspect
from isp.utils.validation import check_image_size

# NumPy input is not converted, because a tensor cannot view a negative-stride or read-only array.
type Pixels = NDArray[Any] | Tensor

# Resampling, sharpening and noise overshoot [0, 1] by less than this. More implies a wrong scale.
MAX_OVERSHOOT = 0.5
# The smallest sensor range in counts. Normalised RAW reaches it only at isolated values.
MIN_COUNT_RANGE = 16
_MAX_PLAUSIBLE_COUNT = 2**24  # Every larger float32 is a whole number, whatever it measures.
_SCALE_SAMPLES_PER_AXIS = 8


def get_dtype_name(pixels: Pixels) -> str:
    """Return the dtype of an array or a tensor as a string, such as "uint8" or "float32"."""
    if isinstance(pixels, Tensor):
        return str(pixels.dtype).removeprefix("torch.")
    return pixels.dtype.type.__name__


def get_full_scale(pixels: Pixels) -> int:
    """Return the value of white: 255 for uint8, 65535 for uint16, and 1 for floats."""
    return {"uint8": 255, "uint16": 65535}.get(get_dtype_name(pixels), 1)


def as_float(pixels: Pixels) -> Tensor:
    """Convert pixels to a tensor in [0, 1]: float32, unless `pixels` is a float64 tensor."""
    full_scale = get_full_scale(pixels)
    if isinstance(pixels, np.ndarray):
        values = torch.from_numpy(pixels.astype(np.float32, order="C"))
    else:
        values = pixels if pixels.dtype == torch.float64 else pixels.float()
    return values if full_scale == 1 else values.div_(full_scale)


def as_tensor(pixels: Pixels) -> Tensor:
    """Convert pixels to a tensor. Integer dtypes are preserved, to save memory."""
    if get_full_scale(pixels) == 1:
        return as_float(pixels)
    if isinstance(pixels, Tensor):
        return pixels
    return torch.from_numpy(pixels.astype(get_dtype_name(pixels), order="C"))


def to_channels_first(array: Pixels, channel_counts: tuple[int, ...]) -> Pixels:
    """View (H, W), a NumPy array (..., H, W, C) or a tensor (..., C, H, W) as (..., C, H, W).

    Raises:
        ValueError: If C is not in `channel_counts`, the channel axis is ambiguous, or the image is
            empty or too large.
    """
    shape = tuple(array.shape)
    is_tensor = isinstance(array, Tensor)
    channel_axis, alternative_axis = (-3, -1) if is_tensor else (-1, -3)
    if len(shape) == 2:
        array = array[None]
    elif len(shape) < 2 or shape[channel_axis] not in channel_counts:
        layout = "a tensor (..., C, H, W)" if is_tensor else "a NumPy array (..., H, W, C)"
        raise ValueError(f"expected {layout} with C one of {channel_counts}, got shape {shape}")
    elif shape[alternative_axis] == 3:
        raise ValueError(
            f"the shape {shape} is ambiguous: it could be channels first or channels last. "
            "Pad the spatial axis of length 3, or pass a PIL image"
        )
    elif isinstance(array, np.ndarray):
        array = array.swapaxes(-1, -2).swapaxes(-2, -3)
    check_image_size(*array.shape[-2:])
    return array


def check_range(values: Pixels, remedy: str) -> None:
    """Raise a ValueError if floats contain NaN, or exceed [0, 1] by more than `MAX_OVERSHOOT`.

    `remedy` ends the message. GPU tensors are not checked, to avoid a synchronisation.
    """
    if isinstance(values, Tensor):
        if not can_inspect(values) or not values.numel():
            return
        minimum = values.detach().amin().item()
        maximum = values.detach().amax().item()
    else:
        minimum = values.min(initial=math.inf)
        maximum = values.max(initial=-math.inf)
    if math.isnan(minimum):
        raise ValueError("the image contains NaN")
    is_too_high = maximum > 1 + MAX_OVERSHOOT
    if minimum < -MAX_OVERSHOOT or is_too_high:
        if not is_too_high:
            remedy = "map [-1, 1] to it"
        raise ValueError(
            f"floats must lie in [0, 1], got values from {minimum:g} to {maximum:g}; {remedy}"
        )


def check_normalised(pixels: Tensor) -> None:
    """Raise a ValueError if a sparse grid of CPU `pixels` (..., C, H, W) holds sensor counts.

    Unclipped RAW has no upper bound, so the values must also be whole numbers, or all be large.
    """
    if not can_inspect(pixels) or not pixels.numel():
        return
    row_step, column_step = (length // _SCALE_SAMPLES_PER_AXIS + 1 for length in pixels.shape[-2:])
    samples = pixels.detach()[..., ::row_step, ::column_step]
    maximum = samples.amax().item()
    if not MIN_COUNT_RANGE <= maximum <= _MAX_PLAUSIBLE_COUNT:
        return
    if samples.amin() >= MIN_COUNT_RANGE or torch.equal(samples, samples.round()):
        raise ValueError(
            f"pixels must have black at 0 and white at 1, but values such as {maximum:g} are "
            "sensor counts; use isp.read_raw(counts, camera=...)"
        )


def check_unnormalised(counts: Tensor, black: Tensor, white: Tensor, remedy: str) -> None:
    """Raise a ValueError if float CPU `counts` are in [0, 1], and so do not match their levels.

    With a black level near 0, whole numbers are accepted: they can be the counts of a dark frame.
    """
    is_inspectable = can_inspect(counts) and can_inspect(white)
    if not is_inspectable or not counts.is_floating_point() or not counts.numel():
        return
    counts = counts.detach()
    maximum = counts.amax().item()
    if not maximum <= 1 + MAX_OVERSHOOT or white.min() < MIN_COUNT_RANGE:
        return
    if black.min() > 1 + MAX_OVERSHOOT or not torch.equal(counts, counts.round()):
        raise ValueError(
            f"expected sensor counts from black={black.min().item():g} to "
            f"white={white.max().item():g}, got floats of at most {maximum:g}; {remedy}"
        )


def check_finite(pixels: Tensor) -> None:
    """Raise a ValueError if CPU `pixels` contain NaN or infinity."""
    # The sum is faster than an elementwise test, but can overflow.
    if can_inspect(pixels) and not math.isfinite(pixels.sum()) and not pixels.isfinite().all():
        raise ValueError("the pixels contain NaN or infinity")


def dither_pixels(pixels: Pixels, seed: Seed) -> Pixels:
    """Convert uint8 pixels to uint16, adding uniform noise one 8-bit quantisation step wide.

    Pixels of any other dtype are returned unchanged.
    """
    if get_dtype_name(pixels) != "uint8":
        return pixels
    codes = as_tensor(pixels)
    # A pixel's channels share one offset: independent ones would partly cancel in the matrix.
    pixel_count = codes.numel() // 3
    bit_generator = np.random.default_rng(derive_seed(seed)).bit_generator
    random_bytes = bit_generator.random_raw(pixel_count // 8 + 1).view(np.int8)
    offsets = torch.from_numpy(random_bytes[:pixel_count]).view(codes[..., :1, :, :].shape)
    # 0 and 255 are clipped values, not the centres of quantisation steps.
    is_unclipped = torch.minimum(codes, ~codes).clamp_(max=1).view(torch.int8)
    dither = is_unclipped.mul_(offsets.to(codes.device, non_blocking=True)).short()
    return dither.add_(codes.short(), alpha=65535 // 255).view(torch.uint16)  # The sum wraps.


def check_dtype(dtype: object) -> None:
    """Raise a TypeError unless `dtype` is a supported torch dtype for images."""
    is_float = isinstance(dtype, torch.dtype) and dtype.is_floating_point
    if not is_float and dtype not in (torch.uint8, torch.uint16):
        raise TypeError(f"dtype must be torch.uint8, torch.uint16 or a torch float, got {dtype}")


def quantise_pixels(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert floats in [0, 1] to `dtype`. Integer results are clipped and rounded to nearest.

    >>> quantise_pixels(torch.tensor([-0.01, 0.5, 1.0, 1.02]), torch.uint8).tolist()
    [0, 128, 255, 255]
    """
    check_dtype(dtype)
    if dtype.is_floating_point:
        return values.to(dtype)
    return (values.clamp(0, 1) * torch.iinfo(dtype).max + 0.5).to(dtype)
