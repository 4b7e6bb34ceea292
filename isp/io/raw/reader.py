"""Reading RAW from camera files, from files that `Raw.save` wrote, and from bare counts."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.presets import standard_camera
from isp.cameras.registry import CameraLike, resolve_camera
from isp.core import quad_cfa
from isp.core.image import MIN_COUNT_RANGE, check_range, check_unnormalised, to_channels_first
from isp.core.shot import NEUTRAL, Shot
from isp.io.extensions import CAMERA_SUFFIXES, DUMP_SUFFIXES, RAW_SUFFIXES
from isp.io.image_reader import PNG_METADATA_KEY, open_image
from isp.io.raw.builder import build_balanced_shot, build_raw_from_counts
from isp.io.raw.camera_file import read_camera_file
from isp.io.raw.containers import detect_container, read_tiff
from isp.io.raw.dump import DEFAULT_DTYPE, DumpLayout
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.stages import ColourMatrix, Levels
from isp.utils.filesystem import annotate_decode_errors, open_input
from isp.utils.types import Array, FilePath, Size

type _Content = Raw | QuadRaw | Array | Tensor  # An image with metadata, or bare counts.


def read_raw(
    source: FilePath | BinaryIO | Array | Tensor,
    *,
    camera: CameraLike | None = None,
    pattern: str | None = None,
    black: ArrayLike | None = None,
    white: ArrayLike | None = None,
    white_balance: ArrayLike | None = None,
    xyz_to_camera: ArrayLike | None = None,
    size: Size | None = None,
    dtype: DTypeLike = DEFAULT_DTYPE,
    offset: int = 0,
    packing: str | None = None,
    stride: int | None = None,
    bare_only: bool = False,
) -> Raw:
    """Read the visible area of a RAW image in the sensor's layout, with its camera and shot.

    Camera files, and the files that `Raw.save` writes, contain metadata, which the arguments
    override. Bare counts have none, and require `pattern`, `black` and `white`, or a `camera`.

    Args:
        source: A camera file or a DNG; or bare counts, in an array or a .npy, PNG, TIFF, PGM,
            MATLAB or headerless file. A file is a path, or a binary file object, which is read from
            its position to its end. An array is a mosaic (H, W), R, Gr, Gb, B planes (H/2, W/2, 4)
            or linear RGB (H, W, 3); a tensor is channels-first. Floats without `black` and `white`
            are assumed to have black at 0 and white at 1.
        camera: A `Camera`, the name of a shipped camera, or the path of a profile. A file with
            metadata keeps its levels, pattern and white balance.
        pattern: The colours of the top-left cell: "RGGB", "GRBG", "GBRG" or "BGGR". For a quad
            Bayer mosaic, those of its 2x2 blocks, as in "quad-RGGB".
        black: The black level in counts: one number, or one for each of R, Gr, Gb, B.
        white: The saturation level in counts, in the same form as `black`.
        white_balance: The gains for R, G and B.
        xyz_to_camera: A 3x3 matrix, such as a DNG's ColorMatrix.
        size: The height and width of a dump: a headerless file, or an array of its bytes, which is
            flat or has one row for each image row, as picamera2 returns it.
        dtype: The element type of a dump; by default little-endian uint16.
        offset: The number of bytes to skip at the start of a dump.
        packing: "raw10", "raw12" or "raw14" for a dump in that MIPI CSI-2 format. It replaces
            `dtype`.
        stride: The number of bytes from one row of a dump to the next, if the rows are padded.
        bare_only: If True, only `camera` overrides the metadata of a file that has any.

    Returns:
        The image, normalised so that black is 0 and white is 1. Its orientation is not applied.
        Quad Bayer is remosaicked, which `QuadRaw.from_raw` inverts; see also `read_quad_raw`.

    Raises:
        FileNotFoundError: If `source` is a path that does not exist.
        TypeError: If `source` is not a path, a binary file, or an array or tensor of numbers.
        ValueError: If the file is corrupt, the sensor is neither Bayer nor linear RGB, or bare
            counts lack their metadata or are inconsistent with it.
    """
    image = read_sensor_image(
        source,
        camera=camera,
        pattern=pattern,
        black=black,
        white=white,
        white_balance=white_balance,
        xyz_to_camera=xyz_to_camera,
        bare_only=bare_only,
        size=size,
        dtype=dtype,
        offset=offset,
        packing=packing,
        stride=stride,
    )
    return image.remosaic_pixels() if isinstance(image, QuadRaw) else image


def read_quad_raw(source: FilePath | BinaryIO | Array | Tensor, **options: Any) -> QuadRaw:
    """Read the samples of a quad Bayer sensor, without any incomplete 4x4 cells at the edges.

    Args:
        source: A DNG with a 4x4 CFAPattern, or a mosaic of bare counts.
        **options: As for `read_raw`. Bare counts require a `pattern` such as "quad-RGGB".

    Raises:
        ValueError: If `source` is not quad Bayer, and as for `read_raw`.
    """
    image = read_sensor_image(source, **options)
    if not isinstance(image, QuadRaw):
        raise ValueError(
            f"source is not quad Bayer, but {image}; for bare counts, specify a pattern such as "
            '"quad-RGGB"'
        )
    return image


def read_sensor_image(
    source: FilePath | BinaryIO | Array | Tensor,
    *,
    camera: CameraLike | None = None,
    pattern: str | None = None,
    black: ArrayLike | None = None,
    white: ArrayLike | None = None,
    white_balance: ArrayLike | None = None,
    xyz_to_camera: ArrayLike | None = None,
    bare_only: bool = False,
    size: Size | None = None,
    dtype: DTypeLike = DEFAULT_DTYPE,
    offset: int = 0,
    packing: str | None = None,
    stride: int | None = None,
) -> Raw | QuadRaw:
    """Like `read_raw`, but without remosaicking quad Bayer."""
    pattern, is_quad_pattern = quad_cfa.split_pattern(pattern)
    resolved_camera = None if camera is None else resolve_camera(camera)
    shot = NEUTRAL if white_balance is None else build_balanced_shot(white_balance)
    shot = shot.replace(pattern=pattern)
    matrix = None if xyz_to_camera is None else ColourMatrix.from_xyz(xyz_to_camera)

    def apply_arguments(content: Raw | Array | Tensor) -> Raw:
        if not isinstance(content, Raw):
            raw = _build_from_array(content, resolved_camera, shot, black, white)
        elif bare_only:
            return _override_metadata(content, resolved_camera, NEUTRAL, black=None, white=None)
        else:
            raw = _override_metadata(content, resolved_camera, shot, black, white)
        return raw if matrix is None else raw.replace(camera=raw.camera.replace(matrix=matrix))

    def build_image(content: _Content) -> Raw | QuadRaw:
        if isinstance(content, QuadRaw):
            return QuadRaw(apply_arguments(content.reordered))
        if not is_quad_pattern or (bare_only and isinstance(content, Raw)):
            return apply_arguments(content)
        return QuadRaw(apply_arguments(_reorder_quad_mosaic(content)))

    layout = DumpLayout.from_arguments(size, dtype, offset, packing, stride)
    if isinstance(source, np.ndarray | Tensor):
        return build_image(_decode_buffer(source, layout))
    with _open_source(source) as (file, suffix):
        return build_image(_read_file(file, suffix, layout, bare_only))


def is_raw_file(path: Path) -> bool:
    """Return whether a file is RAW: by its suffix, or for a PNG by the metadata of `Raw.save`."""
    suffix = path.suffix.lower()
    if suffix != ".png":
        return suffix in RAW_SUFFIXES
    with open_input(path) as file:
        return PNG_METADATA_KEY in open_image(file).info


@contextmanager
def _open_source(source: FilePath | BinaryIO) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a seekable file and its lower-case suffix, with the error messages of `open_input`."""
    if isinstance(source, str | os.PathLike):
        with open_input(source) as file:
            yield file, Path(source).suffix.lower()
        return
    if isinstance(source, TextIOBase) or not hasattr(source, "read"):
        raise TypeError(
            "source must be a path, a file opened in binary mode, an array or a tensor; "
            f"got {type(source).__name__}"
        )
    name = str(getattr(source, "name", None) or "the file object")
    contents = source.read()
    with annotate_decode_errors(name):
        if not contents:
            raise ValueError("there are no bytes after the file's position")
        yield BytesIO(contents), Path(name).suffix.lower()


def _read_file(file: BinaryIO, suffix: str, layout: DumpLayout | None, bare_only: bool) -> _Content:
    """Read a file by its signature, unless it has the length of the dump that `layout` gives."""
    read_content = detect_container(file)
    is_camera_file = suffix in CAMERA_SUFFIXES - DUMP_SUFFIXES
    if layout is not None:
        has_header = read_content is not None or is_camera_file
        if not has_header or layout.has_length(file.seek(0, os.SEEK_END)):
            return layout.read_file(file)
        file.seek(0)
    if read_content is None or (is_camera_file and read_content is read_tiff):
        read_content = read_camera_file
    content = read_content(file)
    if not isinstance(content, Raw | QuadRaw):
        return _decode_buffer(content, layout)
    if layout is not None and not bare_only:
        raise ValueError(f"size={layout.size} describes a dump, but the file has its own metadata")
    return content


def _decode_buffer(array: Array | Tensor, layout: DumpLayout | None) -> Array | Tensor:
    if layout is None or array.ndim > 2 or array.shape == layout.size:
        return array
    return layout.decode_buffer(array.numpy(force=True) if isinstance(array, Tensor) else array)


def _reorder_quad_mosaic(content: Raw | Array | Tensor) -> Raw | Array | Tensor:
    """Return `QuadRaw.reordered`, or its mosaic, for pixels that the caller says are quad Bayer."""
    pixels = content.pixels if isinstance(content, Raw) else to_channels_first(content, (1, 3, 4))
    if pixels.shape[-3] != 1:
        raise ValueError(f"a quad Bayer pattern requires a mosaic, got {pixels.shape[-3]} channels")
    if isinstance(pixels, np.ndarray):
        return np.moveaxis(quad_cfa.reorder_whole_cells(pixels), -3, -1)
    mosaic = quad_cfa.reorder_whole_cells(pixels)
    if not isinstance(content, Raw):
        return mosaic
    return content.crop(0, 0, *mosaic.shape[-2:]).replace(mosaic)


def _override_metadata(
    raw: Raw, camera: Camera | None, shot: Shot, black: ArrayLike | None, white: ArrayLike | None
) -> Raw:
    """Reinterpret the counts of `raw` with another camera, other shot fields or other levels."""
    if camera is None and not shot.get_settings() and black is None and white is None:
        return raw
    file_levels = raw.camera.sensor_levels
    camera = _replace_levels(camera or raw.camera, file_levels, black, white)
    counts = file_levels.inverse(raw.pixels, raw.shot).numpy()
    return build_raw_from_counts(counts, camera, shot.with_defaults(raw.shot))


def _build_from_array(
    array: Array | Tensor,
    camera: Camera | None,
    shot: Shot,
    black: ArrayLike | None,
    white: ArrayLike | None,
) -> Raw:
    """Build a `Raw` from counts or normalised floats that have no metadata."""
    pixels = to_channels_first(array, (1, 3, 4))
    if isinstance(pixels, Tensor):  # NumPy has no bfloat16.
        pixels = (pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy(force=True)
    if pixels.dtype.kind not in "uif":
        raise TypeError(f"source must hold integers or floats, got {pixels.dtype}")
    is_normalised = pixels.dtype.kind == "f" and _is_unit_range(black, white)
    if camera is None:
        required = {} if is_normalised else {"black": black, "white": white}
        if pixels.shape[-3] == 1:
            required["pattern"] = shot.pattern
        if missing := [name for name, value in required.items() if value is None]:
            raise ValueError(
                f"the pixels have no metadata; if they are RAW, specify {', '.join(missing)}"
            )
        camera = standard_camera(name="array", shot=shot, levels=Levels(0, 65535))
    if is_normalised:
        check_range(pixels, "specify the black and white levels")
        return Raw(torch.from_numpy(pixels.astype(np.float32)), camera, shot)
    camera = _replace_levels(camera, camera.sensor_levels, black, white)
    _check_counts(pixels, camera.sensor_levels)
    return build_raw_from_counts(pixels, camera, shot)


def _is_unit_range(black: ArrayLike | None, white: ArrayLike | None) -> bool:
    """Return whether the levels are 0 and 1, or are both unset."""
    if black is None or white is None:
        return black is None and white is None
    return bool(np.all(np.equal(black, 0)) and np.all(np.equal(white, 1)))


def _check_counts(counts: Array, levels: Levels) -> None:
    max_count = counts.max()
    if math.isnan(max_count):
        raise ValueError("the pixels contain NaN")
    if counts.dtype.kind == "f" and max_count < MIN_COUNT_RANGE:  # Spares a copy of real counts.
        values = torch.from_numpy(counts.astype(np.float32))
        check_unnormalised(values, levels.black, levels.white, "omit black and white")
    white_level = levels.white.max().item()
    # A white level of 2**bits is a common approximation.
    if counts.dtype.kind != "f" and white_level > np.iinfo(counts.dtype).max + 1:
        raise ValueError(
            f"{counts.dtype.name} counts cannot reach the white level {white_level:g}. If they are "
            "the bytes of a buffer, such as picamera2's, specify size, and packing if it is packed"
        )
    if max_count > 2 * white_level:
        raise ValueError(
            f"the maximum count {max_count:g} is far above the white level {white_level:g}; "
            "check the white level, the byte order, the bit depth and the packing"
        )


def _replace_levels(
    camera: Camera, defaults: Levels, black: ArrayLike | None, white: ArrayLike | None
) -> Camera:
    """Replace the first `Levels` stage of `camera`. Unset levels are taken from `defaults`."""
    names = [name for name, stage in camera.stages.items() if isinstance(stage, Levels)]
    if not names:
        raise ValueError(f"cannot normalise counts: the camera {camera.name!r} has no Levels stage")
    levels = Levels(
        defaults.black if black is None else black, defaults.white if white is None else white
    )
    return camera.replace(**{names[0]: levels})
