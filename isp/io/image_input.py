"""Converting paths, PIL images, arrays and tensors to validated channels-first views."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.core.image import (
    Pixels,
    as_float,
    as_tensor,
    check_range,
    get_dtype_name,
    get_full_scale,
    quantise_pixels,
    to_channels_first,
)
from isp.io.image_encoding import Encoding, SourceImage
from isp.utils.types import FilePath

if TYPE_CHECKING:
    from PIL.Image import Image

type ImageLike = FilePath | Image | NDArray[Any] | Tensor


def as_pixels(image: ImageLike) -> Pixels:
    """Return a validated (..., 3, H, W) view of uint8, uint16 or floats in [0, 1]."""
    if not isinstance(image, np.ndarray | Tensor):
        # Pillow and the codecs are slow to import, and arrays do not need them.
        from isp.io import image_reader

        if isinstance(image, str | os.PathLike):
            image = image_reader.decode_image(image)
        else:
            image = image_reader.convert_pil_image(image)
    # A tensor with four channels is more likely packed RAW, passed by mistake, than RGBA.
    channel_counts = (1, 3) if isinstance(image, Tensor) else (1, 3, 4)
    pixels = to_channels_first(image, channel_counts)
    dtype_name = get_dtype_name(pixels)
    if "float" in dtype_name:
        check_range(pixels[..., :3, :, :], "divide by 255, or pass uint8")
    elif dtype_name not in ("uint8", "uint16"):
        raise TypeError(f"an image must be uint8, uint16, or floats in [0, 1]; got {dtype_name}")
    if pixels.shape[-3] == 3:
        return pixels
    shape = (*pixels.shape[:-3], 3, *pixels.shape[-2:])
    if isinstance(pixels, Tensor):
        return pixels.expand(shape)
    return np.broadcast_to(pixels[..., :3, :, :], shape)


def as_source(image: ImageLike) -> SourceImage:
    """Like `as_pixels`, but a file or a PIL image keeps its EXIF and its light outside sRGB."""
    if isinstance(image, np.ndarray | Tensor):
        return SourceImage(as_pixels(image))
    from isp.io.image_reader import decode_source

    array, encoding, shot = decode_source(image)
    pixels = as_pixels(array) if encoding is Encoding.SRGB else np.moveaxis(array, -1, 0)
    return SourceImage(pixels, encoding, shot)


def as_image(pixels: Pixels) -> ImageLike:
    """Invert `as_pixels`: return a tensor unchanged, or a channels-last view of an array."""
    return pixels if isinstance(pixels, Tensor) else pixels.swapaxes(-3, -2).swapaxes(-2, -1)


def as_planes(image: ImageLike) -> Pixels:
    """Like `as_pixels`, but a float tensor may have any channel count and range, as RAW does."""
    if isinstance(image, np.ndarray) and _is_ambiguous_rgba(image):
        raise ValueError(
            f"an array of shape {image.shape} could be RGBA or packed RAW: drop its alpha, or "
            "pass isp.read_raw(array, ...) or a float tensor (4, h, w)"
        )
    if not isinstance(image, Tensor) or not image.is_floating_point():
        return as_pixels(image)
    is_channels_last = image.ndim > 2 and image.shape[-1] in (1, 3, 4) and image.shape[-3] > 4
    if image.ndim <= 2 or is_channels_last:
        return to_channels_first(image, (1, 3, 4))
    return image


def read_image(path: FilePath, dtype: torch.dtype = torch.float32) -> Tensor:
    """Read an image file as upright sRGB.

    16-bit files keep their precision, colour tags are converted to sRGB, and alpha is dropped.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF or JPEG XL file, or any format that Pillow opens.
        dtype: A float type for values in [0, 1], torch.uint8 or torch.uint16.

    Returns:
        A (3, H, W) tensor.

    Raises:
        FileNotFoundError: If `path` does not exist.
        ValueError: If the file is corrupt, RAW, HDR or larger than 250 megapixels, or has several
            pages or frames, which `read_frames` reads.
    """
    pixels = as_pixels(path)
    if f"torch.{get_dtype_name(pixels)}" == str(dtype):
        return as_tensor(pixels)
    return quantise_pixels(as_float(pixels), dtype)


def as_array(image: ImageLike) -> NDArray[Any]:
    """Return a validated, contiguous NumPy array (..., H, W, 3); floats become float32."""
    pixels = as_pixels(image)
    if "float" in get_dtype_name(pixels):
        pixels = as_float(pixels).float().clamp(0, 1)
    array = pixels.numpy(force=True) if isinstance(pixels, Tensor) else pixels
    return np.ascontiguousarray(np.moveaxis(array, -3, -1), get_dtype_name(array))


def _is_ambiguous_rgba(array: NDArray[Any]) -> bool:
    """Return whether `array` could be packed RAW: four channels, not uint8, and not opaque."""
    if array.dtype == np.uint8 or array.ndim < 3 or array.shape[-1] != 4:
        return False
    return bool((array[..., 3] != get_full_scale(array)).any())
