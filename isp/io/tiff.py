"""The TIFF container, which holds sRGB images, DNGs and most other RAW formats."""

import math
from typing import BinaryIO

import numpy as np
from imagecodecs import bitorder_decode
from tifffile import COMPRESSION, FILLORDER, PREDICTOR, TIFF, TiffFile, TiffPage

from isp.utils.types import Array
from isp.utils.validation import MAX_PIXELS, check_image_size

MAX_SAMPLES_PER_PIXEL = 16  # Four colours, with alpha and spot channels.
_MAX_SAMPLE_COUNT = 5 * MAX_PIXELS
_PADDING_VALUE = 123  # Rare as a sample, and as the difference of adjacent samples.
_COMPRESSION_NAMES = {9: "VC-5 (GoPro)"}  # As DNG defines it.
_STREAM_COMPRESSIONS = {
    COMPRESSION[name] for name in ("LZW", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS", "LZMA", "ZSTD")
}


def is_tiff(file: BinaryIO) -> bool:
    """Return whether `file` starts with a TIFF signature, and rewind it."""
    file.seek(0)
    signature = file.read(4)
    file.seek(0)
    return signature in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def list_pages(tiff: TiffFile) -> list[TiffPage]:
    """Return the first page and its SubIFDs, where RAW files store the sensor data."""
    if not tiff.pages:
        raise ValueError("the file is truncated: its image file directory is missing")
    first = tiff.pages.first
    sub_pages = [page.aspage() for page in first.pages or ()]
    if len(sub_pages) < len(first.subifds or ()):
        raise ValueError("the file is truncated: one of its SubIFDs is missing")
    return [first, *sub_pages]


def list_image_pages(tiff: TiffFile) -> list[TiffPage]:
    """Return the top-level pages that are neither thumbnails nor masks, or else the first page."""
    check_complete(tiff)
    pages = (page.aspage() for page in tiff.pages)
    image_pages = [page for page in pages if page.shape and not (page.is_reduced or page.is_mask)]
    return image_pages or [tiff.pages.first]


def check_complete(tiff: TiffFile) -> None:
    """Raise a ValueError if pixel data extends past the end of the file; decoders may pad it."""
    for page in list_pages(tiff):
        _check_within_file(page)


def check_page(page: TiffPage) -> None:
    """Check a page's tags: tifffile allocates any size, and pads missing data.

    Raises:
        ValueError: If the size is impossible, the data is shorter than the size declares, or the
            compression is not supported.
    """
    _check_size(page)
    _check_within_file(page)
    if page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        name = _COMPRESSION_NAMES.get(page.compression, name)
        raise ValueError(f"the TIFF compression {name} is not supported")
    _check_segment_count(page)
    if page.compression == COMPRESSION.NONE:
        _check_segment_lengths(page)


def read_samples(page: TiffPage) -> Array:
    """Decode a page that passes `check_page`, and reject strips or tiles that decode too short."""
    check_page(page)
    samples = page.asarray(fillvalue=True if page.dtype == bool else _PADDING_VALUE)
    if page.compression in _STREAM_COMPRESSIONS:
        _check_segment_lengths(page, samples)
    return samples


def _check_within_file(page: TiffPage) -> None:
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    end = max((offset + byte_count for offset, byte_count in segments), default=0)
    if end > (file_size := page.parent.filehandle.size):
        raise ValueError(f"the file is truncated: it has {file_size} of {end} bytes")


def _check_size(page: TiffPage) -> None:
    check_image_size(page.imagelength, page.imagewidth)
    if page.imagedepth != 1:
        raise ValueError(f"volumes are not supported: ImageDepth is {page.imagedepth}")
    if not 1 <= page.samplesperpixel <= MAX_SAMPLES_PER_PIXEL:
        raise ValueError(
            f"SamplesPerPixel is {page.samplesperpixel}, expected 1 to {MAX_SAMPLES_PER_PIXEL}"
        )
    if max(page.size, math.prod(page.chunks)) > _MAX_SAMPLE_COUNT:
        raise ValueError(
            f"the shape {page.shape}, in segments of {page.chunks}, is over the limit of "
            f"{_MAX_SAMPLE_COUNT} samples"
        )


def _check_segment_count(page: TiffPage) -> None:
    expected_count = math.prod(page.chunked)
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))[:expected_count]
    segment_count = sum(offset > 0 and byte_count > 0 for offset, byte_count in segments)
    if segment_count < expected_count:
        raise ValueError(
            f"the file is truncated: it has {segment_count} of the {expected_count} strips or "
            f"tiles that {page.imagelength} rows of {page.imagewidth} pixels require"
        )


def _check_segment_lengths(page: TiffPage, samples: Array | None = None) -> None:
    """Raise a ValueError if a strip or tile has fewer bytes than its pixels require.

    Args:
        page: A page that is uncompressed, or compressed as a stream of bytes.
        samples: The decoded page, if it is compressed. Only the segments that appear to end in
            padding are decompressed again.
    """
    plane_count, _, height, width, sample_count = page.shaped
    row_ends = _list_segment_ends(height, page.tilelength or page.rowsperstrip)
    column_ends = _list_segment_ends(width, page.tilewidth or width)
    bit_depths = page.bitspersample  # A tuple for RGB565.
    pixel_bits = sum(bit_depths) if isinstance(bit_depths, tuple) else bit_depths * sample_count
    row_bytes = (np.diff(column_ends, prepend=0) * pixel_bits + 7) // 8
    expected_bytes = np.tile(np.outer(np.diff(row_ends, prepend=0), row_bytes).flat, plane_count)
    if samples is None:
        byte_counts = dict(enumerate(page.databytecounts[: len(expected_bytes)]))
    else:
        last_rows = samples.reshape(page.shaped)[:, 0, :, :, -1][:, row_ends - 1]
        last = last_rows[..., column_ends - 1]
        is_padded = last == np.array(_PADDING_VALUE).astype(samples.dtype)
        if page.predictor == PREDICTOR.HORIZONTAL and samples.dtype.kind in "iu":
            is_padded |= last - last_rows[..., (column_ends - 2) % width] == _PADDING_VALUE
        elif page.predictor != PREDICTOR.NONE:  # The padding is not recognisable.
            is_padded[:] = True
        indices = np.flatnonzero(is_padded).tolist()
        byte_counts = {index: _count_decompressed_bytes(page, index) for index in indices}
    for index, byte_count in byte_counts.items():
        if byte_count < expected_bytes[index]:
            raise ValueError(
                f"the file is truncated: strip or tile {index} has {byte_count} of the "
                f"{expected_bytes[index]} bytes that {height} rows of {width} pixels require"
            )


def _list_segment_ends(length: int, segment_length: int) -> Array:
    return np.append(np.arange(segment_length, length, segment_length), length)


def _count_decompressed_bytes(page: TiffPage, index: int) -> int:
    page.parent.filehandle.seek(page.dataoffsets[index])
    data = page.parent.filehandle.read(page.databytecounts[index])
    if page.fillorder == FILLORDER.LSB2MSB:
        data = bytes(bitorder_decode(data))
    segment_bytes = math.prod(page.chunks) * (page.dtype.itemsize if page.dtype else 1)
    return len(TIFF.DECOMPRESSORS[page.compression](data, out=segment_bytes))
