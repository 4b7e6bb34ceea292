"""Bursts synthesised from photographs, for training upscalers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from isp.core.image import Pixels, as_float
from isp.core.warp import compute_affine_grid, sample_at_coordinates
from isp.functional.resize import imresize
from isp.io.image_input import as_pixels
from isp.synthesis.bursts import DEFAULT_ROTATION, generate_burst
from isp.synthesis.camera_motion import CameraMotion
from isp.synthesis.pairs import NoisyPairs
from isp.utils.rng import create_rng
from isp.utils.types import Array, Json
from learned.architectures.aim2020.base import MIN_SIZE, prepare_raw_frames, select_frame_window
from learned.models.upscaler import Upscaler

# In frame pixels. Frames are registered first, so a larger shift would only move content out of
# the crop.
MAX_SHIFT = 2.5
# Of this many random regions the most detailed is used, since flat ones such as sky train little.
CANDIDATE_REGION_COUNT = 2
# sRGB frames are warped at up to this multiple of their resolution, and then downsampled.
MAX_SUPERSAMPLING = 4
DOWNSAMPLING_RADIUS = 2  # The frame pixels that bicubic downsampling reads beyond a border.
# In pixels. Training uses the true motion plus Laplace noise as large as a registration's error.
MOTION_NOISE_SCALE = 0.05
SHORT_BURST_PROBABILITY = 0.12  # A short burst has too few frames, and repeats them.
OCCLUDER_PROBABILITY = 0.25  # An occluder is a patch that moves independently.


class BurstBatch(NamedTuple):
    """Bursts whose middle frame is the reference. See `Clip` and `ClipBatch` for the shapes."""

    frames: Tensor
    motion: Tensor
    targets: Tensor


def compute_target_size(settings: Json) -> int:
    """Return the height and width of the training targets of an upscaler with `settings`."""
    multiple: int = 2 * settings["scale"]  # Frames consist of whole Bayer cells.
    return max(int(settings["crop"]) // multiple, MIN_SIZE // 2) * multiple


def read_shorter_side(path: Path) -> int:
    """Return the smaller of the height and width of the image (H, W, C) in an .npy file."""
    return int(min(np.load(path, mmap_mode="r").shape[:2]))


class SyntheticBurstDataset(Dataset[BurstBatch]):
    """Batches indexed by step. Each depends only on the step and `seed`, so resuming is exact.

    sRGB frames are downsampled as in the AIM 2020 challenge. RAW frames are those of `rgb2burst`.

    Args:
        files: Photographs, as .npy files.
        sensor: Supplies the camera and the noise of RAW bursts.
        is_training: False disables the augmentations (short bursts, motion noise and occluders),
            and doubles the crop size if possible, since registration is unreliable in small crops.
    """

    def __init__(
        self,
        files: Sequence[Path],
        model: Upscaler,
        sensor: NoisyPairs,
        batch_size: int,
        seed: Sequence[int],
        is_training: bool = True,
    ) -> None:
        self.files = files
        self.sensor = sensor
        self.batch_size = batch_size
        self.seed = seed
        self.scale = model.scale
        self.frame_count = model.burst
        self.is_raw = model.is_raw
        self.needs_all_targets = model.network.outputs_all_frames
        self.is_augmented = is_training and model.network.reads_motion
        self.target_size = compute_target_size(model.settings)
        if not is_training and min(map(read_shorter_side, files)) >= 2 * self.target_size:
            self.target_size *= 2

    def __getitem__(self, step: int) -> BurstBatch:
        rng = create_rng((*self.seed, step))
        assert rng is not None
        file_indices = rng.integers(len(self.files), size=self.batch_size)
        photos = (np.load(self.files[index], mmap_mode="r") for index in file_indices)
        bursts = [self._generate_burst(photo, rng) for photo in photos]
        return BurstBatch(*map(torch.stack, zip(*bursts, strict=True)))

    def _generate_burst(self, photo: Array, rng: np.random.Generator) -> BurstBatch:
        """Return one burst, without a batch axis."""
        pixels = _sample_region(photo, 2 * self.target_size, rng)
        reference = self.frame_count // 2
        if self.is_augmented and rng.random() < 0.5:
            reference = int(rng.integers(self.frame_count))
        render_burst = self._render_raw_burst if self.is_raw else self._render_srgb_burst
        frames, motion, targets = render_burst(pixels, reference, rng)

        used_count = self.frame_count
        if self.is_augmented and rng.random() < SHORT_BURST_PROBABILITY:
            used_count = min(int(rng.geometric(0.4)), self.frame_count)
        start = min(reference, self.frame_count - used_count)
        window = select_frame_window(reference - start, used_count, self.frame_count)
        order = [start + index for index in window]

        if self.is_augmented:
            noise_shape = (self.frame_count, 2, 1, 1)
            motion_noise = rng.laplace(0, MOTION_NOISE_SCALE, noise_shape).astype(np.float32)
            motion_noise[reference] = 0
            motion += torch.from_numpy(motion_noise)
            if rng.random() < OCCLUDER_PROBABILITY:
                _add_occluder(frames, reference, rng)
        return BurstBatch(frames[order], motion[order], targets)

    def _render_raw_burst(
        self, pixels: Pixels, reference: int, rng: np.random.Generator
    ) -> BurstBatch:
        motion = CameraMotion(self.frame_count, MAX_SHIFT, DEFAULT_ROTATION, 0, reference)
        camera = self.sensor.model or self.sensor.camera
        crop = (self.target_size, self.target_size)
        _, burst = generate_burst(pixels, camera, self.sensor.noise, crop, self.scale, motion, rng)
        frames = prepare_raw_frames(burst.frames.mosaic, "RGGB")
        targets = burst.target.planes[None]
        if self.needs_all_targets:
            # The flow is small, so its negative approximates its inverse.
            grid = compute_affine_grid(np.eye(2, 3, dtype=np.float32), crop)
            coordinates = grid - self.scale * imresize(burst.flow, self.scale)
            warped = sample_at_coordinates(targets, coordinates[None], "bicubic")[0].transpose(0, 1)
            # Outside the reference's field of view, the target is the frame's bicubic upsampling.
            is_in_range = (coordinates >= 0) & (coordinates <= self.target_size - 1)
            upsampled = imresize(frames[:, :3], self.scale)
            targets = warped.where(is_in_range.all(1, keepdim=True), upsampled)
        return BurstBatch(frames, burst.flow, targets)

    def _render_srgb_burst(
        self, pixels: Pixels, reference: int, rng: np.random.Generator
    ) -> BurstBatch:
        scale = self.scale
        frame_size = self.target_size // scale
        frame_shape = (frame_size, frame_size)
        shift = MAX_SHIFT * rng.random()
        motion = CameraMotion(
            self.frame_count, shift, DEFAULT_ROTATION * shift / MAX_SHIFT, 0, reference
        )
        poses = motion.draw_batch(1, rng)

        max_margin = (min(pixels.shape[-2:]) // scale - frame_size) // 2
        margin = min(
            int(poses.compute_max_displacement(frame_shape)) + 1 + DOWNSAMPLING_RADIUS, max_margin
        )
        scene_size = (frame_size + 2 * margin) * scale
        top, left = (rng.integers(length - scene_size + 1) for length in pixels.shape[-2:])
        scene = as_float(pixels[:, top : top + scene_size, left : left + scene_size]).float()

        def warp_scene(image: Tensor, factor: int, border: int) -> Tensor:
            """Return all frames (T, 3, n, n) with `border`, at `factor` times their resolution."""
            centre_offset = (factor - 1) / 2
            origin = (1 + 1j) * (factor * margin + centre_offset)
            matrices = poses.compute_affine_matrices(frame_shape, factor, origin)[:, :, 0]
            # The matrices map frame pixels; make them map supersampled pixels.
            matrices[..., :2] /= factor
            matrices[..., 2] -= matrices[..., :2].sum(-1) * (border * factor + centre_offset)
            output_size = (frame_size + 2 * border) * factor
            grid = compute_affine_grid(matrices, (output_size, output_size))
            return sample_at_coordinates(image[None], grid, "bicubic")[0].transpose(0, 1)

        supersampling = min(scale, MAX_SUPERSAMPLING)
        border = DOWNSAMPLING_RADIUS
        supersampled = warp_scene(imresize(scene, supersampling / scale), supersampling, border)
        frames = imresize(supersampled, 1 / supersampling)[..., border:-border, border:-border]
        frames = (255 * frames.clamp(0, 1)).round() / 255
        if self.needs_all_targets:
            targets = warp_scene(scene, scale, 0).clamp(0, 1)
        else:
            interior = slice(margin * scale, margin * scale + self.target_size)
            targets = scene[None, :, interior, interior]
        return BurstBatch(frames, poses.compute_flow(frame_shape, frames.device)[0], targets)


def _sample_region(photo: Array, max_size: int, rng: np.random.Generator) -> Pixels:
    """Return a detailed region (3, h, w) of `photo` (H, W, 3), randomly flipped and transposed."""
    photo_height, photo_width = photo.shape[:2]
    height, width = min(photo_height, max_size), min(photo_width, max_size)
    corner_limits = [photo_height - height + 1, photo_width - width + 1]
    corners = rng.integers(corner_limits, size=(CANDIDATE_REGION_COUNT, 2))
    candidates = [photo[top : top + height, left : left + width] for top, left in corners]
    region = max(candidates, key=_measure_detail)
    row_step = rng.choice([1, -1])
    column_step = rng.choice([1, -1])
    region = region[::row_step, ::column_step]
    if rng.random() < 0.5:
        region = region.swapaxes(0, 1)
    return as_pixels(region)


def _measure_detail(region: Array) -> float:
    """Return the mean absolute horizontal difference of the green channel, in every eighth row."""
    green = region[::8, :, 1].astype(np.float32)
    return float(abs(np.diff(green)).mean())


def _add_occluder(frames: Tensor, reference: int, rng: np.random.Generator) -> None:
    """Shift a patch of every frame but the reference in place, to train rejection of outliers."""
    size = frames.shape[-1]
    top, left = rng.integers(size * 3 // 4, size=2)
    patch = (slice(3), slice(top, top + size // 2), slice(left, left + size // 2))
    for index in range(len(frames)):
        if index != reference:
            shifts = rng.integers(-3, 4, 2).tolist()
            frames[index][patch] = frames[index].roll(shifts, (1, 2))[patch]
