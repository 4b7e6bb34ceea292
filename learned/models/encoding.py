"""The model file: safetensors weights, with the settings and any camera as versioned JSON."""

import json

import safetensors.torch
from torch import Tensor, nn

from isp.cameras.camera_model import CameraModel
from isp.cameras.serialization import serialise_camera
from isp.utils.filesystem import MODEL_SUFFIX, is_model_path, write_atomically
from isp.utils.types import FilePath, Json
from learned.flow import PwcNet, PwcSmall

FORMAT = "reverse-isp model"
VERSION = 1
METADATA_KEY = "reverse-isp"  # The key of the JSON document in the safetensors metadata.

# Flow networks have no settings, so their files store only the name under which they are built.
FLOW_NAMES: dict[type[nn.Module], str] = {PwcNet: "pwc", PwcSmall: "pwc-small"}


class ConfiguredModel(nn.Module):
    """A model whose `settings` are the arguments of `learned.build` that rebuild it."""

    settings: Json


def save(model: nn.Module, path: FilePath, *, overwrite: bool = False) -> None:
    """Save a model of any kind, for `learned.load`.

    Args:
        model: A `Model`, an `Upscaler` or a flow network.
        path: The file to write, which must end in .safetensors.
        overwrite: Replace an existing file.

    Raises:
        TypeError: If `model` is of another type.
        ValueError: If `path` has another suffix, or a weight is not finite.
        FileExistsError: If `path` exists and `overwrite` is False.
    """
    check_model_suffix(path)
    content = encode_model(model)
    with write_atomically(path, overwrite) as file:
        file.write(content)


def check_model_suffix(path: FilePath) -> None:
    """Raise ValueError unless `path` has the suffix that distinguishes a model from a profile."""
    if not is_model_path(path):
        raise ValueError(f"{path} must end in {MODEL_SUFFIX}")


def encode_model(model: nn.Module) -> bytes:
    """Return the content of a model's file."""
    document: Json = {"format": FORMAT, "version": VERSION, "settings": _get_settings(model)}
    if isinstance(model, CameraModel):
        document["camera"] = serialise_camera(model.camera)
    tensors = {name: tensor.cpu().contiguous() for name, tensor in get_weights(model).items()}
    check_finite(tensors)
    return safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(document, allow_nan=False)})


def get_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict without the camera's tensors, which are stored as a JSON profile."""
    state = model.state_dict()
    return {name: tensor for name, tensor in state.items() if not name.startswith("camera.")}


def check_finite(tensors: dict[str, Tensor]) -> None:
    """Raise a ValueError that names the first tensor with a NaN or infinite value."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"the weight {name} contains NaN or infinity")


def _get_settings(model: nn.Module) -> Json:
    if isinstance(model, ConfiguredModel):
        return model.settings
    if type(model) in FLOW_NAMES:
        return {"name": FLOW_NAMES[type(model)]}
    raise TypeError(f"model must come from learned.build to be saved, got {type(model).__name__}")
