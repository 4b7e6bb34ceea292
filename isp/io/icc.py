"""Converting pixels with a colour profile to sRGB, using Little CMS."""

from functools import lru_cache

import numpy as np
from imagecodecs import CMS, CmsError, cms_profile, cms_transform

from isp.utils.types import Array

SRGB = cms_profile("srgb")
ADOBE_RGB = cms_profile("adobergb")
_LINEAR_SRGB = cms_profile("linearrgb")
_PROBE_STEPS = np.array([0, 10, 60, 128, 200, 255], np.uint8)
PROBES = np.stack(np.meshgrid(*[_PROBE_STEPS] * 3), -1).reshape(36, 6, 3)  # A grid of RGB colours.
_GAMUT_TOLERANCE = 0.01

# The name and channel count of each colour space signature in an ICC header.
_COLOUR_SPACES = {b"GRAY": ("gray", 1), b"RGB ": ("rgb", 3), b"CMYK": ("cmyk", 4)}
_SIGNATURE_BYTES = slice(16, 20)


def convert_to_srgb(pixels: Array, profile: bytes | None) -> Array:
    """Convert grey, RGB or CMYK (H, W, C) to sRGB of the same dtype. Wider gamuts are clipped."""
    signature = profile[_SIGNATURE_BYTES] if profile else b""
    space, channel_count = _COLOUR_SPACES.get(signature, ("", 0))
    if space == "rgb" and pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    # Editors often keep a stale profile when they change the colour model; viewers ignore it.
    if not profile or channel_count != pixels.shape[2]:
        return _convert_untagged_cmyk(pixels) if pixels.shape[2] == 4 else pixels
    try:
        if space == "rgb" and _is_srgb(profile):
            return pixels
        return _apply_profile(pixels, profile, space)
    except CmsError as error:
        raise ValueError(f"the ICC profile is damaged: {error}") from error


def convert_to_linear(pixels: Array, profile: bytes) -> Array:
    """Convert RGB (H, W, 3) in [0, 1] to float32 linear sRGB. Wider gamuts leave [0, 1]."""
    return cms_transform(
        np.ascontiguousarray(pixels, np.float32),
        profile,
        _LINEAR_SRGB,
        colorspace="rgb",
        outcolorspace="rgb",
        planar=False,
        intent=CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=CMS.FLAGS.BLACKPOINTCOMPENSATION,
    )


def is_rgb(profile: bytes) -> bool:
    """Return whether `profile` describes RGB pixels."""
    return profile[_SIGNATURE_BYTES] == b"RGB "


@lru_cache(maxsize=16)
def has_wide_gamut(profile: bytes) -> bool:
    """Return whether `profile` describes RGB pixels with colours outside sRGB."""
    try:
        if not is_rgb(profile) or _is_srgb(profile):
            return False
        light = convert_to_linear(PROBES / 255, profile)
    except CmsError as error:
        raise ValueError(f"the ICC profile is damaged: {error}") from error
    return bool(np.abs(light - light.clip(0, 1)).max() > _GAMUT_TOLERANCE)


def _apply_profile(pixels: Array, profile: bytes, space: str) -> Array:
    flags: int = CMS.FLAGS.BLACKPOINTCOMPENSATION
    # Little CMS's optimisations cause errors of several 8-bit steps near the gamut boundary on
    # 16-bit pixels, and in the shadows of grey ones.
    if pixels.dtype != np.uint8 or space == "gray":
        flags |= CMS.FLAGS.NOOPTIMIZE
    if pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32)
    converted = cms_transform(
        np.ascontiguousarray(pixels[..., 0] if space == "gray" else pixels),
        profile,
        SRGB,
        colorspace=space,
        outcolorspace="rgb",
        planar=False,
        intent=CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=flags,
    )
    return converted.clip(0, 1) if pixels.dtype.kind == "f" else converted


@lru_cache(maxsize=16)
def _is_srgb(profile: bytes) -> bool:
    """Return whether `profile` is equivalent to sRGB, so that conversion would only add error."""
    converted = _apply_profile(PROBES, profile, "rgb").astype(int)
    return bool(np.abs(converted - PROBES).max() <= 2)


def _convert_untagged_cmyk(cmyk: Array) -> Array:
    """Convert CMYK without a profile to RGB, assuming ideal inks."""
    full_scale = 1 if cmyk.dtype.kind == "f" else np.iinfo(cmyk.dtype).max
    cyan_magenta_yellow = cmyk[..., :3]
    black = cmyk[..., 3:]
    rgb: Array = (full_scale - cyan_magenta_yellow) * (1 - black / np.float32(full_scale))
    return rgb if cmyk.dtype.kind == "f" else rgb.round().astype(cmyk.dtype)
