"""What a decoder returns, and the parts that the decoders share."""

from collections import ChainMap
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from isp.core.shot import NEUTRAL, Shot
from isp.io.colour_tags import SRGB_CODE_POINTS, ColourTags
from isp.io.formats.gain_map import GainMap
from isp.utils.types import Array

_EXIF_UNCALIBRATED_COLOUR_SPACE = 0xFFFF
_EXIF_MAX_ISO = 0xFFFF  # A higher speed is in another tag.
_EXIF_ADOBE_RGB_INDEX = "R03"


class Page(NamedTuple):
    """One image of a file, before its colour tags and its orientation are applied."""

    pixels: Array  # (H, W) or (H, W, C), over the full range of uint8 or uint16, or in [0, 1].
    tags: ColourTags
    orientation: int = 1
    is_cmyk: bool = False
    read_exif: Callable[[], Image.Exif] = Image.Exif  # Valid while the file is open.
    read_gain_map: Callable[[], GainMap | None] = lambda: None


class Pages(NamedTuple):
    """The pages or animation frames of an open file. Thumbnails and masks are not pages."""

    page_count: int
    decode_page: Callable[[int], Page]
    primary_index: int | None = None  # The page that the file designates as its main image.


def scale_to_dtype_range(pixels: Array, max_value: int) -> Array:
    """Rescale integers in [0, `max_value`] to the full range of uint8 or uint16."""
    dtype = np.uint8 if max_value < 256 else np.uint16
    if max_value == np.iinfo(dtype).max:
        return pixels.astype(dtype, copy=False)
    lut = np.linspace(0, np.iinfo(dtype).max, max_value + 1).round().astype(dtype)
    scaled: Array = lut[pixels.view(np.uint8) if pixels.dtype == bool else pixels]
    return scaled


def parse_exif(data: bytes | None) -> Image.Exif:
    """Parse an EXIF block. A corrupt one is empty, because the pixels do not depend on it."""
    exif = Image.Exif()
    try:
        exif.load(data or b"")
    except (SyntaxError, ValueError, OSError):
        return Image.Exif()
    return exif


def get_orientation(exif: Image.Exif) -> int:
    """Return the EXIF orientation code, or 1 if there is none."""
    orientation = exif.get(ExifTags.Base.Orientation)
    return orientation if isinstance(orientation, int) else 1


def read_exif_shot(exif: Image.Exif) -> Shot:
    """Return the ISO speed, exposure time, make and model, of those that are valid."""
    tags = ChainMap[int, Any](exif.get_ifd(ExifTags.IFD.Exif), exif)  # Parses only what is read.

    def get_value(tag: int) -> object:
        try:
            return tags.get(tag)
        except Exception:  # Pillow parses a corrupt value now, with many types of exception.
            return None

    def get_number(tag: int) -> float | None:
        value = get_value(tag)
        value = value[0] if isinstance(value, tuple) and value else value
        return float(value) if isinstance(value, Real) and 0 < float(value) < 2**32 else None

    def get_text(tag: int) -> str | None:
        value = get_value(tag)
        return value.partition("\0")[0].strip() or None if isinstance(value, str) else None

    names = ExifTags.Base
    iso = get_number(names.ISOSpeedRatings)
    if iso in (None, _EXIF_MAX_ISO):
        iso = get_number(names.ISOSpeed) or get_number(names.RecommendedExposureIndex) or iso
    shutter = get_number(names.ExposureTime)
    make, model = get_text(names.Make), get_text(names.Model)
    if not (iso or shutter or make or model):
        return NEUTRAL
    return Shot(iso=iso, shutter=shutter, make=make, model=model)


def has_adobe_rgb_mark(exif: Image.Exif) -> bool:
    """Return whether EXIF specifies Adobe RGB, as cameras do instead of embedding its profile."""
    exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
    is_uncalibrated = exif_tags.get(ExifTags.Base.ColorSpace) == _EXIF_UNCALIBRATED_COLOUR_SPACE
    if not is_uncalibrated or ExifTags.IFD.Interop not in exif_tags:
        return False
    interop_tags = exif.get_ifd(ExifTags.IFD.Interop)
    return bool(interop_tags.get(ExifTags.Interop.InteropIndex) == _EXIF_ADOBE_RGB_INDEX)


def build_codec_tags(
    icc_profile: bytes | None, code_points: tuple[int, int] | None, exif: Image.Exif
) -> ColourTags:
    """Return the tags of HEIC, AVIF or JPEG XL.

    Their encoders write sRGB's code points for any untagged input, so EXIF overrides those.
    """
    code_points = None if code_points == SRGB_CODE_POINTS else code_points
    return ColourTags(icc_profile, code_points, is_adobe_rgb=has_adobe_rgb_mark(exif))
