"""The shipped cameras, and resolving a `camera` argument."""

import os
from functools import cache
from pathlib import Path

from isp.cameras.camera import Camera
from isp.cameras.camera_model import CameraModel
from isp.cameras.presets import GENERIC, UPI
from isp.cameras.sampled import SampledParameters
from isp.cameras.samplers import CameraSampler, RandomCamera, UpiCamera
from isp.cameras.sensor_profile import Sensor
from isp.cameras.sensor_serialization import is_sensor_profile, parse_sensor
from isp.cameras.sensors import SENSORS
from isp.cameras.serialization import parse_profile, read_profile
from isp.cameras.state import CameraState
from isp.core.optical_blur import validate_optical_blur
from isp.core.shot import NEUTRAL, Shot
from isp.utils.filesystem import is_model_path, open_input
from isp.utils.rng import Seed
from isp.utils.types import FilePath, Shape
from isp.utils.validation import check_choice

_PROFILES = sorted(Path(__file__).with_name("profiles").glob("*.json"))
_CAMERAS: list[Camera | CameraSampler] = [GENERIC, UPI, RandomCamera(), UpiCamera()]
SHIPPED = {camera.name: camera for camera in (*_CAMERAS, *map(read_profile, _PROFILES), *SENSORS)}
# These are parsed on first use, which keeps the import fast.
_SENSOR_PATHS = {
    path.stem: path for path in sorted(Path(__file__).with_name("profiles").glob("sensors/*.json"))
}

CameraLike = Camera | CameraSampler | CameraModel | FilePath


def camera_names() -> dict[str, str]:
    """List the shipped cameras.

    Returns:
        The description of each camera, by name.
    """
    return {name: resolve_source(name).description for name in (*SHIPPED, *_SENSOR_PATHS)}


def load_camera(source: CameraLike = "generic", *, seed: Seed = None) -> Camera:
    """Load a camera that the caller may edit.

    Args:
        source: A shipped name, the path of a JSON profile, a `Camera`, a sampler such as "random"
            (which gives one sample), a `Sensor` (which gives its typical `camera`), or a learned
            model (which gives its interpretable part).
        seed: Makes a sampler's result repeatable.

    Returns:
        A copy that shares nothing with `source`.

    Raises:
        ValueError: If the name is unknown, or the file is not a profile.
    """
    return resolve_camera(source, (), seed).copy()


def load_sensor(source: Sensor | FilePath) -> Sensor:
    """Load a sensor profile.

    Args:
        source: A shipped sensor's name, or the path of a file from `Sensor.save`.

    Returns:
        The sensor. `replace` gives a modified copy.

    Raises:
        ValueError: If the name is unknown, or `source` is not a sensor profile.
    """
    if _is_name(source) and source not in SHIPPED:
        check_choice("sensor", source, list(_SENSOR_PATHS))
    sensor = resolve_source(source)
    if not isinstance(sensor, Sensor):
        raise ValueError(f"{source} is a camera, not a sensor profile; use isp.load_camera")
    return sensor


def resolve_state(
    source: CameraLike, batch: Shape = (), seed: Seed = None, shot: Shot = NEUTRAL
) -> CameraState:
    """Return a camera with its default shot. A sampler gives one for each image of `batch`.

    `shot` only conditions a sampler, as an ISO selects the noise of a `Sensor`.
    """
    camera: Camera | CameraSampler | SampledParameters = resolve_source(source)
    if isinstance(camera, CameraSampler):
        camera = camera.with_shot(shot).draw_batch(batch, seed)
    return CameraState(camera, camera.shot)


def resolve_camera(source: CameraLike, batch: Shape = (), seed: Seed = None) -> Camera:
    """Return the camera of `resolve_state`. It may be shared, so it must not be edited.

    A `Sensor` gives its typical camera: a sampled light and tone curve would develop RAW at random.
    """
    source = resolve_source(source)
    if isinstance(source, Sensor):
        return source.camera
    return resolve_state(source, batch, seed).camera


def resolve_optical_blur(source: CameraLike, sigma: float | None) -> float:
    """Return an `optical_blur` argument, or for None the camera's: 0 except for a `Sensor`."""
    if sigma is not None:
        return validate_optical_blur(sigma)
    resolved = resolve_source(source)
    return resolved.optical_blur if isinstance(resolved, CameraSampler) else 0


def resolve_converter(source: CameraLike, seed: Seed = None) -> Camera | CameraModel:
    """Return a learned model as it is, and anything else as `resolve_camera` does."""
    return source if isinstance(source, CameraModel) else resolve_camera(source, seed=seed)


def resolve_source(source: CameraLike) -> Camera | CameraSampler:
    """Return the camera or the sampler that a name or a path stands for."""
    if isinstance(source, str) and source in SHIPPED:
        return SHIPPED[source]
    if isinstance(source, str) and source in _SENSOR_PATHS:
        return _read_shipped_sensor(source)
    if isinstance(source, Camera | CameraSampler):
        return source
    if isinstance(source, CameraModel):
        return source.camera
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"camera must be a name, a path, a Camera or a model, got {type(source).__name__}"
        )
    if is_model_path(source):
        raise ValueError(f"{source} is a learned model: pass learned.load({os.fspath(source)!r})")
    if _is_name(source):
        check_choice("camera", source, [*SHIPPED, *_SENSOR_PATHS])
    with open_input(source) as file:
        text = file.read()
        if is_sensor_profile(text):
            return parse_sensor(text, Path(source).absolute().parent)
        return parse_profile(text)


def _is_name(source: object) -> bool:
    return isinstance(source, str) and not Path(source).suffix and not Path(source).is_file()


@cache
def _read_shipped_sensor(name: str) -> Sensor:
    return load_sensor(_SENSOR_PATHS[name])
