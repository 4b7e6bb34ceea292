"""The conversions between sRGB and RAW."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from isp.backends.dispatch import run_operation
from isp.backends.operations import RawToRgb, RgbToRaw
from isp.backends.optical_blur import get_context_margin
from isp.cameras.camera_model import CameraModel
from isp.cameras.registry import (
    CameraLike,
    resolve_camera,
    resolve_optical_blur,
    resolve_source,
    resolve_state,
)
from isp.cameras.sensor_profile import Sensor
from isp.cameras.snapshot import clone_record
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.crop_windows import CropWindows
from isp.core.image import Pixels, check_dtype, check_finite, dither_pixels, quantise_pixels
from isp.core.shot import NEUTRAL, Shot
from isp.functional.light import convert_light
from isp.io.image_encoding import Encoding, SourceImage, split_light
from isp.io.image_input import ImageLike, as_source
from isp.raw.metadata import restore_raw
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.stages import Demosaic
from isp.utils.rng import Seed, create_rng
from isp.utils.types import FilePath

_DITHER_STREAM = 2  # So that one seed gives independent numbers to the camera and the dither.


def rgb2raw(
    img: ImageLike,
    camera: CameraLike = "generic",
    *,
    shot: Shot = NEUTRAL,
    pattern: str | None = None,
    seed: Seed = None,
    mosaic: bool = True,
    clip: bool = True,
    dither: bool = False,
    optical_blur: float | None = None,
    fast: bool = True,
) -> Raw:
    """Return the RAW that `camera` would have developed into the sRGB image `img`.

    Args:
        img: A path, a PIL image, a NumPy array (..., H, W, 3) or a tensor (..., 3, H, W). Its
            dtype sets its range: uint8, uint16, or float in [0, 1]. A file keeps its wide gamut,
            its HDR gain map and its EXIF; a scene-linear one is converted as by `linear2raw`.
        camera: A shipped name, a profile's path, a `Camera` or a learned model. "random", a
            `RandomCamera`, a `VariedCamera` or a `Sensor` samples another camera for each image.
        shot: White balance, exposure or position on the sensor. What it sets overrides the camera's
            default, or a calibrated camera's prediction. Its `iso` selects a `Sensor`'s noise.
        pattern: "RGGB", "GRBG", "GBRG" or "BGGR", to override the camera's.
        seed: Makes "random" and `dither` repeatable. Without it, they follow `torch.manual_seed`.
        mosaic: False keeps three colours at each pixel, which gives linear RAW.
        clip: False keeps values outside [0, 1], in the input and in the result. Together with
            `mosaic=False` it is lossless: highlights are inverted exactly, not reconstructed.
        dither: Spreads each 8-bit value over its quantisation step, which would otherwise leave a
            comb in the RAW's histogram. Black, white, and images of other dtypes are unchanged.
        optical_blur: The standard deviation of a Gaussian blur in linear light, before the mosaic,
            from 0 to 8 pixels. By default that of a `Sensor`, and otherwise 0.
        fast: False always uses the torch backend.

    Returns:
        A `Raw` with the image's size, batch axes and device. It is differentiable, and later edits
        of `camera` or `shot` do not affect it.

    Raises:
        ValueError: If the image's shape is ambiguous, its floats are not in [0, 1], or `camera` or
            `pattern` is unknown.
        TypeError: If an argument, or the image's dtype, is of another type than those above.

    >>> rgb2raw(torch.ones(3, 4, 6)).packed.shape
    torch.Size([4, 2, 3])
    """
    options: dict[str, Any] = {"mosaic": mosaic, "clip": clip, "dither": dither, "fast": fast}
    options["optical_blur"] = optical_blur
    return convert_source(as_source(img), None, camera, shot, seed, pattern, **options)


def convert_source(
    source: SourceImage,
    windows: CropWindows | None,
    camera: CameraLike,
    shot: Shot,
    seed: Seed,
    pattern: str | None = None,
    *,
    mosaic: bool = True,
    clip: bool = True,
    **options: Any,
) -> Raw:
    """Like `convert_windows`, for any encoding. Light outside sRGB bypasses the camera's curves."""
    if not isinstance(shot, Shot):
        raise TypeError(f"shot must be an isp.Shot, got {type(shot).__name__}")
    pixels, encoding, exif_shot = source
    camera = camera if isinstance(camera, CameraModel) else resolve_source(camera)
    # A photograph's EXIF describes another sensor.
    if exif_shot is not NEUTRAL and not isinstance(camera, Sensor):
        shot = shot.with_defaults(exif_shot)
    arguments = (windows, camera, shot, seed, pattern)
    if encoding is Encoding.SRGB:
        return convert_windows(pixels, *arguments, mosaic=mosaic, clip=clip, **options)
    optical_blur = resolve_optical_blur(camera, options.get("optical_blur"))
    if encoding is Encoding.SCENE:
        size = windows.size if windows else (pixels.shape[-2], pixels.shape[-1])
        if mosaic:
            cfa.check_mosaic_size(*size)
        batch_shape = windows.batch_shape if windows else pixels.shape[:-3]
        state = resolve_state(camera, batch_shape, seed, shot).freeze()
        state = _resolve_shot(state, None, pixels, windows, shot, pattern, is_srgb=False)
        planes = convert_light(pixels, windows, state, mosaic, optical_blur)
    else:
        srgb, excess = split_light(pixels, encoding)
        # Linear RAW without clipping would invert the highlights instead of reconstructing them.
        raw = convert_windows(srgb, *arguments, mosaic=mosaic, clip=clip and not mosaic, **options)
        size, state = raw.size, raw.camera_state
        planes = raw.planes + convert_light(excess, windows, state, mosaic, optical_blur)
    return Raw.from_state(planes.clamp(0, 1) if clip else planes, size, state)


