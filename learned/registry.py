"""The registry of architectures, and the functions that build them by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from isp.cameras.camera import Camera
from isp.cameras.registry import CameraLike, load_camera
from isp.stages import LocalTone
from isp.utils.validation import check_choice
from learned.architectures.aim2020 import UPSCALERS
from learned.architectures.aim2020.base import MIN_SIZE
from learned.architectures.aim2022 import METHODS
from learned.architectures.residual.localnet import LocalNet
from learned.architectures.residual.nafnet import NafNet
from learned.architectures.residual.tiny import TinyNet
from learned.architectures.residual.unet import UNet
from learned.architectures.shot_predictor import ShotPredictor
from learned.config import (
    WHOLE_FRAMES,
    Architecture,
    ModelKind,
    ModelVariant,
    Recipe,
    validate_option,
)
from learned.flow import PwcNet, PwcSmall
from learned.inference.tiling import UNBOUNDED_SIZE
from learned.models.camera_model import Model
from learned.models.direct_adapter import DirectMappingAdapter
from learned.models.encoding import FLOW_NAMES
from learned.models.residual_adapter import INPUT_CHANNELS, OUTPUT_CHANNELS, ResidualAdapter
from learned.models.upscaler import Upscaler

# The pooling window in training crops, as the authors of test-time local conversion advise.
WINDOW_TO_CROP_RATIO = 1.5
SIZES = ("small", "published")
DEFAULT_SCALES = {"small": 4, "published": 16}

_BOTH_DIRECTIONS = ("reverse", "forward")
_SMALL_CROP_VARIANT = ModelVariant(
    Recipe(learning_rate=3e-3, crop=64, frames=8, crops=2), standalone_recipe=Recipe()
)
_RESIDUALS = {
    "adaptive": Architecture(
        "Predicts each image's shot; a tiny residual undoes sharpening.",
        TinyNet,
        _SMALL_CROP_VARIANT,
        predicts_shots=True,
    ),
    "adaptive-lite": Architecture(
        "The same without the residual, so that it stays invertible.",
        None,
        _SMALL_CROP_VARIANT,
        predicts_shots=True,
    ),
    "tiny": Architecture(
        "The residual of adaptive, by itself.",
        TinyNet,
        _SMALL_CROP_VARIANT,
        directions=_BOTH_DIRECTIONS,
    ),
    "unet": Architecture(
        "A U-Net as a residual.",
        UNet,
        ModelVariant(standalone_recipe=Recipe(frames=8)),
        directions=_BOTH_DIRECTIONS,
    ),
    "nafnet": Architecture(
        "NAFNet as a residual.",
        NafNet,
        ModelVariant(standalone_recipe=Recipe(learning_rate=4e-3, crop=192)),
        directions=_BOTH_DIRECTIONS,
    ),
    "localnet": Architecture(
        "Feature modulation by half-instance-norm blocks.", LocalNet, directions=_BOTH_DIRECTIONS
    ),
}
_FLOWS = {
    FLOW_NAMES[PwcNet]: Architecture(
        "PWC-Net optical flow, for your copy of its weights.", PwcNet, source="Sun et al. 2018"
    ),
    FLOW_NAMES[PwcSmall]: Architecture(
        "A small PWC-Net, shipped with weights, that aligns RAW with sRGB.", PwcSmall
    ),
}
_FAMILIES: dict[ModelKind, Mapping[str, Architecture]] = {
    ModelKind.RESIDUAL: _RESIDUALS,
    ModelKind.DIRECT_MAPPING: METHODS,
    ModelKind.UPSCALER: UPSCALERS,
    ModelKind.FLOW: _FLOWS,
}
ARCHITECTURES = {
    name: entry._replace(kind=kind)
    for kind, entries in _FAMILIES.items()
    for name, entry in entries.items()
}


def list_architectures(*kinds: ModelKind) -> list[str]:
    """Return the names of the architectures of the given kinds, in the registry's order."""
    return [name for name, entry in ARCHITECTURES.items() if entry.kind in kinds]


# The architectures that `build` returns as a `Model`.
CAMERA_MODEL_NAMES = list_architectures(ModelKind.RESIDUAL, ModelKind.DIRECT_MAPPING)


def names() -> dict[str, str]:
    """List the architectures that `build` accepts.

    Returns:
        The description of each architecture, by name.
    """
    return {name: entry.description for name, entry in ARCHITECTURES.items()}


