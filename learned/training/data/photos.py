"""The data module of upscalers: photographs, from which bursts are synthesised at each step."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from isp.datasets.pairs import format_skipped_files, select_held_out_scenes, subsample_evenly
from isp.io.image_input import as_array
from isp.synthesis.dataset import NoisyPhotos
from isp.synthesis.pairs import NoisyPairs
from isp.utils.filesystem import hash_files, to_printable_name
from isp.utils.types import FilePath, Json, ProgressCallback
from isp.utils.validation import format_error
from learned.config import WHOLE_FRAMES
from learned.registry import build
from learned.training.config import TrainingConfig
from learned.training.data.base import DataModule
from learned.training.data.synthetic_bursts import compute_target_size, read_shorter_side
from learned.training.tasks.upscaling import UpscalingTask


class PhotoDataModule(DataModule):
    """At most `limit` photographs.

    Args:
        sensor: Supplies the camera and the noise of RAW bursts.
    """

    def __init__(
        self, photos: FilePath | Iterable[FilePath], sensor: NoisyPairs, limit: int
    ) -> None:
        files = NoisyPhotos(photos, sensor).files
        if limit < 2:
            raise ValueError(f"limit must be at least 2, got {limit}")
        self.sensor = sensor
        self.files = [Path(file) for file in subsample_evenly(files, limit)]

    def create_dummy_target(self, settings: Json) -> Tensor:
        if settings["crop"] == WHOLE_FRAMES:
            raise ValueError("an upscaler trains on crops, so crop cannot be 0")
        target_size = compute_target_size(settings)
        return torch.full((3, target_size, target_size), 0.5)

    def compute_fingerprint(self, progress: ProgressCallback | None) -> Json:
        return {"photographs": hash_files(self.files), "sensor": self.sensor.get_settings()}

    def prepare_data(
        self, directory: Path, camera_name: str, progress: ProgressCallback | None
    ) -> Json:
        """Decode each photograph to an .npy file, so that a step reads only its crops."""
        source_names, skipped = {}, {}
        for index, file in enumerate(self.files):
            source_name = to_printable_name(str(file))
            try:
                pixels = as_array(file)
            except ValueError as error:
                reason = format_error(error).removeprefix(f"{file}: ")
                skipped[source_name] = to_printable_name(reason)
                continue
            array_name = f"{index}.npy"
            np.save(directory / array_name, pixels)
            source_names[array_name] = source_name
            if progress:
                progress("Reading", index + 1, len(self.files))
        return {"photos": source_names, "skipped": skipped, "notes": []}

    def create_task(self, index: Json, directory: Path, config: TrainingConfig) -> UpscalingTask:
        """Photographs that are smaller than a target are added to `index["skipped"]`."""
        target_size = compute_target_size(config.settings)
        source_names = index["photos"]
        usable_names = []
        for array_name, source_name in source_names.items():
            if read_shorter_side(directory / array_name) >= target_size:
                usable_names.append(array_name)
            else:
                index["skipped"][source_name] = f"under {target_size}x{target_size} pixels"
        if len(usable_names) < 2:
            raise ValueError(
                "training needs at least 2 photographs, one of them for validation; got "
                f"{len(usable_names)}{format_skipped_files(index['skipped'])}"
            )

        held_out = select_held_out_scenes(usable_names, config.validation_fraction, config.seed)
        training_files = [directory / name for name in usable_names if name not in held_out]
        validation_files = [directory / name for name in usable_names if name in held_out]
        model = build(**config.settings)
        task = UpscalingTask(model, config.recipe, self.sensor, training_files, validation_files)
        task.validation_names = [source_names[file.name] for file in validation_files]
        return task
