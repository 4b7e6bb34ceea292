"""The explorer's source image at display resolution, and its rendering by an edited camera."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from isp.alignment.preprocessing import downsample_image, downsample_raw, limit_size
from isp.cameras.camera import Camera
from isp.cameras.camera_model import CameraModel
from isp.cameras.registry import CameraLike, load_camera
from isp.core.cfa import get_centre_crop
from isp.core.image import as_float
from isp.core.noise_model import Noise
from isp.core.shot import NEUTRAL, Shot
from isp.functional.conversion import raw2rgb, rgb2raw
from isp.io.image_input import ImageLike, as_array, as_pixels
from isp.io.raw.reader import is_raw_file, read_raw
from isp.metrics import psnr
from isp.noise import add_noise
from isp.raw.raw import Raw
from isp.utils.types import Direction, Shape, Size

# In pixels. Both are small enough to run every stage on each slider event.
PREVIEW_SIZE = 400
DETAIL_SIZE = 100
MIN_PREVIEW_SIZE = 8  # The shorter axis of a preview must span a few Bayer cells.


class ReferencePair(NamedTuple):
    """An sRGB image (3, h, w) and a RAW that correspond under the unedited camera."""

    rgb: Tensor
    raw: Raw


class RenderedPreview(NamedTuple):
    """The result of running an edited camera on a `ReferencePair`.

    Attributes:
        stage_output: (3, h, w) output of the selected stage.
        error_map: (h, w) RMS error of the camera's final output against the reference.
        psnr: PSNR of that output, in dB.
    """

    stage_output: Tensor
    error_map: Tensor
    psnr: float


class ExplorerState:
    """The unedited source, camera and shot that the explorer's edits apply to.

    Attributes:
        camera: The unedited camera.
        shot: The shot of the full image.
        references: By view name: the downsampled image, and a full-resolution centre crop.
        is_learned: Whether the camera comes from a learned model, whose residual is omitted.
    """

    def __init__(self, source: "Raw | ImageLike", camera: CameraLike | None) -> None:
        if isinstance(source, str | os.PathLike) and is_raw_file(Path(source)):
            source = read_raw(source)
        with torch.no_grad():
            if isinstance(source, Raw):
                downsampled, centre_crop = self._load_raw(source, camera)
            else:
                downsampled, centre_crop = self._load_rgb(source, camera)
        self.is_learned = isinstance(camera, CameraModel)
        self.references = {"Whole": downsampled, "Detail": centre_crop}

    @torch.no_grad()
    def render_preview(
        self,
        view_name: str,
        camera: Camera,
        shot: Shot,
        noise: Noise | None,
        direction: Direction,
        stage_name: str,
    ) -> RenderedPreview:
        """Run an edited `camera` and `shot` on `references[view_name]`."""
        reference = self.references[view_name]

        def apply_noise(raw: Raw) -> Raw:
            return raw if noise is None else add_noise(raw, noise, seed=0, clip=True)

        if direction == "forward":
            trace = camera.trace(self._rebind_raw(apply_noise(reference.raw), camera, shot))
            output = trace.preview(list(trace)[-1])
            return _build_preview(trace.preview(stage_name), output, reference.rgb)

        view_shot = _get_editable_fields(shot).with_defaults(reference.raw.shot)
        is_mosaic = bool(reference.raw.pattern)
        raw = apply_noise(rgb2raw(reference.rgb, camera, shot=view_shot, mosaic=is_mosaic))
        if stage_name == next(iter(camera.stages)):  # Only the sensor end includes the noise.
            stage_output = camera[:1].trace(raw).preview("input")
        else:
            stage_output = camera.trace(reference.rgb, view_shot).preview(stage_name)
        # The comparison uses the unedited levels, so that an edit of the levels is an error too.
        counts = camera.sensor_levels.inverse(raw.pixels, view_shot)
        output = self.camera.sensor_levels.forward(counts, view_shot)
        return _build_preview(stage_output, output, reference.raw.pixels)

    @torch.no_grad()
    def build_full_raw(self, camera: Camera, shot: Shot, direction: Direction) -> Raw:
        """Return the edited camera's full-resolution RAW input ("forward") or output."""
        source = self._source
        if direction == "forward":
            if not isinstance(source, Raw):
                source = rgb2raw(source, self.camera, shot=self.shot)
            return self._rebind_raw(source, camera, shot)
        if isinstance(source, Raw):
            return rgb2raw(raw2rgb(source), camera, shot=shot, mosaic=bool(source.pattern))
        return rgb2raw(source, camera, shot=shot)

    def compute_default_shot(self, shot: Shot) -> Shot:
        """Return the default shot with which the camera gives the source the gains of `shot`."""
        if self.camera.predictor is None:
            return _get_editable_fields(shot).with_defaults(self.camera.shot)
        gains = self.camera.shot.gains * shot.gains / self.shot.gains
        green_gain = gains[1]
        return self.camera.shot.replace(white_balance=gains / green_gain, exposure=green_gain)

    def _rebind_raw(self, raw: Raw, camera: Camera, shot: Shot) -> Raw:
        """Give `raw` an edited camera and shot. Its counts are preserved if the levels differ."""
        shot = _get_editable_fields(shot).with_defaults(raw.shot)
        counts = self.camera.sensor_levels.inverse(raw.planes, shot)
        return Raw.from_parts(camera.sensor_levels(counts, shot), raw.size, camera, shot)

    def _load_raw(self, raw: Raw, camera: CameraLike | None) -> list[ReferencePair]:
        _check_unbatched(raw.batch_shape)
        raw = raw.detach().to("cpu", torch.float32).upright()
        raw = raw.replace(
            raw.planes.clone(), camera=load_camera(raw.camera if camera is None else camera)
        )
        self._source: Raw | ImageLike = raw
        self.camera = raw.camera
        self.shot = raw.shot
        max_size = _compute_preview_size(raw.size)
        downsampled = raw if max(raw.size) <= max_size else downsample_raw(raw, max_size)
        if raw.pattern:
            downsampled = downsampled.to_pattern(raw.pattern)
        centre_crop = raw.crop(*get_centre_crop(raw.size, DETAIL_SIZE))
        return [ReferencePair(raw2rgb(view), view) for view in (downsampled, centre_crop)]

    def _load_rgb(self, image: ImageLike, camera: CameraLike | None) -> list[ReferencePair]:
        array = as_array(image).copy()  # It is read again for each full-size result.
        _check_unbatched(array.shape[:-3])
        self._source = array
        self.camera = load_camera("generic" if camera is None else camera)
        if isinstance(camera, CameraModel):
            self.shot = camera.resolve_shot(NEUTRAL, as_pixels(array))
        else:
            self.shot = self.camera.predict(array)
        size = (array.shape[0], array.shape[1])
        downsampled = downsample_image(array, limit_size(size, _compute_preview_size(size)))
        top, left, height, width = get_centre_crop(size, DETAIL_SIZE)
        centre_crop = array[top : top + height, left : left + width]
        views = ((downsampled, self.shot), (centre_crop, self.shot.cropped(size, top, left)))
        return [
            ReferencePair(as_float(as_pixels(view)), rgb2raw(view, self.camera, shot=shot))
            for view, shot in views
        ]


def _get_editable_fields(shot: Shot) -> Shot:
    """Return a shot with only the gains and the local tone of `shot`."""
    return Shot(shot.white_balance, shot.exposure, local_tone=shot.local_tone)


def _compute_preview_size(size: Size) -> float:
    """Return the length of the longer axis of the downsampled image."""
    return max(PREVIEW_SIZE, MIN_PREVIEW_SIZE * max(size) / min(size))


def _build_preview(stage_output: Tensor, actual: Tensor, expected: Tensor) -> RenderedPreview:
    error_map = (actual - expected).square().mean(0).sqrt()
    return RenderedPreview(stage_output, error_map, float(psnr(actual, expected)))


def _check_unbatched(batch_shape: Shape) -> None:
    if batch_shape:
        raise ValueError(
            f"source must be a single image, got batch shape {batch_shape}; pass source[0]"
        )