def build(name: str = "adaptive", *args: Any, **settings: Any) -> Any:
    """Build an untrained model.

    Args:
        name: A name from `learned.names()`.
        *args: The `camera` of a camera model, or the `scale` of an upscaler.
        **settings: For a camera model: `camera`, `size`, `alone`, `direction`, `detail_only`,
            `crop` and `device` (see `build_model`). For an upscaler: `scale`, `size`, `raw`, `crop`
            and `device` (see `build_upscaler`). For any: the network's options, such as `width`.

    Returns:
        A `Model`, an `Upscaler` or a flow network, in evaluation mode.

    Raises:
        ValueError: If `name` is unknown, or a setting is invalid for that architecture.
    """
    check_choice("model", name, ARCHITECTURES)
    entry = ARCHITECTURES[name]
    match entry.kind:
        case ModelKind.FLOW:
            assert entry.network is not None
            for option, value in settings.items():
                validate_option(option, value, expects_list=False)
            return entry.network(*args, **settings).eval()
        case ModelKind.UPSCALER:
            return build_upscaler(name, *args, **settings).eval()
        case _:
            return build_model(name, *args, **settings).eval()


def build_model(
    name: str,
    camera: CameraLike = "generic",
    *,
    size: str = "small",
    alone: bool = False,
    direction: str | None = None,
    detail_only: bool = False,
    crop: int | None = None,
    device: torch.device | str = "cpu",
    **options: Any,
) -> Model:
    """Build a residual, whose initial output equals that of `camera`, or a direct mapping.

    Args:
        name: The name of a residual or of a method of AIM 2022; see `learned.names()`.
        camera: The camera, which is copied and frozen.
        size: "small", which suits a CPU; or "published", for a published method.
        alone: Hide the camera's estimate from the network, so that the camera supplies only the
            metadata. Always True for a direct mapping.
        direction: "reverse" for sRGB to RAW, or "forward" for RAW to sRGB. Some methods also
            accept "both".
        detail_only: Restrict the residual to fine detail, which leaves tone and colour unchanged.
        crop: The size of the training crops in pixels, which sets the pooling window; 0 for whole
            frames.
        device: The device of the networks. "meta" gives their shapes without allocating memory.
        **options: The network's options, such as `width`.
    """
    check_choice("model", name, CAMERA_MODEL_NAMES)
    entry = ARCHITECTURES[name]
    is_direct = entry.kind is ModelKind.DIRECT_MAPPING
    frozen_camera = load_camera(camera, seed=0).requires_grad_(False)
    if frozen_camera.batch_shape:
        raise ValueError(f"a model needs a single camera, got a batch {frozen_camera.batch_shape}")
    if direction is None:
        direction = entry.directions[0]
    if entry.predicts_shots:
        _check_shot_prediction(name, frozen_camera, alone, direction)
    check_choice(f"direction of {name}:", direction, entry.directions)
    if is_direct and detail_only:
        raise ValueError(f"detail_only=True requires a residual model, and {name} is not one")
    alone = alone or is_direct
    options = _resolve_options(name, size, options)
    if crop is None:
        crop = recipe_of(name, size, alone).crop
    if crop < 0:
        raise ValueError(f"crop must be a number of pixels, or 0 for whole frames; got {crop}")
    window = UNBOUNDED_SIZE if crop == WHOLE_FRAMES else int(WINDOW_TO_CROP_RATIO * crop)

    correction: ResidualAdapter | DirectMappingAdapter | None = None
    with torch.device(device):
        if is_direct:
            network = _build_network(entry, options, window=window, direction=direction)
            correction = DirectMappingAdapter(network, window)
        elif entry.network is not None:
            network = _build_network(
                entry,
                options,
                inputs=INPUT_CHANNELS,
                outputs=OUTPUT_CHANNELS[direction],
                window=window // 2,  # A residual network's unit is the Bayer cell.
            )
            correction = ResidualAdapter(network, alone, detail_only)
        shot_predictor = ShotPredictor() if entry.predicts_shots else None
    settings = {
        "name": name,
        "size": size,
        "alone": alone,
        "direction": direction,
        "crop": crop,
        "detail_only": detail_only,
        **options,
    }
    model = Model(frozen_camera, shot_predictor, correction, settings)
    model.ensemble = entry.ensemble
    return model


