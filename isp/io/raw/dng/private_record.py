"""Checking the record that `Raw.save` stores in a DNG against the file's standard tags.

Other programs keep DNGPrivateData while they change the pixels or the tags. Where the record and
the tags describe the same property and disagree, the tags are right.

A saved file ends with the CRC-32 of all bytes before its pixels. While that matches, no tag has
changed, and the comparison is skipped: it would take most of the time of reading a small file.
"""

import warnings
import zlib
from collections.abc import Iterable
from typing import BinaryIO, cast

import numpy as np
import torch
from numpy.typing import NDArray
from tifffile import FileHandle
from torch import Tensor

from isp.cameras.camera import Camera
from isp.core.noise_model import Noise
from isp.core.shot import NEUTRAL, Shot
from isp.io.raw.dng.tags import DngTags
from isp.io.raw.metadata import decode_metadata
from isp.stages import ColourLook, ColourMatrix, LensShading, Levels, Stage
from isp.stages.sequential import run_stages
from isp.utils.types import Array, Size

_CHECKSUM_BYTES = 4
_LEVEL_TOLERANCE = 0.01  # In counts.
_COLOUR_TOLERANCE = 2e-3  # Converters round matrices to four decimals.


def read_record(tags: DngTags) -> tuple[Camera, Shot] | None:
    """Return the stored camera and shot, or None. An unreadable record gives a warning."""
    if not tags.private_metadata:
        return None
    try:
        camera, shot = decode_metadata(tags.private_metadata)
    except ValueError as error:
        warnings.warn(f"ignoring the camera in DNGPrivateData: {error}", stacklevel=2)
        tags.invalid_names.add("DNGPrivateData")
        return None
    return camera, shot.with_defaults(camera.shot)


def compute_header_checksum(file: BinaryIO | FileHandle, pixel_offset: int) -> bytes:
    """Return the checksum of the first `pixel_offset` bytes of `file`, which hold all its tags."""
    file.seek(0)
    return zlib.crc32(file.read(pixel_offset)).to_bytes(_CHECKSUM_BYTES)


def has_saved_header(tags: DngTags) -> bool:
    """Return whether only the pixels lie between the header and a checksum that matches it."""
    page = tags.page
    file = page.parent.filehandle
    if not page.dataoffsets or page.dataoffsets[0] + page.nbytes + _CHECKSUM_BYTES != file.size:
        return False
    checksum = compute_header_checksum(file, page.dataoffsets[0])
    file.seek(file.size - _CHECKSUM_BYTES)
    return file.read(_CHECKSUM_BYTES) == checksum


def linearise_colour_stages(stages: Iterable[Stage]) -> NDArray[np.float64]:
    """Return an sRGB-to-camera matrix that approximates the matrix and look stages together.

    A saved DNG's ColorMatrix1 derives from it, so changing it invalidates existing records. It is
    a central difference around a grey of 0.2, with its rows normalised to sum to 1.
    """
    colour_stages = [stage for stage in stages if isinstance(stage, ColourMatrix | ColourLook)]
    grey = 0.2
    step = 0.1
    directions = torch.cat([torch.eye(3), -torch.eye(3)], 1).double()[:, None]
    responses = run_stages(colour_stages, grey + step * directions, NEUTRAL, "inverse")[:, 0]
    matrix = ((responses[:, :3] - responses[:, 3:]) / (2 * step)).numpy()
    matrix /= matrix.sum(1, keepdims=True)
    return matrix


def get_table_offset(table: Array) -> int:
    """Return the black level that the LinearizationTable of a saved linear DNG subtracts."""
    return len(table) - 1 - int(table[-1]) if table.size else 0


def has_record_levels(tags: DngTags, camera: Camera, shot: Shot, pattern: str | None) -> bool:
    """Return whether the level tags give the stored samples the meaning that the record does."""
    shot = shot.with_values(pattern=pattern)
    cell = torch.empty(1, 2, 2) if pattern else torch.empty(3, 1, 1)
    black, white = (
        shot.broadcast_to_cfa(levels[:, None, None], cell).permute(1, 2, 0).numpy()
        for levels in (camera.sensor_levels.black, camera.sensor_levels.white)
    )
    if tags.quad_layout is not None:
        black = black.repeat(2, 0).repeat(2, 1)
    table = tags.read_linearisation_table()
    offset = get_table_offset(table)
    file_black = tags.read_black_levels()
    return bool(
        not tags.is_float
        and tags.active_area[2] == (tags.page.imagelength, tags.page.imagewidth)
        and np.array_equal(table, (np.arange(len(table)) - offset).clip(0))
        and set(file_black.shape[:2]) <= {1, len(black)}
        and np.abs(file_black + offset - black).max() <= _LEVEL_TOLERANCE
        # WhiteLevel has one integer for each plane.
        and np.abs(tags.read_white_levels(0) + offset - white.min((0, 1))).max() <= 0.5
    )