def convert_windows(
    pixels: Pixels,
    windows: CropWindows | None,
    camera: CameraLike,
    shot: Shot,
    seed: Seed,
    pattern: str | None = None,
    *,
    mosaic: bool = True,
    clip: bool = True,
    dither: bool = False,
    optical_blur: float | None = None,
    fast: bool = True,
) -> Raw:
    """Run `rgb2raw` on crops of sRGB (..., 3, H, W), with their surroundings as context.

    With `windows`, `shot` must hold whatever `camera` predicts from the whole images.
    """
    size = windows.size if windows else (pixels.shape[-2], pixels.shape[-1])
    if mosaic:
        cfa.check_mosaic_size(*size)
    model = camera if isinstance(camera, CameraModel) else None
    camera = resolve_source(camera)
    optical_blur = resolve_optical_blur(camera, optical_blur)

    batch_shape = windows.batch_shape if windows else pixels.shape[:-3]
    state = resolve_state(camera, batch_shape, seed, shot).freeze()
    state = _resolve_shot(state, model, pixels, windows, shot, pattern)
    if dither:
        if windows:
            pixels, windows = windows.extract_context(pixels, get_context_margin(optical_blur))
        pixels = dither_pixels(pixels, create_rng(seed, _DITHER_STREAM))
    sampled_pattern = state.geometry.bayer_pattern if mosaic else None
    operation = RgbToRaw(
        pixels, state.with_relative_saturation(), sampled_pattern, clip, windows, optical_blur
    )
    planes = run_operation(operation, fast)
    raw = Raw.from_state(planes, size, operation.state if operation.is_lossless else state)
    if model is None:
        return raw
    return _correct_raw(model, raw, windows.extract_crops(pixels) if windows else pixels, clip)


