"""The transform from a photograph to a training sample."""

import zlib
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from isp.backends.dispatch import has_kernel, list_candidates, run_compiled
from isp.backends.operations import GenerateSample
from isp.backends.transfer import upload_arrays
from isp.cameras.camera import Camera
from isp.cameras.camera_model import CameraModel
from isp.cameras.registry import CameraLike, resolve_optical_blur, resolve_source, resolve_state
from isp.cameras.sampled import SAMPLED_STAGES
from isp.cameras.samplers import CameraSampler, RandomCamera
from isp.cameras.sensor_profile import Sensor
from isp.cameras.serialization import serialise_camera, serialise_settings
from isp.cameras.sharing import freeze_camera
from isp.core.crop_windows import CropWindows
from isp.core.image import Pixels, as_float
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.io.image_input import ImageLike
from isp.io.image_windows import LazyImage, load_region, open_source
from isp.noise import DarkFrames, NoiseLike, NoiseSampler, add_noise
from isp.noise.generation import get_camera_noise, resolve_noise, sample_levels
from isp.noise.readout import apply_readout, exclude_readout, override_readout
from isp.raw.metadata import encode_profile, extract_metadata
from isp.raw.raw import Raw
from isp.synthesis.crops import (
    convert_random_crop,
    predict_crop_shot,
    resolve_crop_size,
    validate_crop,
)
from isp.utils.rng import BatchRng, Seed, create_rng
from isp.utils.torch_compat import is_traced
from isp.utils.types import Size

# The fused kernel replaces these, so it is not used for a subclass that overrides one.
_FUSED_METHODS = ("make", "flatten_sample", "extract_metadata", "_generate_sample")


class SynthesisSample(NamedTuple):
    """A training sample before it is flattened into tensors.

    Attributes:
        rgb: The sRGB crop (..., 3, h, w), in the dtype of the input.
        clean: Its RAW.
        noisy: The same with noise; for a burst, the frames.
        flow: The optical flow of a burst, or None.
    """

    rgb: Pixels
    clean: Raw
    noisy: Raw
    flow: Tensor | None = None


