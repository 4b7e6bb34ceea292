"""A camera's rendering, expressed in the steps that a DNG converter applies.

A converter applies the colour matrix, then in linear ProPhoto RGB the gain table map, the look
table and the tone curve. Adobe's applies that curve to the largest and smallest channel, and keeps
the hue. A camera applies its curves to each sRGB channel, so the look table holds that difference
as well as the `ColourLook`.
"""

import struct
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.cameras.camera import Camera
from isp.core.shot import NEUTRAL
from isp.io.raw.dng.private_record import linearise_colour_stages
from isp.stages import ColourLook, ColourMatrix, Curve, Gamma, Levels, Stage, WhiteBalance
from isp.stages.base import get_stage_contents
from isp.utils.types import Array, FloatArray

# Linear sRGB to linear ProPhoto RGB (RIMM), with Bradford adaptation from D65 to D50.
SRGB_TO_PROPHOTO = np.array(
    [
        [0.529346, 0.330073, 0.140581],
        [0.098374, 0.873461, 0.028165],
        [0.016883, 0.117672, 0.865445],
    ]
)

_TONE_CURVE_POINT_COUNT = 65
_LOOK_TABLE_SHAPE = (12, 24, 7)  # Value, hue and saturation divisions, in the order of storage.
_MIN_NODE = 1e-3  # Replaces a saturation or value of 0, where the table's ratios are undefined.
_MAX_OMITTED_CHANGE = 1e-4  # Stages that change no linear value by more need no look table.
_BISECTION_STEP_COUNT = 24
_GAIN_TABLE_POINT_COUNT = 16
_GAIN_TABLE_WEIGHTS = (1 / 3, 1 / 3, 1 / 3, 0, 0)  # Of R, G, B, their minimum and their maximum.
_GAIN_TABLE_RANGE = (2.0**-12, 2.0**12)  # Adobe's SDK rejects a file with a gain outside this.


class Profile(NamedTuple):
    """The part of a camera's rendering that does not depend on the shot. Do not edit its arrays.

    Attributes:
        srgb_to_camera: (3, 3) from linear sRGB to white-balanced camera RGB.
        tone_curve: (N, 2) linear inputs and outputs, from (0, 0) to (1, 1).
        look_table: (values, hues, saturations, 3): the hue shift in degrees, and the factors on
            the saturation and the sRGB-encoded value. None if it would be the identity.
    """

    srgb_to_camera: NDArray[np.float64]
    tone_curve: FloatArray
    look_table: FloatArray | None


@dataclass(frozen=True)
class _StageSequence:
    """A cache key that compares stages by their contents."""

    contents: Hashable
    stages: Sequence[Stage] = field(compare=False)

    @classmethod
    def create(cls, stages: Sequence[Stage]) -> Self:
        return cls(tuple(map(get_stage_contents, stages)), stages)


def build_profile(camera: Camera) -> Profile:
    """Return the profile of the matrix, look and curve stages of a single camera on the CPU."""
    stages: list[Stage] = []
    for stage in camera:
        if isinstance(stage, Levels | WhiteBalance):  # Earlier curves act on the sensor's values.
            stages = [earlier for earlier in stages if not isinstance(earlier, Curve)]
        elif isinstance(stage, ColourMatrix | ColourLook | Curve) and not stage.is_identity(
            NEUTRAL
        ):
            stages.append(stage)
    matrix = _linearise_colour_stages(_StageSequence.create(stages))
    # Leading matrices cancel against `matrix`. Without them, random cameras share cache entries.
    remaining_stages = list(dropwhile(lambda stage: isinstance(stage, ColourMatrix), stages))
    return Profile(matrix, *_compute_tables(_StageSequence.create(remaining_stages)))


def encode_gain_table_map(shadow_gains: FloatArray) -> bytes:
    """Return the ProfileGainTableMap, in native byte order, that approximates `LocalTone`.

    The tag has one gain for all three channels, so it lifts their mean and keeps the saturation.

    Args:
        shadow_gains: (h, w) with h, w >= 2, on a grid whose corner nodes are the image's corners.
    """
    row_count, column_count = shadow_gains.shape
    point_count = _GAIN_TABLE_POINT_COUNT
    gains = shadow_gains[..., None]
    tables = gains / (1 + (gains - 1) * np.linspace(0, 1, point_count, dtype=np.float32))
    # The index is the weighted sum times `point_count`. This scale maps white to the last entry.
    weights = np.multiply(_GAIN_TABLE_WEIGHTS, (point_count - 1) / point_count)
    spacing = 1 / (row_count - 1), 1 / (column_count - 1)
    origin = 0, 0
    header = struct.pack(
        "=2I4dI5f", row_count, column_count, *spacing, *origin, point_count, *weights
    )
    return header + tables.clip(*_GAIN_TABLE_RANGE).astype(np.float32).tobytes()


