"""Stacking the cameras of several images into one camera with a batch axis."""

from collections.abc import Sequence

from isp.cameras.camera import Camera
from isp.cameras.sharing import is_shared, mark_shared
from isp.core import batching
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.stages import Stage
from isp.utils.types import Shape


def stack_cameras(cameras: Sequence[Camera], batch_shape: Shape) -> Camera:
    """Broadcast each camera to `batch_shape`, and stack them along a new first batch axis.

    Raises:
        ValueError: If the cameras differ in their stage names or `pixel_aspect`.
    """
    first = cameras[0]
    for camera in cameras:
        if list(camera.stages) != list(first.stages) or camera.pixel_aspect != first.pixel_aspect:
            raise ValueError(
                f"cannot stack the cameras {first.name!r} and {camera.name!r}: "
                "their stages or pixel_aspect differ"
            )
    unit_gains = Shot((1, 1, 1), 1)
    shots = [
        Shot(camera.shot.white_balance, camera.shot.exposure).with_defaults(unit_gains)
        for camera in cameras
    ]
    shot = batching.stack_batched(shots, batch_shape).replace(pattern=first.shot.pattern)
    noise = None
    if any(camera.noise for camera in cameras):
        noises = [camera.noise or Noise(0, 0) for camera in cameras]
        noise = batching.stack_batched(noises, batch_shape)
    # Each image's shot is already predicted, so differing predictors can be dropped.
    has_common_predictor = all(camera.predictor is first.predictor for camera in cameras)
    stages = {
        name: _stack_stages([camera[name] for camera in cameras], batch_shape)
        for name in first.stages
    }
    stacked = first.replace(
        name=" + ".join(dict.fromkeys(camera.name for camera in cameras)),
        description=" ".join(dict.fromkeys(camera.description for camera in cameras)),
        shot=shot,
        noise=noise,
        predictor=first.predictor if has_common_predictor else None,
        **stages,
    )
    return mark_shared(stacked) if any(map(is_shared, cameras)) else stacked


def _stack_stages(stages: Sequence[Stage], batch_shape: Shape) -> Stage:
    first = stages[0]
    if all(type(stage) is type(first) for stage in stages):
        stages = first.make_stackable(stages)
    return batching.stack_batched(stages, batch_shape)