def build_upscaler(
    name: str,
    scale: int | None = None,
    *,
    size: str = "small",
    raw: bool = False,
    crop: int | None = None,
    device: torch.device | str = "cpu",
    **options: Any,
) -> Upscaler:
    """Build a super-resolution model, whose initial output is bicubic interpolation.

    Args:
        name: The name of an upscaler.
        scale: From 2 to 16. By default 4 for the small size, and the AIM 2020 challenge's 16 for
            the published size.
        size: As for `build_model`.
        raw: Map Bayer RAW to linear RAW, instead of sRGB to sRGB.
        crop: The size of the training crops, in output pixels.
        device: As for `build_model`.
        **options: The network's options, such as `burst`, the number of input frames.
    """
    options = _resolve_options(name, size, options)
    if scale is None:
        scale = DEFAULT_SCALES[size]
    if not isinstance(scale, int) or not 2 <= scale <= 16:
        raise ValueError(f"scale must be an integer from 2 to 16, got {scale!r}")
    if crop is None:
        crop = recipe_of(name, size).crop
    window = int(WINDOW_TO_CROP_RATIO * max(crop // scale, MIN_SIZE))
    with torch.device(device):
        network = _build_network(
            ARCHITECTURES[name], options, channels=5 if raw else 3, scale=scale, window=window
        )
    settings = {"name": name, "size": size, "scale": scale, "raw": bool(raw), "crop": crop}
    return Upscaler(network, settings | options)


def recipe_of(name: str, size: str = "small", alone: bool = False) -> Recipe:
    """Get the default training hyperparameters of a model.

    Args:
        name: A name from `learned.names()`, other than a flow network's.
        size: "small" or "published".
        alone: Whether a residual network is trained without its camera's estimate.

    Returns:
        The recipe that `learned.train` uses unless its options override it.

    Raises:
        ValueError: If `name` is not trainable, or has no such `size`.
    """
    variant = _get_variant(name, size)
    if alone and variant.standalone_recipe is not None:
        return variant.standalone_recipe
    return variant.recipe


def _get_variant(name: str, size: str) -> ModelVariant:
    check_choice("model", name, CAMERA_MODEL_NAMES + list_architectures(ModelKind.UPSCALER))
    check_choice("size", size, SIZES)
    entry = ARCHITECTURES[name]
    variant = entry.small if size == "small" else entry.published
    if variant is None:
        raise ValueError(f"{name} has no published size; change its options, such as width")
    return variant


def _check_shot_prediction(name: str, camera: Camera, alone: bool, direction: str) -> None:
    if alone or direction != "reverse":
        raise ValueError(
            f"{name} predicts a camera's shot from sRGB, so it supports neither alone=True nor "
            "direction='forward'; its residual does, as the model 'tiny'"
        )
    if not any(isinstance(stage, LocalTone) for stage in camera):
        raise ValueError(f"{name} needs a camera with a LocalTone stage")


def _resolve_options(name: str, size: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return every option of a network, so that a saved model does not depend on later defaults."""
    variant = _get_variant(name, size)
    parameters = _list_constructor_parameters(ARCHITECTURES[name].network)
    defaults = {
        parameter.name: parameter.default for parameter in parameters if _is_option(parameter)
    }
    for option, value in overrides.items():
        check_choice("option", option, defaults)
        validate_option(option, value, expects_list=isinstance(defaults[option], tuple))
    options = {**defaults, **variant.options, **overrides}
    # Lists, so that the settings are equal after a round trip through JSON.
    return {
        option: list(value) if isinstance(value, tuple) else value
        for option, value in options.items()
    }


def _build_network(entry: Architecture, options: dict[str, Any], **context: Any) -> Any:
    """Construct a network from `options`, taking its arguments without a default from `context`."""
    assert entry.network is not None
    required_arguments = {
        parameter.name: context[parameter.name]
        for parameter in _list_constructor_parameters(entry.network)
        if not _is_option(parameter)
    }
    return entry.network(**required_arguments, **options)


def _list_constructor_parameters(
    network: Callable[..., nn.Module] | None,
) -> list[inspect.Parameter]:
    """Return the parameters that the registry sets, which excludes keyword-only ones."""
    if network is None:
        return []
    parameters = inspect.signature(network).parameters.values()
    return [parameter for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]


def _is_option(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty
