"""JPEG, WebP, GIF, BMP and the other formats whose pixels Pillow decodes at their full depth."""

from typing import IO

import numpy as np
from PIL import Image, ImageFile

from isp.io.colour_tags import SRGB_CODE_POINTS, ColourTags
from isp.io.formats.gain_map import GainMap, read_jpeg_gain_map
from isp.io.formats.page import Page, Pages, get_orientation, has_adobe_rgb_mark
from isp.utils.validation import check_image_size

_MP_ENTRY_TAG = 0xB002


def read_pillow_pages(image: ImageFile.ImageFile) -> Pages:
    """Return the frames of an open image."""
    file = image.fp  # Pillow drops it after decoding.
    if image.format == "PSD":  # Its frames are the layers of the composite image.
        return Pages(1, lambda _: decode_pil_image(image))
    frame_indices = list(range(getattr(image, "n_frames", 1)))
    if image.format == "MPO":
        # The other entries of a camera's JPEG are previews, gain maps and depth maps.
        entries = image.mpinfo[_MP_ENTRY_TAG]  # type: ignore[attr-defined]
        frame_indices = [
            index
            for index, entry in enumerate(entries)
            if index == 0 or entry["Attribute"]["MPType"].startswith("Multi-Frame")
        ]

    def decode_page(index: int) -> Page:
        image.seek(frame_indices[index])
        check_image_size(image.height, image.width)
        page = decode_pil_image(image)
        return page._replace(read_gain_map=lambda: read_pil_gain_map(image, file))

    return Pages(len(frame_indices), decode_page, 0 if image.format == "MPO" else None)


def read_pil_gain_map(image: Image.Image, file: IO[bytes] | None) -> GainMap | None:
    """Return the gain map of `file`, opened as `image`, if it is a JPEG with several images."""
    if file is None or "mp" not in image.info:
        return None
    file.seek(0)
    return read_jpeg_gain_map(file.read(), image.getexif())


def decode_pil_image(image: Image.Image) -> Page:
    """Return the current frame of a PIL image."""
    image.load()  # For TIFF, this applies the orientation and removes its tag.
    exif = image.getexif()
    tags = read_pil_colour_tags(image, exif)
    if image.mode == "I" and image.format != "PPM":  # Pillow scales a deep PGM to 16 bits.
        raise ValueError("32-bit integer pixels have no standard range; convert them to 16 bits")
    if image.mode.startswith("I"):
        pixels = np.asarray(image).astype(np.uint16)
        return Page(pixels, tags, get_orientation(exif), read_exif=lambda: exif)
    if image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK", "F"):
        image = image.convert("L" if image.mode == "1" else "RGBA")
    return Page(np.asarray(image), tags, get_orientation(exif), image.mode == "CMYK", lambda: exif)


def read_pil_colour_tags(image: Image.Image, exif: Image.Exif) -> ColourTags:
    """Return the colour tags that Pillow has parsed, which are all but CICP."""
    is_png = image.format in ("PNG", None)  # A converted copy has no format.
    return ColourTags(
        icc_profile=image.info.get("icc_profile"),
        code_points=SRGB_CODE_POINTS if "srgb" in image.info else None,
        gamma=image.info.get("gamma") if is_png else None,
        chromaticities=image.info.get("chromaticity", ()),
        is_adobe_rgb=has_adobe_rgb_mark(exif),
    )
