"""Decoded images in the memory of a device, from which one operation gathers a batch of crops."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from isp.core.image import Pixels, as_tensor
from isp.io.image_windows import LazyImage
from isp.utils.types import Array, IntArray, Size


class DeviceImage(LazyImage):
    """A copy of `source` in `storage` (n, 3), a list of pixels, from the index `offset` onwards."""

    def __init__(self, source: LazyImage, storage: Tensor, offset: int) -> None:
        _, height, width = source.shape
        super().__init__(source.path, (height, width), source.dtype, 0)
        self.storage, self.offset, self.encoding = storage, offset, source.encoding
        self._thumbnail = source.read_thumbnail()  # On the host, which plans with the prediction.
        pixels = source.read_pixels().transpose(1, 2, 0)
        self.get_tensor().permute(1, 2, 0).copy_(_as_stored_tensor(pixels))

    def get_tensor(self) -> Tensor:
        """Return a view (3, H, W) on the device."""
        _, height, width = self.shape
        pixels = self.storage[self.offset : self.offset + height * width]
        return pixels.view(height, width, 3).permute(2, 0, 1)

    def read_pixels(self) -> Array:
        return self.get_tensor().numpy(force=True)

    def read_thumbnail(self) -> Pixels:
        return self._thumbnail


def upload_images(images: Sequence[LazyImage], device: torch.device | str) -> list[DeviceImage]:
    """Copy images into one tensor on `device` for each dtype."""
    offsets = []
    pixel_counts = {image.dtype: 0 for image in images}
    for image in images:
        offsets.append(pixel_counts[image.dtype])
        pixel_counts[image.dtype] += image.shape[1] * image.shape[2]
    storages = {
        dtype: _as_stored_tensor(np.empty(0, dtype)).new_empty((count, 3), device=device)
        for dtype, count in pixel_counts.items()
    }
    return [
        DeviceImage(image, storages[image.dtype], offset)
        for image, offset in zip(images, offsets, strict=True)
    ]


def _as_stored_tensor(pixels: Array) -> Tensor:
    """Like `as_tensor`, but keep float16, by which linear light declares an 8-bit source."""
    return as_tensor(pixels).half() if pixels.dtype == np.float16 else as_tensor(pixels)


def gather_windows(images: Sequence[DeviceImage], corners: IntArray, size: Size) -> Tensor:
    """Return windows (B, n, h, w, 3) of B images of one storage, without waiting for the device.

    Args:
        corners: (B, n, 2) the top row and the left column. Edge pixels fill the part of a window
            that is outside its image.
    """
    storage = images[0].storage
    layouts = np.array([(image.offset, *image.shape[1:]) for image in images], np.int64)
    offsets, heights, widths = layouts.T[..., None, None]
    rows = (corners[..., :1] + np.arange(size[0])).clip(0, heights - 1)
    columns = (corners[..., 1:] + np.arange(size[1])).clip(0, widths - 1)
    lines = torch.from_numpy(np.concatenate([offsets + rows * widths, columns], -1))
    if storage.is_cuda:
        lines = lines.pin_memory()
    lines = lines.to(storage.device, non_blocking=True)
    pixel_indices = lines[..., : size[0], None] + lines[..., None, size[0] :]
    # Not every device can index uint16.
    indexable = storage.view(torch.int16) if storage.dtype == torch.uint16 else storage
    windows = indexable.index_select(0, pixel_indices.flatten())
    return windows.view(storage.dtype).view(*pixel_indices.shape, 3)
