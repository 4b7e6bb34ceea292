"""Building a `Raw` from the sensor counts and white balance gains of a file."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from isp.cameras.camera import Camera
from isp.core import cfa
from isp.core.shot import Shot
from isp.raw.geometry import get_image_size
from isp.raw.raw import Raw
from isp.stages.chunking import process_in_chunks
from isp.utils.types import Array

FILE_CAMERA_NAME = "file"  # For a camera's file that does not name the model.
FILE_DESCRIPTION = "Read from a RAW file."


def build_raw_from_counts(counts: Array, camera: Camera, shot: Shot) -> Raw:
    """Normalise a mosaic (1, H, W), linear RGB (3, H, W) or planes (4, h, w) by `sensor_levels`."""
    levels = camera.sensor_levels
    shot_with_defaults = shot.with_defaults(camera.shot)
    is_mosaic = counts.shape[-3] == 1

    def convert_rows(top: int, bottom: int) -> Tensor:
        chunk = torch.from_numpy(counts[..., top:bottom, :].astype(np.float32, order="C"))
        if is_mosaic:
            chunk = cfa.pack_mosaic(chunk, shot_with_defaults.bayer_pattern)
        return levels.forward(chunk, shot_with_defaults)

    planes = process_in_chunks(
        convert_rows, counts, counts.shape[-2:], [levels], shot_with_defaults
    )
    size = get_image_size(counts)
    resolved_shot = camera.resolve_shot(shot, planes, size, is_raw=True)
    return Raw.from_parts(planes, size, camera, resolved_shot)


def build_balanced_shot(gains: ArrayLike) -> Shot:
    """Return a shot whose white balance is the R, G, B `gains`, scaled to a minimum of 1.

    Saturated pixels then develop to white. The exposure is unset, so the camera's applies.
    A fourth gain, which LibRaw reports for the second green, is ignored.
    """
    gains = np.asarray(gains, float)
    if gains.shape not in ((3,), (4,)) or not (gains[:3] > 0).all():
        raise ValueError(f"white_balance must be positive gains for R, G and B, got {gains}")
    rgb_gains = gains[:3]
    return Shot(rgb_gains / rgb_gains.min())
