"""Crops of aligned frames: random ones for training, and a regular grid for measurement."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from isp.core import cfa
from isp.core.image import as_float
from isp.utils.rng import create_rng
from isp.utils.types import Array, Size
from learned.config import Recipe
from learned.inference.self_ensemble import DIHEDRAL_TRANSFORMS, DihedralTransform
from learned.inference.tiling import UNBOUNDED_SIZE
from learned.training.data.frames import Frame

# Positions are sampled this far outside [0, 1] and clipped. Otherwise the frame's edges, and its
# darkest corners, would appear in too few crops.
POSITION_OVERSHOOT = 0.05


class CropBatch(NamedTuple):
    """Several crops from each of several frames. They are RGGB after `transform` is applied."""

    frame_indices: Tensor  # (frames,)
    corners: Tensor  # (frames, crops, 2): top and left.
    rgb: Tensor  # (frames, crops, 3, h, w)
    mosaic: Tensor  # (frames, crops, 1, h, w)
    mask: Tensor  # (frames, crops, 1, h, w)
    transform_index: int  # In `DIHEDRAL_TRANSFORMS`.

    @property
    def transform(self) -> DihedralTransform:
        """The augmentation of the whole batch."""
        return DIHEDRAL_TRANSFORMS[self.transform_index]

    def to_device(self, device: torch.device) -> Self:
        """Return the batch with its tensors on `device`."""
        return self._replace(
            frame_indices=self.frame_indices.to(device),
            corners=self.corners.to(device),
            rgb=self.rgb.to(device),
            mosaic=self.mosaic.to(device),
            mask=self.mask.to(device),
        )


class RandomCropDataset(Dataset[CropBatch]):
    """Batches indexed by step. Each depends only on the step and `seed`, so resuming is exact.

    Args:
        frame_indices: The frames to sample from.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        frame_indices: Sequence[int],
        recipe: Recipe,
        seed: Sequence[int],
    ) -> None:
        self.frames = frames
        self.frame_indices = frame_indices
        self.recipe = recipe
        self.seed = seed

    def __getitem__(self, step: int) -> CropBatch:
        rng = create_rng((*self.seed, step))
        assert rng is not None
        frame_count = self.recipe.frames
        needs_repeats = frame_count > len(self.frame_indices)
        indices = rng.choice(self.frame_indices, frame_count, replace=needs_repeats).tolist()
        shape = (frame_count, self.recipe.crops, 2)
        positions = rng.uniform(-POSITION_OVERSHOOT, 1 + POSITION_OVERSHOOT, shape).clip(0, 1)
        transform_index = int(rng.integers(len(DIHEDRAL_TRANSFORMS)))

        max_sizes = [_get_max_crop_size(self.frames[index]) for index in indices]
        max_heights, max_widths = zip(*max_sizes, strict=True)
        crop_size = self.recipe.crop or UNBOUNDED_SIZE
        size = (min(crop_size, *max_heights), min(crop_size, *max_widths))
        return _extract_crops(self.frames, indices, positions, size, transform_index)


def sample_grid_crops(
    frames: Sequence[Frame], frame_index: int, crop_size: int, pixel_count: float
) -> CropBatch:
    """Return crops on a regular grid over one frame, with about `pixel_count` pixels in total."""
    max_size = _get_max_crop_size(frames[frame_index])
    requested_count = max(round(math.sqrt(pixel_count) / crop_size), 2)
    counts = [max(min(requested_count, length // crop_size), 1) for length in max_size]
    centres = [(np.arange(count) + 0.5) / count for count in counts]
    positions = np.stack(np.meshgrid(*centres, indexing="ij"), -1).reshape(1, -1, 2)
    size = (min(crop_size, max_size[0]), min(crop_size, max_size[1]))
    return _extract_crops(frames, [frame_index], positions, size, transform_index=0)


def _get_max_crop_size(frame: Frame) -> Size:
    """Return the largest even crop size that can start at any of the four CFA sites."""
    height, width = frame.size
    return (height - 1) // 2 * 2, (width - 1) // 2 * 2


def _extract_crops(
    frames: Sequence[Frame],
    frame_indices: list[int],
    positions: NDArray[np.float64],
    size: Size,
    transform_index: int,
) -> CropBatch:
    """Read crops of `size` at `positions` (frames, crops, 2), given as (y, x) from 0 to 1."""
    transform = DIHEDRAL_TRANSFORMS[transform_index]
    corners, rgb_crops, mosaic_crops, mask_crops = [], [], [], []
    for frame_index, frame_positions in zip(frame_indices, positions, strict=True):
        frame = frames[frame_index]
        # Each crop starts at the CFA phase that the transform's flips map to RGGB.
        red_site = cfa.get_site_positions(frame.shot.bayer_pattern)[0]
        phase = np.add(red_site, (transform.vertical, transform.horizontal)) % 2
        max_offset = np.subtract(_get_max_crop_size(frame), size)
        frame_corners = 2 * (frame_positions * max_offset / 2).round().astype(int) + phase
        corners.append(frame_corners)
        rgb, mosaic, mask = (
            _stack_crops(frame.load_array(name), frame_corners, size)
            for name in ("rgb", "mosaic", "mask")
        )
        rgb_crops.append(as_float(rgb).clamp(0, 1))
        mosaic_crops.append(torch.from_numpy(mosaic))
        mask_crops.append(torch.from_numpy(mask))
    return CropBatch(
        frame_indices=torch.tensor(frame_indices),
        corners=torch.tensor(np.array(corners)).float(),
        rgb=torch.stack(rgb_crops),
        mosaic=torch.stack(mosaic_crops),
        mask=torch.stack(mask_crops),
        transform_index=transform_index,
    )


def _stack_crops(image: Array, corners: Array, size: Size) -> Array:
    height, width = size
    return np.stack([image[:, top : top + height, left : left + width] for top, left in corners])
