"""Images of which only the requested windows are read."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from isp.core.image import Pixels
from isp.core.shot import NEUTRAL
from isp.io.image_encoding import Encoding, SourceImage, extract_srgb_part
from isp.io.image_input import ImageLike, as_source
from isp.predictor import sample_thumbnail
from isp.utils.types import Array, FilePath, Size

type Region = tuple[int, int, Array]  # The top row, the left column, and an output (h, w, 3).


class LazyImage(ABC):
    """An upright image whose size and dtype are known before its pixels are read.

    Attributes:
        path: The image file, for error messages.
        shape: (3, H, W).
        dtype: uint8, uint16 or a float type.
        resident_bytes: The memory that this object holds.
        encoding: The meaning of the pixels.
    """

    encoding = Encoding.SRGB

    def __init__(
        self, path: FilePath, size: Size, dtype: np.dtype[Any], resident_bytes: int
    ) -> None:
        self.path = path
        self.shape = (3, *size)
        self.dtype = dtype
        self.resident_bytes = resident_bytes

    @abstractmethod
    def read_pixels(self) -> Array:
        """Return the whole image (3, H, W)."""

    def read_thumbnail(self) -> Pixels:
        """Return the `sample_thumbnail` of the image, from which a camera predicts its shot."""
        srgb = extract_srgb_part(self.read_pixels(), self.encoding)
        return sample_thumbnail(srgb, False, NEUTRAL)

    def read_windows(self, corners: Sequence[Sequence[int]], output: Array) -> None:
        """Fill `output` (n, h, w, 3) with the windows that start at the n `corners` (top, left).

        A window may extend beyond the image. Edge pixels fill that part.
        """
        _, height, width = self.shape
        regions, partial_windows = [], []
        for (top, left), window in zip(corners, output, strict=True):
            rows = slice(max(-top, 0), height - top)
            columns = slice(max(-left, 0), width - left)
            inside = window[rows, columns]
            regions.append((max(top, 0), max(left, 0), inside))
            if inside.size < window.size:
                partial_windows.append((window, rows, columns))
        self._read_regions(regions)
        for window, rows, columns in partial_windows:
            _replicate_edges(window[rows].swapaxes(0, 1), columns)
            _replicate_edges(window, rows)

    def _read_regions(self, regions: list[Region]) -> None:
        """Fill regions that lie inside the image."""
        copy_regions(self.read_pixels(), (0, 0), regions)


class DecodedImage(LazyImage):
    """A whole image in memory: the file `path`, unless its `pixels` (3, H, W) are given."""

    def __init__(
        self, path: FilePath, pixels: Array | None = None, encoding: Encoding = Encoding.SRGB
    ) -> None:
        source = as_source(path) if pixels is None else SourceImage(pixels, encoding)
        self._pixels, self.encoding = np.asarray(source.pixels), source.encoding
        _, height, width = self._pixels.shape
        super().__init__(path, (height, width), self._pixels.dtype, self._pixels.nbytes)

    def read_pixels(self) -> Array:
        return self._pixels


def open_lazy_image(path: FilePath) -> LazyImage:
    """Open an image file, and defer decoding if its codec can decode a part."""
    from isp.io.image_jpeg import open_jpeg_image  # Pillow is slow to import.

    return open_jpeg_image(path) or DecodedImage(path)


def open_source(image: ImageLike | LazyImage) -> Pixels | LazyImage:
    """Return a `LazyImage` for a file or for light outside sRGB, or else pixels; without EXIF."""
    if isinstance(image, LazyImage):
        return image
    if isinstance(image, str | os.PathLike):
        return open_lazy_image(image)
    pixels, encoding, _ = as_source(image)
    if encoding is Encoding.SRGB:
        return pixels
    return DecodedImage("PIL image", np.asarray(pixels), encoding)


def load_region(image: Pixels | LazyImage, size: Size | None = None) -> Pixels | LazyImage:
    """Return the top left `size` of an image, or all of it, in memory: as pixels if it is sRGB."""
    pixels = image.read_pixels() if isinstance(image, LazyImage) else image
    if size is not None:
        pixels = pixels[..., : size[0], : size[1]]
    if isinstance(image, LazyImage) and image.encoding is not Encoding.SRGB:
        return DecodedImage(image.path, np.asarray(pixels), image.encoding)
    return pixels


def copy_regions(pixels: Array, origin: Size, regions: list[Region]) -> None:
    """Fill `regions` from `pixels` (3, h, w), a part of their image that starts at `origin`."""
    for top, left, output in regions:
        part = pixels[:, top - origin[0] :, left - origin[1] :].transpose(1, 2, 0)
        output[...] = part[: output.shape[0], : output.shape[1]]


def _replicate_edges(values: Array, inside: slice) -> None:
    """Repeat the first and the last item of `values[inside]` to the ends of the first axis."""
    values[: inside.start] = values[inside.start]
    if inside.stop < len(values):
        values[inside.stop :] = values[inside.stop - 1]
