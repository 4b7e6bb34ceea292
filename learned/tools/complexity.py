"""Counting a model's parameters and multiply-accumulates."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from isp.functional.conversion import rgb2raw
from learned.architectures.aim2020.base import Clip
from learned.architectures.aim2022.base import NetworkInput
from learned.config import ModelKind
from learned.inference.self_ensemble import DIHEDRAL_TRANSFORMS
from learned.models.camera_model import Model
from learned.models.direct_adapter import OVERVIEW_SIZE, DirectMappingAdapter
from learned.models.upscaler import Upscaler
from learned.registry import build, list_architectures

OUTPUT_SIZE = 512


class Cost(NamedTuple):
    """The complexity of a model.

    Attributes:
        parameters: The number of learned parameters, excluding the camera's.
        macs_per_pixel: The multiply-accumulates for each pixel of a 512x512 output.
    """

    parameters: int
    macs_per_pixel: float


def cost_of(model: nn.Module | str, **settings: Any) -> Cost:
    """Measure the complexity of a model.

    Only convolutions and matrix products are counted, and the overlap of tiles is not. A
    self-ensemble counts eight times. An upscaler is counted for each frame of a clip.

    Args:
        model: A model, or a name for `learned.build`.
        **settings: With a name, the other arguments of `learned.build`.

    Returns:
        The parameter count, and the multiply-accumulates for each output pixel.

    Raises:
        ValueError: If the name or a setting is invalid.
    """
    # Networks that use no camera can run on the meta device. A published size would otherwise
    # take minutes.
    meta_names = list_architectures(ModelKind.DIRECT_MAPPING, ModelKind.UPSCALER)
    module: nn.Module
    if isinstance(model, str):
        device_setting = {"device": "meta"} if model in meta_names else {}
        module = build(model, **settings, **device_setting)
    elif isinstance(model, Model | Upscaler) and model.settings["name"] in meta_names:
        module = build(**model.settings, device="meta")
        if isinstance(model, Model) and isinstance(module, Model):
            module.ensemble = model.ensemble
    else:
        module = model
    return _measure_cost(module)


def _measure_cost(model: nn.Module) -> Cost:
    weights = [
        weight for name, weight in model.named_parameters() if not name.startswith("camera.")
    ]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        pass_count = _run_dummy_input(model, weights[0].device)
    macs_per_pixel = pass_count * counter.get_total_flops() / 2 / OUTPUT_SIZE**2
    return Cost(sum(weight.numel() for weight in weights), macs_per_pixel)


def _run_dummy_input(model: nn.Module, device: torch.device) -> float:
    """Run `model` once, and return how many such passes one 512x512 output takes."""

    def create_input(*channels: int, size: int = OUTPUT_SIZE) -> Tensor:
        return torch.full((1, *channels, size, size), 0.5, device=device)

    if isinstance(model, Upscaler):
        input_size = OUTPUT_SIZE // model.scale
        frames = create_input(model.burst, 5 if model.is_raw else 3, size=input_size)
        motion = create_input(model.burst, 2, size=input_size)
        output: Tensor = model.network(Clip(frames, motion))
        # The output is smaller than 512x512 if the scale does not divide 512.
        pass_count = OUTPUT_SIZE**2 / output.shape[-2:].numel()
        frames_per_pass = (model.burst + 1) // 2 if model.network.outputs_all_frames else 1
        return pass_count / frames_per_pass

    image = create_input(3)
    if not isinstance(model, Model):
        model(image, image)  # A flow network.
        return 1
    if isinstance(model.correction, DirectMappingAdapter):
        network = model.correction.network
        run_network = network if model.direction == "reverse" else network.predict_srgb
        run_network(NetworkInput(image, create_input(2), create_input(3, size=OVERVIEW_SIZE)))
        return len(DIHEDRAL_TRANSFORMS) if model.ensemble else 1
    model(image if model.direction == "reverse" else rgb2raw(image, model.camera))
    return 1
