"""Choosing the backend for an operation.

A backend is a module with a dict `LAUNCHERS`, from the type of an operation to a function that
takes one. That function raises `UnsupportedError`, or returns a callable that computes the result.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isp.backends.operations import Operation, UnsupportedError
from isp.backends.reference import IMPLEMENTATIONS
from isp.core.image import Pixels
from isp.utils.torch_compat import is_traced
from isp.utils.validation import check_choice

type Launcher = Callable[[], Tensor]

REFERENCE_BACKEND = "torch"
# The module of each compiled backend, which is imported on first use.
COMPILED_BACKENDS = {"numba": "isp.backends.cpu.backend", "triton": "isp.backends.cuda.backend"}
_BACKENDS_BY_DEVICE = {"cpu": ["numba"], "cuda": ["triton"]}


class Selection(NamedTuple):
    """Which backend ran an operation, and why the others did not.

    Attributes:
        operation: "rgb2raw", "raw2rgb", "add_noise", "readout" (the last step of a sensor's noise),
            "NoisyPairs", "rgb2burst" or "ssim".
        backend: The name of the backend that ran.
        declined: The reason of each backend that was tried before it, by name.
    """

    operation: str
    backend: str
    declined: dict[str, str]

    def __str__(self) -> str:
        reasons = "".join(f"; {name} declined: {reason}" for name, reason in self.declined.items())
        return f"{self.operation} ran on {self.backend}{reasons}"


_selections: ContextVar[list[Selection] | None] = ContextVar("selections", default=None)
_forced_backend: ContextVar[str | None] = ContextVar("forced_backend", default=None)


@contextmanager
def record_selections() -> Iterator[list[Selection]]:
    """Record which backend runs each operation that this thread starts inside the block.

    Operations under `torch.compile` or `torch.func` are not recorded: they always run on torch.

    Yields:
        A list that gains one `Selection` for each operation.

    >>> import isp
    >>> with record_selections() as selections:
    ...     raw = isp.rgb2raw(torch.rand(3, 8, 8, requires_grad=True))
    >>> print(selections[0])
    rgb2raw ran on torch; numba declined: the input requires gradients
    """
    selections: list[Selection] = []
    with _set_temporarily(_selections, selections):
        yield selections


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run every operation that this thread starts inside the block on one backend.

    A call with `fast=False` still runs on torch.

    Args:
        name: "torch", "numba" or "triton".

    Raises:
        ValueError: If `name` is unknown, or from an operation that the backend cannot run.
    """
    check_choice("backend", name, [*COMPILED_BACKENDS, REFERENCE_BACKEND])
    with _set_temporarily(_forced_backend, name):
        yield


def run_operation(operation: Operation, fast: bool = True) -> Tensor:
    """Run an operation on the best backend that supports it; on torch if `fast` is False."""
    result = run_compiled(operation, fast)
    return IMPLEMENTATIONS[type(operation)](operation) if result is None else result


def run_compiled(operation: Operation, fast: bool = True) -> Tensor | None:
    """Run an operation on a compiled backend, or return None if it is left to torch."""
    if is_traced():  # Compilers must see torch operators, and cannot trace context variables.
        return None
    selection, launch = select_backend(operation, fast)
    if (selections := _selections.get()) is not None:
        selections.append(selection)
    return None if launch is None else launch()


def select_backend(operation: Operation, fast: bool = True) -> tuple[Selection, Launcher | None]:
    """Return the first backend that supports an operation, and its launcher unless it is torch."""
    _register_fork_hook()
    declined = {}
    for name in list_candidates(operation.source):
        if not fast:
            declined[name] = "fast=False"
            continue
        try:
            launch = _prepare_launch(COMPILED_BACKENDS[name], operation)
        except UnsupportedError as error:
            if _forced_backend.get():
                raise ValueError(f"backend {name!r} cannot run {operation.name}: {error}") from None
            declined[name] = str(error)
        else:
            return Selection(operation.name, name, declined), launch
    return Selection(operation.name, REFERENCE_BACKEND, declined), None


def list_candidates(source: Pixels) -> list[str]:
    """Return the compiled backends to try for an input: the forced one, or those of its device."""
    if forced_name := _forced_backend.get():
        return [forced_name] if forced_name in COMPILED_BACKENDS else []
    return _BACKENDS_BY_DEVICE.get(source.device.type if isinstance(source, Tensor) else "cpu", [])


def has_kernel(operation_type: type, source: Pixels) -> bool:
    """Return whether a compiled backend that would be tried for `source` has such a kernel."""
    modules = (COMPILED_BACKENDS[name] for name in list_candidates(source))
    launchers = (_import_launchers(module_name) for module_name in modules)
    return any(isinstance(entry, dict) and operation_type in entry for entry in launchers)


def _prepare_launch(module_name: str, operation: Operation) -> Launcher:
    launchers = _import_launchers(module_name)
    if isinstance(launchers, ImportError):
        raise UnsupportedError(f"it cannot be imported: {launchers}")
    if type(operation) not in launchers:
        raise UnsupportedError(f"it has no kernel for {operation.name}")
    return launchers[type(operation)](operation)


@cache
def _import_launchers(module_name: str) -> dict[type, Callable[[Any], Launcher]] | ImportError:
    """Import a backend. An error is returned, so that it is cached too."""
    try:
        return dict(import_module(module_name).LAUNCHERS)
    except ImportError as error:
        return error


@cache
def _register_fork_hook() -> None:
    # Once a process has used torch's OpenMP threads, as planning does, a forked child hangs in its
    # first parallel operation. A DataLoader's workers avoid that the same way.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@contextmanager
def _set_temporarily[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
