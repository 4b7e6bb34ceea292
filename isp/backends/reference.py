"""The torch backend. It runs everything, on any device, and the others are tested against it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from isp.backends.formulas import (
    SSIM_CONSTANTS,
    compute_ssim,
    compute_ssim_moments,
    reflect_coordinate,
)
from isp.backends.operations import (
    AddPixelNoise,
    ComputeSsimMap,
    RawToRgb,
    ReadOut,
    RenderBurst,
    RgbToRaw,
    UnsupportedError,
)
from isp.backends.optical_blur import build_padded_operation, finish_blur
from isp.backends.plan import get_plan
from isp.backends.readout import read_out
from isp.cameras.camera import get_stages_after_levels
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.image import Pixels, as_float, as_tensor, get_dtype_name, quantise_pixels
from isp.core.noise_model import broadcast_per_image, broadcast_per_plane, compute_tukey_quantile
from isp.core.shot import NEUTRAL
from isp.core.warp import compute_affine_grid, sample_at_coordinates
from isp.stages import Curve, Stage
from isp.stages.chunking import process_in_chunks
from isp.stages.reconstruction import MARGIN, measure_clipping
from isp.stages.sequential import can_reconstruct, run_stages
from isp.utils.torch_compat import is_traced
from isp.utils.types import Array, Size


def convert_rgb_to_raw(operation: RgbToRaw) -> Tensor:
    """Run the stages in reverse, in chunks of rows where that bounds memory."""
    if operation.optical_blur:
        return finish_blur(operation, lambda: convert_rgb_to_raw(build_padded_operation(operation)))
    pixels, size, pattern, clip = (
        operation.source,
        operation.size,
        operation.pattern,
        operation.clip,
    )
    context, margin = pixels, 0
    if operation.windows is not None:
        context, margin = operation.windows.extract_crops(pixels, MARGIN), MARGIN
        pixels = context[..., margin:-margin, margin:-margin]
    luts = _tabulate_curves(operation) if get_dtype_name(pixels) == "uint8" else None
    shot = operation.state.shot
    stages = get_stages_after_levels(operation.state.camera, pattern is not None)
    if luts is not None:
        stages = stages[: len(stages) - len(_get_last_curves(stages))]
    # Light is added last, as in the kernels, since on the planes that moves the fewest bytes.
    highlights: list[Any] = [] if operation.is_lossless else list(filter(can_reconstruct, stages))
    stages = [stage for stage in stages if stage not in highlights]

    def convert_rows(top: int, bottom: int) -> Tensor:
        chunk_shot = shot if bottom - top == size[0] else shot.cropped(size, top, 0)
        if luts is None:
            x = as_float(pixels[..., top:bottom, :])
            x = x.clamp(0, 1) if clip else x
        else:
            x = _look_up_codes(pixels[..., top:bottom, :], luts)
        x = run_stages(stages, x, chunk_shot, "inverse")
        window = (margin + top, margin), (bottom - top, size[1])
        packed_pattern = shot.bayer_pattern if x.shape[-3] == 1 else None
        if packed_pattern:
            x = cfa.pack_mosaic(x, packed_pattern)
        for stage in highlights[:1]:
            maps = measure_clipping(context, *window, packed_pattern)
            x = stage.reconstruct(x, chunk_shot, x.new_ones(()), maps)
        return x.clamp(0, 1) if clip else x

    planes = process_in_chunks(convert_rows, pixels, size, stages, shot)
    return cfa.reflect_missing_sites(planes, pattern if planes.shape[-3] == 4 else None, size)


def _tabulate_curves(operation: RgbToRaw) -> Tensor:
    """Return the inverse of the camera's last curves as tables (..., 3, 256)."""
    state, is_bayer = operation.state, operation.pattern is not None
    device = operation.source.device if isinstance(operation.source, Tensor) else "cpu"
    if not is_traced():
        with suppress(UnsupportedError):  # Parameters with gradients must stay in the graph.
            plan = get_plan(state, "inverse", is_bayer, 256)
            indices = 0 if plan.curve_indices is None else plan.curve_indices
            luts = torch.from_numpy(plan.curve_luts[indices].copy()).to(device, non_blocking=True)
            return luts.expand(*luts.shape[:-2], 3, 256)
    curves = _get_last_curves(get_stages_after_levels(state.camera, is_bayer))
    ramp = (torch.arange(256, device=device) / 255).expand(3, 1, -1)
    return run_stages(curves, ramp, NEUTRAL, "inverse").squeeze(-2)


def _get_last_curves(stages: list[Stage]) -> list[Stage]:
    return list(takewhile(lambda stage: type(stage).inverse is Curve.inverse, stages[::-1]))[::-1]


def _look_up_codes(pixels: Pixels, luts: Tensor) -> Tensor:
    """Pass uint8 (..., 3, H, W) through tables (..., 3, 256)."""
    starts = torch.arange(0, luts.numel(), 256, dtype=torch.int32, device=luts.device)
    batch_shape = broadcast_batch_shapes(pixels.shape[:-3], luts.shape[:-2])
    starts = expand_batch_dims(starts.view(*luts.shape[:-1], 1, 1), 3, batch_shape)
    indices = expand_batch_dims(as_tensor(pixels), 3, batch_shape) + starts
    return luts.flatten().index_select(0, indices.flatten()).view(indices.shape)


