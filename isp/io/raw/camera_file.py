"""Reading a camera's RAW file: a DNG by its own tags, and any other format with LibRaw."""

from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import tifffile

from isp.io.raw import libraw
from isp.io.raw.cfa_detection import build_sensor_error
from isp.io.raw.dng.reader import read_dng
from isp.io.raw.dng.tags import DngTags
from isp.io.raw.structure import read_checked_structure
from isp.io.tiff import check_complete, is_tiff, list_pages, read_samples
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.utils.filesystem import open_input
from isp.utils.types import Array, FilePath

_FOVEON_SIGNATURE = b"FOVb"
_PREVIEW_PHOTOMETRICS = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)


def read_camera_file(file: BinaryIO) -> Raw | QuadRaw:
    """Return the visible area of a DNG, or of any other Bayer or linear file that LibRaw opens."""
    file.seek(0)
    if file.read(4) == _FOVEON_SIGNATURE:
        raise build_sensor_error("Foveon")
    first_ifd = read_checked_structure(file)
    if (tiff := _open_dng(file)) is None:
        return libraw.read_sensor_data(file, first_ifd)
    with tiff:
        check_complete(tiff)
        return read_dng(tiff, partial(libraw.look_up_matrix, file))


def read_preview(path: FilePath) -> Array:
    """Return the sRGB preview (H, W, C) that is embedded in a RAW file."""
    with open_input(path) as file:
        if (preview := libraw.extract_preview(file)) is not None:
            return preview
        if (tiff := _open_dng(file)) is not None:  # LibRaw rejects JPEG XL and integer deflate.
            with tiff:
                pages = [p for p in list_pages(tiff) if p.photometric in _PREVIEW_PHOTOMETRICS]
                if pages:
                    return read_samples(max(pages, key=lambda page: page.size))
        raise ValueError("no sRGB image has the same name, and none is embedded")


def read_colour_calibration(path: FilePath) -> dict[str, Any]:
    """Return a camera file's colour calibration as DNG tags; empty if it has no ColorMatrix."""
    with open_input(path) as file:
        if (tiff := _open_dng(file)) is not None:
            with tiff:
                values = DngTags(tiff).read_colour_values()
            if "ColorMatrix1" in values:
                return values
        matrix = libraw.look_up_matrix(file)
    return {} if matrix is None else {"ColorMatrix1": matrix}


def _open_dng(file: BinaryIO) -> tifffile.TiffFile | None:
    """Return the TIFF structure of a DNG, or None for any other file."""
    if is_tiff(file):
        with suppress(Exception):  # Several vendors' files are not valid TIFF.
            tiff = tifffile.TiffFile(file)
            if tiff.pages.first.is_dng:
                return tiff
    return None
