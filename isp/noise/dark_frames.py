"""Signal-independent noise, sampled from real dark frames."""

import zlib
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from isp.core import cfa
from isp.core.noise_model import Noise
from isp.noise.frames import MAX_DARK_FRAME_MEAN, Frames, SensorValidator
from isp.noise.samplers import NoiseSampler
from isp.utils.rng import Seed, sample_uniform
from isp.utils.types import FloatArray, Shape, Size, TensorLike


class DarkFrames(NoiseSampler):
    """Poisson shot noise, plus a random crop of a random dark frame.

    The crop contributes a real sensor's read noise, banding, fixed pattern and hot pixels, without
    a parametric model.

    Args:
        frames: Bayer `Raw` objects, RAW files or a directory, captured without light by one sensor
            at one ISO. They are kept in memory.
        shot: `Noise.shot` at that ISO.
        ratio: The low-light amplification ratio: the image is underexposed by this factor, and
            then amplified by it.

    Raises:
        ValueError: If `frames` is empty, the frames differ in camera or ISO, or the mean of one
            exceeds 0.05 of the white level.
    """

    def __init__(self, frames: Frames, shot: TensorLike, ratio: float = 1) -> None:
        self._frames = [frame.packed.float() for frame in SensorValidator().iterate_frames(frames)]
        if not self._frames:
            raise ValueError("found no dark frames in `frames`")
        max_mean = max(float(frame.mean()) for frame in self._frames)
        if max_mean > MAX_DARK_FRAME_MEAN:
            raise ValueError(
                f"a frame is not dark: its mean is {max_mean:.2f} of the white level, "
                f"expected at most {MAX_DARK_FRAME_MEAN}"
            )
        variances = torch.stack([frame.var((1, 2), keepdim=True) for frame in self._frames])
        read_variance = cfa.as_colours(variances.mean(0)).flatten()
        self._noise = Noise(shot, read_variance, poisson=True).amplified(ratio)
        self._ratio = ratio

    def draw_batch(self, batch: Shape = (), seed: Seed = None) -> Noise:
        """Return the noise parameters, which are the same for every image.

        Args:
            batch: Ignored.
            seed: Ignored.

        Returns:
            An unbatched `Noise` whose `read` is the variance of the dark frames, after `ratio`.
        """
        return self._noise

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that determine the noise.

        Returns:
            A JSON-serialisable dict: the CRC-32 of each frame, the amplified `shot`, and `ratio`.
        """
        checksums = [zlib.crc32(frame.contiguous().numpy().data) for frame in self._frames]
        return {"frames": checksums, "shot": self._noise.shot.tolist(), "ratio": self._ratio}

    def compute_peak_offset(self) -> float:
        """Find the largest offset that a crop can add, such as that of a hot pixel.

        Returns:
            The largest absolute value of the frames, multiplied by `ratio`.
        """
        return self._ratio * max(float(frame.abs().max()) for frame in self._frames)

    def sample_crops(self, planes: Tensor, seed: Seed) -> Tensor:
        """Sample an independent dark-frame crop for each image of `planes`.

        Args:
            planes: Packed Bayer planes (..., 4, h, w).
            seed: Selects the frames and the crop positions.

        Returns:
            The crops multiplied by `ratio`, with the shape, dtype and device of `planes`.

        Raises:
            ValueError: If `planes` is not Bayer, or is larger than every dark frame.
        """
        *batch_shape, channel_count, height, width = planes.shape
        candidates = [
            frame for frame in self._frames if frame.shape[1] >= height and frame.shape[2] >= width
        ]
        if channel_count != 4 or not candidates:
            _, frame_height, frame_width = self._frames[0].shape
            raise ValueError(
                f"dark frames of {2 * frame_width}x{2 * frame_height} require Bayer RAW of at most "
                f"that size, got planes of shape {tuple(planes.shape)}"
            )
        crops = torch.empty(planes.shape)
        uniforms = sample_uniform((*batch_shape, 3), seed)
        for index in product(*map(range, batch_shape)):
            crops[index] = extract_random_crop(candidates, uniforms[index], (height, width))
        return crops.mul_(self._ratio).to(planes, non_blocking=True)


def extract_random_crop(
    frames: Sequence[Tensor] | Tensor, uniforms: FloatArray, size: Size
) -> Tensor:
    """Return a crop of one of `frames`, each (4, h, w), as `uniforms` (3,) select it.

    Along an axis on which the frame is shorter than `size`, it is tiled from a random offset.
    """
    frame_uniform, *position_uniforms = uniforms.tolist()
    crop = frames[int(frame_uniform * len(frames))]
    for axis, length, uniform in zip((1, 2), size, position_uniforms, strict=True):
        available = crop.shape[axis]
        if length <= available:
            crop = crop.narrow(axis, int(uniform * (available - length + 1)), length)
        else:
            indices = torch.arange(length, device=crop.device) + int(uniform * available)
            crop = crop.index_select(axis, indices % available)
    return crop
