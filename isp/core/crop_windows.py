"""Where random crops lie in a batch of images."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.core.image import Pixels
from isp.core.shot import NEUTRAL, Shot
from isp.utils.rng import sample_uniform
from isp.utils.torch_compat import upload_array
from isp.utils.types import Array, FloatArray, IntArray, Shape, Size


class CropWindows(NamedTuple):
    """One or more crops of each image. An image is flipped first, and then cropped.

    The batch axes start with those of the images.

    Attributes:
        frame: The size of the images.
        size: The size of the crops.
        origins: (..., 2) the even row and column of each crop within its flipped image.
        is_flipped: (..., 2) whether the rows and the columns are reversed.
    """

    frame: Size
    size: Size
    origins: IntArray
    is_flipped: NDArray[np.bool]

    @classmethod
    def sample_windows(
        cls,
        image_shape: Shape,
        size: Size,
        rng: np.random.Generator | None,
        flip: bool,
        crop_count: int | None,
    ) -> Self:
        """Sample crops of images (..., 3, H, W). `crop_count` adds a last batch axis."""
        frame, batch_shape = (image_shape[-2], image_shape[-1]), tuple(image_shape[:-3])
        if crop_count is not None:
            batch_shape += (crop_count,)
        uniforms = sample_uniform((*batch_shape, 4), rng)
        return cls(frame, size, *convert_to_windows(uniforms, np.array(frame), size, flip))

    @classmethod
    def from_context(cls, size: Size, margin: int, is_flipped: NDArray[np.bool]) -> Self:
        """Return the windows of crops within images that have an even `margin` around each."""
        frame = (size[0] + 2 * margin, size[1] + 2 * margin)
        return cls(frame, size, np.full(is_flipped.shape, margin, np.int64), is_flipped)

    @property
    def batch_shape(self) -> Shape:
        """The batch axes of the crops."""
        return self.origins.shape[:-1]

    def to_shot(self) -> Shot:
        """Return the position of the crops on an RGGB sensor of the size of the frame."""
        return build_crop_shot(self.origins, np.array(self.frame))

    def extract_crops(self, pixels: Pixels, margin: int = 0) -> Pixels:
        """Return the crops (..., 3, h, w) of `pixels`. A single one is a view, if possible.

        Args:
            margin: Pixels of context to add on each side; see `extract_padded`.
        """
        if not self.batch_shape:
            return self._extract_crop(pixels, (), margin)
        shape = (*self.batch_shape, 3, self.size[0] + 2 * margin, self.size[1] + 2 * margin)
        if 0 in self.batch_shape:
            return pixels.reshape(shape)
        if isinstance(pixels, Tensor) and not pixels.is_cpu:
            return self._gather_crops(pixels, margin)
        crops = [
            self._extract_crop(pixels, index, margin) for index in np.ndindex(self.batch_shape)
        ]
        stack: Any = torch.stack if isinstance(pixels, Tensor) else np.stack
        stacked: Pixels = stack(crops).reshape(shape)
        return stacked

    def _gather_crops(self, pixels: Tensor, margin: int) -> Tensor:
        """Like `extract_crops`, in one kernel for the whole batch."""
        indices = []
        for axis, length in enumerate(pixels.shape[:-3]):
            trailing_ndim = len(self.batch_shape) + 2 - axis
            indices.append(np.arange(length).reshape(-1, *(1,) * trailing_ndim))
        indices.append(np.arange(3)[:, None, None])
        for axis, shape in enumerate([(1, -1, 1), (1, 1, -1)]):
            last = self.frame[axis] - 1
            lines = self.origins[..., axis, None] + np.arange(-margin, self.size[axis] + margin)
            lines = np.where(self.is_flipped[..., axis, None], last - lines, lines).clip(0, last)
            indices.append(lines.reshape(*self.batch_shape, *shape))
        index = tuple(upload_array(array, pixels.device) for array in indices)
        if pixels.dtype == torch.uint16:  # Few operators support it.
            return pixels.view(torch.int16)[index].view(torch.uint16)
        return pixels[index]

    def extract_context(self, pixels: Pixels, margin: int) -> tuple[Pixels, Self]:
        """Return the crops with an even `margin`, and the windows of the crops within those."""
        windows = self.from_context(self.size, margin, np.zeros_like(self.is_flipped))
        return self.extract_crops(pixels, margin), windows

    def _extract_crop(self, pixels: Pixels, index: Shape, margin: int) -> Pixels:
        origin, is_flipped = self.origins[index], self.is_flipped[index]
        top, left = compute_corners(np.array(self.frame), self.size, origin, is_flipped).tolist()
        image = pixels[index[: pixels.ndim - 3]]
        return flip_image(
            extract_padded(image, (top, left), self.size, margin), is_flipped.tolist()
        )


def convert_to_windows(
    uniforms: FloatArray, frames: IntArray, size: Size, flip: bool
) -> tuple[IntArray, NDArray[np.bool]]:
    """Return `origins` and `is_flipped` for uniform samples (..., 4) and image sizes (..., 2)."""
    origin_counts = (frames - size) // 2 + 1
    origins = 2 * (uniforms[..., :2] * origin_counts).astype(np.int64)
    return origins, uniforms[..., 2:] < (0.5 if flip else 0)


def compute_corners(
    frames: IntArray, size: Size, origins: IntArray, is_flipped: NDArray[np.bool]
) -> IntArray:
    """Return (..., 2) the top row and the left column of crops in their images before the flips."""
    return np.where(is_flipped, frames - size - origins, origins)


def build_crop_shot(origins: IntArray, frames: IntArray) -> Shot:
    """Return the position of crops at `origins` (..., 2) on RGGB sensors of sizes `frames`."""
    return NEUTRAL.with_values(
        origin=torch.from_numpy(origins.astype(np.float32)),
        frame=torch.from_numpy(frames.astype(np.float32, order="C")),
        pattern="RGGB",
    )


def flip_image[T: (Tensor, Array, Pixels)](image: T, is_flipped: Sequence[bool]) -> T:
    """Reverse the rows and the columns as `is_flipped` says. An array's result is a view."""
    if isinstance(image, Tensor):
        flipped_axes = [axis for axis in (-2, -1) if is_flipped[axis]]
        return image.flip(flipped_axes) if flipped_axes else image
    return image[..., :: -1 if is_flipped[0] else 1, :: -1 if is_flipped[1] else 1]


def extract_padded(image: Pixels, origin: Size, size: Size, margin: int) -> Pixels:
    """Return a window of `image` (..., H, W) with a margin. Edge pixels fill the outside."""
    starts = [start - margin for start in origin]
    stops = [start + length + margin for start, length in zip(origin, size, strict=True)]
    window = image[..., max(starts[0], 0) : stops[0], max(starts[1], 0) : stops[1]]
    concatenate: Any = torch.cat if isinstance(image, Tensor) else np.concatenate
    for axis, columns in (-1, ()), (-2, (slice(None),)):
        before, after = max(-starts[axis], 0), max(stops[axis] - image.shape[axis], 0)
        if before or after:
            first, last = (window[..., edge, *columns] for edge in (slice(1), slice(-1, None)))
            window = concatenate([first] * before + [window] + [last] * after, axis)
    return window
