"""PGM and PPM. Pillow would keep only 8 bits of colour, and rescales in a Python loop."""

import re
from collections.abc import Iterator

import numpy as np
from PIL import ImageFile

from isp.io.colour_tags import ColourTags
from isp.io.formats.page import Page, Pages, scale_to_dtype_range
from isp.io.formats.pillow import read_pillow_pages
from isp.utils.types import Array
from isp.utils.validation import check_image_size

_SEPARATOR = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"\s*+P([2356])%b(\d+)%b(\d+)%b(\d+)(?:#[^\r\n]*+)?\s" % (3 * (_SEPARATOR,)))
_COMMENT = re.compile(rb"#[^\r\n]*")


def read_netpbm_pages(image: ImageFile.ImageFile, data: bytes) -> Pages:
    """Return the images of the Netpbm file `data`, opened as `image`."""
    rasters = list(iterate_rasters(data))
    if not rasters:  # A bitmap or a float map.
        return read_pillow_pages(image)

    def decode_page(index: int) -> Page:
        samples, max_value = rasters[index]
        return Page(scale_to_dtype_range(samples, max_value), ColourTags())

    return Pages(len(rasters), decode_page)


def iterate_rasters(data: bytes) -> Iterator[tuple[Array, int]]:
    """Yield the unscaled samples (H, W, 1 or 3) and the maximum value of each PGM or PPM image."""
    offset = 0
    while header := _HEADER.match(data, offset):
        max_value = int(header[4])
        if not 0 < max_value < 2**16:
            raise ValueError(f"the declared maximum value is {max_value}, expected 1 to 65535")
        samples, offset = _read_samples(data, header)
        if samples.max() > max_value:
            raise ValueError(f"the sample {samples.max()} exceeds the declared maximum {max_value}")
        yield samples.astype(np.uint8 if max_value < 256 else np.uint16), max_value


def _read_samples(data: bytes, header: re.Match[bytes]) -> tuple[Array, int]:
    """Return the unscaled samples (H, W, 1 or 3) after `header`, and the offset of their end."""
    format_number, width, height, max_value = map(int, header.groups())
    check_image_size(height, width)
    shape = (height, width, 3 if format_number in (3, 6) else 1)
    sample_count = height * width * shape[2]
    samples: Array
    if format_number in (2, 3):
        samples = np.array(
            _COMMENT.sub(b"", data[header.end() :]).split()[:sample_count], np.uint32
        )
        end = len(data)
    else:
        dtype = np.dtype("u1" if max_value < 256 else ">u2")
        available_count = min(sample_count, (len(data) - header.end()) // dtype.itemsize)
        samples = np.frombuffer(data, dtype, available_count, header.end())
        end = header.end() + samples.nbytes
    if len(samples) < sample_count:
        raise ValueError(f"the file is truncated: it has {len(samples)} of {sample_count} samples")
    return samples.reshape(shape), end
