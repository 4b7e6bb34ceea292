"""Headerless sensor buffers: rows of plain or MIPI CSI-2 packed counts, with optional padding."""

import math
import os
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike

from isp.core import cfa
from isp.utils.types import Array, Size
from isp.utils.validation import check_choice, check_image_size

PACKING_BITS = {"raw10": 10, "raw12": 12, "raw14": 14}
DEFAULT_DTYPE = "<u2"


@dataclass(frozen=True)
class DumpLayout:
    """The position and encoding of the counts in a buffer. `read_raw` describes the fields."""

    size: Size
    dtype: np.dtype[Any]
    offset: int = 0
    packing: str | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        check_image_size(*self.size)
        cfa.check_mosaic_size(*self.size)
        if self.packing is not None:
            check_choice("packing", self.packing, PACKING_BITS)
        if self.dtype.kind not in "uif":
            raise ValueError(f"dtype must be an integer or a float type, got {self.dtype}")
        if self.offset < 0:
            raise ValueError(f"offset must not be negative, got {self.offset}")
        if self.stride is not None and self.stride < self.row_bytes:
            raise ValueError(
                f"a row of {self.size[1]} pixels with {self._format_encoding()} has "
                f"{self.row_bytes} bytes, more than stride={self.stride}; the stride is in bytes"
            )

    @classmethod
    def from_arguments(
        cls,
        size: Size | None,
        dtype: DTypeLike,
        offset: int,
        packing: str | None,
        stride: int | None,
    ) -> Self | None:
        """Validate the arguments of `read_raw`, and return None if `size` is None."""
        if size is None:
            if packing is not None or stride is not None:
                raise ValueError("packing and stride require size, the height and width in pixels")
            return None
        try:
            element_type = np.dtype(dtype)
        except TypeError:
            raise ValueError(f"dtype must be a NumPy type such as '>u2', got {dtype!r}") from None
        height, width = map(int, size)
        return cls((height, width), element_type, offset, packing, stride)

    @property
    def row_bytes(self) -> int:
        """The length of a row without its padding."""
        return self._compute_row_bytes(self.packing)

    def has_length(self, byte_count: int) -> bool:
        """Return whether a buffer has this length. Android omits the padding of the last row."""
        stride = self.stride or self.row_bytes
        last_row_bytes = byte_count - self.offset - (self.size[0] - 1) * stride
        return last_row_bytes in (stride, self.row_bytes)

    def read_file(self, file: BinaryIO) -> Array:
        """Return the counts (H, W) of a whole file."""
        self._check_length(file.seek(0, os.SEEK_END), "file")
        file.seek(0)
        return self._decode_bytes(file.read())

    def decode_buffer(self, array: Array) -> Array:
        """Return the counts (H, W) of a flat array, or of one with a row for each image row.

        uint8 elements are bytes, and other elements are counts.
        """
        stride = self.stride
        if array.ndim == 2:
            if len(array) != self.size[0]:
                raise ValueError(f"size={self.size} does not match the array's shape {array.shape}")
            stride = stride or array[0].nbytes
        dtype = self.dtype if array.dtype == np.uint8 else array.dtype
        layout = DumpLayout(self.size, dtype, self.offset, self.packing, stride)
        layout._check_length(array.nbytes, "array")
        return layout._decode_bytes(array.tobytes())

    def _decode_bytes(self, buffer: bytes) -> Array:
        height, width = self.size
        strides = (self.stride or self.row_bytes, 1)
        rows = np.ndarray((height, self.row_bytes), np.uint8, buffer, self.offset, strides)
        if self.packing is None:
            return rows.view(self.dtype)
        return _unpack_mipi(rows, PACKING_BITS[self.packing])[:, :width]

    def _compute_row_bytes(self, packing: str | None) -> int:
        width = self.size[1]
        if packing is None:
            return width * self.dtype.itemsize
        pixel_count, byte_count = _get_group_size(PACKING_BITS[packing])
        return math.ceil(width / pixel_count) * byte_count

    def _format_encoding(self) -> str:
        return f"packing={self.packing!r}" if self.packing else f"dtype={self.dtype.name}"

    def _check_length(self, byte_count: int, source_kind: str) -> None:
        if self.has_length(byte_count):
            return
        stride = self.stride or self.row_bytes
        raise ValueError(
            f"size={self.size}, {self._format_encoding()}, stride={stride} and "
            f"offset={self.offset} require {self.offset + self.size[0] * stride} bytes, but the "
            f"{source_kind} has {byte_count}{self._suggest_arguments(byte_count)}"
        )

    def _suggest_arguments(self, byte_count: int) -> str:
        """Name the layout that has `byte_count` bytes. The length alone cannot prove it right."""
        stride, remainder = divmod(byte_count - self.offset, self.size[0])
        if remainder:
            return ""
        for packing in PACKING_BITS:
            if stride == self._compute_row_bytes(packing):
                return f"; packing={packing!r} has that length"
        if stride >= self.row_bytes:
            return f"; if the rows are padded, specify stride={stride}"
        if stride == self.size[1]:
            return "; dtype='uint8' has that length"
        if stride > self._compute_row_bytes("raw10"):
            return f"; if the rows are packed and padded, specify packing and stride={stride}"
        return ""


def _get_group_size(bit_count: int) -> tuple[int, int]:
    """Return the number of pixels and of bytes in the shortest run that fills whole bytes."""
    group_bits = math.lcm(bit_count, 8)
    return group_bits // bit_count, group_bits // 8


def _unpack_mipi(rows: Array, bit_count: int) -> Array:
    """Unpack bytes (H, n) to uint16 counts.

    A group has a byte with the 8 high bits of each pixel, and then a little-endian integer with the
    remaining bits of all of them, the first pixel's lowest.
    """
    pixel_count, byte_count = _get_group_size(bit_count)
    low_bit_count = bit_count - 8
    groups = rows.reshape(len(rows), -1, byte_count)
    low_bits = np.zeros(groups.shape[:2], np.uint32)
    for index in range(byte_count - pixel_count):
        low_bits |= groups[..., pixel_count + index].astype(np.uint32) << (8 * index)
    counts = groups[..., :pixel_count].astype(np.uint16) << low_bit_count
    for index in range(pixel_count):
        counts[..., index] |= (low_bits >> (low_bit_count * index)) & (2**low_bit_count - 1)
    return counts.reshape(len(rows), -1)
