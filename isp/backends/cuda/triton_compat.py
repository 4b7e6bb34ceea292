"""The differences between Triton's compiler and its interpreter, which the tests use."""

from collections.abc import Callable
from typing import Any

import torch
import triton

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)  # TRITON_INTERPRET=1
DEVICE_TYPE = "cpu" if IS_INTERPRETED else "cuda"


def compile_formula(function: Callable[..., Any]) -> Any:
    """Make a formula in plain arithmetic callable from a kernel."""
    # The interpreter runs Python as it is, and would require `tl` in the formula's module.
    return function if IS_INTERPRETED else triton.jit(function)


def check_driver() -> None:
    """Raise ImportError if a GPU is present but Triton cannot drive it, as without a C compiler."""
    if IS_INTERPRETED or not torch.cuda.is_available():
        return
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Each step of building the driver's stub has its own exceptions.
        raise ImportError(f"Triton cannot start: {error}") from error


def get_stream_id(device: torch.device) -> int:
    """Return a number that identifies the current stream of a device."""
    return (
        0 if IS_INTERPRETED else int(triton.runtime.driver.active.get_current_stream(device.index))
    )
