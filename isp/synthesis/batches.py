"""Generating the samples of several images together, so that Python's cost is paid once.

The random numbers of each image come from its own seed, in the order in which `NoisyPairs` uses
them. So a sample does not depend on the others in its batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np
import torch

from isp.backends.dispatch import has_kernel, list_candidates
from isp.backends.operations import GenerateSample, UnsupportedError
from isp.backends.optical_blur import get_context_margin
from isp.backends.plan import get_plan
from isp.cameras.camera import Camera
from isp.cameras.registry import resolve_state
from isp.cameras.samplers import RandomCamera, UpiCamera
from isp.cameras.sensor_profile import Sensor
from isp.core.crop_windows import CropWindows, build_crop_shot, compute_corners, convert_to_windows
from isp.core.image import Pixels
from isp.core.noise_model import Noise
from isp.io.image_encoding import Encoding
from isp.io.image_windows import LazyImage
from isp.noise.samplers import EldNoise, UpiNoise
from isp.synthesis.collate import Sample, split_batch
from isp.synthesis.crops import flip_local_tone
from isp.synthesis.device_store import DeviceImage, gather_windows
from isp.synthesis.pairs import NoisyPairs, accepts_lazy_images
from isp.synthesis.predictions import predict_shots
from isp.utils.rng import BatchRng, Seed, sample_uniform
from isp.utils.types import IntArray, Shape, Size

# An upper bound: 4 for the window, 9 for the camera, 8 for the noise levels, 6 for two seeds and
# 3 for a dark frame.
_UNIFORMS_PER_CROP = 32
_MAX_RESIDENT_BYTES = 2**26  # Of the decoded images that wait for the rest of their batch.


def can_generate_batches(transform: object, device: torch.device) -> bool:
    """Return whether one kernel on `device` can generate the samples of several images."""
    if not isinstance(transform, NoisyPairs) or transform.crop is None:
        return False
    if not (transform._is_fusable() and accepts_lazy_images(transform)):
        return False
    camera = transform.camera
    noise = transform.noise or getattr(camera, "noise", None)
    # A subclass of a sampler may require a real generator.
    is_supported_camera = type(camera) in (RandomCamera, UpiCamera, Sensor) or (
        isinstance(camera, Camera) and not camera.batch_shape
    )
    is_supported_noise = type(noise) in (UpiNoise, EldNoise) or (
        isinstance(noise, Noise) and not noise.batch_shape
    )
    is_supported_noise |= noise is None and type(camera) is Sensor
    if not (is_supported_camera and is_supported_noise):
        return False
    source = torch.empty(0, device=device)
    if transform.optical_blur and list_candidates(source) != ["numba"]:
        return False
    if isinstance(camera, Camera):
        try:
            get_plan(resolve_state(camera), "inverse", True, 256)
        except UnsupportedError:
            return False
    return has_kernel(GenerateSample, source)


def generate_samples(
    transform: NoisyPairs, images: Iterable[LazyImage], seeds: Sequence[Seed]
) -> list[Sample]:
    """Return a sample of each image, given that `can_generate_batches`.

    Raises:
        UnsupportedError: If the backend declines nevertheless, as for an unusual dtype.
    """
    rng = BatchRng.from_seeds(seeds, _UNIFORMS_PER_CROP * (transform.crops or 1))
    samples: list[Sample] = []
    for group in _group_images(transform, images):
        group_rng = rng.select_rows(slice(len(samples), len(samples) + len(group)))
        samples += split_batch(_generate_batch(transform, group, group_rng))
    return samples


def _group_images(transform: NoisyPairs, images: Iterable[LazyImage]) -> Iterator[list[LazyImage]]:
    """Yield consecutive images that have one dtype, and that fit a limit of memory together."""
    group: list[LazyImage] = []
    resident_bytes = 0
    for image in images:
        if image.encoding is not Encoding.SRGB:
            raise UnsupportedError("the kernels read only sRGB")
        transform.get_crop_size((image.shape[1], image.shape[2]), f"{image.path}: ")
        if group and (image.dtype != group[0].dtype or resident_bytes > _MAX_RESIDENT_BYTES):
            yield group
            group, resident_bytes = [], 0
        group.append(image)
        resident_bytes += image.resident_bytes
    if group:
        yield group


def _generate_batch(transform: NoisyPairs, images: list[LazyImage], rng: BatchRng) -> Sample:
    size, camera, crop_count = transform.crop, transform.camera, transform.crops
    assert size is not None
    frames = np.array([image.shape[1:] for image in images])
    batch_shape: Shape = (len(images),)
    if crop_count is not None:
        frames, batch_shape = frames[:, None], (len(images), crop_count)
    uniforms = sample_uniform((*batch_shape, 4), rng)
    origins, is_flipped = convert_to_windows(uniforms, frames, size, transform.flip)
    margin = get_context_margin(transform.optical_blur)
    windows = CropWindows.from_context(size, margin, is_flipped)
    shot = build_crop_shot(origins, np.broadcast_to(frames, origins.shape))
    if isinstance(camera, Camera) and camera.predictor is not None:
        shot = shot.with_defaults(flip_local_tone(predict_shots(camera, images), windows))

    corners = compute_corners(frames, size, origins, is_flipped) - margin
    context = _read_windows(images, corners.reshape(len(images), -1, 2), windows.frame)
    pixels = context.reshape(*batch_shape, *windows.frame, 3).swapaxes(-1, -2).swapaxes(-2, -3)
    batch = transform._generate_fused_sample(pixels, windows, shot, rng)
    if batch is None:
        raise UnsupportedError("the backend declined GenerateSample")
    return batch


def _read_windows(images: list[LazyImage], corners: IntArray, size: Size) -> Pixels:
    """Return the windows (B, n, h, w, 3) of B images at `corners` (B, n, 2)."""
    if isinstance(images[0], DeviceImage):
        return gather_windows(cast("list[DeviceImage]", images), corners, size)
    windows = np.empty((*corners.shape[:2], *size, 3), images[0].dtype)
    for image, image_corners, output in zip(images, corners.tolist(), windows, strict=True):
        image.read_windows(image_corners, output)
    return windows
