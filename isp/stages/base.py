"""The base classes of the stages, and the registry of stage types."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from isp.core.batching import Batched
from isp.core.shot import NEUTRAL, Shot
from isp.stages.state_dict import SETTINGS_KEY, encode_settings, pop_settings, restore_attributes
from isp.utils.types import Direction

STAGE_TYPES: dict[str, type["Stage"]] = {}
MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))  # What `nn.Module` gives every instance.


class Form(Enum):
    """The mathematical structure of a stage, which tells the planner how to fold it.

    The members are in the order, from the sensor, in which the kernels can apply them.
    """

    SPATIAL_GAIN = auto()  # A `gains` grid over the sensor.
    CHANNEL_GAIN = auto()  # The shot's gains.
    SHOULDER = auto()  # A highlight shoulder with `steepness` and `headroom`.
    STENCIL = auto()  # The stencil program that `method` names.
    GAIN_FADE = auto()  # `compute_fade` of the brightness cancels the gains; inverse only.
    MATRIX = auto()  # `to_camera()` and `to_srgb()`.
    HUE_SECTORS = auto()  # `compute_sectors(direction)`.
    LOCAL_LIFT = auto()  # The shot's `local_tone` grid.
    CURVE = auto()  # `encode` and `decode`, elementwise.
    OPAQUE = auto()  # Anything else, which only the torch backend can run.


def get_type_name(stage_type: type["Stage"]) -> str:
    """Return the "type" under which a profile stores a stage class.

    That is the class name. A user's class that has the name of a built-in stage is stored as
    "custom.NAME", so that it cannot replace that stage when another profile loads.
    """
    name = stage_type.__name__
    registered_type = STAGE_TYPES.get(name, stage_type)
    is_name_reserved = _is_built_in(registered_type) and not _is_built_in(stage_type)
    return f"custom.{name}" if is_name_reserved else name


def _is_built_in(stage_type: type["Stage"]) -> bool:
    return stage_type.__module__.startswith("isp.stages.")


class Stage(Batched, nn.Module):
    """The base class of an invertible step of a camera pipeline. Calling a stage changes no state.

    Images are float tensors (..., C, H, W), where C is 1 for a Bayer mosaic and 3 for RGB.
    Parameters are created frozen, so that the compiled kernels apply; `requires_grad_()` makes
    them trainable.

    A subclass implements `forward` and `inverse`, and stores each constructor argument in an
    attribute of the same name, which is what a profile saves. It stores tensors with
    `register_tensor`, and lists them in `shapes`.

    Attributes:
        shapes: The name of each tensor that may have batch axes, and its shape for one image.
        form: The mathematical structure. `get_form` ignores it in a subclass that overrides the
            computation.
        receptive_radius: The maximum distance, in pixels, at which an input affects an output.
            None means unbounded. A finite radius lets a large image be processed in chunks.
    """

    form: ClassVar[Form] = Form.OPAQUE
    receptive_radius: int | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        STAGE_TYPES[get_type_name(cls)] = cls
        # The parent's radius and identity test need not be valid for an overridden computation.
        if vars(cls).keys() & {"forward", "inverse"}:
            if "receptive_radius" not in vars(cls):
                cls.receptive_radius = None
            if "is_identity" not in vars(cls):
                cls.is_identity = Stage.is_identity  # type: ignore[method-assign]

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        """Apply the stage in the RAW-to-sRGB direction.

        Args:
            x: (..., C, H, W) float image.
            shot: The image's capture settings and position on the sensor.

        Returns:
            The transformed image, with the same height and width.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement forward(x, shot)")

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        """Apply the stage in the sRGB-to-RAW direction.

        Args:
            x: (..., C, H, W) float image.
            shot: The image's capture settings and position on the sensor.

        Returns:
            The transformed image, with the same height and width.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement inverse(x, shot)")

    @classmethod
    def get_form(cls, direction: Direction) -> Form:
        """Return `form`, unless a subclass overrides the methods that it was declared for.

        Args:
            direction: "forward" or "inverse".
        """
        declaring_type = next(base for base in cls.__mro__ if "form" in vars(base))
        is_unchanged = all(
            getattr(cls, method, None) is getattr(declaring_type, method, None)
            for method in (direction, "compute_gain")
        )
        return cls.form if is_unchanged else Form.OPAQUE

    def is_identity(self, shot: Shot) -> bool:
        """Return whether the stage is known to be the identity for `shot`, and can be skipped.

        Args:
            shot: The shot that the stage would run with.
        """
        return False

    @classmethod
    def make_stackable(cls, stages: Sequence[Self]) -> Sequence[Self]:
        """Return stages equivalent to `stages`, with equal tensor shapes where possible.

        Args:
            stages: One stage of this class for each image of a batch.
        """
        return stages

    def register_tensor(self, name: str, value: Tensor) -> None:
        """Store a tensor as an attribute of the stage.

        Args:
            name: The attribute name, which must equal the constructor parameter's.
            value: An `nn.Parameter` is registered unchanged. A tensor that requires gradients
                becomes a buffer, so that it stays in its graph. Any other tensor is copied into
                a frozen parameter.
        """
        self._parameters.pop(name, None)
        self._buffers.pop(name, None)
        if isinstance(value, nn.Parameter):
            self._parameters[name] = value
        elif value.requires_grad or torch.compiler.is_compiling():
            self._buffers[name] = value
        else:
            self._parameters[name] = nn.Parameter(value.clone(), requires_grad=False)

    def list_tensors(self) -> list[Tensor]:
        """Return all parameters and buffers, including those of submodules."""
        if self._modules:
            return [*self.parameters(), *self.buffers()]
        tensors = (*self._parameters.values(), *self._buffers.values())
        return [tensor for tensor in tensors if tensor is not None]

    def with_values(self, **values: Any) -> Self:
        """Return a copy with some tensors replaced, skipping the constructor's validation.

        Args:
            values: The new value of each tensor, by name.
        """
        clone = copy_shallow(self)
        for name, value in values.items():
            clone.register_tensor(name, value)
        return clone

    def extra_repr(self) -> str:
        return self.format_settings()

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # A camera adds this entry for its own stages. A network's architecture fixes the settings
        # of the stages in it, and its keys are part of the model file format.
        if not prefix:
            destination[SETTINGS_KEY] = encode_stage_settings(self)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        *_, errors = args
        if settings := pop_settings(state_dict, prefix):
            type_name = get_type_name(type(self))
            if settings["type"] != type_name:
                errors.append(f"{prefix}type is {type_name}, but {settings['type']} is stored")
            elif conflicts := restore_attributes(vars(self), settings["attributes"]):
                errors += [
                    f"{prefix}{name} differs from the stored value, and cannot be loaded because "
                    "it is not a number, a string or a registered tensor"
                    for name in conflicts
                ]
        super()._load_from_state_dict(state_dict, prefix, *args)


class Gain(Stage):
    """The base class of a stage that multiplies by a gain independent of the pixel values.

    A subclass implements `compute_gain`. `forward` multiplies by the gain, and `inverse` divides
    by it. A later `Highlights` stage of the same camera includes it in the saturation level.
    """

    receptive_radius = 0

    def compute_gain(self, x: Tensor, shot: Shot) -> Tensor:
        """Compute the gain for each value of an image.

        Args:
            x: (..., C, H, W) image. The gain may depend on its shape, but not on its values.
            shot: The image's capture settings and position on the sensor.

        Returns:
            A tensor that broadcasts against `x`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement compute_gain(x, shot)")

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x * self.compute_gain(x, shot)

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x / self.compute_gain(x, shot)


