"""The checks that every compiled backend makes of its inputs."""

import torch
from torch import Tensor

from isp.backends.operations import UnsupportedError
from isp.core.batching import Batched, needs_torch
from isp.core.image import Pixels, get_dtype_name
from isp.utils.torch_compat import is_forward_ad_active

# How many codes index the lookup table of each input dtype. Floats interpolate theirs.
_CODE_COUNTS = {"uint8": 256, "uint16": 65536}


def check_input(source: Tensor, device_type: str) -> None:
    """Raise UnsupportedError unless `source` is on such a device and autograd need not see it."""
    if source.device.type != device_type:
        raise UnsupportedError(f"the input is on {source.device}, not on {device_type}")
    if (source.requires_grad and torch.is_grad_enabled()) or is_forward_ad_active():
        raise UnsupportedError("the input requires gradients")


def check_float32(source: Tensor, device_type: str) -> None:
    """Like `check_input`, and require float32."""
    check_input(source, device_type)
    if source.dtype != torch.float32:
        raise UnsupportedError(f"the input is {source.dtype}, not torch.float32")


def check_parameters(*parameters: Tensor | Batched) -> None:
    """Raise UnsupportedError unless the host can read these without waiting or losing gradients."""
    if needs_torch(*parameters):
        raise UnsupportedError("a parameter requires gradients, or is not on the CPU")


def get_code_count(pixels: Pixels, clip: bool) -> int:
    """Return the length of the lookup table for sRGB `pixels`, or 0 for floats."""
    if isinstance(pixels, Tensor) and pixels.dtype == torch.float64:
        raise UnsupportedError("the input is torch.float64, and the kernels compute in float32")
    code_count = _CODE_COUNTS.get(get_dtype_name(pixels), 0)
    if not code_count and not clip:
        raise UnsupportedError("clip=False with float input: its lookup table ends at 0 and 1")
    return code_count
