"""One pass over the frames of a fit, which holds one frame in memory at a time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isp.cameras.camera import Camera
from isp.io.extensions import CAMERA_SUFFIXES
from isp.io.raw.camera_file import read_colour_calibration
from isp.raw.raw import Raw
from isp.sensor_fitting import calibration_frames
from isp.sensor_fitting.calibration_frames import DarkFrameStack
from isp.sensor_fitting.gain_pattern import GainVarianceEstimator
from isp.sensor_fitting.levels import LevelSummary, SensorLevels, fit_levels, summarise_levels
from isp.sensor_fitting.sources import BARE_CAMERA_NAME, Source, SourceReader, get_iso
from isp.sensor_fitting.summary import ImageSummary, sample_blocks, summarise_image
from isp.utils.types import Array, ProgressCallback

MAX_BLOCK_COUNT = 1_000_000  # Over all frames, at 16 bytes each.


class BlockSet(NamedTuple):
    """The block statistics (4, n) of one frame, on the scale of its own `levels`."""

    name: str
    iso: float
    levels: LevelSummary
    blocks: Array


class Measurements:
    """Everything that a fit uses of its frames.

    Attributes:
        camera: That of the first image, with its pattern.
        calibration: The colour tags of the first image; empty if it has none.
        images: The summary of each ordinary image.
        levels: The levels of the sensor.
        block_sets: The blocks of the images and of the flat frames.
        gain_variance: The variance of the pixels' gains; 0 if it was not detected.
        dark_stacks: The dark frames by ISO, on the scale of `levels`.
        clipped_dark_variances: By ISO, the read variance of each dark frame that is clipped at
            black, and so not in `dark_stacks`.
        flat_grid: The sum of the smooth maps of the usable flat frames, or None.
        unusable_flats: The names of the other flat frames.
    """

    camera: Camera
    calibration: dict[str, Any]
    levels: SensorLevels

    def __init__(
        self,
        images: Sequence[Source],
        dark: Sequence[Source],
        flat: Sequence[Source],
        reader: SourceReader,
        progress: ProgressCallback | None,
    ) -> None:
        self.images: list[ImageSummary] = []
        self.block_sets: list[BlockSet] = []
        self.dark_stacks: dict[float, DarkFrameStack] = defaultdict(DarkFrameStack)
        self.clipped_dark_variances: dict[float, list[float]] = defaultdict(list)
        self.flat_grid: Tensor | None = None
        self.unusable_flats: list[str] = []
        self._reader = reader
        self._first_sizes: dict[str, tuple[tuple[int, ...], str]] = {}
        self._image_gains, self._flat_gains = GainVarianceEstimator(), GainVarianceEstimator()
        tasks = [
            *((self._add_image, source) for source in images),
            *((self._add_flat, source) for source in flat),
            *((self._add_dark, source) for source in dark),
        ]
        self._max_block_count = max(MAX_BLOCK_COUNT // len(tasks), 1)
        for count, (add_frame, source) in enumerate(tasks, 1):
            with torch.no_grad():
                add_frame(source, reader.read(source))
            if count == len(images) + len(flat):
                self.levels = fit_levels([item.levels for item in self.block_sets])
            if progress:
                progress("Measuring frames", count, len(tasks))
        self.gain_variance = (
            self._flat_gains.estimate_variance() or self._image_gains.estimate_variance()
        )

    def _add_image(self, source: Source, raw: Raw) -> None:
        if not self.images:
            self.camera = raw.camera.replace(shot=raw.camera.shot.replace(pattern=raw.pattern))
            path = source.content
            is_camera_file = isinstance(path, Path) and path.suffix.lower() in CAMERA_SUFFIXES
            has_tags = is_camera_file and raw.camera.name != BARE_CAMERA_NAME
            self.calibration = read_colour_calibration(str(path)) if has_tags else {}
        image = summarise_image(source.name, raw, self._max_block_count, self._reader.is_quad_bayer)
        self.images.append(image)
        self.block_sets.append(BlockSet(image.name, image.iso, image.levels, image.blocks))
        self._image_gains.add_image(raw.packed.float())

    def _add_flat(self, source: Source, raw: Raw) -> None:
        planes = self._get_planes("flat", source, raw)
        blocks = sample_blocks(raw, self._max_block_count)
        self.block_sets.append(BlockSet(source.name, get_iso(raw), summarise_levels(raw), blocks))
        grid = calibration_frames.fit_grid(planes)
        if calibration_frames.is_usable_flat(grid):
            self.flat_grid = grid if self.flat_grid is None else self.flat_grid + grid
            self._flat_gains.add_image(planes, is_flat=True)
        else:
            self.unusable_flats.append(source.name)

    def _add_dark(self, source: Source, raw: Raw) -> None:
        planes = self._get_planes("dark", source, raw)
        calibration_frames.check_dark_frame(source.name, planes)
        scale = self.levels.get_scale(summarise_levels(raw))
        if not calibration_frames.is_clipped_at_black(planes):
            self.dark_stacks[get_iso(raw)].add_frame(planes * scale)
        elif (blocks := sample_blocks(raw, MAX_BLOCK_COUNT)).size:
            self.clipped_dark_variances[get_iso(raw)].append(float(blocks[2:].mean()) * scale**2)
        else:
            raise ValueError(f"{source.name} is constant, expected a dark frame with noise")

    def _get_planes(self, kind: str, source: Source, raw: Raw) -> Tensor:
        """Return the planes of `raw`, which must have the size of the other frames of `kind`."""
        size, first_name = self._first_sizes.setdefault(kind, (tuple(raw.size), source.name))
        if tuple(raw.size) != size:
            raise ValueError(
                f"the {kind} frames differ in size: {first_name} has {size} and {source.name} "
                f"has {tuple(raw.size)}"
            )
        return raw.packed.float()
