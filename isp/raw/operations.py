"""The implementations of `Raw`'s constructor, `plane_counts`, `replace` and `stack`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from isp.cameras.registry import CameraLike, resolve_camera
from isp.cameras.stacking import stack_cameras
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes, stack_batched
from isp.core.image import check_normalised
from isp.core.shot import NEUTRAL, Shot
from isp.raw.geometry import get_image_size
from isp.stages.chunking import process_in_chunks
from isp.utils.torch_compat import is_traced
from isp.utils.types import Size

if TYPE_CHECKING:
    from isp.raw.raw import Raw

MAX_COUNT = 65535

type RawParts = tuple[Tensor, Size, CameraState]  # The arguments of `Raw.from_state`.


def check_pixels(pixels: Tensor) -> None:
    """Validate the type, shape and scale of pixels from a user."""
    if not isinstance(pixels, Tensor) or not pixels.is_floating_point():
        actual = pixels.dtype if isinstance(pixels, Tensor) else type(pixels).__name__
        raise TypeError(
            f"pixels must be a float tensor, got {actual}; use isp.read_raw for arrays and counts"
        )
    if pixels.ndim < 3 or pixels.shape[-3] not in (1, 3, 4):
        raise ValueError(
            f"pixels must have shape (..., 1, 3 or 4, H, W), got {tuple(pixels.shape)}"
        )
    check_normalised(pixels)


def build_parts(pixels: Tensor, source: CameraLike, shot: Shot) -> RawParts:
    """Pack valid pixels if they are a mosaic, and resolve the camera and the shot."""
    batch_shape = tuple(pixels.shape[:-3])
    camera = resolve_camera(source, batch_shape)
    size = get_image_size(pixels)
    planes = pixels
    if pixels.shape[-3] == 1:
        planes = cfa.pack_mosaic(pixels, shot.with_defaults(camera.shot).bayer_pattern)
    shot = camera.resolve_shot(shot, planes, size, is_raw=True)
    metadata_shape = broadcast_batch_shapes(shot.batch_shape, camera.batch_shape)
    if broadcast_batch_shapes(batch_shape, metadata_shape) != batch_shape:
        raise ValueError(
            f"the metadata has batch shape {metadata_shape}, which does not broadcast to the "
            f"batch shape {batch_shape} of pixels"
        )
    return planes, size, CameraState.capture(camera, shot)


def compute_counts(planes: Tensor, camera_state: CameraState) -> Tensor:
    """Convert normalised planes to uint16 sensor counts, rounded to the nearest integer."""
    levels = camera_state.camera.sensor_levels
    shot = camera_state.shot
    planes = planes.detach()

    def convert_rows(top: int, bottom: int) -> Tensor:
        counts = levels.inverse(planes[..., top:bottom, :], shot).detach()
        _check_count_range(counts)
        return counts.round_().clamp_(0, MAX_COUNT).to(torch.uint16)

    plane_size = (planes.shape[-2], planes.shape[-1])
    return process_in_chunks(convert_rows, planes, plane_size, [levels], shot)


def _check_count_range(counts: Tensor) -> None:
    """Raise a ValueError if a value is NaN, or a whole count outside the range of uint16."""
    if counts.is_meta or is_traced() or not counts.numel():
        return
    minimum, maximum = counts.amin().item(), counts.amax().item()
    if not (minimum > -1 and maximum < MAX_COUNT + 1):
        raise ValueError(
            f"uint16 cannot hold counts from {minimum:.0f} to {maximum:.0f}; use "
            "raw.camera.sensor_levels.inverse(raw.pixels, raw.shot) for float counts, or clip the "
            "pixels first with raw.replace(raw.planes.clamp(0, 1)) if the levels fit 16 bits"
        )


def replace_parts(
    raw: "Raw", pixels: Tensor | None, source: CameraLike | None, overrides: Shot
) -> RawParts:
    """Return the parts of `raw` with its pixels, camera or shot fields replaced."""
    camera = raw.camera_state.camera if source is None else resolve_camera(source, raw.batch_shape)
    shot = overrides.with_defaults(raw.camera_state.shot)
    if pixels is None:
        needs_repacking = raw.pattern is not None and shot.bayer_pattern != raw.pattern
        pixels = raw.mosaic if needs_repacking else raw.planes
    else:
        check_pixels(pixels)
    planes, size, camera_state = build_parts(pixels, camera, shot)
    if size == raw.size or pixels.shape[-3:] == raw.planes.shape[-3:]:
        return planes, raw.size, camera_state
    # `Raw.packed` omits an odd last row or column, so that smaller size is valid too.
    height, width = raw.size
    if size != (height // 2 * 2, width // 2 * 2):
        raise ValueError(f"the new pixels cover a size of {size}, but the Raw has size {raw.size}")
    return planes, size, CameraState.capture(camera, shot.cropped(raw.size, 0, 0))


def stack_parts(raws: Sequence["Raw"]) -> RawParts:
    """Return the parts of `raws`, stacked along a new first batch axis."""
    layouts = {(raw.batch_shape, raw.size, raw.pattern) for raw in raws}
    if len(layouts) != 1:
        raise ValueError(
            "raws must have the same batch shape, size and pattern (see crop and to_pattern), "
            f"got {sorted(layouts, key=str)}"
        )
    batch_shape, size, pattern = layouts.pop()
    states = [raw.camera_state.freeze() for raw in raws]
    cameras = [state.camera for state in states]
    camera = cameras[0]
    if camera.batch_shape or any(other is not camera for other in cameras):
        camera = stack_cameras(cameras, batch_shape)
    shots = [state.shot.fill_defaults(size).with_values(pattern=pattern) for state in states]
    for name, shape in ("local_tone", (1, 1)), ("saturation", ()):
        if any(getattr(shot, name) is not None for shot in shots):
            neutral = NEUTRAL.with_values(**{name: raws[0].planes.new_ones(shape)})
            shots = [shot.with_defaults(neutral) for shot in shots]
    if len({(shot.make, shot.model) for shot in shots}) > 1:
        shots = [shot.with_values(make=None, model=None) for shot in shots]
    planes = torch.stack([raw.planes for raw in raws])
    return planes, size, CameraState(camera, stack_batched(shots, batch_shape))