def _resolve_shot(
    state: CameraState,
    model: CameraModel | None,
    pixels: Pixels,
    windows: CropWindows | None,
    shot: Shot,
    pattern: str | None,
    is_srgb: bool = True,
) -> CameraState:
    """Return `state` with `shot`, then any prediction for the fields it lacks, and `pattern`."""
    if (sampled := state.sampled_parameters) is not None and sampled.iso is not None:
        shot = shot.with_values(iso=None)  # The sampler has kept each ISO that is known.
    if model is not None and windows is None:
        shot = model.resolve_shot(shot, pixels)
    if shot is not NEUTRAL:
        shot = clone_record(shot.with_values(saturation=None))
    if is_srgb and state.template.predictor is not None and windows is None:
        size = (pixels.shape[-2], pixels.shape[-1])
        shot = state.camera.resolve_shot(shot, pixels, size, is_raw=False)
    state = state.with_overrides(shot)
    if pattern is None:
        return state
    cfa.check_pattern(pattern)
    return state.with_geometry(pattern=pattern)


def _correct_raw(model: CameraModel, estimate: Raw, pixels: Pixels, clip: bool) -> Raw:
    raw = model.correct_raw(estimate, pixels)
    if raw is estimate or not clip:
        return raw
    return Raw.from_state(raw.planes.clamp(0, 1), estimate.size, raw.camera_state)


def raw2rgb(
    raw: Raw | QuadRaw | FilePath | Tensor,
    camera: CameraLike | Mapping[str, Any] | None = None,
    *,
    demosaic: str | None = None,
    dtype: torch.dtype | None = None,
    clip: bool = True,
    fast: bool = True,
) -> Tensor:
    """Develop RAW into sRGB.

    Args:
        raw: A `Raw`, or the path of a RAW file; or packed planes, with a sample as `camera`.
            A `QuadRaw` is remosaicked first.
        camera: A sample or a batch from `NoisyPairs`; or a camera or a learned model that replaces
            the RAW's. The RAW's shot still applies, and a calibrated camera predicts the fields
            that it lacks.
        demosaic: "bilinear", "malvar", "menon" or "soft-menon", to override the camera's method.
        dtype: torch.uint8 or torch.uint16 gives rounded integers. The default is float32 in
            [0, 1], or float64 for float64 RAW.
        clip: False keeps floats outside [0, 1].
        fast: False always uses the torch backend.

    Returns:
        (..., 3, H, W) on the RAW's device, differentiable and pixel-aligned with it.
        `raw.upright()` applies a file's orientation first.

    Raises:
        TypeError: If `raw` is a bare tensor without a sample, or `dtype` is not an image type.
        ValueError: If `camera` or `demosaic` is unknown, the file cannot be read, or CPU pixels
            that require no gradients contain NaN or infinity.
    """
    if isinstance(camera, Mapping):
        raw, camera = restore_raw(raw, camera), None
    raw = _as_raw(raw)
    # With gradients only torch runs, and NaN must propagate for a gradient scaler to detect it.
    if not (raw.planes.requires_grad and torch.is_grad_enabled()):
        check_finite(raw.planes.detach())
    if isinstance(camera, CameraModel):
        raw = raw.replace(camera=camera.camera)
        rgb = camera.correct_rgb(raw2rgb(raw, demosaic=demosaic, clip=clip, fast=fast), raw)
        return quantise_pixels(rgb.clamp(0, 1) if clip else rgb, dtype or rgb.dtype)
    if camera is None:
        camera = raw.camera_state.camera
    else:
        camera = resolve_camera(camera, raw.batch_shape)
        if camera.predictor is not None:
            raw = raw.replace(camera=camera)
    if demosaic is not None:
        names = [name for name, stage in camera.stages.items() if isinstance(stage, Demosaic)]
        camera = camera.replace(**dict.fromkeys(names, Demosaic(demosaic)))
    dtype = dtype or torch.promote_types(raw.planes.dtype, torch.float32)
    check_dtype(dtype)
    return run_operation(RawToRgb(raw, camera, dtype, clip), fast)


def _as_raw(source: object) -> Raw:
    if isinstance(source, Raw):
        return source
    if isinstance(source, QuadRaw):
        return source.remosaic_pixels()
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"raw2rgb takes a Raw or a path, got {type(source).__name__}; give bare pixels their "
            "metadata with raw.replace(pixels), isp.Raw(pixels, camera) or isp.read_raw"
        )
    from isp.io.raw.reader import read_raw  # Only callers with files pay for importing LibRaw.

    return read_raw(source)
