"""Random crops of a photograph as RAW. Only the crop is converted."""

from typing import Any

import numpy as np
import torch

from isp.backends.optical_blur import get_context_margin
from isp.cameras.camera import Camera
from isp.cameras.camera_model import CameraModel
from isp.cameras.registry import CameraLike, resolve_optical_blur, resolve_source
from isp.core.batching import expand_batch_dims
from isp.core.crop_windows import CropWindows, compute_corners
from isp.core.image import Pixels
from isp.core.shot import NEUTRAL, Shot
from isp.functional.conversion import convert_source
from isp.io.image_encoding import Encoding, SourceImage, clip_to_srgb, extract_srgb_part
from isp.io.image_windows import LazyImage
from isp.raw.raw import Raw
from isp.synthesis.device_store import DeviceImage
from isp.utils.types import Size

MAX_SCALE = 16


def convert_random_crop(
    pixels: Pixels | LazyImage,
    camera: CameraLike,
    size: Size,
    rng: np.random.Generator | None,
    *,
    flip: bool = False,
    crops: int | None = None,
    **options: Any,
) -> tuple[Pixels, Raw]:
    """Return a crop of each image (..., 3, H, W), and its RGGB RAW as a part of the whole frame.

    Args:
        flip: As for `NoisyPairs`.
        crops: As for `NoisyPairs`.
        options: Those of `rgb2raw`.
    """
    windows = CropWindows.sample_windows(pixels.shape, size, rng, flip, crops)
    if not isinstance(camera, CameraModel):
        camera = resolve_source(camera)
    shot = predict_crop_shot(pixels, camera, windows)
    encoding = pixels.encoding if isinstance(pixels, LazyImage) else Encoding.SRGB
    if encoding is Encoding.SCENE:
        # Nothing is predicted for a scene, but its samples must collate with those of photographs.
        local_tone = None if shot.local_tone is None else torch.ones_like(shot.local_tone)
        shot = windows.to_shot().with_values(local_tone=local_tone)
    if isinstance(pixels, LazyImage):
        margin = get_context_margin(resolve_optical_blur(camera, options.get("optical_blur")))
        pixels, windows = _read_context(pixels, windows, margin)
    rgb = clip_to_srgb(windows.extract_crops(pixels), encoding)
    return rgb, convert_source(SourceImage(pixels, encoding), windows, camera, shot, rng, **options)


def _read_context(
    image: LazyImage, windows: CropWindows, margin: int
) -> tuple[Pixels, CropWindows]:
    """Return each crop with the margin that its conversion reads, and its window within that."""
    if isinstance(image, DeviceImage):
        return windows.extract_context(image.get_tensor(), margin)
    frame, size, origins, is_flipped = windows
    corners = compute_corners(np.array(frame), size, origins, is_flipped).reshape(-1, 2) - margin
    inner_windows = CropWindows.from_context(size, margin, is_flipped)
    context = np.empty((*windows.batch_shape, *inner_windows.frame, 3), image.dtype)
    image.read_windows(corners.tolist(), context.reshape(-1, *context.shape[-3:]))
    return context.swapaxes(-1, -2).swapaxes(-2, -3), inner_windows


def predict_crop_shot(pixels: Pixels | LazyImage, camera: CameraLike, windows: CropWindows) -> Shot:
    """Return the crops' geometry, with whatever `camera` predicts from the whole images."""
    if isinstance(camera, CameraModel):
        if isinstance(pixels, LazyImage):
            pixels = extract_srgb_part(pixels.read_pixels(), pixels.encoding)
        predicted = camera.resolve_shot(NEUTRAL, pixels)
    elif isinstance(camera, Camera) and camera.predictor is not None:
        # A predictor reads only the thumbnail, and the thumbnail of a thumbnail is itself.
        pixels = pixels.read_thumbnail() if isinstance(pixels, LazyImage) else pixels
        predicted = camera.resolve_shot(NEUTRAL, pixels, windows.frame, is_raw=False)
    else:
        return windows.to_shot()
    return windows.to_shot().with_defaults(flip_local_tone(predicted, windows))


def flip_local_tone(shot: Shot, windows: CropWindows) -> Shot:
    """Return `shot` with each image's local tone flipped as its crop is."""
    if shot.local_tone is None:
        return shot
    grids = expand_batch_dims(shot.local_tone, 2, windows.batch_shape)
    is_flipped = torch.from_numpy(windows.is_flipped).to(grids.device, non_blocking=True)
    for axis in (-2, -1):
        grids = torch.where(is_flipped[..., axis, None, None], grids.flip(axis), grids)
    return shot.with_values(local_tone=grids)


def validate_crop(crop: int | Size | None, scale: int = 1) -> Size | None:
    """Return `crop` as (height, width), if it has whole Bayer cells once divided by `scale`."""
    if not isinstance(scale, int | np.integer) or not 1 <= scale <= MAX_SCALE:
        raise ValueError(f"scale must be a whole number from 1 to {MAX_SCALE}, got {scale!r}")
    if crop is None:
        return None
    lengths, multiple = np.ravel(crop), 2 * scale
    is_size = len(lengths) in (1, 2) and lengths.dtype.kind in "iu"
    if not is_size or any(lengths % multiple) or min(lengths) < 2:
        requirement = "even" if scale == 1 else f"a multiple of {multiple}"
        raise ValueError(
            f"crop must be {requirement}, to hold whole Bayer cells: an int or (height, width); "
            f"got {crop}"
        )
    return int(lengths[0]), int(lengths[-1])


def resolve_crop_size(crop: Size | None, frame: Size, scale: int = 1, prefix: str = "") -> Size:
    """Return `crop`, or for None the size of all the whole cells of `frame`.

    Raises:
        ValueError: If the frame is smaller than that. The message starts with `prefix`.
    """
    multiple = 2 * scale
    height, width = crop or (max(length // multiple, 1) * multiple for length in frame)
    if height > frame[0] or width > frame[1]:
        raise ValueError(
            f"{prefix}the image is {frame[1]}x{frame[0]}, smaller than the crop of {width}x{height}"
        )
    return height, width