class NoisyPairs:
    """A transform from a photograph, or a batch on any device, to noisy and clean RGGB RAW.

    It crops and flips the sRGB first, so only the crop is converted and the Bayer phase is always
    right. The sample is a dict of tensors:

    - "noisy", "clean": (..., 4, h, w) planes R, Gr, Gb, B, with black 0 and white 1.
    - "variance": the same shape, computed from the noisy values, so that it does not leak the
      clean ones.
    - Metadata: "white_balance", "exposure", "noise_shot", "noise_read" and whatever else develops
      the planes. `isp.raw2rgb(planes, sample)` takes it, collated or not.

    Args:
        camera: As for `rgb2raw`. It is copied, so later edits do not affect the samples.
        noise: As for `add_noise`. By default the camera's, or "random" if it has none.
        crop: An even size, or (height, width), in sRGB pixels. None keeps the whole image, except
            for an odd last row or column.
        flip: Reverses each axis with probability 0.5.
        crops: The number of crops of each image, along a new last batch axis. That amortises the
            cost of decoding it.
        dither: As for `rgb2raw`.
        optical_blur: As for `rgb2raw`. It applies to the clean and the noisy RAW alike.
        quantise: As for `add_noise`. The clean RAW is not rounded.
        saturate: As for `add_noise`.
        seed: Makes a sample depend only on this and on the image. Without it, samples follow
            `torch.manual_seed` and differ between workers and epochs.

    Raises:
        ValueError: If `crop` is odd, `crops` is under 1, or `noise` is None for a camera that has
            no noise.
    """

    scale = 1  # The size of the clean RAW over that of the noisy RAW.

    def __init__(
        self,
        camera: CameraLike = "random",
        noise: NoiseLike = "auto",
        crop: int | Size | None = 256,
        *,
        flip: bool = True,
        crops: int | None = None,
        dither: bool = False,
        optical_blur: float | None = None,
        quantise: bool | None = None,
        saturate: bool | None = None,
        seed: int | None = None,
    ) -> None:
        source = resolve_source(camera)
        self.camera = source if isinstance(source, CameraSampler) else freeze_camera(source)
        self.model = None
        if isinstance(camera, CameraModel):
            self.model = deepcopy(camera).requires_grad_(False).eval()
        self.crop = validate_crop(crop)
        if crops is not None and crops < 1:
            raise ValueError(f"crops must be at least 1, got {crops}")
        create_rng(seed)  # Validates it.
        self.flip, self.crops, self.dither, self.seed = flip, crops, dither, seed
        self.optical_blur = resolve_optical_blur(self.camera, optical_blur)
        self.quantise, self.saturate = quantise, saturate
        state = resolve_state(self.camera, seed=0)
        self.noise = resolve_noise(noise, state)
        if self.noise is None:
            get_camera_noise(state)  # Raises now, and not in a worker.
        sampled_tensors = state.get_sampled_tensors()
        self._sampled_stages = [
            name for name in (*SAMPLED_STAGES, "iso") if name in sampled_tensors
        ]
        is_generic = isinstance(self.camera, RandomCamera)
        self.profile = None if is_generic else encode_profile(state.template)

    def __call__(self, img: ImageLike | LazyImage, *, seed: Seed = None) -> dict[str, Tensor]:
        """Generate a sample.

        Args:
            img: An image or a batch, in any form that `rgb2raw` takes.
            seed: Overrides the transform's seed; for example (seed, epoch, index).

        Returns:
            The dict of tensors that the class describes, on the device of `img`. Only "profile"
            stays on the CPU.

        Raises:
            ValueError: If the image is smaller than the crop.
        """
        if isinstance(img, Tensor | np.ndarray) and self._can_fuse(img):
            pixels, size, sample_seed = self._prepare_input(img, seed)
            assert not isinstance(pixels, LazyImage)
            rng = create_rng(sample_seed)
            windows = CropWindows.sample_windows(pixels.shape, size, rng, self.flip, self.crops)
            shot = predict_crop_shot(pixels, self.camera, windows)
            if sample := self._generate_fused_sample(pixels, windows, shot, rng):
                return sample
        return self.flatten_sample(self.make(img, seed=seed))

    def make(self, img: ImageLike | LazyImage, *, seed: Seed = None) -> SynthesisSample:
        """Generate a sample as calling the transform does, but without flattening it.

        Args:
            img: An image or a batch, in any form that `rgb2raw` takes.
            seed: Overrides the transform's seed.

        Returns:
            The sRGB crop `rgb`, and the `Raw`s `clean` and `noisy`.
        """
        pixels, size, seed = self._prepare_input(img, seed)
        return self._generate_sample(pixels, size, create_rng(seed))

    def flatten_sample(self, sample: SynthesisSample) -> dict[str, Tensor]:
        """Flatten what `make` returns into a dict of tensors."""
        noisy = sample.noisy.planes
        variance = get_camera_noise(sample.noisy.camera_state).variance(noisy)
        tensors = {"noisy": noisy, "clean": sample.clean.planes, "variance": variance}
        if sample.flow is not None:
            tensors["flow"] = sample.flow
        return tensors | _move_metadata(self.extract_metadata(sample, self.profile), noisy.device)

    def extract_metadata(
        self, sample: SynthesisSample, profile: Tensor | None
    ) -> dict[str, Tensor]:
        """Return the tensors that develop a sample, with "size" if its two RAWs differ in shape."""
        clean, noisy = sample.clean, sample.noisy
        if clean.planes.shape == noisy.planes.shape:
            return extract_metadata(noisy, profile, self._sampled_stages)
        described = clean.with_noise(clean.planes, get_camera_noise(noisy.camera_state))
        size = torch.tensor(clean.size).expand(*clean.batch_shape, 2).clone()
        return extract_metadata(described, profile, self._sampled_stages) | {"size": size}

    def get_crop_size(self, frame: Size, prefix: str = "") -> Size:
        """Return the size of a sample from an image of size `frame`; see `resolve_crop_size`."""
        return resolve_crop_size(self.crop, frame, self.scale, prefix)

    def get_settings(self) -> dict[str, Any]:
        """Return, as plain values, everything but the seed that determines the samples."""
        camera = _serialise_source(self.camera)
        if self.model is not None:
            camera["model"] = self.model.compute_fingerprint()
        noise = None if self.noise is None else _serialise_source(self.noise)
        options = {"crop": self.crop, "flip": self.flip, "dither": self.dither}
        # These are omitted at their defaults, which is how earlier manifests have them.
        optional = {"optical_blur": self.optical_blur or None, **self.get_readout_options()}
        optional = {name: value for name, value in optional.items() if value is not None}
        return {"camera": camera, "noise": noise, **options, **optional}

    def get_readout_options(self) -> dict[str, Any]:
        """Return the keyword arguments `quantise` and `saturate` of `add_noise`."""
        return {"quantise": self.quantise, "saturate": self.saturate}

    def _prepare_input(
        self, img: ImageLike | LazyImage, seed: Seed
    ) -> tuple[Pixels | LazyImage, Size, Seed]:
        """Return the image, the size of its crops, and the seed of its sample."""
        image = open_source(img)
        error_prefix = f"{image.path}: " if isinstance(image, LazyImage) else ""
        size = self.get_crop_size((image.shape[-2], image.shape[-1]), error_prefix)
        if seed is None and self.seed is not None:
            image = load_region(image)
            pixels = image.read_pixels() if isinstance(image, LazyImage) else image
            seed = (self.seed, _compute_image_checksum(pixels))
        elif self.crop is None:
            image = load_region(image)
        return image, size, seed

    def _generate_sample(
        self, pixels: Pixels | LazyImage, size: Size, rng: np.random.Generator | None
    ) -> SynthesisSample:
        options: dict[str, Any] = {"flip": self.flip, "crops": self.crops, "dither": self.dither}
        options["optical_blur"] = self.optical_blur
        rgb, clean = convert_random_crop(pixels, self.model or self.camera, size, rng, **options)
        noisy = add_noise(clean, self.noise, seed=rng, **self.get_readout_options())
        return SynthesisSample(rgb, clean, noisy)

    def _can_fuse(self, images: Pixels) -> bool:
        """Return whether a call should use `GenerateSample`."""
        if is_traced():
            return False
        if list_candidates(images) == ["numba"]:
            # It runs the same kernels as the parts do, which saves time only with many terms.
            is_suitable = isinstance(self.camera, Sensor)
        else:
            is_suitable = isinstance(images, Tensor) and not self.optical_blur
        is_suitable = is_suitable and 0 not in images.shape
        return is_suitable and has_kernel(GenerateSample, images) and self._is_fusable()

    def _is_overridden(self, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(NoisyPairs, name) for name in names)

    def _is_fusable(self) -> bool:
        """Return whether `GenerateSample` covers this transform."""
        noise = self.noise or getattr(self.camera, "noise", None)
        has_fixed_pattern = isinstance(noise, Noise) and noise.has_fixed_pattern
        if noise is None and isinstance(self.camera, Sensor):  # A readout adds the pattern itself.
            has_fixed_pattern = (
                self.camera.has_fixed_pattern and self.quantise is self.saturate is False
            )
        is_plain = self.model is None and not self.dither
        return is_plain and not (
            self._is_overridden(*_FUSED_METHODS)
            or has_fixed_pattern
            or isinstance(noise, DarkFrames)
        )

    def _generate_fused_sample(
        self,
        pixels: Pixels,
        windows: CropWindows,
        shot: Shot,
        rng: np.random.Generator | BatchRng | None,
    ) -> dict[str, Tensor] | None:
        """Return a sample from one kernel, or None if the backend declines.

        The cameras and noise levels are sampled in the order of `_generate_sample`.
        """
        state = resolve_state(self.camera, windows.batch_shape, rng).with_overrides(shot)
        noise = sample_levels(resolve_noise(self.noise, state), state, windows.batch_shape, rng)
        noise = override_readout(noise, self.quantise, self.saturate)
        inputs = (state.with_relative_saturation(), exclude_readout(noise, state), rng)
        outputs = run_compiled(GenerateSample(pixels, windows, *inputs, self.optical_blur))
        if outputs is None:
            return None
        clean, noisy, variance = outputs.unbind()
        apply_readout(noisy, clean, noise, state, rng, variance=variance)
        raw = Raw.from_state(noisy, windows.size, state.with_noise(noise))
        metadata = extract_metadata(raw, self.profile, self._sampled_stages)
        tensors = {"noisy": noisy, "clean": clean, "variance": variance}
        return tensors | _move_metadata(metadata, noisy.device)


