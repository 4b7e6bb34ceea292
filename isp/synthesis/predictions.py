"""The shots that a calibrated camera predicts from whole images, computed once for each image."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch

from isp.cameras.camera import Camera
from isp.core.shot import NEUTRAL, Shot
from isp.io.image_windows import LazyImage

_PREDICTIONS: WeakKeyDictionary[LazyImage, tuple[Camera, Shot]] = WeakKeyDictionary()


def predict_shots(camera: Camera, images: Sequence[LazyImage]) -> Shot:
    """Return a batch of shots. `camera` must have a predictor, and must not be editable."""
    # One at a time, since the rounding of a batch could depend on its size.
    shots = [_predict_shot(camera, image) for image in images]
    fields: dict[str, Any] = {
        name: torch.stack([getattr(shot, name) for shot in shots])
        for name in ("white_balance", "exposure", "local_tone")
    }
    return shots[0].with_values(**fields)


def _predict_shot(camera: Camera, image: LazyImage) -> Shot:
    cached_camera, shot = _PREDICTIONS.get(image, (None, NEUTRAL))
    if cached_camera is not camera:
        size = (image.shape[1], image.shape[2])
        shot = camera.resolve_shot(NEUTRAL, image.read_thumbnail(), size, is_raw=False)
        _PREDICTIONS[image] = camera, shot
    return shot
