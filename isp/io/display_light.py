"""Decoding a photograph to linear display light, without clipping its gamut or its highlights."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from isp.core.image import get_full_scale
from isp.io import icc
from isp.io.colour_tags import ColourTags, resolve_profile
from isp.io.formats.gain_map import GainMap
from isp.io.image_encoding import Encoding
from isp.utils.types import Array, Size

# Of a pixel's mean encoded value: from none of the gain map's stops to all of them. Below it the
# map encodes the phone's tone curve, which the camera's own replaces. A steeper ramp would turn
# compression noise into speckle.
GAIN_RAMP = (224 / 255, 252 / 255)

_CHUNK_PIXELS = 2**16
_PROBE_TOLERANCE = 2e-3


class LightDecoder(NamedTuple):
    """Converts the stored RGB of an upright image, or of any part of it."""

    profile: bytes
    gain_map: GainMap | None

    @property
    def encoding(self) -> Encoding:
        """The encoding of the results."""
        return Encoding.WIDE_GAMUT if self.gain_map is None else Encoding.GAIN_MAP

    def decode_region(self, codes: Array, origin: Size, frame: Size) -> Array:
        """Return the light (h, w, 3) of `codes`, the part at `origin` of an image of size `frame`.

        The result is float16 for uint8 codes, and otherwise float32.
        """
        output = np.empty(codes.shape, np.float16 if codes.dtype == np.uint8 else np.float32)
        row_count = _CHUNK_PIXELS // codes.shape[1] + 1
        for top in range(0, len(codes), row_count):
            chunk = np.ascontiguousarray(codes[top : top + row_count])
            light = _linearise_codes(chunk, self.profile)
            if self.gain_map is not None:
                _apply_gain_map(light, chunk, self.gain_map, (origin[0] + top, origin[1]), frame)
            output[top : top + row_count] = light
        return output


def create_light_decoder(tags: ColourTags, gain_map: GainMap | None) -> LightDecoder | None:
    """Return the decoder of an RGB image, or None if sRGB holds all of its light."""
    profile = resolve_profile(tags)
    if profile and icc.has_wide_gamut(profile):
        return LightDecoder(profile, gain_map)
    if gain_map is None:
        return None
    return LightDecoder(profile if profile and icc.is_rgb(profile) else icc.SRGB, gain_map)


def _linearise_codes(codes: Array, profile: bytes) -> Array:
    full_scale = get_full_scale(codes)
    if full_scale == 1 or (tables := _tabulate_profile(profile, full_scale)) is None:
        return icc.convert_to_linear(codes / np.float32(full_scale), profile)
    curve, matrix = tables
    light: Array = curve.take(codes) @ matrix
    return light


@lru_cache(maxsize=16)
def _tabulate_profile(profile: bytes, full_scale: int) -> tuple[Array, Array] | None:
    """Return a curve and a matrix that equal `profile`, or None. Little CMS is slow on floats."""
    matrix = icc.convert_to_linear(np.eye(3)[None], profile)[0]
    matrix /= matrix.sum(0)  # A profile's 16-bit fractions leave white slightly coloured.
    greys = np.linspace(0, 1, full_scale + 1)[None, :, None].repeat(3, 2)
    curve = icc.convert_to_linear(greys, profile)[0, :, 1].copy()
    curve /= curve[-1]
    expected = icc.convert_to_linear(icc.PROBES / 255, profile)
    actual = curve[icc.PROBES.astype(int) * (full_scale // 255)] @ matrix
    return (curve, matrix) if np.abs(actual - expected).max() <= _PROBE_TOLERANCE else None


def _apply_gain_map(
    light: Array, codes: Array, gain_map: GainMap, origin: Size, frame: Size
) -> None:
    """Multiply the highlights of `light` (h, w, 3) by their gains, in place."""
    from scipy.ndimage import map_coordinates  # SciPy is slow to import.

    start, stop = (bound * get_full_scale(codes) for bound in GAIN_RAMP)
    means = (codes[..., 0].astype(np.float32) + codes[..., 1] + codes[..., 2]) / 3
    indices = np.nonzero(means > start)
    weights = ((means[indices] - start) / (stop - start)).clip(max=1)
    coordinates = [
        (indices[axis] + origin[axis] + 0.5) * (gain_map.codes.shape[axis] / frame[axis]) - 0.5
        for axis in range(2)
    ]
    map_codes = [
        map_coordinates(plane, coordinates, np.float32, order=1, mode="nearest")
        for plane in np.moveaxis(gain_map.codes, 2, 0)
    ]
    tables = gain_map.gains.T
    gains = [
        np.interp(map_codes[index % len(map_codes)], np.arange(256), tables[index % len(tables)])
        for index in range(max(len(map_codes), len(tables)))
    ]
    light[indices] *= (np.stack(gains) ** weights).T
