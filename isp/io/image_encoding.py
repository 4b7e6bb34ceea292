"""Images with light that sRGB cannot hold: a wider gamut, a gain map, or a scene-linear file.

They are held as linear floats with sRGB's primaries and no bounds. float16 denotes an 8-bit source.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from isp.core.image import Pixels, as_float, quantise_pixels
from isp.core.shot import NEUTRAL, Shot
from isp.stages import Gamma
from isp.stages.reconstruction import CLIPPING_RAMP

_GAMMA = Gamma()
# A gain map gives the highlights, so its sRGB part stays below those that are reconstructed.
_GAIN_MAP_CEILING = _GAMMA.decode(torch.tensor(CLIPPING_RAMP[0] - 1e-4)).item()


class Encoding(IntEnum):
    """The meaning of an image's values. The image cache stores these numbers."""

    SRGB = 0
    WIDE_GAMUT = 1  # Linear display light.
    GAIN_MAP = 2  # The same, with highlights above 1.
    SCENE = 3  # Linear scene light, to which no tone curve was applied.


class SourceImage(NamedTuple):
    """An input of `rgb2raw`: pixels (..., 3, H, W), their encoding, and the EXIF fields."""

    pixels: Pixels
    encoding: Encoding = Encoding.SRGB
    shot: Shot = NEUTRAL


def clip_to_srgb(pixels: Pixels, encoding: Encoding) -> Pixels:
    """Return an image as sRGB. Linear float16 becomes uint8, and float32 becomes uint16."""
    return pixels if encoding is Encoding.SRGB else _encode_srgb(_as_linear_tensor(pixels))


def extract_srgb_part(pixels: Pixels, encoding: Encoding) -> Pixels:
    """Return the sRGB that passes through a camera's curves, and from which it predicts a shot."""
    if encoding is Encoding.GAIN_MAP:
        pixels = _as_linear_tensor(pixels).clamp(max=_GAIN_MAP_CEILING)
    return clip_to_srgb(pixels, encoding)


def split_light(pixels: Pixels, encoding: Encoding) -> tuple[Pixels, Tensor]:
    """Split display light into `extract_srgb_part` and the remaining linear light."""
    light = _as_linear_tensor(pixels)
    in_range = light.clamp(0, _GAIN_MAP_CEILING if encoding is Encoding.GAIN_MAP else 1)
    return _encode_srgb(in_range), light - in_range


def _as_linear_tensor(pixels: Pixels) -> Tensor:
    return pixels if isinstance(pixels, Tensor) else torch.from_numpy(pixels.copy(order="C"))


def _encode_srgb(light: Tensor) -> Tensor:
    if light.dtype != torch.float16:
        return quantise_pixels(_GAMMA.encode(as_float(light)), torch.uint16)
    lut = _build_half_lut()
    if light.is_cpu:  # NumPy indexes with 16 bits, without a wider copy of the image.
        return torch.from_numpy(lut.numpy()[light.numpy().view("u2")])
    return lut.to(light.device)[light.view(torch.int16).int()]


@cache
def _build_half_lut() -> Tensor:
    """Return the 8-bit sRGB code for each bit pattern of float16."""
    light = torch.arange(2**16).short().view(torch.float16).float().nan_to_num().clamp(0, 1)
    return quantise_pixels(_GAMMA.encode(light), torch.uint8)