def merge_record(
    camera: Camera,
    shot: Shot,
    file_camera: Camera,
    file_shot: Shot,
    tags: DngTags,
    pattern: str | None,
    size: Size,
    has_same_levels: bool,
) -> tuple[Camera, Shot, list[str]]:
    """Replace each part of a record that disagrees with the file's standard tags.

    Args:
        camera: The record's camera.
        shot: The record's shot, with the camera's defaults.
        file_camera: The camera that the tags describe.
        file_shot: The shot that the tags describe.
        tags: The tags.
        pattern: The file's Bayer pattern; None for linear RAW.
        size: The height and width of the image.
        has_same_levels: Whether the stored samples are still in the record's levels.

    Returns:
        The camera, the shot, and the names of the replaced parts. If `camera` has no stage for one
        of those, the camera and shot are the file's.
    """
    changed = []
    stages: dict[type[Stage], Stage] = {}
    # Photo managers rotate an image by rewriting only this tag.
    if file_shot.orientation != (shot.orientation or 1):
        shot = shot.replace(orientation=file_shot.orientation)
    if pattern and pattern != shot.bayer_pattern:
        changed.append("pattern")
        shot = shot.replace(pattern=pattern)
    if not has_same_levels:
        changed.append("levels")
        stages[Levels] = file_camera["levels"]
    corner_gains = _compute_corner_gains(camera, shot, size, pattern)
    if not _is_close(corner_gains, _compute_corner_gains(file_camera, NEUTRAL, size, pattern)):
        changed.append("shading")
        stages[LensShading] = file_camera["shading"]
    if changed and shot.frame is not None:
        # The file's levels and shading are in the image's coordinates, not the sensor's.
        stages |= {Levels: file_camera["levels"], LensShading: file_camera["shading"]}
        shot = shot.with_values(origin=None, frame=None, axes=None, local_tone=None)

    exposure = shot.gains.min()
    file_gains = file_camera.shot.gains
    # A converter that rewrites the levels and states no white balance leaves the record's in force.
    is_unstated = (file_gains == 1).all() and not np.ptp(tags.read_numbers("AnalogBalance", 1))
    if (has_same_levels or not is_unstated) and not _is_close(shot.gains / exposure, file_gains):
        changed.append("white balance")
        shot = shot.replace(white_balance=file_gains, exposure=exposure)
    matrix = torch.from_numpy(linearise_colour_stages(camera))
    has_matrix = tags.read_numbers("ColorMatrix1").size and "ColorMatrix1" not in tags.invalid_names
    if has_matrix and not _is_close(
        matrix, cast("ColourMatrix", file_camera["matrix"]).to_camera()
    ):
        changed.append("matrix")
        stages |= {ColourMatrix: file_camera["matrix"], ColourLook: file_camera["look"]}
    if not _is_same_noise(camera.noise, file_camera.noise):
        changed.append("noise")
        camera = camera.replace(noise=file_camera.noise)

    for stage_type, stage in stages.items():
        names = [name for name, other in camera.stages.items() if isinstance(other, stage_type)]
        if names:
            camera = camera.replace(**{name: stage_type() for name in names} | {names[0]: stage})
        elif stage_type is not ColourLook:
            return file_camera, file_shot, changed
    return camera, shot, changed


def _compute_corner_gains(camera: Camera, shot: Shot, size: Size, pattern: str | None) -> Tensor:
    """Return the lens shading (4 or 3, 2, 2) at the corners of an image of `size`."""
    image = torch.empty(()).expand(1, *size)
    corners = [torch.tensor([-0.5, length - 0.5]) for length in size]
    gains = torch.ones(4 if pattern else 3, 2, 2)
    for stage in camera:
        if isinstance(stage, LensShading):
            gains = gains * shot.broadcast_to_cfa(
                shot.interpolate_grid(stage.gains, image, corners), gains
            )
    return gains


def _is_same_noise(noise: Noise | None, file_noise: Noise | None) -> bool:
    if noise is None or file_noise is None:
        return file_noise is None  # The lack of a NoiseProfile contradicts nothing.
    pairs = (noise.shot, file_noise.shot), (noise.floor, file_noise.floor)
    return all(_is_close(first, second, absolute_tolerance=0) for first, second in pairs)


def _is_close(first: Tensor, second: Tensor, absolute_tolerance: float = _COLOUR_TOLERANCE) -> bool:
    return torch.allclose(first.double(), second.double(), _COLOUR_TOLERANCE, absolute_tolerance)