class Curve(Stage):
    """The base class of an elementwise stage, independent of the pixel position and the shot.

    A subclass implements `encode` and `decode`, which the compiled kernels use as lookup tables.
    """

    form = Form.CURVE
    receptive_radius = 0

    def encode(self, x: Tensor) -> Tensor:
        """Apply the curve in the RAW-to-sRGB direction.

        Args:
            x: (..., 3, H, W) float image.

        Returns:
            A tensor of the same shape.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement encode(x)")

    def decode(self, x: Tensor) -> Tensor:
        """Apply the curve in the sRGB-to-RAW direction.

        Args:
            x: (..., 3, H, W) float image.

        Returns:
            A tensor of the same shape.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement decode(x)")

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return self.encode(x)

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return self.decode(x)


def encode_stage_settings(stage: Stage) -> Tensor:
    """Return the type and the public non-tensor attributes of a stage, for a state dict."""
    attributes = {
        name: value
        for name, value in vars(stage).items()
        if name not in MODULE_ATTRIBUTES and not name.startswith("_")
    }
    return encode_settings({"type": get_type_name(type(stage)), "attributes": attributes})


def get_stage_contents(stage: Stage) -> Hashable:
    """Return a stage's values. Version counters would miss edits through `.data` or NumPy."""
    attributes = vars(stage)
    values = [attributes[name] for name in attributes.keys() - MODULE_ATTRIBUTES]
    return type(stage), *map(_to_hashable, values + stage.list_tensors())


def _to_hashable(value: object) -> Hashable:
    array = value.numpy(force=True) if isinstance(value, Tensor) else value
    return (array.shape, array.tobytes()) if isinstance(array, np.ndarray) else repr(value)


def copy_shallow[M: nn.Module](module: M) -> M:
    """Return a module that shares tensors and submodules with `module`, but not its containers."""
    clone = object.__new__(type(module))
    attributes = {
        name: value.copy() if isinstance(value, dict | set) else value
        for name, value in module.__dict__.items()
    }
    clone.__dict__.update(attributes)
    return clone
