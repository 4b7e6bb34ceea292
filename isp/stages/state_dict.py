"""The state of a stage or a camera that is not a tensor, as one entry of its state dict.

The entry is JSON in a uint8 tensor, which safetensors and `weights_only=True` accept. State dicts
of release 0.1.0 lack it, and must still load.
"""

import json
from typing import Any

import torch
from torch import Tensor

from isp.utils.types import Json

SETTINGS_KEY = "_settings"


def encode_settings(settings: Json) -> Tensor:
    """Return `settings` as JSON in a uint8 tensor."""
    return torch.frombuffer(bytearray(_format_json(settings).encode()), dtype=torch.uint8)


def pop_settings(state_dict: dict[str, Any], prefix: str) -> Json | None:
    """Remove and decode the settings of the module at `prefix`; None if there are none."""
    encoded = state_dict.pop(prefix + SETTINGS_KEY, None)
    return None if encoded is None else json.loads(bytes(encoded.to(torch.uint8).tolist()))


def restore_attributes(attributes: dict[str, Any], stored: Json) -> list[str]:
    """Copy the `stored` scalars into `attributes`.

    Returns:
        The names of the other values that differ, whose types JSON does not preserve. If there are
        any, nothing is copied.
    """
    changed = {
        name: value
        for name, value in stored.items()
        if _format_json(value) != _format_json(attributes.get(name))
    }
    conflicts = [
        name
        for name, value in changed.items()
        if isinstance(value, list | dict) or not _is_scalar(attributes.get(name))
    ]
    if not conflicts:
        attributes.update(changed)
    return conflicts


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, int | float | str)


def _format_json(value: object) -> str:
    return json.dumps(value, default=_convert_object, skipkeys=True, separators=(",", ":"))


def _convert_object(value: Any) -> object:
    """Return a JSON value by which an array, a function or another object can be compared."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(_format_json, value))
    if isinstance(value, torch.dtype):
        return {"name": str(value)}
    attributes = getattr(value, "__dict__", {})
    scalars = {name: item for name, item in attributes.items() if _is_scalar(item)}
    return {"name": getattr(value, "__name__", type(value).__name__), "attributes": scalars}
