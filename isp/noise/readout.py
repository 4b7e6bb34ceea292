"""The last steps of a sensor: fixed pattern, dark shading, dark frames, counts and saturation."""

import numpy as np
import torch
from torch import Tensor

from isp.backends.dispatch import has_kernel, run_operation
from isp.backends.operations import ReadOut
from isp.backends.readout import read_out
from isp.cameras.sharing import get_camera_cache
from isp.cameras.state import CameraState
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.noise.dark_frames import extract_random_crop
from isp.noise.fixed_pattern import apply_fixed_gains, sample_offsets
from isp.utils.rng import Seed, sample_uniform
from isp.utils.types import Shape


def override_readout(noise: Noise, quantise: bool | None, saturate: bool | None) -> Noise:
    """Return `noise` with `whole_counts` and `saturates` set by the options that are not None."""
    options = {"whole_counts": quantise, "saturates": saturate}
    changes = {
        name: True if value else None for name, value in options.items() if value is not None
    }
    return noise.with_values(**changes) if changes else noise


def exclude_readout(noise: Noise, state: CameraState) -> Noise:
    """Return the noise that must be sampled so that `apply_readout` completes it to `noise`."""
    if noise.whole_counts:
        noise = noise.with_values(read=_subtract_rounding_variance(noise, state))
    noise = _exclude_measured_terms(noise, ("read", "row_variance"))
    if noise.has_fixed_pattern and _has_readout(noise):
        return noise.with_values(fixed_variance=None, fixed_gain_variance=None, hot_share=None)
    return noise


def _has_readout(noise: Noise) -> bool:
    has_dark_terms = noise.dark_frames is not None or noise.dark_shading is not None
    return bool(noise.whole_counts or noise.saturates or has_dark_terms)


def _exclude_measured_terms(noise: Noise, names: tuple[str, ...]) -> Noise:
    """Set the terms `names` to 0 for each image whose ISO has dark frames, which contain them."""
    if noise.dark_frames is None or noise.iso is None:
        return noise
    isos = noise.iso.numpy(force=True).astype(np.float32)
    is_modelled = (isos[..., None] != np.array([*noise.dark_frames], np.float32)).all(-1)
    mask = torch.tensor(is_modelled).to(noise.read.device, non_blocking=True)
    terms = {
        name: values * (mask[..., None] if noise.shapes[name] else mask)
        for name in names
        if (values := getattr(noise, name)) is not None
    }
    return noise.with_values(**terms)


def _subtract_rounding_variance(noise: Noise, state: CameraState) -> Tensor:
    levels, read = state.template.sensor_levels, noise.read
    cache = get_camera_cache(state.template)
    if (step := cache.get("count step")) is None:
        with torch.inference_mode(False):
            step = cache["count step"] = 1 / (levels.white - levels.black).detach().mean(-1)
    step = step.to(read.device, non_blocking=step.is_cpu)
    if noise.amplification is not None:
        step = step * noise.amplification
    if step.ndim:
        shape = broadcast_batch_shapes(step.shape, read.shape[:-1])
        step, read = expand_batch_dims(step, 0, shape)[..., None], expand_batch_dims(read, 1, shape)
    return read.addcmul(step, step, value=-1 / 12).clamp(min=0)


def apply_readout(
    noisy: Tensor,
    clean: Tensor,
    noise: Noise,
    state: CameraState,
    seed: Seed,
    *,
    variance: Tensor | None = None,
    fast: bool = True,
) -> None:
    """Complete `noisy` (..., 3 or 4, h, w) in place, and update `variance` if it changes."""
    if not _has_readout(noise):
        return
    shot, crops, fixed_pattern = state.geometry, None, None
    if noise.dark_frames is not None:
        crops = _sample_dark_crops(noisy.shape, noise, shot, seed)
    if noise.has_fixed_pattern:
        fixed_pattern = _exclude_measured_terms(noise, ("fixed_variance", "hot_share"))
    operation = ReadOut(noisy, clean, noise, state, crops, variance, fixed_pattern)
    # It is a part of another operation, so a forced backend that lacks the kernel is no error.
    if fast and operation.is_plain and has_kernel(ReadOut, noisy):
        run_operation(operation)
        return
    if fixed_pattern is not None:
        fixed_pattern = fixed_pattern.with_values(bias=None, row_variance=None)
        offsets = sample_offsets(noisy, fixed_pattern, shot, None)
        noisy += sum(offsets, apply_fixed_gains(clean, fixed_pattern, shot) - clean)
    read_out(operation)


def _sample_dark_crops(shape: Shape, noise: Noise, shot: Shot, seed: Seed) -> Tensor:
    """Return a random crop of a dark frame for each image whose ISO has some, and else zeros."""
    assert noise.dark_frames is not None
    assert noise.iso is not None
    batch_shape, (height, width) = shape[:-3], shape[-2:]
    frames_by_iso = {float(np.float32(iso)): frames for iso, frames in noise.dark_frames.items()}
    isos = expand_batch_dims(noise.iso, 0, batch_shape).numpy(force=True).astype(np.float32)
    is_transposed = np.zeros(batch_shape, bool)
    if shot.axes is not None:
        is_transposed = (
            expand_batch_dims(shot.axes, 2, batch_shape).numpy(force=True)[..., 0, 0] == 0
        )
    uniforms = sample_uniform((*batch_shape, 3), seed)
    crops = torch.from_numpy(np.empty((*batch_shape, 4, height, width), np.float32))
    for index in np.ndindex(batch_shape):
        if (frames := frames_by_iso.get(float(isos[index]))) is None:
            crops[index] = 0
        elif is_transposed[index]:
            crop = extract_random_crop(frames, uniforms[index], (width, height))
            crops[index] = crop[[0, 2, 1, 3]].mT
        else:
            crops[index] = extract_random_crop(frames, uniforms[index], (height, width))
    # For linear RAW, a mean of the two greens would halve their variance.
    return crops if shape[-3] == 4 else crops[..., [0, 1, 3], :, :]
