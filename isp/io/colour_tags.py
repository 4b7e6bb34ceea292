"""Resolving the colour tags of any image or video container, and converting its pixels to sRGB."""

import struct
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from imagecodecs import CmsError, cms_profile

from isp.io import icc
from isp.utils.types import Array

# Code points of ITU-T H.273 (CICP).
UNSPECIFIED = 2
LINEAR_TRANSFER = 8
SRGB_CODE_POINTS = (1, 13)

_D65 = (0.3127, 0.329)
_ILLUMINANT_C = (0.31, 0.316)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_SMPTE_170 = (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
_SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
CHROMATICITIES = {  # The x and y of white, red, green and blue, by primaries code.
    1: _SRGB_CHROMATICITIES,
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: _SMPTE_170,
    7: _SMPTE_170,
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
# The decoding exponent by transfer code; None is the sRGB curve. That includes the camera curves
# of BT.709 and its relatives, which a monitor displays with the sRGB curve.
_EXPONENTS = {4: 2.2, 5: 2.8, LINEAR_TRANSFER: 1.0} | dict.fromkeys([1, 6, 7, 11, 12, 13, 14, 15])
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
_UNSUPPORTED_TRANSFERS = {9: "logarithmic", 10: "logarithmic", 17: "SMPTE ST 428"}
_XYZ_PRIMARIES = 10
_ICC_TAG_TABLE_OFFSET = 128
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


class ColourTags(NamedTuple):
    """What a container declares about its colours, in order of precedence.

    Attributes:
        icc_profile: An embedded ICC profile.
        code_points: The CICP codes of the primaries and of the transfer function.
        gamma: PNG's gAMA, the encoding exponent.
        chromaticities: PNG's cHRM: the x and y of white, red, green and blue.
        is_adobe_rgb: Whether EXIF marks the image as Adobe RGB.
    """

    icc_profile: bytes | None = None
    code_points: tuple[int, int] | None = None
    gamma: float | None = None
    chromaticities: tuple[float, ...] = ()
    is_adobe_rgb: bool = False


def convert_to_srgb(pixels: Array, tags: ColourTags) -> Array:
    """Convert grey, RGB or CMYK (H, W, C) to sRGB of the same dtype. Untagged pixels are sRGB.

    Raises:
        ValueError: If `tags` declare HDR, or an encoding that is not supported.
    """
    return icc.convert_to_srgb(pixels, resolve_profile(tags))


def compute_linear_matrix(chromaticities: tuple[float, ...]) -> Array:
    """Return the (3, 3) matrix to linear sRGB, with Bradford adaptation of the white point.

    Args:
        chromaticities: The x and y of white, red, green and blue.
    """

    def compute_cone_matrix(coordinates: tuple[float, ...]) -> Array:
        x, y = np.reshape(coordinates, (4, 2)).T
        white, primaries = np.split(_BRADFORD @ [x, y, 1 - x - y], [1], axis=1)
        matrix: Array = primaries * np.linalg.solve(primaries, white).T / white
        return matrix

    with suppress(ValueError), np.errstate(all="ignore"):
        source, target = map(compute_cone_matrix, (chromaticities, _SRGB_CHROMATICITIES))
        if np.isfinite(source).all():
            return np.linalg.solve(target, source)
    raise ValueError(f"the chromaticities {chromaticities} define no colour space")


@lru_cache(maxsize=16)
def resolve_profile(tags: ColourTags) -> bytes | None:
    """Return the ICC profile of the tag with the highest precedence, or None for sRGB."""
    primaries, transfer = tags.code_points or (UNSPECIFIED, UNSPECIFIED)
    profile_transfer = _find_profile_transfer(tags.icc_profile or b"")
    if name := _HDR_TRANSFERS.get(transfer) or _HDR_TRANSFERS.get(profile_transfer):
        raise ValueError(f"HDR images ({name}) are not supported; export as SDR")
    if tags.icc_profile:
        return tags.icc_profile
    if name := _UNSUPPORTED_TRANSFERS.get(transfer):
        raise ValueError(f"the {name} transfer function (CICP code {transfer}) is not supported")
    if primaries == _XYZ_PRIMARIES:
        raise ValueError(f"CIE XYZ primaries (CICP code {primaries}) are not supported")
    if primaries in CHROMATICITIES or transfer in _EXPONENTS:
        chromaticities = CHROMATICITIES.get(primaries, _SRGB_CHROMATICITIES)
        return _build_profile(chromaticities, _EXPONENTS.get(transfer))
    if profile := _build_png_profile(tags.gamma, tags.chromaticities):
        return profile
    return icc.ADOBE_RGB if tags.is_adobe_rgb else None


def _build_png_profile(gamma: float | None, chromaticities: tuple[float, ...]) -> bytes | None:
    exponent = 1 / gamma if gamma else None
    is_valid = chromaticities and min(chromaticities[1::2]) > 0  # Viewers ignore a cHRM of zeros.
    if is_valid and not np.allclose(chromaticities, _SRGB_CHROMATICITIES, atol=1e-3):
        return _build_profile(chromaticities, exponent)
    # Encoders write a gamma of 1 / 2.2 for sRGB pixels, as the PNG specification recommends.
    is_srgb_curve = exponent is None or abs(exponent - 2.2) < 0.03
    return None if is_srgb_curve else _build_profile(_SRGB_CHROMATICITIES, exponent)


def _build_profile(chromaticities: tuple[float, ...], exponent: float | None) -> bytes | None:
    if chromaticities == _SRGB_CHROMATICITIES and exponent is None:
        return None
    try:
        return cms_profile(
            "rgb",
            whitepoint=chromaticities[:2],
            primaries=chromaticities[2:],
            transferfunction=None if exponent else "srgb",
            gamma=exponent,
        )
    except CmsError as error:
        raise ValueError(f"the chromaticities {chromaticities} define no colour space") from error


def _find_profile_transfer(profile: bytes) -> int:
    """Return the transfer code of an ICC profile's `cicp` tag, by which it declares HDR."""
    table = profile[_ICC_TAG_TABLE_OFFSET:]
    tag_count = min(int.from_bytes(table[:4]), max(len(table) - 4, 0) // 12)
    for signature, offset, _ in struct.iter_unpack(">4sII", table[4 : 4 + 12 * tag_count]):
        if signature == b"cicp" and offset + 9 < len(profile):
            return int(profile[offset + 9])
    return UNSPECIFIED
