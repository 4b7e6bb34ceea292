"""Writing sRGB images."""

from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from isp.core.image import as_float, get_dtype_name, quantise_pixels
from isp.io.extensions import IMAGE_OUTPUT_SUFFIXES, SUFFIXES_16_BIT
from isp.io.image_input import ImageLike, as_pixels
from isp.io.image_reader import apply_orientation
from isp.utils.filesystem import write_atomically
from isp.utils.types import FilePath
from isp.utils.validation import check_choice

JPEG_QUALITY = 95


def write_image(path: FilePath, img: ImageLike, *, overwrite: bool = False) -> None:
    """Write one sRGB image as PNG, TIFF, JPEG (quality 95) or lossless WebP.

    uint16 pixels keep 16 bits in PNG and TIFF. Everything else is rounded to 8 bits.

    Args:
        path: The output file. Its suffix selects the format.
        img: A path, a PIL image, an array (H, W, C) or a tensor (C, H, W).
        overwrite: Whether to replace an existing file.

    Raises:
        FileExistsError: If `path` exists and `overwrite` is False.
        ValueError: If the suffix is not supported, or `img` has batch axes.
    """
    suffix = Path(path).suffix.lower()
    check_choice("image format", suffix, IMAGE_OUTPUT_SUFFIXES)
    pixels = as_pixels(img)
    if pixels.ndim > 3:
        raise ValueError(f"img must be a single image, got a batch of shape {tuple(pixels.shape)}")
    supported_dtypes = ("uint8", "uint16") if suffix in SUFFIXES_16_BIT else ("uint8",)
    if get_dtype_name(pixels) not in supported_dtypes:
        pixels = quantise_pixels(as_float(pixels), torch.uint8)
    planes = pixels.numpy(force=True) if isinstance(pixels, Tensor) else pixels
    rgb = np.stack(list(planes), -1)
    with write_atomically(path, overwrite) as file:
        _encode_image(file, rgb, suffix)


def prepare_for_display(rgb: Tensor, orientation: int, pixel_aspect: float) -> NDArray[Any]:
    """Convert integer sRGB (3, H, W) to an upright array (H, W, 3) with square pixels."""
    if pixel_aspect != 1:
        height, width = rgb.shape[1:]
        size = round(height * max(1 / pixel_aspect, 1)), round(width * max(pixel_aspect, 1))
        resized = interpolate(as_float(rgb)[None], size, mode="bicubic")[0]
        rgb = quantise_pixels(resized, rgb.dtype)
    return apply_orientation(rgb.permute(1, 2, 0).numpy(), orientation)


def _encode_image(file: BinaryIO, rgb: NDArray[Any], suffix: str) -> None:
    if suffix == ".png":
        # Run-length matching is several times faster than the default, and as small on photos.
        strategy = imagecodecs.PNG.STRATEGY.RLE
        row_filter = imagecodecs.PNG.FILTER.UP
        file.write(imagecodecs.png_encode(rgb, level=1, strategy=strategy, filter=row_filter))
    elif suffix == ".webp":
        file.write(imagecodecs.webp_encode(rgb, lossless=True, method=0))
    elif suffix in (".jpg", ".jpeg"):
        file.write(imagecodecs.jpeg8_encode(rgb, JPEG_QUALITY, subsampling="444"))
    else:
        tifffile.imwrite(file, rgb, photometric="rgb", metadata=None)
