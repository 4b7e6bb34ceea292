"""Parameters with batch axes, which broadcast against an image's batch axes from the left.

A tensor has shape (*batch_shape, *event_shape), as in `torch.distributions`: the last `event_ndim`
axes hold the value for one image.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from isp.utils.torch_compat import can_inspect, is_forward_ad_active, is_traced
from isp.utils.types import Shape, TensorLike

ANY_LENGTH = -1  # In an event shape, matches an axis of any non-zero length.
_MAX_PRINTED_ELEMENTS = 9


def validate_tensor(name: str, values: TensorLike, shape: Shape, positive: bool = False) -> Tensor:
    """Convert `values` to a tensor of shape (..., *shape): float32, unless it is a float64 tensor.

    Raises:
        ValueError: If `values` is not numeric or its trailing axes differ from `shape`; or if a
            CPU tensor is not finite or, with `positive=True`, has a value <= 0.
    """
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.array(values, dtype=np.float32))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be numbers, got {values!r:.80}") from error
    if values.dtype != torch.float64:
        values = values.float()
    if not _has_event_shape(values, shape):
        expected = ", ".join("n" if length == ANY_LENGTH else str(length) for length in shape)
        raise ValueError(f"{name} must have shape (..., {expected}), got {tuple(values.shape)}")
    if can_inspect(values):
        if not values.isfinite().all():
            raise ValueError(f"{name} must be finite, but contains NaN or infinity")
        if positive and not (values > 0).all():
            raise ValueError(f"{name} must be positive, got {values.min().item():g}")
    return values


def _has_event_shape(values: Tensor, shape: Shape) -> bool:
    batch_ndim = values.ndim - len(shape)
    if batch_ndim < 0:
        return False
    for expected, actual in zip(shape, values.shape[batch_ndim:], strict=True):
        if expected not in (ANY_LENGTH, actual) or actual == 0:
            return False
    return True


def validate_per_channel(name: str, values: TensorLike, channel_count: int) -> Tensor:
    """Convert a scalar or per-channel values to a validated tensor (..., channel_count)."""
    values = validate_tensor(name, values, ())
    if values.ndim == 0:
        return values.repeat(channel_count)
    return validate_tensor(name, values, (channel_count,))


def broadcast_to_image(values: Tensor, event_ndim: int, image: Tensor) -> Tensor:
    """Give `values` the device, dtype and number of batch axes of `image` (..., C, H, W).

    The last `event_ndim` axes of `values` are not batch axes. The dtype is at least float32.
    """
    batch_shape = values.shape[: values.ndim - event_ndim]
    padding = (1,) * (image.ndim - 3 - len(batch_shape))
    dtype = torch.promote_types(image.dtype, torch.float32)
    values = values.to(image.device, dtype, non_blocking=values.is_cpu)
    return values.reshape((*batch_shape, *padding, *values.shape[len(batch_shape) :]))


def broadcast_batch_shapes(*shapes: Shape) -> Shape:
    """Broadcast batch shapes from the left: (4,) and (1, 8) give (4, 8)."""
    result: list[int] = []
    for shape in shapes:
        for axis, length in enumerate(shape):
            if axis == len(result):
                result.append(length)
            elif result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                raise ValueError(
                    f"batch shapes {tuple(result)} and {tuple(shape)} do not line up from the left"
                )
    return tuple(result)


def expand_batch_dims(values: Tensor, event_ndim: int, batch_shape: Shape) -> Tensor:
    """Return a view of `values` whose batch axes are expanded to `batch_shape`."""
    batch_ndim = values.ndim - event_ndim
    padding = (1,) * (len(batch_shape) - batch_ndim)
    event_shape = values.shape[batch_ndim:]
    padded = values.reshape((*values.shape[:batch_ndim], *padding, *event_shape))
    return padded.expand((*batch_shape, *event_shape))


def select_batch(values: Tensor, event_ndim: int, batch: Shape, index: Any) -> Tensor:
    """Expand batched `values` to the batch shape `batch` and index it. Return others unchanged."""
    if values.ndim == event_ndim:
        return values
    batch_index = index if isinstance(index, tuple) else (index,)
    if not any(item is Ellipsis for item in batch_index):
        batch_index = (*batch_index, ...)
    event_index = (slice(None),) * event_ndim
    return expand_batch_dims(values, event_ndim, batch)[batch_index + event_index]


class Batched:
    """An object whose tensors may have batch axes.

    Each constructor argument must be stored in an attribute of the same name.

    Attributes:
        shapes: The name of each tensor argument, and its shape for a single image.
    """

    shapes: ClassVar[dict[str, Shape]] = {}

    def get_settings(self) -> dict[str, Any]:
        """Return the constructor arguments that rebuild this object, except those that are None."""
        _self, *parameters = inspect.signature(type(self).__init__).parameters.values()
        names = [
            parameter.name
            for parameter in parameters
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the tensors in `shapes` that are not None, by name."""
        return {name: value for name in self.shapes if (value := getattr(self, name)) is not None}

    def list_tensors(self) -> list[Tensor]:
        """Return every tensor attribute, including those that are not in `shapes`."""
        return [value for value in vars(self).values() if isinstance(value, Tensor)]

    @property
    def batch_shape(self) -> Shape:
        """The broadcast batch shape of the tensors; () for a single image."""
        batch_shapes = [
            tensor.shape[: tensor.ndim - len(self.shapes[name])]
            for name, tensor in self.get_tensors().items()
        ]
        return broadcast_batch_shapes(*batch_shapes)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some constructor arguments changed.

        Args:
            **changes: New values, by constructor parameter name.

        Raises:
            ValueError: If the constructor rejects a value.
        """
        return type(self)(**(self.get_settings() | changes))

    def with_values(self, **values: Any) -> Self:
        """Return a shallow copy with some attributes set, skipping the constructor's validation.

        Args:
            values: The new value of each attribute, by name.
        """
        clone = object.__new__(type(self))
        clone.__dict__.update(self.__dict__, **values)
        return clone

    def map(self, function: Callable[[Tensor, int], Tensor]) -> Self:
        """Return a copy in which each tensor is replaced by `function(tensor, event_ndim)`.

        Args:
            function: Takes a tensor and the number of its trailing axes that are not batch axes.
        """
        mapped = {
            name: function(tensor, len(self.shapes[name]))
            for name, tensor in self.get_tensors().items()
        }
        return self.with_values(**mapped)

    def format_settings(self) -> str:
        """Return the settings on one line. A large or non-CPU tensor is shown as its shape."""
        settings = self.get_settings()
        return ", ".join(f"{name}={_format_value(value)}" for name, value in settings.items())


def _format_value(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    if value.numel() > _MAX_PRINTED_ELEMENTS or not value.is_cpu:
        return f"<{'x'.join(map(str, value.shape))}>"
    rounded = np.char.mod("%.5g", value.numpy(force=True)).astype(float)
    return str(rounded.tolist())


class Record(Batched):
    """A `Batched` object with read-only attributes, so that images can share an instance."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise AttributeError(f"a {type(self).__name__} is read-only; use .replace({name}=...)")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.format_settings()})"


