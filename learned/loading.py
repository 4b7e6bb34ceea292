"""Loading the safetensors files that `learned.models.encoding` writes."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from isp.cameras.serialization import deserialise_camera
from isp.utils.filesystem import open_input
from isp.utils.types import FilePath, Json
from isp.utils.validation import check_choice
from isp.utils.versioning import validate_header
from learned.models.camera_model import Model
from learned.models.encoding import FORMAT, METADATA_KEY, VERSION, check_finite, get_weights
from learned.registry import ARCHITECTURES, build

SHIPPED_MODEL_PATHS = {"pwc-small": Path(__file__).parent / "flow" / "pwc-small.safetensors"}

_TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


class _AllocationLimit(TorchFunctionMode):
    """Stops building a model, in this thread, before it allocates far more than its file holds.

    Building on the meta device first would double the loading time, and still build every layer.
    """

    def __init__(self, tensors: dict[str, Tensor], settings: Json) -> None:
        super().__init__()
        element_count = sum(tensor.numel() for tensor in tensors.values())
        # The margins cover temporaries and the buffers that are not stored.
        self.remaining_tensor_count = 2 * len(tensors) + 256
        self.remaining_element_count = 2 * element_count + 2**22
        self.message = (
            f"the weights do not fit the architecture: the settings {settings} need far more than "
            f"the file's {element_count} values in {len(tensors)} tensors"
        )

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Json | None = None
    ) -> Any:
        if func in _TENSOR_FACTORIES and args:
            self.remaining_tensor_count -= 1
            self.remaining_element_count -= math.prod(args if isinstance(args[0], int) else args[0])
            if min(self.remaining_tensor_count, self.remaining_element_count) < 0:
                raise ValueError(self.message)
        return func(*args, **kwargs or {})


def load(source: FilePath, *, ensemble: bool | None = None) -> Any:
    """Load a saved model of any kind.

    Args:
        source: A .safetensors file, or "pwc-small" for the shipped flow network.
        ensemble: Overrides the architecture's default for `Model.ensemble`.

    Returns:
        A `Model`, an `Upscaler` or a flow network: frozen, in evaluation mode and on the CPU.

    Raises:
        ValueError: If the file is not a valid model, `source` names an architecture without
            shipped weights, or `ensemble=True` is given for anything but a `Model`.
    """
    path = _resolve_source(source)
    # Building draws initial weights, which must not advance the caller's random generator.
    with open_input(path), torch.random.fork_rng([]), torch.inference_mode(False):
        metadata, tensors = _read_model_file(path)
        arguments = dict(metadata["settings"])
        if "camera" in metadata:
            arguments["camera"] = deserialise_camera(metadata["camera"])
        with _AllocationLimit(tensors, metadata["settings"]):
            model = build(**arguments)
        load_weights(model, tensors)
    if isinstance(model, Model) and ensemble is not None:
        model.ensemble = ensemble
    elif ensemble:
        raise ValueError(
            f"{path}: ensemble=True requires a camera model, got {type(model).__name__}"
        )
    return model.requires_grad_(False).eval()


def load_weights(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Copy `tensors` into `model`. Raise ValueError unless they are finite and match it exactly."""
    expected = {(name, tensor.shape) for name, tensor in get_weights(model).items()}
    actual = {(name, tensor.shape) for name, tensor in tensors.items()}
    if mismatched := sorted({name for name, _ in expected ^ actual}):
        raise ValueError(
            f"{len(mismatched)} weights do not fit the architecture, such as {mismatched[0]}"
        )
    check_finite(tensors)
    model.load_state_dict(tensors, strict=False)  # The camera's tensors are stored as JSON.


def _resolve_source(source: FilePath) -> FilePath:
    """Return the path of a shipped model's weights, or `source` if it is a path."""
    if not isinstance(source, str) or Path(source).suffix or Path(source).is_file():
        return source
    if source in ARCHITECTURES and source not in SHIPPED_MODEL_PATHS:
        raise ValueError(
            f"{source!r} is shipped without weights: pass the path of a file that `isp train` "
            "or `learned.save` wrote, or use learned.build for an untrained model"
        )
    check_choice("shipped model", source, SHIPPED_MODEL_PATHS)
    return SHIPPED_MODEL_PATHS[source]


def _read_model_file(path: FilePath) -> tuple[Json, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata_text = (file.metadata() or {}).get(METADATA_KEY, "null")
            tensors = file.get_tensors()
    except safetensors.SafetensorError as error:
        raise ValueError(f"not a complete safetensors file: {error}") from error
    return validate_header(json.loads(metadata_text), FORMAT, VERSION), tensors
