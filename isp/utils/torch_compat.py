"""Queries and context managers for torch's global state.

Torch has no public equivalent of the private symbols in `is_functorch_active` and
`is_forward_ad_active`. tests/isp/utils/test_torch_compat.py fails if either changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd import forward_ad

from isp.utils.types import Array


def is_functorch_active() -> bool:
    """Return whether the caller is inside a `torch.func` transform, such as `vmap` or `grad`."""
    return torch._C._are_functorch_transforms_active()


def is_forward_ad_active() -> bool:
    """Return whether the caller is inside `torch.autograd.forward_ad.dual_level()`."""
    return forward_ad._current_level >= 0


def is_traced() -> bool:
    """Return whether `torch.compile`, `torch.jit.trace` or `torch.func` is recording operations."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or is_functorch_active()
    )


def can_inspect(tensor: Tensor) -> bool:
    """Return whether reading `tensor` causes neither a GPU synchronisation nor a graph break."""
    return tensor.is_cpu and not is_traced()


def upload_array(array: Array, device: torch.device) -> Tensor:
    """Copy an array to a device without waiting for it."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def disable_autocast(tensor: Tensor) -> torch.autocast:
    """Return a context that disables autocast on the device of `tensor`."""
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch on one thread, because the rounding of a reduction depends on the thread count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
