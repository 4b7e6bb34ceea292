"""Estimating an image's size without decoding it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pillow_heif
import tifffile

from isp.io.extensions import SOURCE_SUFFIXES
from isp.io.formats.heif import is_heic
from isp.io.formats.jpeg_xl import is_jpeg_xl, read_jpeg_xl_size
from isp.io.formats.scene import is_scene_file, read_scene_size
from isp.io.icc import has_wide_gamut
from isp.io.image_reader import open_image
from isp.io.tiff import is_tiff, list_pages
from isp.utils.filesystem import open_input
from isp.utils.types import FilePath, Size

_MAX_RAW_PIXELS_PER_BYTE = 3  # Lossy camera formats store about 3 bits per pixel.
_PNG_BIT_DEPTH_OFFSET = 24
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "F")


def estimate_pixel_count(path: Path) -> int:
    """Return the pixel count in the header of an image or a DNG, or else an upper estimate."""
    if not path.is_file():  # Reading the header of a pipe would consume it.
        return 0
    if path.suffix.lower() in {*SOURCE_SUFFIXES, ".dng"}:
        with suppress(OSError, ValueError):
            return math.prod(estimate_decoded_layout(path)[0])
    return _MAX_RAW_PIXELS_PER_BYTE * path.stat().st_size


def estimate_decoded_layout(path: FilePath) -> tuple[Size, int]:
    """Return the height and width in a file's header, and the bytes of each decoded pixel.

    The depth is read for PNG, TIFF and HEIC. For other formats, 8 bits are assumed.
    """
    with open_input(path) as file:
        if is_tiff(file):
            with tifffile.TiffFile(file) as tiff:
                page = max(list_pages(tiff), key=lambda page: page.imagelength * page.imagewidth)
            is_grey = page.samplesperpixel < 3 and page.photometric != tifffile.PHOTOMETRIC.PALETTE
            sample_bytes = page.dtype.itemsize if page.dtype else 1
            return (page.imagelength, page.imagewidth), sample_bytes * (1 if is_grey else 3)
        if is_scene_file(file):
            return read_scene_size(file.read()), 12
        if is_jpeg_xl(file):
            height, width = read_jpeg_xl_size(file.read())
            return (height, width), 3
        if is_heic(file):
            heif = pillow_heif.open_heif(file)
            pixel_bytes = 6 if heif.info["bit_depth"] > 8 else 3
            return heif.size[::-1], pixel_bytes * _get_float_expansion(heif.info)
        image = open_image(file)
        file.seek(_PNG_BIT_DEPTH_OFFSET)
        sample_bytes = 2 if image.format == "PNG" and file.read(1) == bytes([16]) else 1
        if image.mode in _GREY_MODES:
            return image.size[::-1], sample_bytes
        return image.size[::-1], 3 * sample_bytes * _get_float_expansion(image.info)


def _get_float_expansion(info: Mapping[Any, Any]) -> int:
    """Return 2 if an image has a wide-gamut profile, and is thus held as floats; else 1."""
    return 2 if has_wide_gamut(info.get("icc_profile") or b"") else 1
