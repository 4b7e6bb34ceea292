"""Padding images to whole RGGB cells."""

import torch
from torch import Tensor

from isp.core import cfa
from isp.raw.raw import Raw


class CfaPadding:
    """The padding that makes `raw` start with an RGGB cell, and its size a `multiple` of pixels.

    Attributes:
        top, left, bottom, right: The padding of each edge, in pixels. The first two are 0 or 1.
    """

    def __init__(self, raw: Raw, multiple: int) -> None:
        self.raw = raw
        self.shot = raw.camera_state.shot
        height, width = raw.size
        self.top, self.left = cfa.get_site_positions(self.shot.bayer_pattern)[0]
        self.bottom = -(height + self.top) % multiple
        self.right = -(width + self.left) % multiple

    def pad_image(self, image: Tensor) -> Tensor:
        """Pad `image` (..., C, H, W) by reflection, and flatten its batch axes to (B, C, h, w)."""
        if self.top or self.left or self.bottom or self.right:
            image = cfa.pad_reflect(image, 1, self.bottom, self.right)
            image = image[..., 1 - self.top :, 1 - self.left :]
        return image.reshape(-1, *image.shape[-3:])

    def remove_padding(self, image: Tensor) -> Tensor:
        """Invert `pad_image`."""
        height, width = self.raw.size
        image = image[..., self.top : self.top + height, self.left : self.left + width]
        return image.reshape(*self.raw.batch_shape, *image.shape[-3:])

    def compute_sensor_coordinates(self, image: Tensor, stride: int) -> Tensor:
        """Return the sensor coordinates, from -1 to 1, of the padded image's blocks.

        Args:
            image: The image (..., C, H, W) before padding.
            stride: The height and width of a block, in pixels.

        Returns:
            (B, 2, h / stride, w / stride).
        """

        def compute_block_centres(before: int, length: int, after: int) -> Tensor:
            starts = torch.arange(0, before + length + after, stride, device=image.device)
            return starts + (stride - 1) / 2 - before

        height, width = self.raw.size
        centres = [
            compute_block_centres(self.top, height, self.bottom),
            compute_block_centres(self.left, width, self.right),
        ]
        corner_coordinates = torch.tensor([[[-1.0, -1], [1, 1]], [[-1, 1], [-1, 1]]])
        coordinates = self.shot.interpolate_grid(corner_coordinates, image, centres)
        coordinates = coordinates.expand(*self.raw.batch_shape, -1, -1, -1)
        return coordinates.reshape(-1, *coordinates.shape[-3:])
