"""Reducing each pair to samples and previews, which bounds the memory of a calibration."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from isp.alignment import Alignment
from isp.alignment.preprocessing import downsample_image, limit_size
from isp.calibration.sampling import (
    PixelGrid,
    Samples,
    compute_block_grid,
    gather_pixels,
    select_samples,
    to_planar_tensor,
)
from isp.calibration.sharpening import estimate_sharpening, remove_sharpening
from isp.cameras.camera import Camera
from isp.core.shot import Shot
from isp.datasets import Pair
from isp.io.image_input import as_array
from isp.predictor import THUMBNAIL_SIZE, compute_local_statistics, is_full_frame, sample_thumbnail
from isp.stages import Gamma
from isp.utils.types import Array

MAX_PREVIEW_SIZE = 160


@dataclass(frozen=True)
class PairSummary:
    """The data that a calibration retains from one pair.

    Attributes:
        name: The pair's name.
        scene: The name of its scene.
        samples: The samples to which the camera is fitted.
        rgb: (3, h, w) sRGB preview, aligned with `raw`.
        raw: (3, h, w) camera RGB preview.
        mask: (h, w) True where both previews are valid.
        pixels: The full-resolution pixel at the centre of each preview pixel.
        geometry: A shot that maps the previews to the sensor.
        thumbnails: (2, 3, 64, 64) the predictor's inputs, from the sRGB and from the RAW.
        is_full_frame: 1 for a full frame, 0 for a crop.
        white_balance: (3,) as-shot gains, or None if the RAW has none.
        camera: The camera in the RAW's metadata.
        pattern: The Bayer pattern, or None for linear RAW.
        alignment: The warp from the RAW to the sRGB image.
    """

    name: str
    scene: str
    samples: Samples
    rgb: Tensor
    raw: Tensor
    mask: Tensor
    pixels: PixelGrid
    geometry: Shot
    thumbnails: Tensor
    is_full_frame: Tensor
    white_balance: Tensor | None
    camera: Camera
    pattern: str | None
    alignment: Alignment


def summarise_pair(pair: Pair, scene: str, alignment: Alignment, sample_count: int) -> PairSummary:
    """Reduce an aligned pair to `sample_count` samples, previews and thumbnails."""
    raw = pair.raw.detach().to("cpu", torch.float32)
    image = as_array(pair.rgb)
    camera, shot = raw.camera_state.camera, raw.camera_state.shot
    blocks = compute_block_grid(raw, image, alignment, pair.mask)
    sharpening = estimate_sharpening(raw, image, alignment, blocks.is_valid)
    restored_image = image if sharpening is None else remove_sharpening(image, sharpening)

    x, y = alignment.compute_coordinates((THUMBNAIL_SIZE, THUMBNAIL_SIZE), image.shape[:2])
    aligned_image = cv2.remap(image, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    rgb_thumbnail = sample_thumbnail(np.moveaxis(aligned_image, -1, 0), False, shot)
    raw_thumbnail = sample_thumbnail(raw.planes.float(), True, shot)
    thumbnails = torch.stack([rgb_thumbnail, raw_thumbnail])
    full_frame_flag = is_full_frame(raw.size, shot)
    local_statistics = full_frame_flag * compute_local_statistics(thumbnails[0])

    preview_size = limit_size(blocks.is_valid.shape, MAX_PREVIEW_SIZE)
    valid_fraction = downsample_image(blocks.is_valid.astype(np.float32), preview_size)
    rows, columns = map(_compute_interval_centres, preview_size, raw.size)
    return PairSummary(
        name=pair.name,
        scene=scene,
        samples=select_samples(
            raw, image, restored_image, alignment, blocks, local_statistics, sample_count
        ),
        rgb=Gamma().encode(to_planar_tensor(downsample_image(blocks.linear_rgb, preview_size))),
        raw=to_planar_tensor(downsample_image(blocks.raw, preview_size)),
        mask=torch.from_numpy(valid_fraction > 0.999),
        pixels=gather_pixels(raw, image, alignment, rows, columns),
        geometry=shot.resize_geometry(raw.size, preview_size),
        thumbnails=thumbnails,
        is_full_frame=full_frame_flag,
        white_balance=pair.white_balance,
        camera=camera,
        pattern=raw.pattern,
        alignment=alignment,
    )


def _compute_interval_centres(interval_count: int, length: int) -> Array:
    """Return a pixel index near the centre of each of `interval_count` intervals of `length`.

    The indices alternate between even and odd, so that every site of the Bayer cell is sampled.
    """
    intervals = np.arange(interval_count)
    even_centres = (2 * intervals + 1) * length // (4 * interval_count) * 2
    centres: Array = even_centres + intervals % 2
    return centres.clip(max=length - 1)
