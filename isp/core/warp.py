"""Affine coordinate grids, and sampling an image at coordinates."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from isp.utils.torch_compat import upload_array
from isp.utils.types import FloatArray, Size


def compute_affine_grid(
    matrices: FloatArray, size: Size, device: torch.device | None = None
) -> Tensor:
    """Return (..., 2, h, w): matrices (..., 2, 3) times each pixel's (x, y, 1)."""
    if device is not None and device.type != "cpu":  # Only the matrices are copied.
        uploaded = upload_array(matrices, device)[..., None, None]
        from_x, from_y, offset = uploaded.unbind(-3)
        columns = from_x * torch.arange(size[1], device=device)
        return from_y * torch.arange(size[0], device=device)[:, None] + offset + columns
    y, x = (np.arange(side, dtype=np.float32) for side in size)
    rows = torch.from_numpy(matrices[..., 1:2] * y + matrices[..., 2:])
    return rows[..., None] + torch.from_numpy(matrices[..., None, :1] * x)


def sample_at_coordinates(image: Tensor, coordinates: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample `image` (B, C, H, W) at x and y (B, ..., 2, h, w), giving (B, C, ..., h, w)."""
    last_coordinates = coordinates.new_tensor(image.shape[:1:-1]) - 1
    grid = (2 * coordinates.movedim(-3, -1) / last_coordinates.clamp(min=1) - 1).to(image)
    values = grid_sample(image, grid.flatten(1, -3), mode, "border", align_corners=True)
    return values.view(*values.shape[:2], *grid.shape[1:-1])