@lru_cache(maxsize=256)
@torch.no_grad()
def _compute_tables(sequence: _StageSequence) -> tuple[FloatArray, FloatArray | None]:
    """Return the `tone_curve` and the `look_table` of a `Profile`."""
    inputs = np.linspace(0, 1, _TONE_CURVE_POINT_COUNT) ** 2
    outputs = _render_colours(sequence.stages, np.tile(inputs, (3, 1))).mean(0)
    outputs = np.maximum.accumulate(outputs.clip(0, 1))
    outputs[[0, -1]] = 0, 1  # The specification requires these endpoints.
    tone_curve = np.stack([inputs, outputs], -1).astype(np.float32)
    matrix = _linearise_colour_stages(sequence)
    return tone_curve, _compute_look_table(sequence.stages, matrix, inputs, outputs)


@lru_cache(maxsize=16)
@torch.no_grad()
def _linearise_colour_stages(sequence: _StageSequence) -> NDArray[np.float64]:
    """Cache `linearise_colour_stages`. Its matrix serves programs that ignore the look table."""
    return linearise_colour_stages(sequence.stages)


def _compute_look_table(
    stages: Sequence[Stage], srgb_to_camera: Array, tone_inputs: Array, tone_outputs: Array
) -> FloatArray | None:
    """Return the table after which the converter's tone curve gives the output of `stages`."""
    value_count, hue_count, saturation_count = _LOOK_TABLE_SHAPE
    encoded_value, hue, saturation = np.meshgrid(
        np.linspace(0, 1, value_count).clip(_MIN_NODE),
        np.linspace(0, 6, hue_count, endpoint=False),
        np.linspace(0, 1, saturation_count).clip(_MIN_NODE),
        indexing="ij",
    )
    value = Gamma().decode(torch.from_numpy(encoded_value)).numpy()
    nodes = _convert_hsv_to_rgb(hue.ravel(), saturation.ravel(), value.ravel())
    camera_rgb = srgb_to_camera @ np.linalg.solve(SRGB_TO_PROPHOTO, nodes)
    target = (SRGB_TO_PROPHOTO @ _render_colours(stages, camera_rgb)).clip(0, 1)
    if np.abs(target - nodes).max() < _MAX_OMITTED_CHANGE:
        return None
    # The tone curve keeps the hue, so it is inverted on the extreme channels only.
    extrema = np.stack([target.min(0), target.max(0)])
    minimum, maximum = np.interp(extrema, tone_outputs, tone_inputs).reshape(2, *hue.shape)
    hue_shift = (_compute_hue(target).reshape(hue.shape) - hue + 3) % 6 - 3
    saturation_factor = (maximum - minimum) / maximum.clip(1e-12) / saturation
    value_factor = Gamma().encode(torch.from_numpy(maximum)).numpy() / encoded_value
    value_factor[..., 0] = 1  # The specification requires this of greys.
    return np.stack([60 * hue_shift, saturation_factor, value_factor], -1).astype(np.float32)


def _render_colours(stages: Sequence[Stage], camera_rgb: Array) -> Array:
    """Return the linear sRGB (3, N) that `rgb2raw` maps to the white-balanced `camera_rgb`."""
    x = torch.from_numpy(camera_rgb).float()[:, None]
    for stage in stages:
        x = _invert_decode(stage, x) if isinstance(stage, Curve) else stage(x)
    return Gamma().decode(x).nan_to_num(0, 1, 0)[:, 0].double().numpy()


def _invert_decode(curve: Curve, x: Tensor) -> Tensor:
    """Return `curve(x)`; or, where that does not invert `curve.inverse`, the inverse in [0, 1].

    `UpiTone` is applied only towards RAW, and a custom curve may implement only one direction.
    """
    encoded = x
    with suppress(NotImplementedError):
        encoded = curve(x)
    try:
        is_inverse = torch.isclose(curve.inverse(encoded), x, 1e-3, 1e-6)
    except NotImplementedError:
        return encoded
    if is_inverse.all():
        return encoded
    estimate = torch.full_like(x, 0.5)
    for step in range(_BISECTION_STEP_COUNT):
        estimate += (x - curve.inverse(estimate)).sign() * 0.5 ** (step + 2)
    return encoded.where(is_inverse, estimate)


def _convert_hsv_to_rgb(hue: Array, saturation: Array, value: Array) -> Array:
    """Return RGB (3, N) for (N,) coordinates, with `hue` in [0, 6)."""
    sector = (hue + np.array([[5], [3], [1]])) % 6
    rgb: Array = value * (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1))
    return rgb


def _compute_hue(rgb: Array) -> Array:
    """Return the HSV hue (N,) of RGB (3, N), in units of 60 degrees."""
    largest_channel = rgb.argmax(0)
    differences = np.roll(rgb, -1, 0) - np.roll(rgb, -2, 0)
    chroma = np.ptp(rgb, 0).clip(1e-30)
    hue: Array = 2 * largest_channel + largest_channel.choose(differences) / chroma
    return hue
