"""`GenerateSample` on the CPU: the kernels of its parts, writing into one tensor for the batch.

The values are exactly those of `rgb2raw`, `add_noise` and `Noise.variance` in turn.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy import float32, uint64
from torch import Tensor
from torch.utils.data import get_worker_info

from isp.backends.cpu.numba_compat import compile_kernel
from isp.backends.dispatch import Launcher
from isp.backends.operations import AddPixelNoise, GenerateSample, RgbToRaw, UnsupportedError
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.utils.rng import derive_seeds
from isp.utils.types import FloatArray, Shape


def prepare_sample(
    prepare_conversion: Callable[[RgbToRaw, FloatArray], Launcher],
    prepare_noise: Callable[[AddPixelNoise, FloatArray, list[int]], Launcher],
    operation: GenerateSample,
) -> Launcher:
    """Return the launcher of a batch of samples, given the backend's functions for the parts."""
    windows, state, noise = operation.windows, operation.state, operation.noise
    batch_shape, (height, width) = windows.batch_shape, windows.size
    if noise.has_fixed_pattern:
        raise UnsupportedError("the noise has a fixed pattern or hot pixels")
    if state.geometry.axes is not None:
        raise UnsupportedError("the image is flipped or transposed on the sensor")
    if broadcast_batch_shapes(batch_shape, noise.batch_shape) != batch_shape:
        raise UnsupportedError("the noise has more batch axes than the images")
    outputs = _allocate_outputs((3, *batch_shape, 4, height // 2, width // 2))
    clean, noisy, variance = outputs.numpy()
    conversion = RgbToRaw(operation.source, state, "RGGB", True, windows, operation.optical_blur)
    convert = prepare_conversion(conversion, clean)
    noise_operation = AddPixelNoise(torch.from_numpy(clean), noise, None)
    add_noise = prepare_noise(noise_operation, noisy, derive_seeds(operation.rng))
    offsets = _sample_row_offsets(operation)
    levels = expand_batch_dims(torch.stack([noise.shot, noise.floor], -2), 2, batch_shape)
    site_levels = levels.numpy(force=True)[..., cfa.SITE_COLOURS].swapaxes(-1, -2)

    def run_kernels() -> Tensor:
        convert()
        add_noise()
        planes_shape = (-1, height // 2, width // 2)
        _add_offsets_and_variance(
            noisy.reshape(planes_shape),
            variance.reshape(planes_shape),
            offsets,
            np.ascontiguousarray(site_levels, float32).reshape(-1, 2),
        )
        return outputs

    return run_kernels


def _allocate_outputs(shape: Shape) -> Tensor:
    if get_worker_info() is None:
        return torch.from_numpy(np.empty(shape, float32))
    # As `default_collate` does, since a worker would otherwise copy the batch into shared memory.
    storage = torch.UntypedStorage._new_shared(4 * math.prod(shape))
    return torch.empty(0, dtype=torch.float32, device="cpu").set_(storage).view(shape)


def _sample_row_offsets(operation: GenerateSample) -> FloatArray:
    """Return (planes of the batch, h) the bias plus the row noise; no rows if there is neither."""
    noise, batch_shape = operation.noise, operation.windows.batch_shape
    if noise.row_variance is None and noise.bias is None:
        return np.empty((0, 0), float32)
    row_count = operation.windows.size[0] // 2
    offsets = np.zeros((*batch_shape, 2, 2, row_count), float32)
    if noise.row_variance is not None:
        seeds = derive_seeds(operation.rng)
        normals = np.empty((*batch_shape, row_count, 2), float32)
        for seed, values in zip(seeds, normals.reshape(len(seeds), -1), strict=True):
            torch.from_numpy(values).normal_(generator=torch.Generator().manual_seed(seed))
        sigmas = expand_batch_dims(noise.row_variance.sqrt(), 0, batch_shape).numpy(force=True)
        offsets += (normals.swapaxes(-1, -2) * sigmas[..., None, None])[..., None, :]
    if noise.bias is not None:
        bias = expand_batch_dims(noise.bias, 1, batch_shape).numpy(force=True)
        offsets += bias.reshape(*batch_shape, 2, 2, 1)
    return offsets.reshape(-1, row_count)


@compile_kernel
def _add_offsets_and_variance(
    noisy: FloatArray, variance: FloatArray, offsets: FloatArray, levels: FloatArray
) -> None:
    """Add `offsets` to the rows of planes (n, h, w), and fill `variance` from `levels` (n, 2)."""
    for plane in range(uint64(len(noisy))):
        shot, floor = levels[plane, 0], levels[plane, 1]
        for row in range(uint64(noisy.shape[1])):
            values, output = noisy[plane, row], variance[plane, row]
            if offsets.size:
                offset = offsets[plane, row]
                for i in range(uint64(len(values))):
                    values[i] += offset
            for i in range(uint64(len(values))):
                output[i] = max(values[i], float32(0)) * shot + floor
