"""Measured sensors under measured lights. `benchmarks/sensors.py` derives the table."""

import json
import re
from pathlib import Path

import numpy as np
import torch

from isp.cameras.camera import Camera
from isp.cameras.presets import GENERIC

_TABLE = json.loads(Path(__file__).with_name("sensors.json").read_bytes())
# (sensors, lights, 11): the red and blue gains, then a 3x3 matrix.
_MEASUREMENTS = np.array(list(_TABLE["sensors"].values()), np.float32)

SENSOR_NAMES = [re.sub(r"\W+", "-", model.lower()) for model in _TABLE["sensors"]]
LIGHT_KINDS: list[str] = [kind for kind, _ in _TABLE["lights"]]
# (sensors, lights, 3), scaled to a minimum gain of 1 so that saturated pixels develop to white.
WHITE_BALANCES = np.insert(_MEASUREMENTS[..., :2], 1, values=1, axis=-1)
WHITE_BALANCES /= WHITE_BALANCES.min(-1, keepdims=True)
# (sensors, lights, 3, 3), from sRGB to camera RGB, with rows that sum to 1.
MATRICES = _MEASUREMENTS[..., 2:].reshape(*_MEASUREMENTS.shape[:2], 3, 3)
MATRICES = MATRICES / MATRICES.sum(-1, keepdims=True)


def _build_daylight_camera(sensor_index: int, model: str) -> Camera:
    light_index = _TABLE["lights"].index(["daylight", "5500 K"])
    matrix = torch.tensor(MATRICES[sensor_index, light_index])
    white_balance = torch.tensor(WHITE_BALANCES[sensor_index, light_index])
    return GENERIC.replace(
        name=SENSOR_NAMES[sensor_index],
        description=f"The measured colours of a {model} in daylight (rawtoaces-data); the rest is "
        "generic.",
        matrix=GENERIC["matrix"].with_values(srgb_to_camera=matrix),
        shot=GENERIC.shot.with_values(white_balance=white_balance),
    )


with torch.inference_mode(False):
    SENSORS = [_build_daylight_camera(i, model) for i, model in enumerate(_TABLE["sensors"])]
