"""Reading the RAW formats of camera vendors with LibRaw."""

import math
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

import numpy as np
import rawpy

from isp.cameras.presets import standard_camera
from isp.core import cfa
from isp.core.shot import UPRIGHT_TRANSFORMS, Shot
from isp.io.image_reader import convert_pil_image, open_image
from isp.io.raw.builder import (
    FILE_CAMERA_NAME,
    FILE_DESCRIPTION,
    build_balanced_shot,
    build_raw_from_counts,
)
from isp.io.raw.cfa_detection import build_sensor_error, detect_bayer_pattern
from isp.io.raw.saturation import detect_saturation
from isp.io.raw.structure import Ifd, has_jpeg_xs_data, is_canon
from isp.raw.raw import Raw
from isp.stages import ColourMatrix, Levels
from isp.utils.types import Array
from isp.utils.validation import check_image_size

_EXIF_ORIENTATIONS = {0: 1, 1: 2, 3: 3, 2: 4, 4: 5, 6: 6, 7: 7, 5: 8}  # By LibRaw's flip code.


def extract_preview(file: BinaryIO) -> Array | None:
    """Return the embedded sRGB preview (H, W, C), or None if LibRaw finds none."""
    with suppress(rawpy.LibRawError), rawpy.imread(file) as source:
        preview = source.extract_thumb().data
        if isinstance(preview, np.ndarray):
            return preview
        return convert_pil_image(open_image(BytesIO(preview)))
    return None


def look_up_matrix(file: BinaryIO) -> Array | None:
    """Return the XYZ-to-camera matrix that LibRaw's table has for the file's camera, or None."""
    file.seek(0)
    with suppress(rawpy.LibRawError), rawpy.imread(file) as source:
        matrix: Array = source.rgb_xyz_matrix[:3]
        return matrix if matrix.any() else None
    return None


def read_sensor_data(file: BinaryIO, first_ifd: Ifd) -> Raw:
    """Return the visible area. `first_ifd` has the tags that LibRaw misreads or omits."""
    has_specular_white = is_canon(file)
    file.seek(0)
    try:
        with rawpy.imread(file) as source:
            return _build_raw(source, first_ifd, has_specular_white)
    except rawpy.LibRawError as error:
        raise ValueError(_format_libraw_error(error, file)) from error


def _format_libraw_error(error: rawpy.LibRawError, file: BinaryIO) -> str:
    if has_jpeg_xs_data(file):
        return "Nikon's High Efficiency compression is not supported; convert the file to DNG"
    if isinstance(error, rawpy.LibRawFileUnsupportedError):
        return (
            "not a RAW file that LibRaw supports, or the file is truncated. A headerless dump "
            "requires size, pattern, black and white"
        )
    cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
    return f"the file is damaged, truncated or not RAW (LibRaw: {cause})"


def _build_raw(source: rawpy.RawPy, first_ifd: Ifd, has_specular_white: bool) -> Raw:
    sizes = source.sizes
    check_image_size(sizes.height, sizes.width)
    pattern = _detect_pattern(source)
    visible = source.raw_image_visible
    counts = visible[None] if pattern else np.moveaxis(visible[..., :3], -1, 0)
    black = _get_libraw_black_levels(source, pattern)
    default_shot = _read_white_balance(source).replace(pattern=pattern)

    white: float = source.white_level
    # LibRaw has no white level for many Canon models. For Nikon, this field is not saturation.
    if has_specular_white and pattern:
        specular_white = min(source.camera_white_level_per_channel or [0])
        if (max(black) + white) / 2 < specular_white < white:
            white = specular_white
    gains = default_shot.gains.numpy()
    white = detect_saturation(counts, pattern, float(np.mean(black)), white, gains) or white

    camera = standard_camera(
        name=FILE_CAMERA_NAME,
        description=FILE_DESCRIPTION,
        levels=Levels(black, white),
        matrix=_read_colour_matrix(source),
        shot=default_shot,
        pixel_aspect=sizes.pixel_aspect,
    )
    # LibRaw takes an invalid orientation modulo 8, and misses an ISO speed outside the EXIF IFD.
    has_valid_orientation = first_ifd.get("Orientation", [1])[0] in UPRIGHT_TRANSFORMS
    shot = Shot(
        orientation=_EXIF_ORIENTATIONS[sizes.flip] if has_valid_orientation else 1,
        iso=_get_first_positive(source.other.iso_speed, *first_ifd.get("ISOSpeedRatings", [])),
        shutter=_get_first_positive(source.other.shutter_speed),
    )
    return build_raw_from_counts(counts, camera, shot)


def _get_first_positive(*values: float) -> float | None:
    return next((value for value in values if 0 < value < math.inf), None)


def _detect_pattern(source: rawpy.RawPy) -> str | None:
    """Return the Bayer pattern, or None for linear RGB. Other sensors raise a ValueError."""
    colour_letters = source.color_desc.decode()
    if source.num_colors == 1:
        raise build_sensor_error("monochrome")
    if source.raw_type == rawpy.RawType.Stack:
        if not colour_letters.startswith("RGB"):
            raise build_sensor_error(colour_letters)
        return None
    if source.raw_image_visible.shape != (source.sizes.height, source.sizes.width):
        raise build_sensor_error("staggered (Fujifilm Super CCD)")
    period = np.shape(source.raw_pattern)[0]  # type: ignore[arg-type]
    colour_indices = source.raw_colors_visible[:period, :period]
    return detect_bayer_pattern(np.array(list(colour_letters))[colour_indices])


def _get_libraw_black_levels(source: rawpy.RawPy, pattern: str | None) -> list[float]:
    """Return the black levels of R, Gr, Gb and B."""
    levels = source.black_level_per_channel  # Red, green, blue, second green.
    if not pattern:
        return [levels[colour] for colour in cfa.SITE_COLOURS]
    colour_indices = source.raw_colors_visible[:2, :2]
    return [levels[colour_indices[position]] for position in cfa.get_site_positions(pattern)]


def _read_colour_matrix(source: rawpy.RawPy) -> ColourMatrix:
    """Return the file's matrix; failing that the one in LibRaw's table; failing that identity."""
    camera_to_srgb = source.color_matrix[:, :3]
    if camera_to_srgb.any():
        return ColourMatrix(np.linalg.inv(camera_to_srgb.astype(float)))
    xyz_to_camera = source.rgb_xyz_matrix[:3]
    if xyz_to_camera.any():
        return ColourMatrix.from_xyz(xyz_to_camera)
    return ColourMatrix()


def _read_white_balance(source: rawpy.RawPy) -> Shot:
    """Return a shot with the as-shot gains; failing that daylight; failing that unit gains."""
    for gains in (source.camera_whitebalance, source.daylight_whitebalance):
        if min(gains[:3]) > 0:
            return build_balanced_shot(gains)
    return build_balanced_shot((1, 1, 1))
