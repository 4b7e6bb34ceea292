"""Camera profiles: cameras serialised as readable, versioned JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.sharing import mark_shared
from isp.cameras.state_dict import RECORD_TYPES
from isp.core.batching import Batched
from isp.stages import Stage
from isp.stages.base import STAGE_TYPES, get_type_name
from isp.stages.state_dict import SETTINGS_KEY
from isp.utils.filesystem import open_input, write_atomically
from isp.utils.types import FilePath, Json
from isp.utils.validation import check_choice
from isp.utils.versioning import validate_header

FORMAT = "reverse-isp camera"
VERSION = 1

_NUMBER_LIST = re.compile(r"\[\n([-+.,\deE\s]*)\]")


def save_profile(camera: Camera, path: FilePath, overwrite: bool) -> None:
    """Write `camera` to a JSON file."""
    if Path(path).suffix.lower() != ".json":
        raise ValueError(f"{path} must end in .json, the only format of a camera profile")
    write_json(serialise_camera(camera), path, overwrite)


def write_json(document: Json, path: FilePath, overwrite: bool) -> None:
    """Write a profile as indented JSON."""
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)
    # Put each innermost list on one line, so that a matrix has one line per row.
    text = _NUMBER_LIST.sub(lambda match: f"[{' '.join(match[1].split())}]", text)
    with write_atomically(path, overwrite) as file:
        file.write(f"{text}\n".encode())


def read_profile(path: FilePath) -> Camera:
    """Read a camera from a JSON file. The result is cached and shared: copy it before editing."""
    with open_input(path) as file:
        return parse_profile(file.read())


@lru_cache(maxsize=16)
def parse_profile(text: bytes | str) -> Camera:
    """Parse a JSON profile. The result is cached and shared: copy it before editing."""
    with torch.inference_mode(False):  # Inference tensors cannot be used in a backward pass.
        return mark_shared(deserialise_camera(parse_json(text)))


def parse_json(text: bytes | str) -> Any:
    """Parse the JSON of a profile."""
    try:
        return json.loads(text, parse_int=_parse_integer)
    except UnicodeDecodeError:
        raise ValueError("not a JSON camera profile, or its encoding is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a JSON camera profile: {error}") from error


def serialise_camera(camera: Camera) -> Json:
    """Return the complete profile of `camera` as JSON-serialisable values."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": camera.name,
        "description": camera.description,
        "fitted_on": camera.fitted_on,
        "pixel_aspect": camera.pixel_aspect,
        "shot": serialise_settings(camera.shot),
        "noise": serialise_settings(camera.noise) if camera.noise else None,
        "predictor": serialise_settings(camera.predictor) if camera.predictor else None,
        "stages": [_serialise_stage(name, stage) for name, stage in camera.stages.items()],
    }


def deserialise_camera(document: Any) -> Camera:
    """Build a camera from the output of `serialise_camera`."""
    fields = validate_header(document, FORMAT, VERSION)
    # A number beyond float32 becomes infinite, which the constructors reject by name.
    with add_error_context("the profile"), np.errstate(over="ignore"):
        named_stages = [_deserialise_stage(dict(entry)) for entry in fields.pop("stages")]
        stages = dict(named_stages)
        if len(stages) < len(named_stages):
            names = [name for name, _ in named_stages]
            raise ValueError(f"two stages have the same name: {names}")
        for name, record_type in RECORD_TYPES.items():
            if settings := fields.pop(name, None):
                fields[name] = record_type(**settings)
        return Camera(stages, **fields)


def serialise_settings(item: Batched) -> Json:
    """Return the constructor arguments of `item`, with tensors as nested lists of floats."""
    return {
        name: to_shortest_floats(value.numpy(force=True)) if isinstance(value, Tensor) else value
        for name, value in item.get_settings().items()
    }


def to_shortest_floats(values: Any) -> Any:
    """Convert an array to nested lists of floats with the fewest digits that round-trip."""
    return _shorten_floats(values.tobytes(), values.dtype).reshape(values.shape).tolist()


@lru_cache(maxsize=64)  # Each saved RAW file repeats its camera's tensors.
def _shorten_floats(data: bytes, dtype: np.dtype[Any]) -> NDArray[np.float64]:
    # Not `str`, whose digits depend on NumPy's print options, which colour-science changes.
    values = np.frombuffer(data, dtype)
    return np.array([float(np.format_float_scientific(value, unique=True)) for value in values])


def _parse_integer(digits: str) -> int | float:
    """Parse an integer beyond 64 bits as a float, because torch cannot compute with it."""
    return int(digits) if len(digits) < 19 else float(digits)


def _serialise_stage(name: str, stage: Stage) -> Json:
    settings = serialise_settings(stage)
    if unsaved_keys := stage.state_dict().keys() - {*settings, SETTINGS_KEY}:
        raise ValueError(
            f"cannot save the stage {name!r}: {', '.join(sorted(unsaved_keys))} would be lost, "
            "because a profile stores only the arguments of a stage's constructor"
        )
    return {"name": name, "type": get_type_name(type(stage)), **settings}


def _deserialise_stage(entry: Json) -> tuple[str, Stage]:
    name = entry.pop("name")
    type_name = entry.pop("type")
    if not isinstance(name, str):
        raise TypeError(f"the name of a stage must be a string, got {name!r:.80}")
    with add_error_context(f"the stage {name!r}"):
        check_choice("stage type", type_name, STAGE_TYPES)
        return name, STAGE_TYPES[type_name](**entry)


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Re-raise errors from invalid fields as a ValueError that names `context`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{context} lacks the field {error}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"in {context}, {error}") from error
