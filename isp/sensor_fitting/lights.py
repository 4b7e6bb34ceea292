"""The white balances and matrices of a sensor: those of its files, and its locus of lights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isp.cameras.sensor_profile import Light
from isp.cameras.sensors import MATRICES, WHITE_BALANCES
from isp.io.raw.dng.colour import compute_as_shot_colour
from isp.utils.types import Array

# The CIE 1931 chromaticities of the lights of `isp.cameras.sensors`, in their order.
CHROMATICITIES = (
    *((0.3823, 0.3838), (0.3621, 0.3709), (0.3457, 0.3587)),  # Daylight of 4000 to 5000 K.
    *((0.3325, 0.3476), (0.3128, 0.3292), (0.2938, 0.3092)),  # 5500 to 8000 K.
    *((0.4682, 0.4123), (0.4475, 0.4074), (0.4110, 0.3935)),  # Tungsten.
    *((0.3721, 0.3751), (0.3129, 0.3292), (0.3805, 0.3769)),  # FL2, FL7, FL11.
    *((0.4357, 0.4012), (0.3756, 0.3723), (0.3118, 0.3236)),  # LED-B2, B3, B5.
)
# The locus has the weight of this many files, and at least this fraction of the samples.
LOCUS_FILE_COUNT = 2
MIN_LOCUS_FRACTION = 0.1
MAX_FILE_LIGHT_COUNT = 64


def compute_locus(calibration: Mapping[str, Any]) -> list[Light] | None:
    """Return the sensor's response to each standard light, from the colour tags of a DNG.

    It is None if `calibration` has no valid matrix.
    """
    tags = {name: value for name, value in calibration.items() if not name.startswith("AsShot")}
    locus = []
    for chromaticity in CHROMATICITIES:
        gains, matrix, _ = compute_as_shot_colour(tags | {"AsShotWhiteXY": chromaticity})
        if gains is None or matrix is None:
            return None
        locus.append(Light(gains, matrix.to_camera().numpy(force=True)))
    return locus


def estimate_locus(white_balances: Array, matrix: Array | None) -> list[Light]:
    """Return the mean locus of the measured sensors, shifted to pass through the files' lights.

    Args:
        white_balances: (n, 3) gains of the files.
        matrix: The files' (3, 3) matrix, or None for that of the mean sensor.
    """
    measured = _to_log_ratios(WHITE_BALANCES.astype(float))  # (sensors, lights, 2)
    typical = measured.mean(0)
    precision = np.linalg.inv(np.cov((measured - typical).reshape(-1, 2).T))
    offsets = _to_log_ratios(white_balances)[:, None] - typical  # (n, lights, 2)
    # Each file's light is unknown, so each candidate is weighted by the offset that it implies.
    log_likelihood = -np.einsum("nli,ij,nlj->nl", offsets, precision, offsets) / 2
    weights = np.exp(log_likelihood - log_likelihood.max(1, keepdims=True))
    offset = np.einsum("nl,nli->i", weights / weights.sum(1, keepdims=True), offsets) / len(offsets)
    gains = np.exp(np.insert(typical + offset, 1, 0, axis=1))
    matrices = MATRICES.mean(0) if matrix is None else [matrix] * len(gains)
    return [Light(*light) for light in zip(gains, matrices, strict=True)]


def mix_lights(files: Sequence[Light], locus: Sequence[Light]) -> list[Light]:
    """Return the lights of the files and of the locus, with weights that sum to 1.

    The smallest gain of each is 1, as in a sample, so that the exposure is fitted on that scale.
    """
    locus_fraction = max(LOCUS_FILE_COUNT / (LOCUS_FILE_COUNT + len(files)), MIN_LOCUS_FRACTION)
    # Sorting by colour temperature makes a subset of many files representative.
    files = sorted(files, key=lambda light: np.diff(_to_log_ratios(light.white_balance))[0])
    count = min(len(files), MAX_FILE_LIGHT_COUNT)
    selected = [files[int((index + 0.5) * len(files) / count)] for index in range(count)]
    weights = [(1 - locus_fraction) / count] * count + [locus_fraction / len(locus)] * len(locus)
    return [
        Light(np.asarray(gains) / np.asarray(gains).min(), matrix, weight)
        for (gains, matrix, _), weight in zip([*selected, *locus], weights, strict=True)
    ]


def _to_log_ratios(gains: Any) -> Array:
    """Return (..., 2): the logarithms of the red and blue gains (..., 3) relative to green."""
    log_gains = np.log(np.asarray(gains, float))
    return np.asarray(log_gains[..., ::2] - log_gains[..., 1:2])
