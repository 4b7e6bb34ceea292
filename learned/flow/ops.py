"""Warping, cost volumes and visibility. A flow is (B, 2, H, W), x then y, in pixels."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

TILE_SIZE = 8  # Of the cost volume's matrix products, in pixels.


def validate_image_pair(first: Tensor, second: Tensor) -> None:
    """Raise TypeError or ValueError unless both are float tensors (B, 3, H, W) of equal shape."""
    for name, image in (("first", first), ("second", second)):
        if not isinstance(image, Tensor) or not image.is_floating_point():
            actual_type = getattr(image, "dtype", type(image).__name__)
            raise TypeError(f"{name} must be a float tensor in [0, 1], got {actual_type}")
    if first.ndim != 4 or first.shape[1] != 3 or first.shape != second.shape:
        raise ValueError(
            f"first and second must have the same shape (B, 3, H, W), got {tuple(first.shape)} "
            f"and {tuple(second.shape)}"
        )


def create_pixel_grid(image: Tensor) -> Tensor:
    """Return the float32 coordinates (2, H, W), x then y, of the pixels of `image` (..., H, W)."""
    height, width = image.shape[-2:]
    rows = torch.arange(height, device=image.device, dtype=torch.float32)
    columns = torch.arange(width, device=image.device, dtype=torch.float32)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y])


def warp(second: Tensor, flow: Tensor, padding: str = "zeros", mode: str = "bilinear") -> Tensor:
    """Warp the second image of a pair backwards, so that it aligns with the first.

    Args:
        second: The images (B, C, H, W) to sample.
        flow: The flow (B, 2, H, W) from the first image to `second`, in pixels, x then y.
        padding: The `padding_mode` of `grid_sample`: "zeros", "border" or "reflection".
        mode: The interpolation: "bilinear", "bicubic" or "nearest".

    Returns:
        Images (B, C, H, W) whose pixel p is `second` sampled at p + flow(p).
    """
    x, y = (create_pixel_grid(flow) + flow + 0.5).unbind(1)
    grid = torch.stack([x / second.shape[-1], y / second.shape[-2]], -1) * 2 - 1
    return grid_sample(second, grid.to(second.dtype), mode, padding, align_corners=False)


def is_inside_frame(flow: Tensor, margin: float = 1e-3) -> Tensor:
    """Return a mask (B, 1, H, W) of the pixels that `flow` maps into the frame.

    The frame extends `margin` pixels beyond the centres of its outermost pixels.
    """
    x, y = (create_pixel_grid(flow) + flow).split(1, 1)
    height, width = flow.shape[-2:]
    x_excess = torch.maximum(-x, x + 1 - width)
    y_excess = torch.maximum(-y, y + 1 - height)
    return torch.maximum(x_excess, y_excess) < margin


def visible(forward: Tensor, backward: Tensor) -> Tensor:
    """Compute which pixels of the first image are visible in the second.

    Occlusions are detected by forward-backward consistency (Sundaram, Brox and Keutzer 2010).

    Args:
        forward: The flow (B, 2, H, W) from the first image to the second, in pixels, x then y.
        backward: The flow (B, 2, H, W) from the second image to the first.

    Returns:
        A boolean mask (B, 1, H, W) that is False where a pixel is occluded or leaves the frame.
    """
    warped_backward = warp(backward, forward, "border")
    squared_magnitude = (forward.square() + warped_backward.square()).sum(1, keepdim=True)
    squared_error = (forward + warped_backward).square().sum(1, keepdim=True)
    is_consistent = squared_error < 0.01 * squared_magnitude + 0.5
    return is_inside_frame(forward, 0.5) & is_consistent


def resize_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `flow` to `size` (height, width), and rescale its vectors to the new pixels."""
    x, y = interpolate(flow, size, mode="bilinear").unbind(1)
    height, width = size
    return torch.stack([x * (width / flow.shape[-1]), y * (height / flow.shape[-2])], 1)


def apply_box_filter(x: Tensor, kernel_size: int) -> Tensor:
    """Return the mean of (B, C, H, W) over a square around each pixel, with replicate padding."""
    height, width = x.shape[-2:]
    x = pad(x, (kernel_size // 2,) * 4, "replicate")
    # Sums of shifted slices are several times faster than pooling with a stride of 1.
    offsets = range(kernel_size)
    column_sums = reduce(torch.add, (x[..., top : top + height, :] for top in offsets))
    sums = reduce(torch.add, (column_sums[..., left : left + width] for left in offsets))
    return sums / kernel_size**2


def compute_spatial_gradients(x: Tensor) -> Tensor:
    """Return the central differences (B, 2C, H, W) of (B, C, H, W), along x and then along y."""
    x = pad(x, (1, 1, 1, 1), "replicate")
    dx = x[..., 1:-1, 2:] - x[..., 1:-1, :-2]
    dy = x[..., 2:, 1:-1] - x[..., :-2, 1:-1]
    return torch.cat([dx, dy], 1) / 2


def compute_cost_volume(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Return the channel mean of `first * second` for each shift of `second` up to `radius`.

    Returns:
        (B, (2 * radius + 1) ** 2, H, W), with the x shift varying fastest.
    """
    batch_size, channels, height, width = first.shape
    device = first.device
    pad_bottom = -height % TILE_SIZE
    pad_right = -width % TILE_SIZE
    search_size = TILE_SIZE + 2 * radius
    # One matrix product per tile computes more shifts than are needed, but is several times
    # faster than one elementwise product per shift.
    first = pad(first.permute(0, 2, 3, 1), (0, 0, 0, pad_right, 0, pad_bottom))
    search_padding = (0, 0, radius, radius + pad_right, radius, radius + pad_bottom)
    second = pad(second.permute(0, 2, 3, 1), search_padding)
    tiles = first.unflatten(2, (-1, TILE_SIZE)).unflatten(1, (-1, TILE_SIZE))
    tiles = tiles.transpose(2, 3).flatten(3, 4)  # (B, rows, columns, TILE_SIZE**2, C)
    for axis in (2, 1):
        starts = torch.arange(0, first.shape[axis], TILE_SIZE, device=device)
        indices = starts[:, None] + torch.arange(search_size, device=device)
        second = second.index_select(axis, indices.flatten()).unflatten(axis, (-1, search_size))
    search_windows = second.transpose(2, 3).flatten(3, 4)  # (B, rows, columns, search_size**2, C)
    products = tiles @ search_windows.mT

    def compute_flat_indices(size: int) -> Tensor:
        """Return the indices of the top-left `size` x `size` pixels of a search window."""
        offsets = torch.arange(size, device=device)
        return (offsets[:, None] * search_size + offsets).flatten()

    shift_indices = compute_flat_indices(TILE_SIZE)[:, None] + compute_flat_indices(2 * radius + 1)
    costs = products.gather(-1, shift_indices.expand(*products.shape[:3], -1, -1)) / channels
    costs = costs.unflatten(3, (TILE_SIZE, TILE_SIZE)).transpose(2, 3)
    costs = costs.reshape(batch_size, height + pad_bottom, width + pad_right, -1)
    return torch.permute(costs[:, :height, :width], (0, 3, 1, 2))
