"""Decoding the stored samples of a DNG."""

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PREDICTOR, SAMPLEFORMAT, TIFF, TiffPage

from isp.io.raw.dng.tags import DngTags
from isp.io.tiff import check_page, read_samples
from isp.raw.operations import MAX_COUNT
from isp.utils.types import Array

_JPEG_XL_COMPRESSIONS = (COMPRESSION.JPEGXL, COMPRESSION.JPEGXL_DNG)
# For each predictor, the distance in pixels to the sample from which it predicts.
_INTEGER_PREDICTORS: dict[int, int] = {PREDICTOR.HORIZONTALX2: 2, PREDICTOR.HORIZONTALX4: 4}
_FLOAT_PREDICTORS: dict[int, int] = {
    PREDICTOR.FLOATINGPOINT: 1,
    PREDICTOR.FLOATINGPOINTX2: 2,
    PREDICTOR.FLOATINGPOINTX4: 4,
}


def read_sensor_samples(tags: DngTags) -> Array:
    """Return the whole sensor page as (1 or 3, H, W): unsigned integers, or finite float32.

    Raises:
        ValueError: If the encoding is not supported, or the page has fewer pixels than it declares.
    """
    page = tags.page
    _check_encoding(tags)
    # tifffile implements neither of these predictors.
    is_float24 = page.bitspersample == 24 and page.predictor in _FLOAT_PREDICTORS
    if is_float24 or page.predictor in _INTEGER_PREDICTORS:
        samples = _decode_predicted_segments(page)
    else:
        samples = read_samples(page).reshape(page.shaped)[:, 0]
    # The channels are on the first axis if they are stored as planes, and otherwise on the last.
    samples = np.moveaxis(samples, -1, 0).reshape(-1, page.imagelength, page.imagewidth)
    for axis, name in ((1, "RowInterleaveFactor"), (2, "ColumnInterleaveFactor")):
        (factor,) = tags.read_numbers(name, 1, count=1, minimum=1)
        if factor > 1:  # Every `factor`-th line is stored first, then the lines after those.
            stored_lines = np.argsort(np.arange(samples.shape[axis]) % factor, kind="stable")
            samples = samples.take(np.argsort(stored_lines), axis)
    if samples.dtype.kind == "f":
        return _replace_non_finite(samples.astype(np.float32, copy=False))
    if page.compression in _JPEG_XL_COMPRESSIONS:
        return _expand_to_declared_range(samples, tags)
    return samples


def _check_encoding(tags: DngTags) -> None:
    page = tags.page
    if page.sampleformat not in (SAMPLEFORMAT.UINT, SAMPLEFORMAT.IEEEFP) or page.dtype is None:
        raise ValueError(
            f"SampleFormat {int(page.sampleformat)} with BitsPerSample {page.bitspersample} is not "
            "supported, only unsigned integers and floats"
        )
    if (tags.read_numbers("SubTileBlockSize", 1) > 1).any():
        raise ValueError("a DNG with SubTileBlockSize above 1 is not supported")


def _decode_predicted_segments(page: TiffPage) -> Array:
    """Return (planes, H, W, channels) from strips or tiles of differences along each row."""
    check_page(page)
    plane_count, _, height, width, channel_count = page.shaped
    segment_width = page.tilewidth or width
    segment_height = page.tilelength or page.rowsperstrip
    decompress = TIFF.DECOMPRESSORS[page.compression]
    assert page.dtype is not None
    samples = np.empty((plane_count, height, width, channel_count), page.dtype)
    origins = [
        (plane, top, left)
        for plane in range(plane_count)
        for top in range(0, height, segment_height)
        for left in range(0, width, segment_width)
    ]
    file = page.parent.filehandle
    row_length = segment_width * channel_count
    for index, (plane, top, left) in enumerate(origins):
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
        if page.predictor in _FLOAT_PREDICTORS:
            # A row holds the most significant byte of every sample, then the next byte of each.
            differences = np.frombuffer(decompress(data), np.uint8).reshape(-1, 3 * row_length)
            row_bytes = _sum_differences(
                differences, _FLOAT_PREDICTORS[page.predictor] * channel_count
            )
            big_endian = row_bytes.reshape(-1, 3, row_length).swapaxes(1, 2).tobytes()
            segment = imagecodecs.float24_decode(big_endian, byteorder=">")
        else:
            dtype = page.dtype.newbyteorder(page.parent.byteorder)
            differences = np.frombuffer(decompress(data), dtype).reshape(-1, row_length)
            segment = _sum_differences(
                differences, _INTEGER_PREDICTORS[page.predictor] * channel_count
            )
        destination = samples[plane, top : top + segment_height, left : left + segment_width]
        row_count, column_count, _ = destination.shape
        segment = segment.reshape(-1, segment_width, channel_count)
        if len(segment) < row_count:
            raise ValueError(
                f"the file is truncated: strip or tile {index} has {len(segment)} of "
                f"{row_count} rows"
            )
        destination[...] = segment[:row_count, :column_count]
    return samples


def _sum_differences(differences: Array, distance: int) -> Array:
    """Return rows (h, n) in which each integer has had the result `distance` earlier added."""
    values = differences.astype(differences.dtype.newbyteorder("="))
    for start in range(distance):
        values[:, start::distance] = values[:, start::distance].cumsum(1, values.dtype)
    return values


def _replace_non_finite(samples: Array) -> Array:
    """Replace NaN by 0, and infinities by the extreme finite values."""
    is_finite = np.isfinite(samples)
    if is_finite.all():
        return samples
    maximum = samples.max(where=is_finite, initial=1)
    minimum = samples.min(where=is_finite, initial=0)
    return np.nan_to_num(samples, posinf=maximum, neginf=minimum)


def _expand_to_declared_range(samples: Array, tags: DngTags) -> Array:
    """Scale JPEG XL of under 16 bits to 16 bits, as Adobe's SDK does, if the tags expect that."""
    max_sample = 2**tags.page.bitspersample - 1
    table = tags.read_linearisation_table()
    expected_maximum = len(table) - 1 if table.size else tags.read_numbers("WhiteLevel", 0).max()
    if expected_maximum <= max_sample + 1 or samples.max() > max_sample:
        return samples
    return np.rint(samples * np.float32(MAX_COUNT / max_sample)).astype(np.uint16)
