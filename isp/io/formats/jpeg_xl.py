"""JPEG XL."""

import struct
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from imagecodecs import JPEGXL
from PIL import Image

from isp.core.image import check_range
from isp.io.colour_tags import UNSPECIFIED, ColourTags
from isp.io.formats.page import Page, Pages, build_codec_tags, parse_exif, scale_to_dtype_range
from isp.utils.validation import check_image_size

_CONTAINER_SIGNATURE = b"\0\0\0\x0cJXL \r\n\x87\n"
_CODESTREAM_SIGNATURE = b"\xff\x0a"
_MAX_LOSSY_OVERSHOOT = 1.5  # Lossy floats exceed 1 at edges; larger values are HDR.


def is_jpeg_xl(file: BinaryIO) -> bool:
    """Return whether `file` starts with a JPEG XL signature, and rewind it."""
    signature = file.read(len(_CONTAINER_SIGNATURE))
    file.seek(0)
    return signature.startswith((_CONTAINER_SIGNATURE, _CODESTREAM_SIGNATURE))


def read_jpeg_xl_size(data: bytes) -> tuple[int, int]:
    """Return the upright height and width of the JPEG XL file `data`."""
    info = imagecodecs.jpegxl_info(data, planar=False)
    height, width, *_ = info["shape"][1:] if info["frames"] > 1 else info["shape"]
    return height, width


def read_jpeg_xl_pages(data: bytes) -> Pages:
    """Return the frames of the JPEG XL file `data`. libjxl applies their orientation."""
    info = imagecodecs.jpegxl_info(data, planar=False)
    check_image_size(*read_jpeg_xl_size(data))
    if JPEGXL.CHANNEL.BLACK in info["extrachannels"]:
        raise ValueError("CMYK JPEG XL is not supported; export the image as RGB")
    exif = parse_exif(_find_exif(data))
    tags = _read_colour_tags(info, exif)
    colour_count = 1 if info["colorspace"] == JPEGXL.COLOR_SPACE.GRAY else 3

    def decode_page(index: int) -> Page:
        pixels = imagecodecs.jpegxl_decode(data, index, planar=False)
        pixels = np.atleast_3d(pixels)[..., :colour_count]
        if pixels.dtype.kind != "f":
            pixels = scale_to_dtype_range(pixels, 2 ** info["bitspersample"] - 1)
            return Page(pixels, tags, read_exif=lambda: exif)
        if info["xyb"] and pixels.max() <= _MAX_LOSSY_OVERSHOOT:
            pixels = pixels.clip(0, 1)
        check_range(pixels, "HDR images are not supported; export as SDR")
        return Page(pixels.astype(np.float32), tags, read_exif=lambda: exif)

    return Pages(info["frames"], decode_page)


def _read_colour_tags(info: dict[str, Any], exif: Image.Exif) -> ColourTags:
    is_srgb = (
        info["primaries"] in (JPEGXL.PRIMARIES.SRGB, None)
        and info["transfer"] == JPEGXL.TRANSFER_FUNCTION.SRGB
        and info["whitepoint"] == JPEGXL.WHITE_POINT.D65
    )
    if is_srgb:
        return build_codec_tags(None, None, exif)
    # libjxl describes every encoding with a profile. Its transfer codes are CICP's.
    return ColourTags(info["iccprofile"], (UNSPECIFIED, info["transfer"] or UNSPECIFIED))


def _find_exif(data: bytes) -> bytes | None:
    """Return the TIFF structure in a container's Exif box, which may be compressed with Brotli."""
    offset = 0
    while data.startswith(_CONTAINER_SIGNATURE) and offset + 16 <= len(data):
        size, name = struct.unpack_from(">I4s", data, offset)
        start = offset + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        offset = max(offset + size, start) if size else len(data)
        if name == b"Exif":
            payload = data[start:offset]
        elif name == b"brob" and data.startswith(b"Exif", start):
            try:
                payload = bytes(imagecodecs.brotli_decode(data[start + 4 : offset]))
            except imagecodecs.BrotliError:
                return None
        else:
            continue
        return payload[4 + int.from_bytes(payload[:4]) :]
    return None