def accepts_lazy_images(transform: object) -> bool:
    """Return whether `transform` takes a `LazyImage`, which a user's override would not expect."""
    return isinstance(transform, NoisyPairs) and not transform._is_overridden("__call__", "make")


def _move_metadata(metadata: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Move a sample's metadata without waiting. Only the host reads the profile, so that stays."""
    if device.type == "cpu":
        return metadata
    names = {name for name, values in metadata.items() if values.is_cpu and name != "profile"}
    # Each transfer costs more than its few values, so all the floats go in one.
    floats = {name: metadata[name] for name in names if metadata[name].dtype == torch.float32}
    packed = upload_arrays(
        [values.numpy(force=True).reshape(-1) for values in floats.values()], device
    )
    parts = packed.split([values.numel() for values in floats.values()])
    moved = {name: part.view(floats[name].shape) for name, part in zip(floats, parts, strict=True)}
    moved |= {name: metadata[name].to(device, non_blocking=True) for name in names - floats.keys()}
    return metadata | moved


def _serialise_source(source: Camera | CameraSampler | Noise | NoiseSampler) -> dict[str, Any]:
    if isinstance(source, CameraSampler | NoiseSampler):
        return {"type": type(source).__name__, **source.get_settings()}
    return serialise_camera(source) if isinstance(source, Camera) else serialise_settings(source)


def _compute_image_checksum(pixels: Pixels) -> int:
    """Return a checksum of about 32x32 of an image's pixels."""
    row_step, column_step = (max(length // 32, 1) for length in pixels.shape[-2:])
    subsampled = pixels[..., ::row_step, ::column_step]
    if isinstance(subsampled, Tensor):
        subsampled = subsampled.cpu()  # A GPU rounds the division by 255 differently.
    return zlib.crc32(as_float(subsampled).float().numpy(force=True).tobytes())
