"""Scene-linear files: OpenEXR and Radiance."""

import re
import struct
from typing import BinaryIO

import imagecodecs
import numpy as np
from imagecodecs import RGBE

from isp.io.colour_tags import CHROMATICITIES, compute_linear_matrix
from isp.utils.types import Array, Size
from isp.utils.validation import check_image_size

_EXR_SIGNATURE = b"v/1\x01"
_RADIANCE_SIGNATURES = (b"#?RADIANCE", b"#?RGBE")
_EXR_HEADER_OFFSET = 8
_REC_709 = CHROMATICITIES[1]
_ACES_WHITE = (0.32168, 0.33767)
_XYZ = (1 / 3, 1 / 3, 1, 0, 0, 1, 0, 0)
_CHROMATICITIES_BY_INTEROP_ID = {
    "lin_rec709_scene": _REC_709,
    "lin_rec2020_scene": CHROMATICITIES[9],
    "lin_p3d65_scene": CHROMATICITIES[12],
    "lin_adobergb_scene": (*_REC_709[:4], 0.21, 0.71, *_REC_709[6:]),
    "lin_ap0_scene": (*_ACES_WHITE, 0.7347, 0.2653, 0, 1, 0.0001, -0.077),
    "lin_ap1_scene": (*_ACES_WHITE, 0.713, 0.293, 0.165, 0.83, 0.128, 0.044),
}
_MAX_VALUE = 1e30  # Leaves room for the matrix in float32.

type Chromaticities = tuple[float, ...]  # The x and y of white, red, green and blue.


def is_scene_file(file: BinaryIO) -> bool:
    """Return whether `file` starts with an EXR or a Radiance signature, and rewind it."""
    signature = file.read(16)
    file.seek(0)
    return signature.startswith((_EXR_SIGNATURE, *_RADIANCE_SIGNATURES))


def read_scene_size(data: bytes) -> Size:
    """Return the stored height and width of the EXR or Radiance file `data`."""
    if data.startswith(_EXR_SIGNATURE):
        height, width, *_ = imagecodecs.exr_info(data, index=0, planar=False)["shape"]
    else:
        height, width, _ = imagecodecs.rgbe_info(data)["shape"]
    return height, width


def decode_scene(data: bytes) -> Array:
    """Return the file `data` as finite float32 (H, W, 3) with sRGB's primaries and white."""
    check_image_size(*read_scene_size(data))
    decode_file = _decode_exr if data.startswith(_EXR_SIGNATURE) else _decode_radiance
    pixels, chromaticities = decode_file(data)
    pixels = pixels.astype(np.float32, order="C")
    if not np.isfinite(pixels).all():  # Renderers leave NaN, and a sun overflows float16.
        maximum = pixels.max(where=np.isfinite(pixels), initial=1)
        np.nan_to_num(pixels, copy=False, posinf=maximum, neginf=0)
    pixels.clip(-_MAX_VALUE, _MAX_VALUE, out=pixels)
    if np.allclose(chromaticities, _REC_709, atol=1e-4):
        return pixels
    light: Array = pixels @ compute_linear_matrix(chromaticities).T.astype(np.float32)
    return light


def _decode_exr(data: bytes) -> tuple[Array, Chromaticities]:
    info = imagecodecs.exr_info(data, index=0, planar=False)
    names = list(info["channels"])
    if set(names) in ({*"RGB"}, {*"RGBA"}, {*"YA"}):  # imagecodecs reorders only these.
        names.sort(key="RGBYA".index)
    indices = _select_channels(names)
    pixels = np.atleast_3d(imagecodecs.exr_decode(data, index=0, planar=False))[..., indices]
    if value := _find_exr_attribute(data, b"chromaticities"):
        coordinates = struct.unpack("<8f", value)
        return pixels, (*coordinates[6:], *coordinates[:6])
    interop_id = info["colorinteropid"]
    if interop_id in (None, "", "unknown", "data"):
        return pixels, _REC_709
    if interop_id not in _CHROMATICITIES_BY_INTEROP_ID:
        raise ValueError(
            f"the colorInteropID {interop_id!r} is not supported; expected one of "
            f"{', '.join(_CHROMATICITIES_BY_INTEROP_ID)}"
        )
    return pixels, _CHROMATICITIES_BY_INTEROP_ID[interop_id]


def _select_channels(names: list[str]) -> list[int]:
    """Return the indices of R, G and B: of the unnamed layer, the combined pass or the only one."""
    indices = {name.upper(): index for index, name in enumerate(names)}
    prefixes = [name[:-1] for name in indices if name.rpartition(".")[2] == "R"]
    prefixes = [prefix for prefix in prefixes if {f"{prefix}G", f"{prefix}B"} <= indices.keys()]
    if "" in prefixes:
        prefixes = [""]
    prefixes = [prefix for prefix in prefixes if prefix.endswith("COMBINED.")][:1] or prefixes
    if len(prefixes) == 1:
        return [indices[prefixes[0] + colour] for colour in "RGB"]
    if "Y" in indices and not indices.keys() & {"X", "RY", "BY"}:
        return [indices["Y"]] * 3
    raise ValueError(f"expected the channels R, G and B of one layer, or Y; got {', '.join(names)}")


def _find_exr_attribute(data: bytes, name: bytes) -> bytes | None:
    """Return the value of an attribute in the first header, which imagecodecs does not expose."""
    offset = _EXR_HEADER_OFFSET
    while data[offset]:
        type_offset = data.index(0, offset) + 1
        value_offset = data.index(0, type_offset) + 5
        stop = value_offset + int.from_bytes(data[value_offset - 4 : value_offset], "little")
        if data[offset : type_offset - 1] == name:
            return data[value_offset:stop]
        offset = stop
    return None


def _decode_radiance(data: bytes) -> tuple[Array, Chromaticities]:
    pixels, orientation = imagecodecs.rgbe_decode(data), imagecodecs.rgbe_info(data)["orientation"]
    if orientation & RGBE.ORIENT.TRANSPOSE:
        pixels = pixels.swapaxes(0, 1)
    flags = (RGBE.ORIENT.FLIP_Y, RGBE.ORIENT.FLIP_X)
    pixels = np.flip(pixels, tuple(axis for axis, flag in enumerate(flags) if orientation & flag))
    header = data[: data.find(b"\n\n")]
    if b"FORMAT=32-bit_rle_xyze" in header:
        return pixels, _XYZ
    if match := re.search(rb"^PRIMARIES=(.*)", header, re.MULTILINE):
        coordinates = tuple(map(float, match[1].split()))
        if any(coordinates):  # Some writers fill the field with zeros.
            return pixels, (*coordinates[6:], *coordinates[:6])
    return pixels, _REC_709
