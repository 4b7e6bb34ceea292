"""The mask rule of the metrics, `evaluate`, `rank` and the training losses.

1. The value of a masked pixel is never read. Before any demosaicing, resizing or filtering, each
   image is padded into the masked region by reflecting its own valid pixels. A window that
   crosses the boundary therefore sees the error of the valid pixels, and not an error of zero.
2. Each local score is weighted by the valid fraction of its position.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.core.batching import expand_batch_dims
from isp.core.image import Pixels, as_float
from isp.functional.resize import imresize
from isp.utils.types import Size

# The weight of a masked position, relative to the mean weight. It defines the score if all valid
# pixels are in a border that has no window or feature of its own.
MIN_RELATIVE_WEIGHT = 1e-7


def validate_mask(mask: Tensor, batch_shape: tuple[int, ...], *sizes: Size) -> Tensor:
    """Return `mask` as booleans (*batch_shape, 1, H, W), where (H, W) must be one of `sizes`."""
    mask = torch.as_tensor(mask)
    if mask.shape[-2:] not in sizes:
        expected = " or ".join(str(tuple(size)) for size in sizes)
        raise ValueError(f"the shape of mask must end in {expected}, got {tuple(mask.shape)}")
    has_channel_axis = mask.ndim == len(batch_shape) + 3 and mask.shape[-3] == 1
    if not has_channel_axis:
        mask = mask.unsqueeze(-3)
    return expand_batch_dims(mask.bool(), 3, batch_shape)


def fill_masked_pixels(test: Pixels, reference: Pixels, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Replace the masked pixels of each image with a reflection of its own valid pixels.

    Args:
        test: Shape (..., C, H, W), with batch axes that broadcast to those of `mask`.
        reference: Likewise.
        mask: Booleans (..., 1, H, W), True at the valid pixels.

    Returns:
        Both images as floats, with the batch shape of `mask`. An image with no valid pixel is 0.
    """
    planes = mask.reshape(-1, *mask.shape[-2:]).numpy(force=True)
    indices = torch.from_numpy(np.stack([_find_source_indices(plane) for plane in planes]))

    def fill_image(pixels: Pixels) -> Tensor:
        image = expand_batch_dims(as_float(pixels), 3, tuple(mask.shape[:-3]))
        values = image.where(mask.to(image.device), 0).flatten(-2)
        sources = indices.to(image.device).view(*mask.shape[:-2], -1).expand_as(values)
        return values.gather(-1, sources).view(image.shape)

    return fill_image(test), fill_image(reference)


def _find_source_indices(is_valid: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return, for each pixel of `is_valid` (H, W), the flat index of the pixel that fills it."""
    import cv2

    indices = np.arange(is_valid.size)
    if is_valid.all() or not is_valid.any():
        return indices
    is_masked = ~is_valid
    # Each pixel's label is the 1-based rank of its nearest valid pixel, in row-major order.
    _, labels = cv2.distanceTransformWithLabels(
        is_masked.astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = np.flatnonzero(is_valid)[labels[is_masked].astype(int) - 1]
    nearest_points = np.array(np.unravel_index(nearest, is_valid.shape))
    offsets = nearest_points - np.array(is_masked.nonzero())
    reflected_points = nearest_points + offsets - np.sign(offsets)
    reflected = np.ravel_multi_index(tuple(reflected_points), is_valid.shape, mode="clip")
    indices[is_masked.ravel()] = np.where(is_valid.ravel()[reflected], reflected, nearest)
    return indices


def compute_pixel_weights(mask: Tensor, scale: float | None) -> Tensor:
    """Return the valid fraction (..., 1, h, w) of each pixel after resizing by `scale`."""
    weights = mask.float() if scale is None else imresize(mask.float(), scale).clamp(0, 1)
    return weights + MIN_RELATIVE_WEIGHT * weights.mean((-2, -1), keepdim=True)


def pool_weights(weights: Tensor | None, stride: int) -> Tensor | None:
    """Average `weights` (B, 1, H, W) over blocks of `stride` pixels, rounding the size up."""
    return None if weights is None else avg_pool2d(weights, stride, ceil_mode=True)


def sum_weighted(values: Tensor, weights: Tensor | None) -> Tensor:
    """Return the sum (B, C) of `values` (B, C, H, W) times `weights` (B, 1, H, W), if any."""
    return (values if weights is None else values * weights).sum((-2, -1))


def sum_weights(values: Tensor, weights: Tensor | None) -> Tensor | int:
    """Return the divisor that turns `sum_weighted(values, weights)` into a mean."""
    return values.shape[-2:].numel() if weights is None else weights.sum((-2, -1))
