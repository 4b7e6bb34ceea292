"""PNG. Pillow would keep only 8 bits of colour, ignore cICP, and pad missing rows."""

import re
import struct
from collections.abc import Iterator
from itertools import takewhile

import imagecodecs
import numpy as np
from PIL import Image, ImageFile

from isp.io.colour_tags import UNSPECIFIED
from isp.io.formats.page import Page, Pages, get_orientation
from isp.io.formats.pillow import read_pil_colour_tags, read_pillow_pages
from isp.utils.types import Array

_SIGNATURE_BYTES = 8
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_EXIF_CHUNK = re.compile(rb"eXIf|[tzi][ET]Xt(Raw profile type exif|XML:com.adobe.xmp)")


def read_png_pages(image: ImageFile.ImageFile, data: bytes) -> Pages:
    """Return the image or the animation frames of the PNG file `data`, opened as `image`."""
    chunks = list(_iterate_chunks(data))
    cicp = next((bytes(chunk[8:-4]) for name, chunk in chunks if name == b"cICP"), b"")
    pages = read_pillow_pages(image)

    def decode_page(index: int) -> Page:
        page = pages.decode_page(index) if pages.page_count > 1 else _decode_still(image, chunks)
        return _apply_cicp(page, cicp)

    return Pages(pages.page_count, decode_page)


def _iterate_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name of each chunk, and all its bytes: the length, name, payload and checksum."""
    offset = _SIGNATURE_BYTES
    name = b""
    while offset + 8 <= len(data) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, offset)
        yield name, memoryview(data)[offset : offset + length + 12]
        offset += length + 12


def _decode_still(image: ImageFile.ImageFile, chunks: list[tuple[bytes, memoryview]]) -> Page:
    # libpng logs a warning for each flaw of an ancillary chunk, so it receives none.
    pixel_chunks = [chunk for name, chunk in chunks if name in _PIXEL_CHUNKS]
    try:
        pixels = imagecodecs.png_decode(b"".join([b"\x89PNG\r\n\x1a\n", *pixel_chunks]))
    except imagecodecs.PngError as error:
        raise ValueError(
            f"the file is damaged or truncated: its {image.height} declared rows cannot be "
            f"decoded: {error}"
        ) from error
    trailing_chunks = takewhile(lambda item: item[0] != b"IDAT", reversed(chunks))
    if any(_EXIF_CHUNK.match(chunk, 4) for _, chunk in trailing_chunks):
        image.load()  # Pillow parses the chunks after the pixels only when it decodes them.
    exif = Image.Image.getexif(image)  # The override for PNG would always decode them.
    tags = read_pil_colour_tags(image, exif)
    return Page(pixels, tags, get_orientation(exif), read_exif=lambda: exif)


def _apply_cicp(page: Page, cicp: bytes) -> Page:
    """Apply the payload of a cICP chunk, which in PNG takes precedence over an ICC profile."""
    if len(cicp) != 4:
        return page
    primaries, transfer, _, is_full_range = cicp
    if not is_full_range:
        page = page._replace(pixels=_expand_narrow_range(page.pixels))
    if primaries == transfer == UNSPECIFIED:
        return page
    return page._replace(
        tags=page.tags._replace(icc_profile=None, code_points=(primaries, transfer))
    )


def _expand_narrow_range(pixels: Array) -> Array:
    """Map the codes 16 to 235, times 256 for uint16, to the full range of the dtype."""
    max_value = np.iinfo(pixels.dtype).max
    codes = np.arange(max_value + 1) / ((max_value + 1) / 256)
    lut = (((codes - 16) / 219).clip(0, 1) * max_value).round().astype(pixels.dtype)
    expanded: Array = lut[pixels]
    return expanded
