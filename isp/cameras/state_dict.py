"""The entries of a camera's state dict beyond its stages' tensors: records and settings."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from isp.core.batching import Record
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.predictor import Predictor
from isp.stages.base import encode_stage_settings
from isp.stages.state_dict import SETTINGS_KEY, encode_settings, pop_settings
from isp.utils.types import Json

if TYPE_CHECKING:
    from isp.cameras.camera import Camera

# The attributes of a camera that hold tensors but are not stages.
RECORD_TYPES: dict[str, type[Record]] = {"shot": Shot, "noise": Noise, "predictor": Predictor}
PLAIN_FIELDS = ("name", "description", "fitted_on", "pixel_aspect")


def export_entries(camera: "Camera") -> dict[str, Tensor]:
    """Return the tensors of the records, and the settings of the camera and of each stage."""
    entries = {
        f"{name}.{SETTINGS_KEY}": encode_stage_settings(stage)
        for name, stage in camera.stages.items()
    }
    settings: Json = {name: getattr(camera, name) for name in PLAIN_FIELDS}
    settings["stages"] = list(camera.stages)
    for name in RECORD_TYPES:
        if (record := getattr(camera, name)) is not None:
            tensors = record.get_tensors()
            entries |= {f"{name}.{field}": tensor for field, tensor in tensors.items()}
            settings[name] = record.get_settings() | dict.fromkeys(tensors)
    return entries | {SETTINGS_KEY: encode_settings(settings)}


def import_entries(camera: "Camera", state_dict: dict[str, Any], prefix: str) -> list[str]:
    """Move the camera's own entries from `state_dict` into it. Its stages load theirs.

    Returns:
        The keys that `state_dict` lacks.

    Raises:
        RuntimeError: If the stages that both cameras have are in a different order.
    """
    settings = pop_settings(state_dict, prefix)
    missing_keys = []
    if settings is not None:
        stored_names = settings["stages"]
        common_names = [name for name in camera.stages if name in stored_names]
        if common_names != [name for name in stored_names if name in camera]:
            raise RuntimeError(
                f"the state dict has the stages in the order {stored_names}, "
                f"but the camera has {list(camera.stages)}"
            )
        absent_names = [name for name in camera.stages if name not in stored_names]
        missing_keys += [f"{prefix}{name}.{SETTINGS_KEY}" for name in absent_names]
        settings["fitted_on"] = tuple(settings["fitted_on"])
        for name in PLAIN_FIELDS:
            setattr(camera, name, settings[name])

    for name, record_type in RECORD_TYPES.items():
        keys = {field: f"{prefix}{name}.{field}" for field in record_type.shapes}
        tensors = {
            field: state_dict.pop(key).clone() for field, key in keys.items() if key in state_dict
        }
        record = getattr(camera, name)
        if settings is None:
            if tensors:
                record = record.replace(**tensors) if record else record_type(**tensors)
        elif name not in settings:
            record = None
        elif absent_fields := (settings[name].keys() & keys.keys()) - tensors.keys():
            missing_keys += sorted(keys[field] for field in absent_fields)
        else:
            record = record_type(**(settings[name] | tensors))
        setattr(camera, name, record)
    return missing_keys
