"""`Upscaler`: a super-resolution network, applied to bursts and clips of any size and length."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from isp.core.image import as_float
from isp.io.extensions import CAMERA_SUFFIXES
from isp.io.image_input import ImageLike, as_planes
from isp.io.raw.reader import read_raw
from isp.io.video_reader import ClipLike, list_numbered_files, read_frames
from isp.raw.raw import Raw
from isp.utils.types import FilePath
from learned.architectures.aim2020.base import (
    Clip,
    ClipNetwork,
    prepare_raw_frames,
    select_frame_window,
)
from learned.flow.lucas_kanade import register_frames
from learned.inference.tiling import Tiling, process_in_tiles
from learned.models.encoding import ConfiguredModel, save

# The tiling, in input pixels.
RECEPTIVE_RADIUS = 12
BLEND_WIDTH = 8
MIN_TILE_SIZE = 96
OUTPUT_TILE_SIZE = 768  # The preferred tile size, in output pixels.


class _InputFrame(NamedTuple):
    pixels: Tensor  # (C, h, w)
    raw: Raw | None  # The frame with its metadata, if it was given as a `Raw`.


@dataclass
class _FrameAccumulator:
    """The weighted sum of one frame's outputs from overlapping temporal windows."""

    frame: _InputFrame
    weighted_sum: Tensor | int = 0
    total_weight: float = 0

    def compute_mean(self) -> Tensor:
        assert isinstance(self.weighted_sum, Tensor)
        return self.weighted_sum / self.total_weight


class Upscaler(ConfiguredModel):
    """A super-resolution model: sRGB frames to sRGB, or Bayer RAW frames to linear RAW.

    Create one with `learned.build` or `learned.load`.

    Attributes:
        settings: The arguments of `learned.build` that give this architecture.
        scale: The ratio of the output's height and width to the input's.
        burst: The number of frames that the network reads at once.
        is_raw: Whether it takes RAW.
    """

    def __init__(self, network: ClipNetwork, settings: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.scale: int = settings["scale"]
        self.burst: int = settings.get("burst", network.burst)
        self.is_raw: bool = settings["raw"]
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)

    def forward(self, frames: "ImageLike | Raw", reference: int = 0) -> Tensor | Raw:
        """Upscale one frame of a burst, using the frames nearest to it.

        Args:
            frames: sRGB (..., T, 3, H, W) or an array (..., T, H, W, 3). For a RAW model, a `Raw`
                whose last batch axis is time, or its RGGB planes (..., T, 4, H/2, W/2).
            reference: The index of the frame to upscale.

        Returns:
            (..., 3, scale * H, scale * W), not clipped. If `frames` is a `Raw`, a linear `Raw`
            with the reference's metadata.

        Raises:
            ValueError: If `frames` has the wrong type or shape, or `reference` is out of range.
        """
        pixels = self._prepare_frames(frames)
        frame_count = pixels.shape[-4]
        if not -frame_count <= reference < frame_count:
            raise ValueError(
                f"reference must be the index of one of the {frame_count} frames, got {reference}"
            )
        window = select_frame_window(reference % frame_count, frame_count, self.burst)
        output = self._upscale_tiled(pixels[..., window, :, :, :], self.network)
        source = frames[..., reference] if isinstance(frames, Raw) else None
        return _attach_metadata(output, source)

    @torch.no_grad()
    def clip(self, frames: "ClipLike | Iterable[Raw]") -> Iterator[Tensor | Raw]:
        """Upscale every frame of a sequence, keeping only a few in memory.

        Args:
            frames: A video, a directory of images or RAW files, or an iterable of images or `Raw`s.

        Yields:
            Each upscaled frame in order, in the form that `forward` returns.

        Raises:
            ValueError: If a frame has the wrong type or shape, or the frames differ in size.
        """
        inputs = self._iterate_input_frames(frames)
        if self.network.outputs_all_frames:
            yield from self._upscale_overlapping_windows(inputs)
        else:
            yield from self._upscale_sliding_window(inputs)

    def build_clip(self, pixels: Tensor) -> Clip:
        """Build the network's input, estimating motion if the network reads it.

        Args:
            pixels: Frames (B, T, C, h, w).

        Returns:
            The frames, and their motion relative to the middle one.
        """
        batch_size, frame_count, _, height, width = pixels.shape
        motion = pixels.new_zeros(batch_size, frame_count, 2, height, width)
        middle = frame_count // 2
        for index in range(frame_count):
            if index != middle and self.network.reads_motion:
                motion[:, index] = register_frames(pixels[:, middle], pixels[:, index])
        return Clip(pixels, motion)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the weights and settings to one file, for `learned.load`.

        Args:
            path: The file to write, which must end in .safetensors.
            overwrite: Replace an existing file.

        Raises:
            ValueError: If `path` has another suffix, or a weight is not finite.
            FileExistsError: If `path` exists and `overwrite` is False.
        """
        save(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"Upscaler({settings})"

    def _prepare_frames(self, frames: "ImageLike | Raw", is_single: bool = False) -> Tensor:
        """Return the network's pixels (..., T, C, h, w), or (C, h, w) with `is_single`."""
        if self.is_raw:
            if not isinstance(frames, Raw):
                planes = as_float(as_planes(frames))
                if planes.shape[-3] != 4:
                    raise ValueError(f"this model takes Bayer RAW, got shape {tuple(planes.shape)}")
                frames = Raw(planes)
            pixels = prepare_raw_frames(frames.mosaic, frames.pattern or "")
        else:
            pixels = frames.planes if isinstance(frames, Raw) else as_float(as_planes(frames))
            if isinstance(frames, Raw) or pixels.shape[-3] != 3:
                raise ValueError(f"this model takes sRGB, got shape {tuple(pixels.shape)}")
        if is_single != (pixels.ndim == 3):
            expected = "one frame at a time" if is_single else "frames with a time axis"
            raise ValueError(f"expected {expected}, got shape {tuple(pixels.shape)}")
        return pixels.to(next(self.parameters()).dtype)

    def _iterate_input_frames(self, source: Any) -> Iterator[_InputFrame]:
        if self.is_raw and isinstance(source, str | os.PathLike):
            files = list_numbered_files(Path(source), CAMERA_SUFFIXES)
            if not files:
                raise ValueError(
                    f"this model takes a directory of RAW files, and {source} has none"
                )
            source = map(read_raw, files)
        device = next(self.parameters()).device
        shapes = set()
        for frame in read_frames(source):
            raw = frame.to(device) if isinstance(frame, Raw) else None
            pixels = self._prepare_frames(frame if raw is None else raw, is_single=True).to(device)
            shapes.add(tuple(pixels.shape))
            _check_equal_shapes(shapes)
            yield _InputFrame(pixels, raw)

    def _upscale_tiled(self, pixels: Tensor, upscale: Callable[[Clip], Tensor]) -> Tensor:
        """Apply `upscale` to frames (..., T, C, h, w), in tiles."""
        clip = self.build_clip(pixels.reshape(-1, *pixels.shape[-4:]))
        scale = self.scale

        def upscale_tile(*output_region: int) -> Tensor:
            top, left, height, width = (length // scale for length in output_region)
            region = (..., slice(top, top + height), slice(left, left + width))
            return upscale(Clip(clip.frames[region], clip.motion[region]))

        # The overlap must cover the motion, so that a tile has the same content in every frame.
        max_motion = int(clip.motion.abs().mean((-2, -1)).nan_to_num().max())
        radius = RECEPTIVE_RADIUS + max_motion
        tile_size = max(MIN_TILE_SIZE, OUTPUT_TILE_SIZE // scale, 4 * radius)
        tiling = Tiling(radius * scale, BLEND_WIDTH * scale, scale, tile_size * scale)
        output_size = (pixels.shape[-2] * scale, pixels.shape[-1] * scale)
        output = process_in_tiles(upscale_tile, output_size, tiling)
        return output.view(*pixels.shape[:-4], *output.shape[1:])

    def _upscale_sliding_window(self, frames: Iterator[_InputFrame]) -> Iterator[Tensor | Raw]:
        """Run the network once for each frame, on the `burst` frames around it."""
        buffer = deque(islice(frames, self.burst), maxlen=self.burst)

        def upscale_frame(reference: int) -> Tensor | Raw:
            window = select_frame_window(reference, len(buffer), self.burst)
            pixels = stack_frames([buffer[index].pixels for index in window])
            output = self._upscale_tiled(pixels, self.network)
            return _attach_metadata(output, buffer[reference].raw)

        middle = min(self.burst // 2, len(buffer) - 1)
        yield from map(upscale_frame, range(middle + 1))
        for frame in frames:
            buffer.append(frame)
            yield upscale_frame(middle)
        yield from map(upscale_frame, range(middle + 1, len(buffer)))

    def _upscale_overlapping_windows(self, frames: Iterator[_InputFrame]) -> Iterator[Tensor | Raw]:
        """Average the outputs of temporal windows that overlap by half, with Hann weights."""
        weights = torch.hann_window(self.burst + 2, periodic=False)[1:-1].tolist()
        stride = (self.burst + 1) // 2
        buffer: list[_FrameAccumulator] = []

        def finalise_frame(accumulator: _FrameAccumulator) -> Tensor | Raw:
            return _attach_metadata(accumulator.compute_mean(), accumulator.frame.raw)

        while new_frames := list(islice(frames, self.burst - len(buffer))):
            buffer += map(_FrameAccumulator, new_frames)
            window = [accumulator.frame.pixels for accumulator in buffer]
            window += [window[-1]] * (self.burst - len(window))
            outputs = self._upscale_tiled(stack_frames(window), self.network.upscale_all_frames)
            for accumulator, output, weight in zip(buffer, outputs, weights, strict=False):
                accumulator.weighted_sum = accumulator.weighted_sum + weight * output
                accumulator.total_weight += weight
            yield from map(finalise_frame, buffer[:stride])
            buffer = buffer[stride:]
        yield from map(finalise_frame, buffer)


def stack_frames(frames: Sequence[Tensor]) -> Tensor:
    """Stack `frames` along a new first axis. Raise ValueError if their shapes differ."""
    _check_equal_shapes({tuple(frame.shape) for frame in frames})
    return torch.stack(list(frames))


def _check_equal_shapes(shapes: set[tuple[int, ...]]) -> None:
    if len(shapes) > 1:
        raise ValueError(f"a clip's frames must be of one size, got {sorted(shapes)}")


def _attach_metadata(output: Tensor, source: Raw | None) -> Tensor | Raw:
    """Return `output` as a `Raw` with the metadata of `source`, or unchanged if that is None."""
    if source is None:
        return output
    camera = source.camera_state.camera.replace(noise=None)
    shot = source.camera_state.shot
    geometry = shot.resize_geometry(source.size, (output.shape[-2], output.shape[-1]))
    return Raw(output.to(source.planes.dtype), camera, geometry.with_defaults(shot))
