"""Decoding a JPEG file only as far as the last row of a window.

Entropy-coded data has no random access, so the rows above a window must be decoded. The rows below
it are omitted by reducing the height in a copy of the frame header.
"""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from isp.core.shot import UPRIGHT_TRANSFORMS
from isp.io.extensions import CAMERA_SUFFIXES
from isp.io.formats.page import get_orientation
from isp.io.formats.pillow import read_pil_colour_tags, read_pil_gain_map, read_pillow_pages
from isp.io.image_input import as_pixels
from isp.io.image_reader import (
    apply_orientation,
    create_upright_decoder,
    disable_pillow_limit,
    open_image,
)
from isp.io.image_windows import LazyImage, Region, copy_regions
from isp.utils.filesystem import annotate_decode_errors, open_input
from isp.utils.types import Array, FilePath, Size

_SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN = 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_HEIGHT_OFFSET = 5  # From the marker of the frame header.
# By the frame header's marker, the rows below a pixel that affect it: chroma is interpolated, and
# the blocks of a progressive file may be smoothed with the two blocks on each side.
_CONTEXT_ROW_COUNTS = {0xC0: 4, 0xC1: 4, 0xC2: 96}
_MIN_LENGTH = 4  # `as_pixels` rejects an image with 3 rows as ambiguous.


class JpegImage(LazyImage):
    """A JPEG file in memory. `open_jpeg_image` creates it."""

    def __init__(self, path: FilePath, data: bytes, header_offset: int, image: Image.Image) -> None:
        self._data = data
        self._header_offset = header_offset
        self._stored_height = image.height
        self._pixels: Array | None = None
        orientation = get_orientation(image.getexif())
        transform = UPRIGHT_TRANSFORMS.get(orientation, UPRIGHT_TRANSFORMS[1])
        self._is_transposed, self._flip_axes = transform
        size = image.size if self._is_transposed else (image.height, image.width)
        super().__init__(path, size, np.dtype(np.uint8), len(data))
        self._orientation = orientation
        self._decoder = None
        if image.mode == "RGB":
            tags = read_pil_colour_tags(image, image.getexif())
            gain_map = read_pil_gain_map(image, BytesIO(data))
            self._decoder = create_upright_decoder(tags, gain_map, orientation)
            self.resident_bytes += gain_map.codes.nbytes if gain_map else 0
        if self._decoder is not None:
            self.dtype, self.encoding = np.dtype(np.float16), self._decoder.encoding

    def read_pixels(self) -> Array:
        if self._pixels is None:
            with annotate_decode_errors(self.path):
                self._pixels = self._convert_box(open_image(BytesIO(self._data)), (0, 0))
        return self._pixels

    def _read_regions(self, regions: list[Region]) -> None:
        starts = [(top, left) for top, left, _ in regions]
        stops = [(top + len(output), left + output.shape[1]) for top, left, output in regions]
        top, left = map(min, zip(*starts, strict=True))
        bottom, right = map(max, zip(*stops, strict=True))
        if self._pixels is None and bottom - top >= _MIN_LENGTH:
            with annotate_decode_errors(self.path):
                pixels = self._decode_box((top, bottom), (left, right))
            copy_regions(pixels, (top, left), regions)
        else:
            super()._read_regions(regions)

    def _decode_box(self, *ranges: tuple[int, int]) -> Array:
        """Return upright pixels (3, h, w), given the start and stop of its rows and its columns."""
        stored_ranges = [
            (self.shape[axis] - stop, self.shape[axis] - start)
            if axis in self._flip_axes
            else (start, stop)
            for axis, (start, stop) in zip((-2, -1), ranges, strict=True)
        ]
        (top, bottom), (left, right) = stored_ranges[:: -1 if self._is_transposed else 1]
        data = bytearray(self._data)
        context_row_count = _CONTEXT_ROW_COUNTS[data[self._header_offset + 1]]
        height = min(bottom + context_row_count, self._stored_height)
        struct.pack_into(">H", data, self._header_offset + _HEIGHT_OFFSET, height)
        image = open_image(BytesIO(data))
        image.decodermaxblock = len(data)  # The decoder repeats work after each block of input.
        image.load()
        with disable_pillow_limit():
            box = image.crop((left, top, right, bottom))
        return self._convert_box(box, (ranges[0][0], ranges[1][0]))

    def _convert_box(self, box: Image.Image, origin: Size) -> Array:
        """Return the pixels (3, h, w) of a stored part whose upright corner is at `origin`."""
        if self._decoder is None:
            return np.asarray(as_pixels(box))
        codes = apply_orientation(np.asarray(box), self._orientation)
        frame = (self.shape[1], self.shape[2])
        return self._decoder.decode_region(codes, origin, frame).transpose(2, 0, 1)


def open_jpeg_image(path: FilePath) -> JpegImage | None:
    """Read a file if it is a complete, Huffman-coded JPEG with one page; otherwise return None."""
    if Path(path).suffix.lower() in CAMERA_SUFFIXES or not Path(path).is_file():
        return None
    with open_input(path) as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            return None
        file.seek(0)
        data = file.read()
        header_offset = _find_frame_header(data)
        if header_offset is None:
            return None
        image = open_image(BytesIO(data))
        if read_pillow_pages(image).page_count > 1 or min(image.size) < _MIN_LENGTH:
            return None
        return JpegImage(path, data, header_offset, image)


def _find_frame_header(data: bytes) -> int | None:
    """Return the offset of a supported frame header, or None if there is none or no end marker.

    A truncated file must fail for every window, so it is left to the full decoder.
    """
    offset, header_offset = len(_SIGNATURE) - 1, None
    while offset + 4 <= len(data):
        prefix, marker, length = struct.unpack_from(">BBH", data, offset)
        if prefix != 0xFF or marker == 0xFF:
            break
        if marker == _START_OF_SCAN:
            return header_offset if data.rfind(_END_OF_IMAGE, offset) > 0 else None
        if marker in _CONTEXT_ROW_COUNTS:
            header_offset = offset
        offset += 2 + length
    return None
