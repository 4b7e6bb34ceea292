"""Synthesis of temporally consistent RAW sequences from videos or directories of frames."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torch.utils.data import IterableDataset, get_worker_info

from isp.cameras.registry import CameraLike
from isp.core.crop_windows import CropWindows
from isp.core.optical_blur import blur_linear
from isp.functional.conversion import convert_windows
from isp.io.image_input import ImageLike, as_pixels
from isp.io.video_reader import ClipLike, find_clips, read_frames
from isp.noise import NoiseLike, add_noise
from isp.noise.generation import sample_sequence_noise
from isp.raw.raw import Raw
from isp.synthesis.bursts import NoisyBursts
from isp.synthesis.crops import convert_random_crop, resolve_crop_size, validate_crop
from isp.synthesis.pairs import NoisyPairs, SynthesisSample
from isp.utils.rng import Seed, create_rng, derive_seed
from isp.utils.types import FilePath, Size

PER_FRAME_KEYS = ("noisy", "clean", "variance")


class SequenceFrame(NamedTuple):
    """One frame of a RAW sequence.

    Attributes:
        noisy: The noisy RGGB mosaic.
        clean: The clean mosaic, or linear RAW at full size if `scale` is greater than 1.
    """

    noisy: Raw
    clean: Raw


class SequenceSynthesizer:
    """Converts frames with the camera, shot, crop and noise parameters of the first frame.

    A camera with a predictor would otherwise adapt its shot to each frame, which causes flicker.
    """

    def __init__(
        self, transform: NoisyPairs, first_frame: ImageLike, scale: int, seed: Seed
    ) -> None:
        pixels = as_pixels(first_frame)
        rng = create_rng(seed)
        self.transform = transform
        self.scale = scale
        self.frame_size = (pixels.shape[-2], pixels.shape[-1])
        crop = validate_crop(transform.crop, scale)
        self.crop_size = resolve_crop_size(crop, self.frame_size, scale)
        if crop is None:
            height, width = self.crop_size
            pixels = pixels[..., :height, :width]
        _, raw = convert_random_crop(
            pixels, transform.model or transform.camera, self.crop_size, rng, optical_blur=0
        )
        self.camera = transform.model or raw.camera_state.camera
        shot = raw.camera_state.shot
        if shot.local_tone is not None:
            # Its spatial variation fits only the first frame, so keep just its geometric mean.
            mean_gain = shot.local_tone.log().mean((-2, -1), keepdim=True).exp()
            shot = shot.with_values(local_tone=mean_gain)
        self.shot = shot
        self.noise = sample_sequence_noise(transform.noise, raw.camera_state, (), rng)
        self.base_seed = derive_seed(rng)

    def generate_sample(self, frame: ImageLike, index: int) -> SynthesisSample:
        """Convert one frame. Its random numbers depend only on `index` and the seed."""
        pixels = as_pixels(frame)
        rng = create_rng((self.base_seed, index))
        expected_shape = (3, *self.frame_size)
        if pixels.shape != expected_shape:
            raise ValueError(
                f"frame {index} has shape {tuple(pixels.shape)}, "
                f"but the first frame has shape {expected_shape}"
            )
        origin, _, _ = self.shot.get_sensor_geometry(self.crop_size)
        is_flipped = np.zeros(2, bool)
        windows = CropWindows(self.frame_size, self.crop_size, origin.long().numpy(), is_flipped)
        options: dict[str, Any] = {"mosaic": self.scale == 1, "dither": self.transform.dither}
        options["optical_blur"] = self.transform.optical_blur if self.scale == 1 else 0
        clean = convert_windows(pixels, windows, self.camera, self.shot, rng, **options)
        rgb = windows.extract_crops(pixels)
        mosaic = clean if self.scale == 1 else self._downsample_to_mosaic(clean)
        noisy = add_noise(mosaic, self.noise, seed=rng, **self.transform.get_readout_options())
        return SynthesisSample(rgb, clean, noisy)

    def _downsample_to_mosaic(self, linear: Raw) -> Raw:
        height, width = self.crop_size
        output_size = (height // self.scale, width // self.scale)
        shot = linear.camera_state.shot
        output_shot = shot.resize_geometry(self.crop_size, output_size).with_defaults(shot)
        sigma = self.scale * self.transform.optical_blur
        planes = avg_pool2d(
            blur_linear(linear.planes, sigma) if sigma else linear.planes, self.scale
        )
        return Raw(planes, linear.camera_state.camera, output_shot).to_pattern("RGGB")


def generate_sequence(
    transform: NoisyPairs, frames: Iterable[ImageLike], scale: int, seed: Seed
) -> Iterator[SynthesisSample]:
    """Yield one sample per frame, all from one `SequenceSynthesizer`."""
    synthesizer = None
    for index, frame in enumerate(frames):
        if synthesizer is None:
            synthesizer = SequenceSynthesizer(transform, frame, scale, seed)
        yield synthesizer.generate_sample(frame, index)


def video2raw(
    video: ClipLike,
    camera: CameraLike = "random",
    noise: NoiseLike = "auto",
    *,
    scale: int = 1,
    crop: int | Size | None = None,
    optical_blur: float | None = None,
    quantise: bool | None = None,
    saturate: bool | None = None,
    seed: Seed = None,
) -> Iterator[SequenceFrame]:
    """Convert a video to RGGB RAW, one frame at a time, in constant memory.

    All frames have the same camera, illuminant and noise parameters, and independent noise.

    Args:
        video: A video file, a directory of frames (read in numerical order), or an iterable of
            images.
        camera: As for `rgb2raw`.
        noise: As for `NoisyPairs`.
        scale: The downsampling factor of the noisy frames, from 1 to 16.
        crop: As for `rgb2burst`. Every frame is cropped at the same position.
        optical_blur: As for `rgb2raw`, in pixels of the noisy frames. If `scale` is greater than 1,
            it does not apply to the clean ones.
        quantise: As for `add_noise`.
        saturate: As for `add_noise`.
        seed: Makes the result reproducible. If None, torch's global generator is used.

    Returns:
        An iterator of named tuples `(noisy, clean)` of `Raw`. If `scale` is greater than 1, `clean`
        is linear RAW at full size.

    Raises:
        FileNotFoundError: If the path `video` does not exist.
        ValueError: If `scale` or `crop` is invalid; or, during iteration, if the video cannot be
            decoded or its frames differ in size.
    """
    options: dict[str, Any] = {
        "optical_blur": optical_blur,
        "quantise": quantise,
        "saturate": saturate,
    }
    transform = NoisyPairs(camera, noise, validate_crop(crop, scale), **options)
    # The seed is derived now, so that `torch.manual_seed` applies at the call and not at iteration.
    samples = generate_sequence(transform, read_frames(video), scale, derive_seed(seed))
    return (SequenceFrame(sample.noisy, sample.clean) for sample in samples)


class NoisyClips(IterableDataset[dict[str, Tensor]]):
    """An iterable data set of clips of consecutive video frames.

    Each clip has its own camera, crop and noise parameters. A sample is like that of `NoisyPairs`,
    with time as the first axis of "noisy", "clean" and "variance". An incomplete clip at the end of
    a video is dropped. The videos are partitioned between the workers of a DataLoader.

    Args:
        videos: A video; a directory of videos or of frame directories; or a list of those.
        transform: Provides the camera, noise and crop. Its `flip` is ignored. Defaults to
            `NoisyPairs()`.
        frames: The number of frames in a clip.
        scale: As for `rgb2burst`. If greater than 1, "clean" is linear RAW at full size.
        seed: Makes a sample depend only on `seed` and the indices of its video and clip. Defaults
            to the seed of `transform`. If both are None, every pass gives new samples from torch's
            global generator.

    Raises:
        TypeError: If `transform` is a `NoisyBursts`, or has `crops`.
        ValueError: If no video is found or an argument is out of range; or, during iteration, if a
            video has fewer than `frames` frames.
    """

    def __init__(
        self,
        videos: FilePath | Iterable[FilePath],
        transform: NoisyPairs | None = None,
        *,
        frames: int = 8,
        scale: int = 1,
        seed: int | None = None,
    ) -> None:
        sources: Iterable[FilePath]
        if isinstance(videos, Iterable) and not isinstance(videos, str):
            sources = videos
        else:
            sources = [videos]
        self.videos = [video for source in sources for video in find_clips(Path(source))]
        if not self.videos:
            raise ValueError(f"found no videos in {videos}")
        if frames < 1:
            raise ValueError(f"frames must be at least 1, got {frames}")
        self.transform = transform or NoisyPairs()
        if isinstance(self.transform, NoisyBursts) or self.transform.crops:
            raise TypeError("transform must be a NoisyPairs with crops=None, and not a NoisyBursts")
        validate_crop(self.transform.crop, scale)
        create_rng(seed)  # Validates the seed.
        self.frames = frames
        self.scale = scale
        self.seed = self.transform.seed if seed is None else seed

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        video_indices = range(len(self.videos))
        if worker := get_worker_info():
            video_indices = video_indices[worker.id :: worker.num_workers]
        for video_index in video_indices:
            yield from self._iterate_clips(video_index)

    def _iterate_clips(self, video_index: int) -> Iterator[dict[str, Tensor]]:
        video = self.videos[video_index]
        frames = read_frames(video)
        for clip_index, first_frame in enumerate(frames):
            seed = None if self.seed is None else (self.seed, video_index, clip_index)
            clip_frames = chain([first_frame], islice(frames, self.frames - 1))
            samples = list(generate_sequence(self.transform, clip_frames, self.scale, seed))
            if len(samples) == self.frames:
                yield self._stack_samples(samples)
            elif clip_index == 0:
                raise ValueError(
                    f"{video} has {len(samples)} frames, fewer than frames={self.frames}"
                )

    def _stack_samples(self, samples: list[SynthesisSample]) -> dict[str, Tensor]:
        """Stack the images along a new first axis, and keep the metadata of the first frame."""
        frames = [self.transform.flatten_sample(sample) for sample in samples]
        stacked = {key: torch.stack([frame[key] for frame in frames]) for key in PER_FRAME_KEYS}
        return frames[0] | stacked
