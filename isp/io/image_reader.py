"""Decoding images to upright sRGB arrays (H, W, 1 or 3), keeping their bit depth."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
import torch
from PIL import Image, ImageFile, UnidentifiedImageError

from isp.core.metering import compute_scene_scale
from isp.core.shot import NEUTRAL, UPRIGHT_TRANSFORMS, Shot
from isp.io.colour_tags import ColourTags, convert_to_srgb
from isp.io.display_light import LightDecoder, create_light_decoder
from isp.io.extensions import CAMERA_SUFFIXES
from isp.io.formats.gain_map import GainMap
from isp.io.formats.heif import is_heic, read_avif_pages, read_heic_pages
from isp.io.formats.jpeg_2000 import read_jpeg_2000_pages
from isp.io.formats.jpeg_xl import is_jpeg_xl, read_jpeg_xl_pages
from isp.io.formats.netpbm import read_netpbm_pages
from isp.io.formats.page import Page, Pages, read_exif_shot
from isp.io.formats.pillow import decode_pil_image, read_pillow_pages
from isp.io.formats.png import read_png_pages
from isp.io.formats.scene import decode_scene, is_scene_file
from isp.io.formats.tiff import read_tiff_pages
from isp.io.image_encoding import Encoding
from isp.io.tiff import is_tiff, list_pages
from isp.utils.filesystem import open_input
from isp.utils.types import Array, FilePath
from isp.utils.validation import check_image_size

# The key of the text chunk in which a RAW PNG stores its camera and shot.
PNG_METADATA_KEY = "reverse-isp"

_RAW_FILE_MESSAGE = "this is a RAW file, not an sRGB image; read it with read_raw or raw2rgb"
_PILLOW_LIMIT_LOCK = threading.Lock()
# By Pillow's name: the formats that it identifies, but would decode with a loss of data.
_PAGE_READERS = {
    "AVIF": read_avif_pages,
    "JPEG2000": read_jpeg_2000_pages,
    "PNG": read_png_pages,
    "PPM": read_netpbm_pages,
}


def decode_image(path: FilePath) -> Array:
    """Read an image file as uint8, uint16 or, from some TIFF and JPEG XL files, floats.

    Raises:
        ValueError: If the file has several pages, and designates none as its primary image.
    """
    with _open_pages(path) as pages:
        return _to_upright_srgb(_decode_primary_page(pages, path))


def decode_source(source: FilePath | Image.Image) -> tuple[Array, Encoding, Shot]:
    """Like `decode_image`, but keep the light outside sRGB, and expose a scene-linear file.

    Returns:
        The upright pixels (H, W, 1 or 3), their encoding, and the fields of the shot in EXIF.
    """
    if not isinstance(source, str | os.PathLike):
        return _convert_source_page(_decode_pil_input(source))
    with open_input(source) as file:
        if is_scene_file(file):
            light = decode_scene(file.read())
            light *= compute_scene_scale(torch.from_numpy(light).movedim(-1, 0)).item()
            return light, Encoding.SCENE, NEUTRAL
        with _read_pages(file, source) as pages:
            return _convert_source_page(_decode_primary_page(pages, source))


def read_scene(path: FilePath) -> Array:
    """Read an EXR or a Radiance file as linear float32 (H, W, 3), at the scale that it stores."""
    with open_input(path) as file:
        if not is_scene_file(file):
            raise ValueError("not an OpenEXR or a Radiance file; convert photographs with rgb2raw")
        return decode_scene(file.read())


def create_upright_decoder(
    tags: ColourTags, gain_map: GainMap | None, orientation: int
) -> LightDecoder | None:
    """Like `create_light_decoder`, for a `gain_map` to which `orientation` is not yet applied."""
    if gain_map is not None:
        gain_map = gain_map._replace(codes=apply_orientation(gain_map.codes, orientation))
    return create_light_decoder(tags, gain_map)


def decode_pages(path: FilePath) -> Iterator[Array]:
    """Yield each page or animation frame of an image file, as `decode_image` returns an image."""
    with _open_pages(path) as pages:
        for index in range(pages.page_count):
            yield _to_upright_srgb(pages.decode_page(index))


def count_pages(path: FilePath) -> int:
    """Return the number of pages or animation frames of an image file."""
    with _open_pages(path) as pages:
        return pages.page_count


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """Read an image's header, enforcing `check_image_size` instead of Pillow's lower size limit."""
    try:
        with disable_pillow_limit():
            image = Image.open(file)
    except UnidentifiedImageError:
        raise ValueError(
            "not a JPEG, PNG, TIFF, WebP, HEIC, AVIF, JPEG XL or other supported image, or the "
            "file is damaged or truncated"
        ) from None
    check_image_size(image.height, image.width)
    return image


def convert_pil_image(image: Image.Image) -> Array:
    """Return a PIL image's pixels, with its orientation and colour tags applied."""
    return _to_upright_srgb(_decode_pil_input(image))


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF orientation to (H, W, C). Codes outside 1 to 8 leave `pixels` unchanged."""
    is_transposed, flip_axes = UPRIGHT_TRANSFORMS.get(orientation, UPRIGHT_TRANSFORMS[1])
    if is_transposed:
        pixels = pixels.swapaxes(0, 1)
    # `flip_axes` is for channels-first tensors, whose axes -2 and -1 are 0 and 1 here.
    return np.flip(pixels, tuple(axis + 2 for axis in flip_axes))


def _decode_pil_input(image: Image.Image) -> Page:
    if not isinstance(image, Image.Image):
        raise TypeError(
            f"expected a path, a PIL image, an array or a tensor; got {type(image).__name__}"
        )
    return decode_pil_image(image)


def _decode_primary_page(pages: Pages, path: FilePath) -> Page:
    if pages.page_count > 1:
        message = f"the file has {pages.page_count} pages or frames; read all with read_frames"
        if pages.primary_index is None:
            raise ValueError(f"{message}, or save each as a file")
        warnings.warn(f"{path}: {message}. Only its primary image is read", stacklevel=3)
    return pages.decode_page(pages.primary_index or 0)


def _convert_source_page(page: Page) -> tuple[Array, Encoding, Shot]:
    shot = read_exif_shot(page.read_exif())
    is_rgb = not page.is_cmyk and np.atleast_3d(page.pixels).shape[2] >= 3
    if is_rgb and (
        decoder := create_upright_decoder(page.tags, page.read_gain_map(), page.orientation)
    ):
        codes = apply_orientation(page.pixels[..., :3], page.orientation)
        return decoder.decode_region(codes, (0, 0), codes.shape[:2]), decoder.encoding, shot
    return _to_upright_srgb(page), Encoding.SRGB, shot


@contextmanager
def _open_pages(path: FilePath) -> Iterator[Pages]:
    with open_input(path) as file, _read_pages(file, path) as pages:
        yield pages


@contextmanager
def _read_pages(file: BinaryIO, path: FilePath) -> Iterator[Pages]:
    """Select a decoder by the file's signature."""
    if Path(path).suffix.lower() in CAMERA_SUFFIXES:
        raise ValueError(_RAW_FILE_MESSAGE)
    if is_tiff(file):
        with tifffile.TiffFile(file) as tiff:
            if list_pages(tiff)[0].is_dng:
                raise ValueError(_RAW_FILE_MESSAGE)
            yield read_tiff_pages(tiff)
    elif is_jpeg_xl(file):
        yield read_jpeg_xl_pages(file.read())
    elif is_scene_file(file):
        raise ValueError("this is a scene-linear file, not an sRGB image; use linear2raw")
    elif is_heic(file):
        yield read_heic_pages(file)
    else:
        image = open_image(file)
        if PNG_METADATA_KEY in image.info:
            raise ValueError(_RAW_FILE_MESSAGE)
        if read_pages := _PAGE_READERS.get(image.format or ""):
            file.seek(0)
            yield read_pages(image, file.read())
        else:
            yield read_pillow_pages(image)


def _to_upright_srgb(page: Page) -> Array:
    """Drop any alpha channel, then apply the colour tags and the orientation."""
    pixels = np.atleast_3d(page.pixels)
    if page.is_cmyk:
        colour_count = 4
    elif pixels.shape[2] >= 3:
        colour_count = 3
    else:
        colour_count = 1
    srgb = convert_to_srgb(pixels[..., :colour_count], page.tags)
    return apply_orientation(srgb, page.orientation)


@contextmanager
def disable_pillow_limit() -> Iterator[None]:
    """Suspend Pillow's limit on the pixel count, which is lower than `check_image_size`."""
    with _PILLOW_LIMIT_LOCK:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit
