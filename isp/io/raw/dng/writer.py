"""Writing DNG: standard tags for other programs, and the whole camera as private data."""

import os
import struct
from collections.abc import Iterator
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, TiffTags
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2
from torch import Tensor

from isp.core import cfa, quad_cfa
from isp.core.shot import Shot
from isp.io.raw.dng import gain_map
from isp.io.raw.dng.output_profile import Profile, build_profile, encode_gain_table_map
from isp.io.raw.dng.private_record import compute_header_checksum
from isp.io.raw.dng.tags import PHOTOMETRIC_CFA, PHOTOMETRIC_LINEAR_RAW, PRIVATE_DATA_PREFIX
from isp.io.raw.metadata import encode_metadata
from isp.raw.raw import Raw
from isp.stages import LensShading, LocalTone
from isp.stages.colour_matrix import SRGB_TO_XYZ

type Tag = tuple[str, str | int, Any]  # Name, tifffile's type code, values.

_D65_ILLUMINANT = 21  # An EXIF light source code.
_RATIONAL = "2I"
_SIGNED_RATIONAL = "2i"
_UNDEFINED = 7  # Opaque bytes.
_NO_BLACK_SUBTRACTION = 1  # By default, converters subtract a black level of their own choice.
_SRGB_ENCODING = 1


def write_dng(file: BinaryIO, counts: NDArray[np.uint16], raw: Raw, is_quad_bayer: bool) -> None:
    """Write `counts`, (H, W) or linear (H, W, 3), with the metadata of `raw`, to a named file."""
    profile = build_profile(raw.camera_state.camera)
    local_tone_tags = list(_build_local_tone_tags(raw))
    tags = [
        # ProfileGainTableMap is from DNG 1.6. Earlier readers ignore it.
        ("DNGVersion", "B", (1, 6 if local_tone_tags else 4, 0, 0)),
        *_build_identity_tags(raw),
        *_build_sensor_tags(raw, is_quad_bayer),
        *_build_colour_tags(raw.camera_state.shot, profile.srgb_to_camera),
        *_build_profile_tags(profile),
        *local_tone_tags,
    ]
    extra_tags = [_encode_tag(*tag) for tag in tags]
    buffer = BytesIO()
    if exif_ifd := _build_exif_ifd(raw.camera_state.shot):
        extra_tags.append(("ExifTag", "I", 1, 0, True))  # tifffile accepts it only by name.
    tifffile.imwrite(
        buffer if exif_ifd else file,
        quad_cfa.reorder_lines(counts) if is_quad_bayer else counts,
        byteorder="<",
        photometric=PHOTOMETRIC_CFA if raw.pattern else PHOTOMETRIC_LINEAR_RAW,
        planarconfig=None if raw.pattern else "contig",
        extrasamples=False,  # tifffile would mark G and B as extra, which Adobe's SDK rejects.
        subfiletype=0,
        metadata=None,
        software="reverse-isp",
        extratags=extra_tags,
    )
    if exif_ifd:
        _write_with_exif(file, buffer.getvalue(), exif_ifd)
        return  # The checksum covers only a file whose tags all precede its pixels.
    if is_quad_bayer:  # The checksum lets a reader skip the tags, and the record lacks the layout.
        return
    pixel_offset = file.seek(0, os.SEEK_END) - counts.nbytes
    file.flush()
    with Path(file.name).open("rb") as written_file:  # `file` is write-only.
        file.write(compute_header_checksum(written_file, pixel_offset))


def _build_identity_tags(raw: Raw) -> Iterator[Tag]:
    camera = raw.camera_state.camera
    shot = raw.camera_state.shot
    names = (shot.make or "reverse-isp", shot.model or camera.name, camera.name)
    make, model, name = (text.encode("ascii", "replace").decode() for text in names)
    yield "Make", "s", make
    yield "Model", "s", model
    # Converters select their built-in profiles by this name, so it is never a real camera's.
    yield "UniqueCameraModel", "s", f"reverse-isp {name}"
    yield "DNGBackwardVersion", "B", (1, 3, 0, 0)
    yield "DNGPrivateData", "B", PRIVATE_DATA_PREFIX + encode_metadata(raw).encode()
    yield "Orientation", "H", int(shot.orientation or 1)


def _build_exif_ifd(shot: Shot) -> ImageFileDirectory_v2:
    ifd = ImageFileDirectory_v2(group=ExifTags.IFD.Exif)
    if shot.iso is not None and shot.iso > 0:
        ifd[ExifTags.Base.ISOSpeedRatings] = min(round(float(shot.iso)), 0xFFFF)
    if shot.shutter is not None and shot.shutter > 0:
        ifd[ExifTags.Base.ExposureTime] = IFDRational(*_to_integer_ratio(float(shot.shutter)))
    return ifd


def _write_with_exif(file: BinaryIO, data: bytes, ifd: ImageFileDirectory_v2) -> None:
    """Write a TIFF whose ExifTag is 0, followed by `ifd`, which tifffile cannot write."""
    entry = struct.pack("<2HI", ExifTags.IFD.Exif, TiffTags.LONG, 1)
    value_offset = data.index(entry + bytes(4)) + len(entry)
    view = memoryview(data)  # Its length is even, as an IFD's offset must be.
    file.writelines([view[:value_offset], struct.pack("<I", len(data)), view[value_offset + 4 :]])
    file.write(ifd.tobytes(len(data)))


def _build_sensor_tags(raw: Raw, is_quad_bayer: bool) -> Iterator[Tag]:
    camera = raw.camera_state.camera
    shot = raw.camera_state.shot
    cell = torch.empty(1, 2, 2) if raw.pattern else torch.empty(3, 1, 1)
    levels = camera.sensor_levels
    black = shot.broadcast_to_cfa(levels.black[:, None, None], cell)
    white = shot.broadcast_to_cfa(levels.white[:, None, None], cell)
    if raw.pattern:
        colours = torch.tensor(["RGB".index(colour) for colour in raw.pattern]).view(2, 2)
        if is_quad_bayer:
            colours, black = (torch.kron(tile, tile.new_ones(2, 2)) for tile in (colours, black))
        yield "CFARepeatPatternDim", "H", colours.shape
        yield "CFAPattern", "B", colours
    elif min_black := int(black.min()):
        # LibRaw and RawTherapee misapply the BlackLevel of linear RAW, but apply this table.
        yield "LinearizationTable", "H", (np.arange(int(white.max()) + 1) - min_black).clip(0)
        black = black - min_black
        white = white - min_black
    yield "BlackLevelRepeatDim", "H", black.shape[1:]
    yield "BlackLevel", _RATIONAL, black
    yield "WhiteLevel", "I", white.amin((1, 2)).round().int()
    if raw.pixel_aspect != 1:
        yield "DefaultScale", _RATIONAL, (max(raw.pixel_aspect, 1), max(1 / raw.pixel_aspect, 1))
    if camera.noise is not None:
        yield "NoiseProfile", "d", torch.stack([camera.noise.shot, camera.noise.floor], -1)
    grids = [
        shot.broadcast_to_cfa(_resample_grid(stage.gains, raw), raw.planes).numpy()
        for stage in camera
        if isinstance(stage, LensShading) and (stage.gains != 1).any()
    ]
    if grids and is_quad_bayer:  # No pitch selects a colour, so these apply after demosaicing.
        grids = [cfa.as_colours(torch.from_numpy(grid)).numpy() for grid in grids]
        yield "OpcodeList3", _UNDEFINED, gain_map.encode_gain_maps(grids, None, raw.size)
    elif grids:
        yield "OpcodeList2", _UNDEFINED, gain_map.encode_gain_maps(grids, raw.pattern, raw.size)


def _resample_grid(grid: Tensor, raw: Raw) -> Tensor:
    """Resample a grid (C, h, w) over the sensor to one over the cropped or flipped image."""
    shot = raw.camera_state.shot
    row_count, column_count = grid.shape[-2:]
    if shot.frame is not None:  # The new nodes fall between those of `grid`, so oversample.
        row_count = column_count = 4 * max(row_count, column_count)
    height, width = raw.size
    rows = torch.linspace(-0.5, height - 0.5, max(row_count, 2))
    columns = torch.linspace(-0.5, width - 0.5, max(column_count, 2))
    placeholder_image = torch.empty(()).expand(1, height, width)
    return shot.interpolate_grid(grid, placeholder_image, (rows, columns))


def _build_local_tone_tags(raw: Raw) -> Iterator[Tag]:
    shot = raw.camera_state.shot
    stages = [stage for stage in raw.camera_state.camera if isinstance(stage, LocalTone)]
    if shot.local_tone is not None and not all(stage.is_identity(shot) for stage in stages):
        shadow_gains = _resample_grid(shot.local_tone[None], raw)[0] ** len(stages)
        yield "ProfileGainTableMap", _UNDEFINED, encode_gain_table_map(shadow_gains.numpy())


def _build_colour_tags(shot: Shot, srgb_to_camera: NDArray[np.float64]) -> Iterator[Tag]:
    gains = shot.gains.double().numpy()
    # The matrix maps D65 to the as-shot neutral, so that readers which normalise its rows and
    # readers which adapt between white points produce the same colours.
    neutral = gains.min() / gains
    xyz_to_camera = neutral[:, None] * srgb_to_camera @ np.linalg.inv(SRGB_TO_XYZ)
    yield "ColorMatrix1", _SIGNED_RATIONAL, xyz_to_camera
    yield "CalibrationIlluminant1", "H", _D65_ILLUMINANT
    yield "AsShotNeutral", _RATIONAL, neutral
    yield "BaselineExposure", _SIGNED_RATIONAL, np.log2(gains.min())


def _build_profile_tags(profile: Profile) -> Iterator[Tag]:
    yield "DefaultBlackRender", "I", _NO_BLACK_SUBTRACTION
    yield "ProfileToneCurve", "f", profile.tone_curve.tobytes()
    if profile.look_table is not None:
        value_count, hue_count, saturation_count, _ = profile.look_table.shape
        yield "ProfileLookTableDims", "I", (hue_count, saturation_count, value_count)
        yield "ProfileLookTableData", "f", profile.look_table.tobytes()
        yield "ProfileLookTableEncoding", "I", _SRGB_ENCODING


def _encode_tag(name: str, type_code: str | int, values: Tensor | ArrayLike) -> tuple[Any, ...]:
    """Return an entry of tifffile's `extratags`: (code, type, count, values, write once)."""
    code = tifffile.TIFF.TAGS[name]
    if isinstance(values, str | bytes):
        return code, type_code, len(values), values, True
    numbers = np.ravel(values.numpy() if isinstance(values, Tensor) else values).tolist()
    count = len(numbers)
    if type_code in (_RATIONAL, _SIGNED_RATIONAL):
        numbers = [term for number in numbers for term in _to_integer_ratio(number)]
    return code, type_code, count, numbers, True


def _to_integer_ratio(number: float) -> tuple[int, int]:
    # Limit the denominator so that the numerator also fits in 31 bits.
    max_denominator = int(2**30 / max(abs(number), 2**10))
    return Fraction(number).limit_denominator(max_denominator).as_integer_ratio()
