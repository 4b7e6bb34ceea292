"""JPEG 2000. Pillow would keep only 8 bits of colour, and ignore the ICC profile."""

import imagecodecs
from PIL import ImageFile

from isp.io.colour_tags import ColourTags
from isp.io.formats.page import Page, Pages, scale_to_dtype_range
from isp.io.formats.pillow import decode_pil_image


def read_jpeg_2000_pages(image: ImageFile.ImageFile, data: bytes) -> Pages:
    """Return the image of the JPEG 2000 file `data`, opened as `image`."""

    def decode_page(_: int) -> Page:
        try:
            info = imagecodecs.jpeg2k_info(data)
        except NotImplementedError:  # Pillow supports more layouts of components.
            return decode_pil_image(image)
        tags = ColourTags(info["iccprofile"])
        if not 8 < info["bitspersample"] <= 16 or info["dtype"].kind != "u":
            return decode_pil_image(image)._replace(tags=tags)
        pixels = imagecodecs.jpeg2k_decode(data, planar=False, applyicc=False)
        pixels = scale_to_dtype_range(pixels, 2 ** info["bitspersample"] - 1)
        return Page(pixels, tags, is_cmyk=image.mode == "CMYK")

    return Pages(1, decode_page)
