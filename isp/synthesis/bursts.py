"""Synthesis of a hand-held RAW burst from one sRGB image."""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from isp.cameras.registry import CameraLike, resolve_optical_blur
from isp.core.image import Pixels
from isp.core.optical_blur import blur_linear, get_blur_margin
from isp.io.image_input import ImageLike
from isp.io.image_windows import LazyImage, load_region, open_source
from isp.noise import NoiseLike, add_noise
from isp.noise.generation import sample_sequence_noise
from isp.raw.raw import Raw
from isp.synthesis.burst_rendering import render_frames
from isp.synthesis.camera_motion import CameraMotion
from isp.synthesis.crops import convert_random_crop, resolve_crop_size, validate_crop
from isp.synthesis.pairs import NoisyPairs, SynthesisSample
from isp.utils.rng import Seed, create_rng
from isp.utils.types import Size

# The default motion limits. At scale 4 they are those of Bhat et al., CVPR 2021.
DEFAULT_SHIFT = 6.0
DEFAULT_ROTATION = 1.0


class Burst(NamedTuple):
    """A RAW burst with its ground truth.

    Attributes:
        frames: Noisy RGGB RAW, whose last batch axis is time.
        target: Linear RAW at `scale` times the frame size, aligned with the reference frame,
            without blur or noise.
        flow: The displacement (..., T, 2, h, w), x then y, of each pixel of the reference frame's
            mosaic in each frame. `learned.flow.warp(frame, flow)` aligns a frame with the
            reference.
    """

    frames: Raw
    target: Raw
    flow: Tensor


