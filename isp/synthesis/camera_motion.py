"""Random trajectories of a hand-held camera, as one rigid 2D pose per frame."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.core.warp import compute_affine_grid
from isp.utils.rng import Seed, convert_to_normal, sample_uniform
from isp.utils.types import FloatArray, Size

type ComplexArray = NDArray[np.complex128]

VELOCITY_DECAY = 0.7  # The fraction of the velocity that carries over to the next frame.
MAX_AMPLITUDES = {"shift": 1000, "rotation": 45, "blur": 100}


class Poses(NamedTuple):
    """The camera pose in each frame, as arrays (B, T). A point is x + iy, in frame pixels.

    Relative to the image centre, point p of a frame maps to `rotation * p + translation` in the
    reference frame.

    Attributes:
        rotations: Complex numbers of magnitude 1.
        translations: The displacement of the frame's centre.
        blur_vectors: The displacement during the exposure.
    """

    rotations: ComplexArray
    translations: ComplexArray
    blur_vectors: ComplexArray

    def compute_max_displacement(self, size: Size) -> float:
        """Return a bound on how far a frame of `size` extends beyond the reference, in pixels."""
        rotation_extent = abs(self.rotations - 1) * (math.hypot(*size) / 2)
        blur_extent = abs(self.blur_vectors) / 2
        translation_extent = np.maximum(abs(self.translations.real), abs(self.translations.imag))
        return float((rotation_extent + blur_extent + translation_extent).max(initial=0))

    def compute_affine_matrices(self, size: Size, scale: int, corner: complex = 0) -> FloatArray:
        """Return matrices that map a frame's (x, y, 1) to scene coordinates.

        Args:
            size: The height and width of a frame.
            scale: Scene pixels per frame pixel.
            corner: The scene coordinates of the reference frame's first pixel.

        Returns:
            An array (B, T, S, 2, 3), for S time steps within each frame's exposure.
        """
        # The pixel aperture is a low-pass filter, so half-pixel steps cause no ghosting.
        step_count = math.ceil(2 * abs(self.blur_vectors).max(initial=0)) + 1
        step_times = (np.arange(step_count) + 0.5) / step_count - 0.5
        blur_offsets = self.blur_vectors[..., None] * step_times
        frame_offsets = self.translations + (1 - self.rotations) * _compute_centre(size)
        offsets = frame_offsets[..., None] + blur_offsets
        return _build_affine_matrices(scale * self.rotations[..., None], scale * offsets + corner)

    def compute_flow(self, size: Size, device: torch.device) -> Tensor:
        """Return the optical flow (B, T, 2, h, w) from the reference to each frame."""
        inverse_rotations = self.rotations.conj()
        centre = _compute_centre(size)
        offsets = (1 - inverse_rotations) * centre - inverse_rotations * self.translations
        matrices = _build_affine_matrices(inverse_rotations - 1, offsets)
        return compute_affine_grid(matrices, size, device)


@dataclass(frozen=True)
class CameraMotion:
    """A distribution of camera trajectories. See `rgb2burst` for the fields.

    The field names are stored in the manifest that `synthesize` writes.
    """

    frames: int
    shift: float
    rotation: float
    blur: float
    reference: int

    def __post_init__(self) -> None:
        if not isinstance(self.frames, int | np.integer) or self.frames < 1:
            raise ValueError(f"frames must be an integer of at least 1, got {self.frames!r}")
        if self.reference not in range(self.frames):
            raise ValueError(f"reference must be from 0 to {self.frames - 1}, got {self.reference}")
        for name, maximum in MAX_AMPLITUDES.items():
            value = getattr(self, name)
            if not 0 <= value <= maximum:
                raise ValueError(f"{name} must be from 0 to {maximum}, got {value}")

    def draw_batch(self, count: int, seed: Seed) -> Poses:
        """Sample `count` trajectories, in each of which the reference has the identity pose."""
        # The axis of length 3 after `count` holds x, y and the angle.
        uniforms = sample_uniform((3, count, 3, self.frames + 1), seed)
        impulses = convert_to_normal(uniforms[0], uniforms[1])
        positions, velocities = impulses @ _build_trajectory_basis(self.frames, self.reference)
        translations = positions[:, 0] + 1j * positions[:, 1]
        blur_vectors = velocities[:, 0] + 1j * velocities[:, 1]
        angles = positions[:, 2]
        trajectories = np.stack([translations, blur_vectors, angles], 1)

        # Rescale each component so that its peak is between 50% and 100% of its limit.
        limits = (self.shift, self.blur, math.radians(self.rotation))
        amplitudes = (0.5 + 0.5 * uniforms[2, ..., 0]) * limits
        trajectories *= (amplitudes / (abs(trajectories).max(-1) + 1e-9))[..., None]
        translations, blur_vectors, angles = trajectories.swapaxes(0, 1)
        return Poses(np.exp(1j * angles), translations, blur_vectors)


@cache
def _build_trajectory_basis(frame_count: int, reference: int) -> NDArray[np.float64]:
    """Return the linear maps (2, 1, T + 1, T) from T + 1 impulses to positions and velocities."""
    lags = np.arange(frame_count + 1) - np.arange(frame_count + 1)[:, None]
    step_velocities = VELOCITY_DECAY ** abs(lags) * (lags >= 0)
    positions = step_velocities[:, :-1].cumsum(1)
    frame_velocities = step_velocities[:, :-1] + step_velocities[:, 1:]
    return np.stack([positions - positions[:, [reference]], frame_velocities])[:, None]


def _compute_centre(size: Size) -> complex:
    height, width = size
    return complex(width - 1, height - 1) / 2


def _build_affine_matrices(factors: ComplexArray, offsets: ComplexArray) -> FloatArray:
    """Return the complex maps `p -> factor * p + offset` as real matrices (..., 2, 3)."""
    columns = np.empty((*offsets.shape, 3), np.complex64)
    columns[..., 0] = factors
    columns[..., 1] = 1j * factors
    columns[..., 2] = offsets
    return np.ascontiguousarray(columns[..., None].view(np.float32).swapaxes(-1, -2))
