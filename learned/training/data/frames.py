"""Aligned pairs as memory-mapped files, so that training reads crops without loading a frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isp.alignment import Alignment
from isp.alignment.preprocessing import downsample_image, downsample_raw
from isp.cameras.camera import Camera
from isp.cameras.serialization import serialise_settings
from isp.core.shot import Shot
from isp.datasets import Pair, Pairs
from isp.evaluation.protocol import apply_camera_black_level
from isp.io.image_input import as_array
from isp.utils.types import Array, Json, ProgressCallback, Size

# Where the ratio of the sRGB's resolution to the RAW's is lower, the RAW is downsampled to match.
# Otherwise a network would learn to sharpen every image.
MIN_RESOLUTION_RATIO = 0.8


@dataclass(frozen=True)
class Frame:
    """One aligned pair on disk.

    Attributes:
        path_prefix: The common prefix of the paths of its arrays.
        shot: The RAW's metadata, including its position on the sensor.
    """

    name: str
    scene: str
    path_prefix: Path
    size: Size
    shot: Shot

    @classmethod
    def from_json(cls, directory: Path, record: Json) -> Self:
        """Return the frame that a record from `write_frames` describes."""
        return cls(
            name=record["name"],
            scene=record["scene"],
            path_prefix=directory / record["stem"],
            size=tuple(record["size"]),
            shot=Shot(**record["shot"]),
        )

    def load_array(self, name: str) -> Array:
        """Memory-map "rgb" (3, H, W), "mosaic" (1, H, W) or "mask" (1, H, W)."""
        array: Array = np.load(f"{self.path_prefix}.{name}.npy", mmap_mode="r")
        return array

    def read_mosaic(self) -> Tensor:
        """Read the whole mosaic (1, H, W) into memory."""
        return torch.from_numpy(np.array(self.load_array("mosaic")))


def write_frames(
    pairs: Pairs,
    camera: Camera,
    alignments: Mapping[str, Alignment],
    directory: Path,
    progress: ProgressCallback | None,
) -> list[Json]:
    """Write each pair that has an alignment to `directory`, and return their records."""

    def write_frame(pair: Pair, scene: str) -> Json:
        if pair.name not in alignments:
            raise ValueError("skipped by the calibration")
        alignment = alignments[pair.name]
        raw = pair.raw.detach().to("cpu", torch.float32)
        if not pairs.is_black_known:
            raw = apply_camera_black_level(camera, raw)
        if alignment.scale < MIN_RESOLUTION_RATIO:
            raw = downsample_raw(raw, max(raw.size) * alignment.scale)
        if not raw.pattern:
            raw = raw.to_pattern("RGGB")
        mask = alignment.compute_mask(raw.size)
        if pair.mask is not None:
            mask &= downsample_image(pair.mask.numpy().astype(np.uint8) * 255, raw.size) == 255
        rgb = np.moveaxis(alignment.resample(as_array(pair.rgb), raw.size), -1, 0)

        stem = sha256(pair.name.encode()).hexdigest()[:16]
        for name, array in {"rgb": rgb, "mosaic": raw.mosaic.numpy(), "mask": mask[None]}.items():
            np.save(directory / f"{stem}.{name}.npy", np.ascontiguousarray(array))
        shot = raw.shot.with_values(pattern=raw.pattern, white_balance=pair.white_balance)
        return {
            "name": pair.name,
            "scene": scene,
            "stem": stem,
            "size": raw.size,
            "shot": serialise_settings(shot),
        }

    records, failures = pairs.map(write_frame, "Preparing", progress)
    # The calibration has just read these pairs, so a failure is an I/O error, such as a full disk.
    for name in alignments.keys() & failures.keys():
        raise OSError(f"cannot prepare {name} in {directory}: {failures[name]}")
    return records