def convert_raw_to_rgb(operation: RawToRgb) -> Tensor:
    """Run the stages forward, in chunks of rows where that bounds memory."""
    raw, camera = operation.raw, operation.camera
    stages = get_stages_after_levels(camera)
    height, width = raw.size

    def convert_rows(top: int, bottom: int) -> Tensor:
        chunk = raw if bottom - top == height else raw.crop(top, 0, bottom - top, width)
        shot = chunk.camera_state.shot.with_defaults(camera.shot)
        rgb = run_stages(stages, chunk.pixels, shot, "forward")
        return quantise_pixels(rgb.clamp(0, 1) if operation.clip else rgb, operation.dtype)

    return process_in_chunks(convert_rows, raw.planes, raw.size, stages, raw.camera_state.shot)


def add_pixel_noise(operation: AddPixelNoise) -> Tensor:
    """Sample the noise with torch's generators."""
    noise, generator = operation.noise, operation.get_generator()
    x = operation.source.to(torch.promote_types(operation.source.dtype, torch.float32))
    shot, read = broadcast_per_plane(noise.shot, x), broadcast_per_plane(noise.read, x)
    signal = x.clamp(min=0)
    options: dict[str, Any] = {"generator": generator, "device": x.device, "dtype": x.dtype}

    is_read_separate = noise.poisson or noise.tukey_lambda is not None
    if noise.poisson:
        electron = shot.clamp(min=1e-12)
        counted = torch.poisson((signal / electron).detach(), generator) * electron
        noisy = x + (counted - signal).detach().where(shot > 0, 0)  # Counting has no gradient.
    else:
        variance = shot * signal + (0 if is_read_separate else read)
        noisy = x + _compute_sigma(variance) * torch.randn(x.shape, **options)
    if noise.tukey_lambda is not None:
        # Only the lower tail is sampled, where floats are finest, and then given a sign.
        probability = (1 - torch.rand(x.shape, **options)) / 2
        tail = compute_tukey_quantile(probability, broadcast_per_image(noise.tukey_lambda, x))
        is_negative = torch.rand(x.shape, **options) < 0.5
        noisy = noisy + _compute_sigma(read) * tail.where(is_negative, -tail)
    elif is_read_separate:
        noisy = noisy + _compute_sigma(read) * torch.randn(x.shape, **options)
    if noise.quantisation_step is not None:
        step = broadcast_per_image(noise.quantisation_step, x)
        noisy = noisy + step * (torch.rand(x.shape, **options) - 0.5)
    return noisy


def _compute_sigma(variance: Tensor) -> Tensor:
    return variance.clamp(min=1e-30).sqrt()  # The root has no finite slope at 0.


def render_burst(operation: RenderBurst) -> Tensor:
    """Box-filter the scene, and sample it for each frame and time step."""
    scene, scale, size = operation.source, operation.scale, operation.size
    shading = operation.shading.to(scene)
    scene_transform, frame_transform = np.moveaxis(operation.grid_transforms, 1, 0)

    means = avg_pool2d(avg_pool2d(scene, (scale, 1), 1), (1, scale), 1)
    height, width = means.shape[-2:]
    means = means * cfa.as_colours(_interpolate_grid(shading, scene_transform, (height, width)))
    last_coordinates = torch.tensor([width - 1, height - 1])[:, None, None]
    total = means.new_zeros(())
    for matrices in np.moveaxis(operation.matrices, 2, 0):
        coordinates = reflect_coordinate(compute_affine_grid(matrices, size), last_coordinates)
        total = total + sample_at_coordinates(means, coordinates)
    mosaic = cfa.sample_mosaic(total.transpose(1, 2), "RGGB", size)
    frame_shading = _interpolate_grid(shading, frame_transform, size)[:, None]
    divisor = cfa.sample_mosaic(frame_shading, "RGGB", size) * operation.matrices.shape[2]
    return cfa.pack_mosaic((mosaic / divisor).clamp(max=1), "RGGB")


def _interpolate_grid(grid: Tensor, transform: Array, size: Size) -> Tensor:
    """Sample `grid` (B, C, rows, columns) at each pixel, given grid transforms (B, 2, 2)."""
    matrices = np.zeros((len(transform), 2, 3), np.float32)
    y_then_x = [1, 0]
    matrices[:, y_then_x, 2] = transform[..., 0]
    matrices[:, y_then_x, y_then_x] = transform[..., 1]
    return sample_at_coordinates(grid, compute_affine_grid(matrices, size))


def compute_ssim_map(operation: ComputeSsimMap) -> Tensor:
    """Blur the moments with two depthwise convolutions."""
    moments = compute_ssim_moments(operation.source, operation.reference, SSIM_CONSTANTS)
    stacked = torch.cat(moments, 1).contiguous(memory_format=torch.channels_last)
    channels = stacked.shape[1]
    kernel = operation.window.expand(channels, 1, 1, -1)
    blurred = conv2d(conv2d(stacked, kernel, groups=channels), kernel.mT, groups=channels)
    ssim: Tensor = compute_ssim(blurred.chunk(4, 1), operation.include_luminance, SSIM_CONSTANTS)
    return ssim


IMPLEMENTATIONS: dict[type, Callable[[Any], Tensor]] = {
    RgbToRaw: convert_rgb_to_raw,
    RawToRgb: convert_raw_to_rgb,
    AddPixelNoise: add_pixel_noise,
    ReadOut: read_out,
    RenderBurst: render_burst,
    ComputeSsimMap: compute_ssim_map,
}
