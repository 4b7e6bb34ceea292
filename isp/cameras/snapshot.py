"""Snapshots: shared copies that keep a camera's current values, and pass gradients back to it.

Each module's last snapshot is cached with the module's contents, and reused while they are equal.
An unedited camera therefore costs one comparison, and keeps the plans cached for its snapshot.
Contents are compared by value, since version counters miss edits through `.data` or NumPy.
"""

from collections.abc import Callable
from copy import deepcopy
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from isp.cameras.camera import Camera
from isp.cameras.sharing import is_shared, mark_shared
from isp.core.batching import Record, needs_torch
from isp.stages.base import MODULE_ATTRIBUTES, copy_shallow

_IMMUTABLE_TYPES = (NoneType, int, float, str, type, FunctionType, BuiltinFunctionType, torch.dtype)
_SNAPSHOTS: WeakKeyDictionary[nn.Module, tuple[object, Any]] = WeakKeyDictionary()


class _UncacheableError(Exception):
    """A value cannot be compared with its earlier contents, or not without a synchronisation."""


def snapshot_camera(camera: Camera) -> Camera:
    """Return a shared camera with the current values of `camera`, which later edits do not affect.

    If gradients are enabled, they flow through its tensors to those of `camera`.
    """
    if is_shared(camera):
        return camera
    # With no arguments, `needs_torch` detects compilers and forward-mode differentiation.
    return mark_shared(_clone_module(camera) if needs_torch() else _snapshot_module(camera)[0])


def clone_camera(camera: Camera) -> Camera:
    """Return an editable copy of `camera`. Unlike `Camera.copy`, it stays in the autograd graph."""
    clone = _clone_module(camera)
    clone._is_shared = False
    return clone


def clone_record[R: Record](record: R) -> R:
    """Return a record with copies of the tensors of `record`, which stay in the autograd graph."""
    tensors = {
        name: value.clone() for name, value in record.__dict__.items() if isinstance(value, Tensor)
    }
    return record.with_values(**tensors) if tensors else record


def _snapshot_module[M: nn.Module](module: M) -> tuple[M, bool]:
    """Return a copy of `module` that must not be edited, and whether that copy is cached."""
    children: dict[nn.Module, nn.Module] = {}
    is_cacheable = True
    for child in module._modules.values():
        if child is not None:
            children[child], is_child_cached = _snapshot_module(child)
            is_cacheable &= is_child_cached
    try:
        contents = (_get_module_contents(module), *module._modules, *children.values())
    except _UncacheableError:
        is_cacheable = False
    if not is_cacheable:
        return _clone_module(module, children.__getitem__), False
    cached = _SNAPSHOTS.get(module)
    if cached is None or cached[0] != contents:
        is_grad_enabled = torch.is_grad_enabled()
        # A later call may use the copy in a backward pass, which rejects inference tensors.
        with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
            cached = _SNAPSHOTS[module] = contents, _clone_module(module, children.__getitem__)
    return cached[1], True


def _get_module_contents(module: nn.Module) -> list[object]:
    """Return everything that determines the behaviour of `module`, except its submodules."""
    attributes = module.__dict__
    contents: list[object] = [type(module), module.training]
    contents += (*module._forward_hooks, *module._forward_pre_hooks, *module._backward_hooks)
    for name in attributes.keys() - MODULE_ATTRIBUTES:
        contents += name, _get_contents(attributes[name])
    for tensors in (module._parameters, module._buffers):
        for name, tensor in tensors.items():
            contents += name, None if tensor is None else _get_tensor_contents(tensor)
    return contents


def _get_contents(value: object) -> object:
    """Return an immutable value that compares equal until `value` is edited."""
    if isinstance(value, _IMMUTABLE_TYPES):
        return value
    if isinstance(value, Tensor):
        return _get_tensor_contents(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, Record):
        return [None if item is None else _get_contents(item) for item in value.__dict__.values()]
    if isinstance(value, tuple | list):
        return [_get_contents(item) for item in value]
    if isinstance(value, dict):
        return [(key, _get_contents(item)) for key, item in value.items()]
    raise _UncacheableError


def _get_tensor_contents(tensor: Tensor) -> object:
    leaf_id = None
    if tensor.requires_grad:
        if torch.is_grad_enabled():
            if not tensor.is_leaf:
                raise _UncacheableError
            leaf_id = id(tensor)  # The graph of the cached copy keeps the leaf, and its id, alive.
        tensor = tensor.detach()
    try:
        array = tensor.numpy()
    except TypeError:  # It is not on the CPU, or NumPy lacks its dtype or layout.
        raise _UncacheableError from None
    return leaf_id, array.shape, array.dtype, array.tobytes()


def _clone_module[M: nn.Module](
    module: M, clone_child: Callable[[nn.Module], nn.Module] | None = None
) -> M:
    """Copy a module. A parameter whose copy is in a graph becomes a buffer, as it is not a leaf."""
    clone = copy_shallow(module)
    for name, value in module.__dict__.items():
        if name not in MODULE_ATTRIBUTES:
            clone.__dict__[name] = _clone_value(value)
    for name, child in module._modules.items():
        if child is not None:
            clone._modules[name] = (clone_child or _clone_module)(child)
    for name, buffer in module._buffers.items():
        clone._buffers[name] = _clone_value(buffer)
    for name, parameter in module._parameters.items():
        if parameter is None:
            continue
        tensor = parameter.clone()
        if tensor.requires_grad or needs_torch():
            del clone._parameters[name]
            clone._buffers[name] = tensor
        else:
            clone._parameters[name] = nn.Parameter(tensor, requires_grad=False)
    return clone


def _clone_value(value: Any) -> Any:
    if isinstance(value, _IMMUTABLE_TYPES):
        return value
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, Record):
        return clone_record(value)
    if isinstance(value, nn.Module):
        return _clone_module(value)
    if type(value) in (tuple, list):
        return type(value)([_clone_value(item) for item in value])
    if type(value) is dict:
        return {key: _clone_value(item) for key, item in value.items()}
    return deepcopy(value)
