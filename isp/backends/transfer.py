"""Sending small host arrays to a device."""

import numpy as np
import torch
from torch import Tensor

from isp.utils.types import Array


def upload_arrays(arrays: list[Array], device: torch.device) -> Tensor:
    """Concatenate flat arrays in pinned memory, and start copying them to `device` as float32."""
    length = sum(map(len, arrays))
    staging = torch.empty(
        length, dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda"
    )
    np.concatenate(arrays, out=staging.numpy())
    return staging.to(device, non_blocking=True)