def needs_torch(*items: Tensor | Batched) -> bool:
    """Return whether any tensor is not on the CPU, or autograd or a compiler must record it."""
    if is_traced() or is_forward_ad_active():
        return True
    is_grad_enabled = torch.is_grad_enabled()
    for item in items:
        tensors = item.list_tensors() if isinstance(item, Batched) else (item,)
        for tensor in tensors:
            if not tensor.is_cpu or (is_grad_enabled and tensor.requires_grad):
                return True
    return False


def stack_batched[B: Batched](items: Sequence[B], batch_shape: Shape) -> B:
    """Expand each item to `batch_shape`, and stack them along a new first batch axis.

    Raises:
        ValueError: If the items differ in type, in a non-tensor setting, or in their event shapes.
    """
    first = items[0]
    if all(item is first for item in items) and not first.batch_shape:
        return first
    for item in items:
        if _get_structure(item) != _get_structure(first):
            raise ValueError(f"cannot stack {first!r} with {item!r}")
    stacked = {}
    for name in first.get_tensors():
        event_ndim = len(first.shapes[name])
        tensors = [
            expand_batch_dims(getattr(item, name), event_ndim, batch_shape) for item in items
        ]
        try:
            stacked[name] = torch.stack(torch.broadcast_tensors(*tensors))
        except RuntimeError as error:
            raise ValueError(f"cannot stack {type(first).__name__}.{name}: {error}") from error
    return first.with_values(**stacked)


def _get_structure(item: Batched) -> object:
    """Return the type and the settings of `item`, with True as a placeholder for each tensor."""
    settings = {
        name: True if name in item.shapes else value for name, value in item.get_settings().items()
    }
    return type(item), settings
