"""The HEIF container, with HEVC (HEIC) or AV1 (AVIF) images of 8 to 12 bits."""

from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ImageFile

from isp.io.formats.gain_map import read_heic_gain_map
from isp.io.formats.page import (
    Page,
    Pages,
    build_codec_tags,
    get_orientation,
    parse_exif,
    scale_to_dtype_range,
)
from isp.utils.validation import check_image_size


def is_heic(file: BinaryIO) -> bool:
    """Return whether `file` is HEIF but not AVIF, for which libheif has no decoder; rewind it."""
    header = file.read(256)
    file.seek(0)
    file_type_box = header[: int.from_bytes(header[:4])]
    brands = {file_type_box[offset : offset + 4] for offset in range(8, len(file_type_box), 4)}
    return not brands & {b"avif", b"avis"} and pillow_heif.is_supported(file)


def read_heic_pages(file: BinaryIO) -> Pages:
    """Return the top-level images of a HEIC file."""
    data = file.read()
    heif = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)

    def decode_page(index: int) -> Page:
        image = heif[index]
        check_image_size(image.size[1], image.size[0])
        info: dict[str, Any] = image.info
        nclx = info.get("nclx_profile")
        code_points = (nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None
        exif = parse_exif(info.get("exif"))
        try:
            pixels = np.array(image)
        except ValueError as error:
            raise ValueError(f"the file is damaged or truncated: {str(error).strip()}") from error
        # libheif applies the rotation, so the EXIF orientation must not be applied again.
        return Page(
            scale_to_dtype_range(pixels, 2 ** info["bit_depth"] - 1),
            build_codec_tags(info.get("icc_profile"), code_points, exif),
            read_exif=lambda: exif,
            read_gain_map=lambda: read_heic_gain_map(image, data, exif),
        )

    return Pages(len(heif), decode_page, heif.primary_index)


def read_avif_pages(image: ImageFile.ImageFile, data: bytes) -> Pages:
    """Return the frames of the AVIF file `data`, opened as `image`."""
    info = imagecodecs.avif_info(data)
    # Pillow keeps only 8 bits and no CICP, but it presents the container's rotation as EXIF.
    exif = image.getexif()
    tags = build_codec_tags(info["iccprofile"], (info["primaries"], info["transfer"]), exif)

    def decode_page(index: int) -> Page:
        pixels = imagecodecs.avif_decode(data, index)
        pixels = scale_to_dtype_range(pixels, 2 ** info["bitspersample"] - 1)
        return Page(pixels, tags, get_orientation(exif), read_exif=lambda: exif)

    return Pages(info["frames"], decode_page)
