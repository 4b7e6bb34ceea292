"""What dark frames and flat frames add to a fit: smooth maps, and the terms of the dark noise."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from isp.core import cfa
from isp.core.noise_model import Noise
from isp.noise.frame_estimation import estimate_dark_terms
from isp.noise.frames import MAX_DARK_FRAME_MEAN
from isp.stages import LensShading

MAX_NODE_COUNT = 17
MIN_NODE_SPACING = 16  # In a plane.
CROP_SIZE = 512  # In a plane.
MAX_CROP_COUNT = 8  # For each ISO.
MIN_CLIPPED_FRACTION = 0.2
FLAT_LEVEL_RANGE = (0.02, 0.95)
MAX_SHADING_GAIN = 16


@dataclass
class DarkFrameStack:
    """The mean smooth map of the dark frames at one ISO, and central crops of the first ones."""

    frame_count: int = 0
    _size: tuple[int, ...] = ()
    _grid_sum: Tensor = field(default_factory=lambda: torch.zeros(()))
    _crops: list[Tensor] = field(default_factory=list)

    def add_frame(self, planes: Tensor) -> None:
        """Add the planes (4, h, w) of a full frame."""
        self._size = planes.shape[1:]
        self._grid_sum = self._grid_sum + fit_grid(planes)
        self.frame_count += 1
        if len(self._crops) < MAX_CROP_COUNT:
            rows, columns = map(_get_central_slice, self._size)
            self._crops.append(planes[:, rows, columns].clone())

    def estimate_noise(self) -> tuple[Noise, Tensor]:
        """Return the noise without `shot`, and the crops (n, 4, h, w) without bias and shading."""
        grid = self._grid_sum / self.frame_count
        row_weights, column_weights = (
            _build_weights(length)[_get_central_slice(length)] for length in self._size
        )
        crops = torch.stack(self._crops) - row_weights @ grid @ column_weights.T
        # One frame is paired with a shifted copy, so its fixed pattern counts as read noise.
        frames = crops if len(crops) > 1 else [crops[0], crops[0].roll(crops.shape[2] // 2, 1)]
        terms, _ = estimate_dark_terms(frames)
        bias = grid.mean((1, 2))
        terms |= {"bias": bias, "dark_shading": grid - bias[:, None, None]}
        return Noise(0, **terms), crops


def check_dark_frame(name: str, planes: Tensor) -> None:
    """Raise a ValueError if the frame `name` has received light."""
    if (mean := float(planes.mean())) > MAX_DARK_FRAME_MEAN:
        raise ValueError(
            f"{name} is not a dark frame: its mean is {mean:.2f} of the white level, "
            f"expected at most {MAX_DARK_FRAME_MEAN}"
        )


def is_clipped_at_black(planes: Tensor) -> bool:
    """Return whether a dark frame (4, h, w) lacks the lower part of its noise."""
    return bool(np.mean((planes[1] == planes[1].min()).numpy()) > MIN_CLIPPED_FRACTION)


def is_usable_flat(grid: Tensor) -> bool:
    """Return whether a flat frame's `grid` is neither black nor saturated anywhere."""
    low, high = FLAT_LEVEL_RANGE
    peaks = grid.amax((1, 2), keepdim=True)
    return bool(((low < peaks) & (peaks < high) & (peaks < MAX_SHADING_GAIN * grid)).all())


def build_shading(grid: Tensor) -> LensShading:
    """Return the gains that make a flat frame's `grid` (4, h, w) uniform; 1 at their minimum."""
    colours = cfa.as_colours(grid)
    return LensShading(colours.amax((1, 2), keepdim=True) / colours)


def fit_grid(planes: Tensor) -> Tensor:
    """Return the grid (4, m, n) whose bilinear interpolation is nearest to `planes` (4, h, w).

    Its corner nodes lie on the corners of the frame.
    """
    rows, columns = (torch.linalg.pinv(_build_weights(length)) for length in planes.shape[1:])
    grid: Tensor = rows @ planes @ columns.T
    return grid


def _build_weights(length: int) -> Tensor:
    """Return (length, node_count): the weights of linear interpolation along one axis."""
    node_count = min(length // MIN_NODE_SPACING + 1, MAX_NODE_COUNT)
    positions = (torch.arange(length) + 0.5) / length * (node_count - 1)
    return (1 - (positions[:, None] - torch.arange(node_count)).abs()).clamp(min=0)


def _get_central_slice(length: int) -> slice:
    start = max(length - CROP_SIZE, 0) // 2
    return slice(start, start + CROP_SIZE)
