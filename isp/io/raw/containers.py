"""General-purpose files that hold RAW counts: .npy, PNG, TIFF, Netpbm and MATLAB."""

import math
import os
import re
from collections.abc import Callable
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile

from isp.io.formats.netpbm import iterate_rasters
from isp.io.image_reader import PNG_METADATA_KEY, open_image
from isp.io.raw.builder import build_raw_from_counts
from isp.io.raw.camera_file import read_camera_file
from isp.io.raw.metadata import decode_metadata
from isp.io.tiff import is_tiff, list_image_pages, read_samples
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.utils.extras import require_extra
from isp.utils.types import Array
from isp.utils.validation import MAX_PIXELS

type ContainerReader = Callable[[BinaryIO], Raw | QuadRaw | Array]

MAX_CHANNEL_COUNT = 4
_SIGNATURE_BYTES = 520  # MATLAB 7.3 has the HDF5 signature after a block of 512 bytes.


def detect_container(file: BinaryIO) -> ContainerReader | None:
    """Return the reader for the signature of `file`, or None for any other format, and rewind."""
    if is_tiff(file):
        return read_tiff
    header = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    return next((read for signature, read in _READERS if re.match(signature, header)), None)


def read_npy_array(file: BinaryIO) -> Array:
    """Read the .npy array at the position of `file`, checking its shape before allocating it."""
    start = file.tell()
    major_version, _ = np.lib.format.read_magic(file)
    if major_version == 1:
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    data_start = file.tell()
    available_bytes = file.seek(0, os.SEEK_END) - data_start
    expected_bytes = math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and not 0 <= expected_bytes <= available_bytes:
        raise ValueError(
            f"the file is truncated or its header is wrong: shape {shape} of {dtype.name} requires "
            f"{expected_bytes} bytes, but {available_bytes} follow the header"
        )
    file.seek(start)
    array: Array = np.lib.format.read_array(file)
    return array


def read_tiff(file: BinaryIO) -> Raw | QuadRaw | Array:
    """Read a plain TIFF of counts, or a camera's RAW file that has the TIFF structure."""
    try:
        tiff = tifffile.TiffFile(file)
        is_camera_file = _is_camera_page(tiff.pages.first)
    except Exception:  # Several vendors' files are not valid TIFF.
        is_camera_file = True
    if is_camera_file:
        return read_camera_file(file)
    with tiff:
        return _read_tiff_counts(tiff)


def _is_camera_page(page: tifffile.TiffPage) -> bool:
    """Return whether the first page is a camera's preview or its CFA data, not plain counts."""
    if page.is_dng or page.subifds:
        return True
    if "Make" not in page.tags:
        return False
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    is_linear_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB and page.bitspersample > 8
    return page.is_reduced or not (is_grey or is_linear_rgb)


def _read_tiff_counts(tiff: tifffile.TiffFile) -> Array:
    page, *other_pages = list_image_pages(tiff)
    if other_pages:
        raise ValueError(
            f"multi-page TIFF is not supported as RAW: the file has {1 + len(other_pages)} images; "
            "pass one of them as an array"
        )
    counts = read_samples(page)
    if page.axes[0] == "S":
        counts = np.moveaxis(counts, 0, -1)
    has_alpha = any(sample != tifffile.EXTRASAMPLE.UNSPECIFIED for sample in page.extrasamples)
    return _drop_opaque_alpha(counts) if has_alpha else counts


def _drop_opaque_alpha(pixels: Array) -> Array:
    """Return (H, W, C) without its last channel, which the file declares to be alpha."""
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    if not (pixels[..., -1] == opaque).all():
        raise ValueError(
            "the layout is ambiguous: the last channel is declared as alpha, but is not opaque. "
            "If the channels are the planes R, Gr, Gb, B, decode the file and pass the array"
        )
    return pixels[..., :-1]


def _read_npy(file: BinaryIO) -> Raw | Array:
    counts = read_npy_array(file)
    if not file.read(1):
        return counts
    file.seek(-1, os.SEEK_CUR)  # `Raw.save` appends the metadata as a second array.
    return _build_from_saved_counts(counts, read_npy_array(file).tobytes())


def _read_png(file: BinaryIO) -> Raw | Array:
    metadata = open_image(file).info.get(PNG_METADATA_KEY)
    file.seek(0)
    counts = imagecodecs.png_decode(file.read())
    if metadata:
        return _build_from_saved_counts(counts, metadata)
    return _drop_opaque_alpha(counts) if counts.shape[2:] in ((2,), (4,)) else counts


def _read_netpbm(file: BinaryIO) -> Array:
    """Read PGM or PPM. Unlike an image's, its samples are not scaled by the declared maximum."""
    rasters = [samples for samples, _ in iterate_rasters(file.read())]
    if len(rasters) != 1:
        raise ValueError(f"expected one PGM or PPM image, found {len(rasters)} valid headers")
    return rasters[0]


def _read_hdf5_mat(file: BinaryIO) -> Array:
    require_extra("sidd")
    import h5py

    with h5py.File(file) as contents:
        variables = {
            name: (value.shape or ()) if value.dtype.kind in "uif" else ()
            for name, value in contents.items()
            if isinstance(value, h5py.Dataset)
        }
        counts: Array = contents[_select_image_variable(variables)][()].T  # Column-major.
    return counts


def _read_version_5_mat(file: BinaryIO) -> Array:
    from scipy.io import loadmat, whosmat

    name = _select_image_variable({name: shape for name, shape, _ in whosmat(file)})
    counts: Array = loadmat(file, variable_names=[name])[name]
    return counts


def _select_image_variable(shapes: dict[str, tuple[int, ...]]) -> str:
    """Return the name of the only variable that is neither a scalar nor a vector."""
    names = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) > 1]
    if len(names) != 1:
        raise ValueError(
            f"expected one image among the MATLAB variables, found {len(names)} in {shapes}; "
            "load the file and pass the array"
        )
    (name,) = names
    if math.prod(shapes[name]) > MAX_CHANNEL_COUNT * MAX_PIXELS:
        raise ValueError(
            f"the variable {name!r} of shape {shapes[name]} is over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels"
        )
    return name


def _build_from_saved_counts(counts: Array, metadata: str | bytes) -> Raw:
    camera, shot = decode_metadata(metadata)
    return build_raw_from_counts(np.moveaxis(np.atleast_3d(counts), -1, 0), camera, shot)


_READERS: tuple[tuple[bytes, ContainerReader], ...] = (
    (rb"\x93NUMPY", _read_npy),
    (rb"\x89PNG", _read_png),
    (rb"P[2356](\s*#|\s+\d)", _read_netpbm),
    (rb"(?s)MATLAB 7\.3|(.{512})?\x89HDF\r\n", _read_hdf5_mat),
    (rb"MATLAB 5\.0", _read_version_5_mat),
)
