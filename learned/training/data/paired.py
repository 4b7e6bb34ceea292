"""The data module of camera models: RAW and sRGB pairs, calibrated and aligned before training."""

import json
import zlib
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from isp.alignment import Flow
from isp.calibration import Calibration, calibrate
from isp.cameras.serialization import deserialise_camera, serialise_camera
from isp.datasets import Pair, Pairs
from isp.datasets.pairs import format_skipped_files, select_held_out_scenes
from isp.functional.conversion import rgb2raw
from isp.io.image_input import as_array
from isp.raw.raw import Raw
from isp.utils.types import Json, ProgressCallback
from learned.config import ModelKind
from learned.flow.aligner import get_flow_name
from learned.registry import ARCHITECTURES, build
from learned.training.config import TrainingConfig
from learned.training.data.base import DataModule
from learned.training.data.frames import Frame, write_frames
from learned.training.tasks.direct import DirectMappingTask
from learned.training.tasks.paired import MIN_SCENE_COUNT, PairedTask
from learned.training.tasks.residual import ResidualTask

DUMMY_FRAME_SIZE = 512  # For a recipe that trains on whole frames.


class PairChecksums(NamedTuple):
    """The identity of a pair. The order of the fields affects stored digests."""

    name: str
    scene: str
    raw: int
    rgb: int


def compute_pair_checksums(pairs: Pairs, progress: ProgressCallback | None) -> list[PairChecksums]:
    """Return the CRC-32 checksums of the pixels of every readable pair."""

    def hash_pair(pair: Pair, scene: str) -> PairChecksums:
        planes = pair.raw.planes.float().contiguous().numpy(force=True)
        rgb = as_array(pair.rgb)
        return PairChecksums(pair.name, scene, zlib.crc32(planes.data), zlib.crc32(rgb.data))

    checksums, _ = pairs.map(hash_pair, "Reading", progress)
    return checksums


def hash_checksums(checksums: list[PairChecksums]) -> str:
    """Return one SHA-256 digest of all `checksums`."""
    return sha256(json.dumps(checksums).encode()).hexdigest()


class PairedDataModule(DataModule):
    """At most `limit` pairs. Their checksums and calibration are computed once for all runs."""

    def __init__(self, pairs: Pairs, flow: Flow | None, limit: int) -> None:
        self.pairs = pairs
        self.flow = flow
        self.limit = limit
        self.checksums: list[PairChecksums] = []
        self._calibration: Calibration | None = None

    def create_dummy_target(self, settings: Json) -> Raw | Tensor:
        crop_size = settings["crop"] or DUMMY_FRAME_SIZE
        rgb = torch.full((3, crop_size, crop_size), 0.5)
        return rgb if settings["direction"] == "forward" else rgb2raw(rgb)

    def compute_fingerprint(self, progress: ProgressCallback | None) -> Json:
        if not self.checksums:
            self.checksums = compute_pair_checksums(self.pairs.at_most(self.limit), progress)
        return {"alignment": get_flow_name(self.flow), "pairs": hash_checksums(self.checksums)}

    def prepare_data(
        self, directory: Path, camera_name: str, progress: ProgressCallback | None
    ) -> Json:
        if self._calibration is None:
            self._calibration = calibrate(
                self.pairs, name=camera_name, flow=self.flow, limit=self.limit, progress=progress
            )
        camera, report = self._calibration.camera, self._calibration.report
        scenes = {summary.scene for summary in report.pairs}
        if len(scenes) < 2:
            raise ValueError(
                "training needs at least 2 scenes, one of them for validation; `isp calibrate` "
                f"works with one{format_skipped_files(report.skipped)}"
            )
        entries = [entry for entry in self.pairs.entries if entry.scene in scenes]
        pairs = replace(self.pairs, entries=entries)
        alignments = self._calibration.alignments
        return {
            "camera": serialise_camera(camera.replace(name=camera_name)),
            "frames": write_frames(pairs, camera, alignments, directory, progress),
            "skipped": dict(report.skipped),
            "notes": list(report.warnings),
        }

    def create_task(self, index: Json, directory: Path, config: TrainingConfig) -> PairedTask:
        """With too few scenes, the model is restricted and the task's `notes` say how."""
        frames = [Frame.from_json(directory, record) for record in index["frames"]]
        scenes = [frame.scene for frame in frames]
        notes = []
        detail_only = len(set(scenes)) < MIN_SCENE_COUNT and not config.settings["alone"]
        if detail_only:
            notes.append(
                f"With under {MIN_SCENE_COUNT} scenes, the residual learns only fine detail."
            )
        camera = deserialise_camera(index["camera"])
        overrides: Json = {"camera": camera, "detail_only": detail_only}
        model = build(**config.settings | overrides)
        model.ensemble = False

        is_direct = ARCHITECTURES[config.settings["name"]].kind is ModelKind.DIRECT_MAPPING
        task_type = DirectMappingTask if is_direct else ResidualTask
        validation_scenes = select_held_out_scenes(scenes, config.validation_fraction, config.seed)
        task = task_type(model, frames, config.recipe, validation_scenes)
        if model.shots is not None and not task.trains_shot_predictor:
            reason = f"Predicting shots requires whole frames of at least {MIN_SCENE_COUNT} scenes"
            if model.correction is None:
                raise ValueError(f"{reason}, so this model has nothing to learn; use `adaptive`")
            notes.append(f"{reason}, so the calibrated camera's predictions are used.")
        task.notes = notes
        return task
