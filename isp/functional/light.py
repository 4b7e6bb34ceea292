"""Converting linear light to RAW with only the stages that describe the lens and the sensor."""

from torch import Tensor

from isp.cameras.camera import Camera, get_stages_after_levels
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.crop_windows import CropWindows
from isp.core.image import Pixels, as_float
from isp.core.optical_blur import blur_linear, blur_padded, get_blur_margin
from isp.stages import (
    ColourLook,
    ColourMatrix,
    Demosaic,
    Highlights,
    LensShading,
    LocalTone,
    Stage,
    UpiHighlights,
    WhiteBalance,
)
from isp.stages.chunking import process_in_chunks
from isp.stages.sequential import run_stages

_SENSOR_STAGES = (LensShading, WhiteBalance, Demosaic, ColourMatrix)
_RENDERING_STAGES = (Highlights, UpiHighlights, ColourLook, LocalTone)


def convert_light(
    light: Pixels,
    windows: CropWindows | None,
    state: CameraState,
    mosaic: bool,
    optical_blur: float,
) -> Tensor:
    """Return the unclipped planes of linear sRGB `light` (..., 3, H, W), or of its `windows`."""
    if windows is not None:
        light = windows.extract_crops(light, get_blur_margin(optical_blur))
    if optical_blur:  # Before saturation, so that a bright source spreads by its intensity.
        light = (blur_padded if windows else blur_linear)(as_float(light), optical_blur)
    size = (light.shape[-2], light.shape[-1])
    shot, stages = state.shot, _select_sensor_stages(state.camera, mosaic)

    def convert_rows(top: int, bottom: int) -> Tensor:
        chunk_shot = shot if bottom - top == size[0] else shot.cropped(size, top, 0)
        x = run_stages(stages, as_float(light[..., top:bottom, :]), chunk_shot, "inverse")
        return cfa.pack_mosaic(x, shot.bayer_pattern) if x.shape[-3] == 1 else x

    planes = process_in_chunks(convert_rows, light, size, stages, shot)
    pattern = shot.bayer_pattern if planes.shape[-3] == 4 else None
    return cfa.reflect_missing_sites(planes, pattern, size)


def _select_sensor_stages(camera: Camera, mosaic: bool) -> list[Stage]:
    """Return the stages up to the last of `_SENSOR_STAGES`, including a user's among them."""
    stages = get_stages_after_levels(camera, mosaic)
    while stages and not isinstance(stages[-1], _SENSOR_STAGES):
        stages.pop()
    return [stage for stage in stages if not isinstance(stage, _RENDERING_STAGES)]
