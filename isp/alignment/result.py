"""The result of `align`: a warp, its validity mask and its confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import Tensor

from isp.alignment import spline
from isp.alignment.preprocessing import downsample_to_limit
from isp.io.image_input import ImageLike, as_array
from isp.utils.types import Array, Size

MIN_CONFIDENCE = 0.6


@dataclass(frozen=True)
class Alignment:
    """The position of each pixel of a RAW image in its sRGB rendering.

    Attributes:
        confidence: The correlation of the two aligned images, in [0, 1], apart from noise and lens
            shading. It is near 1 if both are blank.
        raw_size: The RAW image's height and width, in pixels.
        rgb_size: The rendering's height and width, in pixels.
        affine: (2, 3) scale, crop and rotation, acting on (x, y) in [0, 1].
        control_points: (2, m, n) B-spline of the displacement that is applied before `affine`.
        consistency_mask: A low-resolution mask over the RAW, False where the content differs.
    """

    confidence: float
    raw_size: Size
    rgb_size: Size
    affine: Array = field(repr=False)
    control_points: Array = field(repr=False)
    consistency_mask: Array = field(repr=False)

    @property
    def matches(self) -> bool:
        """Whether the two images show the same scene: `confidence` is at least 0.6."""
        return self.confidence >= MIN_CONFIDENCE

    @property
    def warp(self) -> Tensor:
        """(2, H, W): the x and y in the rendering, in pixels, of each RAW pixel."""
        return torch.from_numpy(self.compute_coordinates(self.raw_size, self.rgb_size))

    @property
    def covered(self) -> Tensor:
        """(H, W): whether each RAW pixel lies inside the rendering."""
        return torch.from_numpy(self.compute_coverage(self.raw_size))

    @property
    def mask(self) -> Tensor:
        """(H, W): whether each RAW pixel is covered and has the same content in both images."""
        return torch.from_numpy(self.compute_mask(self.raw_size))

    @property
    def max_distortion(self) -> float:
        """The largest displacement beyond scale, crop and rotation, in RAW pixels."""
        _, max_residual = self._fit_affine()
        return max_residual / self.scale

    @property
    def scale(self) -> float:
        """The number of rendering pixels per RAW pixel, along one axis."""
        affine, _ = self._fit_affine()
        return float(np.sqrt(abs(np.linalg.det(affine[:2]))))

    def apply(self, rgb: ImageLike) -> Tensor:
        """Warp the rendering onto the RAW's pixel grid.

        Args:
            rgb: The rendering, in any form that `rgb2raw` accepts.

        Returns:
            (3, H, W) at the RAW's size, in the dtype of `rgb`.
        """
        return torch.from_numpy(self.resample(as_array(rgb), self.raw_size)).permute(2, 0, 1)

    def resample(self, image: Array, size: Size) -> Array:
        """Warp a rendering onto a grid that spans the RAW image, with cubic interpolation.

        Args:
            image: (H, W, C) the rendering, at any resolution.
            size: The height and width of the output grid.

        Returns:
            An array (*size, C).
        """
        required_size = max(self.rgb_size) / self.scale * max(size) / max(self.raw_size)
        if max(image.shape[:2]) > 1.2 * required_size:  # Interpolation alone would alias.
            image = downsample_to_limit(image, required_size)
        x, y = self.compute_coordinates(size, image.shape[:2])
        return cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def compute_coverage(self, size: Size) -> Array:
        """Evaluate `covered` at another resolution.

        Args:
            size: The height and width of a grid that spans the RAW image.

        Returns:
            A boolean array of shape `size`.
        """
        x, y = self.compute_coordinates(size, (1, 1))
        coverage: Array = (np.abs(x, out=x) <= 0.5) & (np.abs(y, out=y) <= 0.5)
        return coverage

    def compute_mask(self, size: Size) -> Array:
        """Evaluate `mask` at another resolution.

        Args:
            size: The height and width of a grid that spans the RAW image.

        Returns:
            A boolean array of shape `size`.
        """
        is_consistent = cv2.resize(self.consistency_mask.astype(np.uint8), size[::-1]) > 0
        return self.compute_coverage(size) & is_consistent

    def compute_coordinates(
        self, size: Size, rgb_size: Size, indices: Sequence[Array] = ()
    ) -> Array:
        """Evaluate `warp` at other resolutions, or at selected rows and columns.

        Args:
            size: The height and width of a grid that spans the RAW image.
            rgb_size: The height and width of the rendering to which the result refers.
            indices: The row indices and the column indices to evaluate; all by default.

        Returns:
            (2, rows, columns): x and y in the rendering, in pixels.
        """
        # A B-spline represents an affine map exactly, so only the control points are transformed.
        knot_y, knot_x = (
            np.arange(-1, count - 1) / (count - 3) for count in self.control_points.shape[1:]
        )
        raw_points = self.control_points + np.stack(np.meshgrid(knot_x, knot_y))
        linear, translation = self.affine[:, :2], self.affine[:, 2:, None]
        rgb_points = np.tensordot(linear, raw_points, 1) + translation
        pixel_points = rgb_points * np.array(rgb_size[::-1])[:, None, None] - 0.5
        return spline.evaluate_field(pixel_points, size, indices)

    def _fit_affine(self) -> tuple[Array, float]:
        """Return the least-squares affine map (3, 2) of the warp, and its largest residual.

        Both are in pixels.
        """
        grid_size = 16
        rows, columns = (np.linspace(0, length - 1, grid_size) for length in self.raw_size)
        coordinates = self.compute_coordinates(self.raw_size, self.rgb_size, (rows, columns))
        rgb_points = coordinates.reshape(2, -1).T
        x, y = np.meshgrid(columns, rows)
        raw_points = np.stack([x, y, np.ones_like(x)], -1).reshape(-1, 3)
        affine = np.linalg.lstsq(raw_points, rgb_points)[0]
        return affine, float(np.linalg.norm(raw_points @ affine - rgb_points, axis=1).max())