def generate_burst(
    pixels: Pixels | LazyImage,
    camera: CameraLike,
    noise: NoiseLike,
    crop: Size | None,
    scale: int,
    motion: CameraMotion,
    rng: np.random.Generator | None,
    *,
    optical_blur: float | None = None,
    quantise: bool | None = None,
    saturate: bool | None = None,
    **options: Any,
) -> tuple[Pixels, Burst]:
    """Return the sRGB crop of the target, and the burst. `options` go to `convert_random_crop`."""
    fast = options.get("fast", True)
    image_height, image_width = pixels.shape[-2:]
    height, width = resolve_crop_size(crop, (image_height, image_width), scale)
    frame_size = (height // scale, width // scale)
    burst_count = math.prod(pixels.shape[:-3]) * (options.get("crops") or 1)
    poses = motion.draw_batch(burst_count, rng)

    # The scene is the target plus a margin, so that displaced frames sample real pixels.
    scene_blur = scale * resolve_optical_blur(camera, optical_blur)
    margin = math.ceil(scale * poses.compute_max_displacement(frame_size))
    margin += get_blur_margin(scene_blur)
    if crop is None:
        pixels = load_region(pixels, (height, width))
        margin = 0
    top = min(margin, (image_height - height) // 2)
    left = min(margin, (image_width - width) // 2)
    scene_size = (height + 2 * top, width + 2 * left)
    options |= {"mosaic": False, "optical_blur": 0}  # The target stays sharp.
    rgb, scene = convert_random_crop(pixels, camera, scene_size, rng, **options)

    state = scene.camera_state
    scene_origin, _, sensor_size = state.geometry.get_sensor_geometry(scene_size)
    origin = scene_origin + scene_origin.new_tensor([top, left])
    target_region = (..., slice(top, top + height), slice(left, left + width))
    target_state = state.with_geometry(origin=origin)
    target = Raw.from_state(scene.planes[target_region], (height, width), target_state)

    batch_shape = scene.batch_shape
    if scene_blur:
        scene = Raw.from_state(blur_linear(scene.planes, scene_blur), scene_size, state)
    planes = render_frames(scene, poses, frame_size, scale, fast)
    planes = planes.view(*batch_shape, *planes.shape[1:])
    flow = poses.compute_flow(frame_size, planes.device)
    flow = flow.view(*batch_shape, *flow.shape[1:])
    frame_state = state.with_geometry(origin=origin / scale, frame=sensor_size / scale)
    clean_frames = Raw.from_state(planes, frame_size, frame_state)
    burst_noise = sample_sequence_noise(noise, state, batch_shape, rng)
    noisy_frames = add_noise(
        clean_frames, burst_noise, seed=rng, quantise=quantise, saturate=saturate, fast=fast
    )
    return rgb[target_region], Burst(noisy_frames, target, flow)


def rgb2burst(
    img: ImageLike,
    frames: int = 8,
    scale: int = 4,
    *,
    camera: CameraLike = "random",
    noise: NoiseLike = "auto",
    crop: int | Size | None = None,
    shift: float = DEFAULT_SHIFT,
    rotation: float = DEFAULT_ROTATION,
    blur: float = 0,
    reference: int = 0,
    optical_blur: float | None = None,
    quantise: bool | None = None,
    saturate: bool | None = None,
    seed: Seed = None,
    fast: bool = True,
) -> Burst:
    """Synthesize a hand-held RAW burst of `img`, with its target and its optical flow.

    Motion, blur and downsampling are computed in linear light, in floating point. All frames of a
    burst have the same camera, illuminant and noise parameters, and independent noise.

    Args:
        img: An image or a batch, as for `rgb2raw`.
        frames: The number of frames.
        scale: The downsampling factor, from 1 to 16. A frame pixel is the mean of `scale` x `scale`
            image pixels.
        camera: As for `rgb2raw`.
        noise: As for `NoisyPairs`. `isp.Noise(0, 0)` gives clean frames.
        crop: The size of the target, an int or (height, width), cropped at a random position. It
            must be a multiple of `2 * scale`. If None, the largest such size is cropped at the top
            left. Where a frame extends beyond the image, the image is reflected.
        shift: The maximum translation from the reference, in frame pixels, up to 1000.
        rotation: The maximum rotation from the reference, in degrees, up to 45.
        blur: The maximum length of the motion blur, in frame pixels, up to 100.
        reference: The index of the frame that is aligned with the target.
        optical_blur: As for `rgb2raw`, in frame pixels. It does not apply to the target.
        quantise: As for `add_noise`.
        saturate: As for `add_noise`.
        seed: As for `rgb2raw`.
        fast: As for `rgb2raw`.

    Returns:
        The frames, the target and the flow.

    Raises:
        ValueError: If an argument is out of range, or `img` is smaller than `crop`.

    Examples:
        >>> burst = rgb2burst(np.zeros((64, 96, 3), np.uint8), frames=5, scale=4, seed=0)
        >>> burst.frames.packed.shape, burst.target.pixels.shape, burst.flow.shape
        (torch.Size([5, 4, 8, 12]), torch.Size([3, 64, 96]), torch.Size([5, 2, 16, 24]))
    """
    motion = CameraMotion(frames, shift, rotation, blur, reference)
    rng = create_rng(seed)
    crop_size = validate_crop(crop, scale)
    options: dict[str, Any] = {
        "optical_blur": optical_blur,
        "quantise": quantise,
        "saturate": saturate,
    }
    _, burst = generate_burst(
        open_source(img), camera, noise, crop_size, scale, motion, rng, fast=fast, **options
    )
    return burst


class NoisyBursts(NoisyPairs):
    """`rgb2burst` as a transform, for `NoisyPhotos` and `synthesize`.

    In a sample, "noisy" and "variance" are (..., T, 4, h, w), "clean" is the linear target
    (..., 3, H, W), and "flow" is as in `Burst`. `isp.raw2rgb(planes, sample)` develops either size.

    Args:
        camera: As for `NoisyPairs`.
        noise: As for `rgb2burst`.
        crop: The size of the target, as for `rgb2burst`.
        frames: The number of frames in a burst.
        scale: The downsampling factor, from 1 to 16.
        shift: The maximum translation from the reference, in frame pixels.
        rotation: The maximum rotation from the reference, in degrees.
        blur: The maximum length of the motion blur, in frame pixels.
        reference: The index of the frame that is aligned with the target.
        **options: The other keyword arguments of `NoisyPairs`; `optical_blur` as for `rgb2burst`.

    Raises:
        ValueError: If an argument is out of range.
    """

    def __init__(
        self,
        camera: CameraLike = "random",
        noise: NoiseLike = "auto",
        crop: int | Size | None = 384,
        *,
        frames: int = 8,
        scale: int = 4,
        shift: float = DEFAULT_SHIFT,
        rotation: float = DEFAULT_ROTATION,
        blur: float = 0,
        reference: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(camera, noise, validate_crop(crop, scale), **options)
        self.scale = scale
        self.shake = CameraMotion(frames, shift, rotation, blur, reference)

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that determine the samples, except for the seed.

        Returns:
            Those of `NoisyPairs`, with "scale" and the camera motion as "shake".
        """
        return super().get_settings() | {"scale": self.scale, "shake": vars(self.shake)}

    def _generate_sample(
        self, pixels: Pixels | LazyImage, size: Size, rng: np.random.Generator | None
    ) -> SynthesisSample:
        rgb, burst = generate_burst(
            pixels,
            self.model or self.camera,
            self.noise,
            self.crop,
            self.scale,
            self.shake,
            rng,
            flip=self.flip,
            crops=self.crops,
            dither=self.dither,
            optical_blur=self.optical_blur,
            **self.get_readout_options(),
        )
        return SynthesisSample(rgb, burst.target, burst.frames, burst.flow)
