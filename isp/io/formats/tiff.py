"""sRGB images in a TIFF container."""

import struct
from typing import BinaryIO, cast

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from isp.core.image import check_range
from isp.io.colour_tags import ColourTags
from isp.io.formats.page import Page, Pages, has_adobe_rgb_mark, scale_to_dtype_range
from isp.io.tiff import list_image_pages, read_samples
from isp.utils.types import Array


def read_tiff_pages(tiff: TiffFile) -> Pages:
    """Return the full-resolution images of an open TIFF file."""
    pages = list_image_pages(tiff)
    return Pages(len(pages), lambda index: _decode_page(pages[index]))


def _decode_page(page: TiffPage) -> Page:
    photometric = page.photometric
    is_jpeg_ycbcr = photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if photometric > PHOTOMETRIC.SEPARATED and not is_jpeg_ycbcr:
        raise ValueError(f"the colour model {PHOTOMETRIC(photometric).name} is not supported")
    pixels = _read_pixels(page)
    if photometric == PHOTOMETRIC.MINISWHITE:
        pixels = 1 - pixels if pixels.dtype.kind == "f" else ~pixels
    tags = ColourTags(page.iccprofile, is_adobe_rgb=_has_adobe_rgb_mark(page))
    orientation = page.tags.valueof("Orientation", 1)
    is_cmyk = photometric == PHOTOMETRIC.SEPARATED
    return Page(pixels, tags, orientation, is_cmyk, lambda: _read_exif(page))


def _read_pixels(page: TiffPage) -> Array:
    """Return channels-last uint8, uint16 or float samples, with any palette applied."""
    pixels = read_samples(page)
    is_planar = page.axes.startswith("S")
    if is_planar:
        pixels = np.moveaxis(pixels, 0, -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        # Writers scale 8-bit palettes by 256 or by 257; the high byte is correct for both.
        palette = (page.colormap.T >> 8).astype(np.uint8)
        pixels = palette[np.atleast_3d(pixels)[..., 0]]
    elif pixels.dtype.kind in "bu" and page.bitspersample <= 16:
        pixels = scale_to_dtype_range(pixels, 2**page.bitspersample - 1)
    elif pixels.dtype.kind == "f":
        check_range(pixels, "export the image with 8 or 16 bits")
    else:
        raise ValueError(f"{pixels.dtype} pixels are not supported; export with 8 or 16 bits")
    return pixels


def _has_adobe_rgb_mark(page: TiffPage) -> bool:
    return not page.iccprofile and has_adobe_rgb_mark(_read_exif(page))


def _read_exif(page: TiffPage) -> Image.Exif:
    exif = Image.Exif()  # tifffile does not read the Interoperability IFD.
    if "ExifTag" not in page.tags and "Make" not in page.tags:
        return exif
    page.parent.filehandle.seek(0)
    try:
        exif.load_from_fp(cast(BinaryIO, page.parent.filehandle))
    except (SyntaxError, struct.error):  # The latter for BigTIFF.
        return Image.Exif()
    return exif
