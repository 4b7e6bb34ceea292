"""The black and white levels with which `synthesize` stores values as uint16 counts."""

import math

import numpy as np
from torch import Tensor

from isp.cameras.registry import resolve_state
from isp.cameras.sensor_profile import Sensor
from isp.cameras.serialization import to_shortest_floats
from isp.cameras.state import CameraState
from isp.core.noise_model import Noise
from isp.noise import DarkFrames
from isp.noise.generation import sample_levels
from isp.noise.readout import override_readout
from isp.synthesis.pairs import NoisyPairs

type Level = float | list[float]  # A camera may have one for each of R, Gr, Gb and B.
type CountLevels = tuple[Level, Level]  # Black and white.

MAX_UINT16 = 65535
MIN_LEVEL_RANGE = 255
# 14 bits from black to white, so that uint16 holds noisy values from -1 to 3.
DEFAULT_LEVELS = (16384, 32767)
# Each has one bit less from black to white than the one before, down to 8, and twice the range.
_CANDIDATE_LEVELS = [(32768 - 2**bit_count, 32767) for bit_count in range(14, 7, -1)]

_NOISE_SAMPLE_COUNT = 1024
# The largest deviations that the default levels must hold, in standard deviations.
_GAUSSIAN_PEAK = 7
_TUKEY_PEAK = 32


def check_levels(levels: tuple[int, int]) -> None:
    """Raise ValueError unless `levels` are within uint16 and at least 8 bits apart."""
    black, white = levels
    if not (black >= 0 and black + MIN_LEVEL_RANGE <= white <= MAX_UINT16):
        raise ValueError(
            f"levels must be (black, white) from 0 to {MAX_UINT16}, with "
            f"white - black >= {MIN_LEVEL_RANGE}, got {levels}"
        )


def get_value_range(levels: CountLevels) -> tuple[float, float]:
    """Return the normalised values of the counts 0 and 65535."""
    black, white = map(np.asarray, levels)
    minimum, maximum = -black / (white - black), (MAX_UINT16 - black) / (white - black)
    return float(minimum.min()), float(maximum.min())


def find_camera_levels(transform: NoisyPairs) -> CountLevels | None:
    """Return the camera's levels if the noisy values are whole counts of them, and else None."""
    state, noise = _sample_noise(transform)
    levels = state.template.sensor_levels
    if not noise.whole_counts or noise.amplification is not None or levels.batch_shape:
        return None
    return _convert_level(levels.black), _convert_level(levels.white)


def _convert_level(sites: Tensor) -> Level:
    values = [int(x) if x.is_integer() else x for x in to_shortest_floats(sites.numpy(force=True))]
    return values[0] if len(set(values)) == 1 else values


def _sample_noise(transform: NoisyPairs) -> tuple[CameraState, Noise]:
    """Return enough samples of the camera and the noise of `transform` to include the extremes."""
    batch = (_NOISE_SAMPLE_COUNT,)
    state = resolve_state(
        transform.camera, batch if isinstance(transform.camera, Sensor) else (), 0
    )
    noise = sample_levels(transform.noise, state, batch, seed=0)
    return state, override_readout(noise, transform.quantise, transform.saturate)


def fits_default_levels(transform: NoisyPairs) -> bool:
    """Return whether `DEFAULT_LEVELS` hold the strongest noise of `transform`."""
    _, noise = _sample_noise(transform)
    if noise.dark_frames is not None:
        return False  # Their hot pixels are not in the parameters.
    peak_factor = _GAUSSIAN_PEAK if noise.tukey_lambda is None else _TUKEY_PEAK
    dark_peak = peak_factor * math.sqrt(_get_peak(noise.floor))
    if isinstance(transform.noise, DarkFrames):
        dark_peak = transform.noise.compute_peak_offset()
    shot_peak = _GAUSSIAN_PEAK * math.sqrt(_get_peak(noise.shot))
    gain_peak = _GAUSSIAN_PEAK * math.sqrt(_get_peak(noise.fixed_gain_variance))
    black_peak = dark_peak + _get_peak(noise.bias) + _get_peak(noise.dark_shading)
    white_peak = 1 + black_peak + shot_peak + gain_peak + _get_peak(noise.hot_level)
    minimum, maximum = get_value_range(DEFAULT_LEVELS)
    return -black_peak >= minimum and white_peak <= maximum


def select_sample_levels(planes: Tensor) -> CountLevels:
    """Return the finest levels that hold every value of `planes`, or else the coarsest."""
    lowest, highest = map(float, planes.aminmax())
    for levels in _CANDIDATE_LEVELS:
        minimum, maximum = get_value_range(levels)
        if minimum <= lowest and highest <= maximum:
            break
    return levels


def _get_peak(values: Tensor | None) -> float:
    return 0 if values is None else float(values.detach().abs().max())
