"""HDR gain maps: Ultra HDR and ISO 21496-1 in JPEG, and Apple's in JPEG and HEIC."""

import re
import struct
import warnings
from io import BytesIO
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from isp.utils.types import Array
from isp.utils.validation import check_image_size

_APPLE_TYPE = "urn:com:apple:photo:2020:aux:hdrgainmap"
_ISO_TYPE = b"urn:iso:std:iso:ts:21496"
_APPLE_HEADROOM_PATTERN = re.compile(rb"HDRGainMapHeadroom(?:>\s*|=[\"'])(\d+\.?\d*)")
_APPLE_NOTE_SIGNATURE = b"Apple iOS\0"
_APPLE_NOTE_HEADER_SIZE = 14
_APPLE_HEADROOM_TAG, _APPLE_GAIN_TAG = 33, 48
_MAX_GAIN = 2.0**12  # Keeps the light finite in float16.
_RAMP = np.linspace(0, 1, 256)[:, None]


class GainMap(NamedTuple):
    """The ratio of an image's HDR rendition to its SDR pixels, in linear light.

    Attributes:
        codes: uint8 (h, w, 1 or 3), which covers the image at any resolution.
        gains: (256, 1 or 3) the ratio of each code.
    """

    codes: Array
    gains: Array


def read_jpeg_gain_map(data: bytes, exif: Image.Exif) -> GainMap | None:
    """Return the gain map of the JPEG file `data`, in the stored orientation, or None."""
    if not imagecodecs.ultrahdr_check(data):
        return None
    try:
        _, map_data, fields = imagecodecs.ultrahdr_decode_jpeg(data)
        image = JpegImageFile(BytesIO(map_data))  # `Image.open` warns about its MPF segment.
        check_image_size(image.height, image.width)
        codes = np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB")))
    except (imagecodecs.UltrahdrError, OSError, SyntaxError, ValueError) as error:
        warnings.warn(f"ignoring a gain map that cannot be decoded: {error}", stacklevel=2)
        return None
    # libultrahdr reads Apple's maps too, but assumes its own logarithmic encoding.
    if _APPLE_TYPE.encode() in map_data and _ISO_TYPE not in map_data:
        return _build_apple_gain_map(codes, map_data, exif)
    gamma, low, high = (np.ravel(fields[key]) for key in ("gainmap_gamma", "boostmin", "boostmax"))
    return GainMap(codes, (low * (high / low) ** _RAMP ** (1 / gamma)).clip(1, _MAX_GAIN))


def read_heic_gain_map(image: Any, file_data: bytes, exif: Image.Exif) -> GainMap | None:
    """Return Apple's gain map of a `pillow_heif` image, which libheif makes upright, or None."""
    for item_id in image.info.get("aux", {}).get(_APPLE_TYPE, ()):
        try:
            codes = np.atleast_3d(np.array(image.get_aux_image(item_id)))
        except (NotImplementedError, ValueError, RuntimeError, EOFError) as error:
            warnings.warn(f"ignoring a gain map that cannot be decoded: {error}", stacklevel=2)
            return None
        # pillow_heif does not expose the XMP of an auxiliary image.
        return _build_apple_gain_map(codes, file_data, exif)
    return None


def _build_apple_gain_map(codes: Array, xmp: bytes, exif: Image.Exif) -> GainMap | None:
    """Follow Apple's article "Applying Apple HDR effect to your photos"."""
    match = _APPLE_HEADROOM_PATTERN.search(xmp)
    headroom = float(match[1]) if match else _compute_apple_headroom(exif)
    if headroom <= 1:
        return None
    # The codes have the transfer function of BT.709.
    fraction = np.where(_RAMP < 0.081, _RAMP / 4.5, ((_RAMP + 0.099) / 1.099) ** (1 / 0.45))
    return GainMap(codes, 1 + (min(headroom, _MAX_GAIN) - 1) * fraction)


def _compute_apple_headroom(exif: Image.Exif) -> float:
    """Return the largest gain according to the maker note, or 1 if that does not define it."""
    note = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.MakerNote)
    if not isinstance(note, bytes) or not note.startswith(_APPLE_NOTE_SIGNATURE):
        return 1.0
    values = {}
    try:
        (entry_count,) = struct.unpack_from(">H", note, _APPLE_NOTE_HEADER_SIZE)
        for index in range(entry_count):
            entry_offset = _APPLE_NOTE_HEADER_SIZE + 2 + 12 * index
            tag, offset = struct.unpack_from(">H6xI", note, entry_offset)
            if tag in (_APPLE_HEADROOM_TAG, _APPLE_GAIN_TAG):
                numerator, denominator = struct.unpack_from(">2i", note, offset)
                values[tag] = numerator / denominator
        is_low, gain = values[_APPLE_HEADROOM_TAG] < 1, max(values.get(_APPLE_GAIN_TAG, 0), 0)
    except (struct.error, ZeroDivisionError, KeyError):
        return 1.0
    if gain <= 0.01:
        stops = 1.8 - 20 * gain if is_low else 3 - 70 * gain
    else:
        stops = 1.601 - 0.101 * gain if is_low else 2.303 - 0.303 * gain
    return float(2**stops)
