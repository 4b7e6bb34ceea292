"""The Triton backend: it checks an operation, fills its parameters, and launches one kernel."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from isp.backends.cuda import kernels
from isp.backends.cuda.burst import prepare_burst
from isp.backends.cuda.parameters import SEED_PART_BITS, ParameterBuffer
from isp.backends.cuda.plan_fields import (
    get_device_lut,
    separate_predicted_fields,
    set_plan_fields,
    set_sensor_fields,
)
from isp.backends.cuda.raw_to_rgb import prepare_raw_to_rgb
from isp.backends.cuda.triton_compat import DEVICE_TYPE, check_driver
from isp.backends.dispatch import Launcher
from isp.backends.operations import (
    AddPixelNoise,
    GenerateSample,
    RawToRgb,
    RenderBurst,
    RgbToRaw,
    UnsupportedError,
)
from isp.backends.optical_blur import build_padded_operation, finish_blur
from isp.backends.plan import get_plan
from isp.backends.requirements import check_float32, check_input, check_parameters, get_code_count
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes
from isp.core.crop_windows import CropWindows
from isp.core.image import Pixels
from isp.core.noise_model import Noise, compute_tukey_variance
from isp.utils.rng import derive_seed, derive_seeds
from isp.utils.types import Shape

TILE_SHAPE = (4, 128)  # In cells.
LAUNCH_OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}
NOISE_BLOCK_LENGTH = 512
_MIN_TUKEY_LAMBDA = 1e-3  # The kernel divides a float32 difference by it.

check_driver()


class _Conversion:
    """The arguments of one launch of `kernels.convert_tiles`."""

    def __init__(self, operation: RgbToRaw) -> None:
        source, state, windows = operation.source, operation.state, operation.windows
        pattern, clip = operation.pattern, operation.clip
        self.source = _validate_source(source)
        self.pattern, self.size = pattern, operation.size
        state, predicted = separate_predicted_fields(state, self.source.device)
        self.plan = plan = get_plan(
            state, "inverse", pattern is not None, get_code_count(source, clip)
        )
        source_batch = tuple(source.shape[:-3])
        batch_shape = broadcast_batch_shapes(
            windows.batch_shape if windows else source_batch, plan.batch_shape
        )
        if 0 in batch_shape:
            raise UnsupportedError("the batch is empty")
        self.parameters = ParameterBuffer(batch_shape)
        self.features = kernels.CLIP.value if clip else 0
        self.seed = 0
        self._set_source_fields(source_batch, windows)
        self.features |= set_plan_fields(self.parameters, plan, predicted, pattern is not None)
        if plan.shoulder is not None and not operation.is_lossless:
            self.features ^= kernels.SHOULDER.value | kernels.RECONSTRUCTION.value
        if plan.shading is not None or plan.local_tone is not None:
            set_sensor_fields(self.parameters, state.geometry, self.size)

    def _set_source_fields(self, source_batch: Shape, windows: CropWindows | None) -> None:
        parameters = self.parameters
        parameters.set_field(
            "source_index", np.arange(math.prod(source_batch)).reshape(source_batch), 0
        )
        if windows is None:
            parameters.set_constant("source_step", (1, 1))
            return
        flipped_starts = (windows.frame[0] - 1, windows.frame[1] - 1) - windows.origins
        parameters.set_field(
            "source_start", np.where(windows.is_flipped, flipped_starts, windows.origins)
        )
        parameters.set_field("source_step", np.where(windows.is_flipped, -1, 1))

    def launch_kernel(self) -> Tensor:
        """Return the planes; with noise, the clean and noisy planes and the variance, stacked."""
        plan, device, (height, width) = self.plan, self.source.device, self.size
        planes = (4, (height + 1) // 2, (width + 1) // 2) if self.pattern else (3, height, width)
        shape = (*self.parameters.batch_shape, *planes)
        output_count = (3,) if self.features & kernels.NOISE.value else ()
        output = torch.empty(output_count + shape, dtype=torch.float32, device=device)
        source = self.source.reshape(-1, *self.source.shape[-3:])
        image_stride, channel_stride, row_stride, column_stride = source.stride()
        tile_count = -(-shape[-2] // TILE_SHAPE[0]) * -(-shape[-1] // TILE_SHAPE[1])
        curve_luts = get_device_lut(plan.curve_luts, device)
        with torch.cuda.device_of(source):
            kernels.convert_tiles[(math.prod(shape[:-3]) * tile_count,)](
                source,
                output,
                self.parameters.upload_to(device),
                curve_luts,
                curve_luts if plan.fade_lut is None else get_device_lut(plan.fade_lut, device),
                self.seed,
                height,
                width,
                *source.shape[-2:],
                image_stride,
                channel_stride,
                row_stride,
                *((1, 1) if plan.shading is None else plan.shading.shape[-2:]),
                *((1, 1) if plan.local_tone is None else plan.local_tone.shape[-2:]),
                math.prod(shape),
                column_stride,
                plan.curve_luts.shape[1:],
                cfa.PATTERNS.index(self.pattern) if self.pattern else -1,
                self.features,
                TILE_SHAPE,
                **LAUNCH_OPTIONS,
            )
        return cfa.reflect_missing_sites(output, self.pattern, self.size)


def prepare_rgb_to_raw(operation: RgbToRaw) -> Launcher:
    """Return the launcher of `kernels.convert_tiles`."""
    if operation.optical_blur:
        convert_padded = prepare_rgb_to_raw(build_padded_operation(operation))
        return lambda: finish_blur(operation, convert_padded)
    return _Conversion(operation).launch_kernel


def prepare_sample(operation: GenerateSample) -> Launcher:
    """Return the launcher of `kernels.convert_tiles`, with a crop and noise."""
    noise = operation.noise
    if operation.optical_blur:
        raise UnsupportedError("the fused kernel has no optical blur")
    if noise.has_fixed_pattern:
        raise UnsupportedError("the noise has a fixed pattern or hot pixels")
    conversion = _Conversion(
        RgbToRaw(operation.source, operation.state, "RGGB", True, operation.windows)
    )
    parameters = conversion.parameters
    if (
        broadcast_batch_shapes(parameters.batch_shape, noise.batch_shape)
        != operation.windows.batch_shape
    ):
        raise UnsupportedError("the camera or the noise has more batch axes than the images")
    conversion.features |= kernels.NOISE.value | _set_noise_fields(parameters, noise)
    parameters.set_field("floor_variance", noise.floor)
    if noise.bias is not None:
        conversion.features |= kernels.ROW_OFFSETS.value
        parameters.set_field("bias", noise.bias)
    if noise.row_variance is not None:
        conversion.features |= kernels.ROW_OFFSETS.value
        parameters.set_field("row_variance", noise.row_variance, 0)
    conversion.seed = _set_seed_fields(parameters, derive_seeds(operation.rng))
    return conversion.launch_kernel


def _set_seed_fields(parameters: ParameterBuffer, seeds: list[int]) -> int:
    """Set one seed for all the images, or for each index of the first axis. Return the first."""
    if len(seeds) > 1:
        masks = (np.array(seeds, np.int64) ^ seeds[0])[:, None] >> SEED_PART_BITS * np.arange(3)
        parameters.set_field("seed_mask", masks % 2**SEED_PART_BITS)
        images_per_seed = math.prod(parameters.batch_shape[1:])
        parameters.set_field("seed_start", np.arange(len(seeds)) * images_per_seed, 0)
    return seeds[0]


def prepare_pixel_noise(operation: AddPixelNoise) -> Launcher:
    """Return the launcher of `kernels.add_noise_to_blocks`."""
    planes = operation.source
    check_float32(planes, DEVICE_TYPE)
    if not planes.numel():
        raise UnsupportedError("the batch is empty")
    parameters = ParameterBuffer(tuple(planes.shape[:-3]))
    features = _set_noise_fields(parameters, operation.noise)
    return partial(_launch_noise_kernel, planes, parameters, features, derive_seed(operation.rng))


def _launch_noise_kernel(
    planes: Tensor, parameters: ParameterBuffer, features: int, seed: int
) -> Tensor:
    source = planes.contiguous()
    output = torch.empty_like(source)
    plane_count, plane_length = planes.shape[-3], planes.shape[-2] * planes.shape[-1]
    block_count = math.prod(parameters.batch_shape) * -(-plane_length // NOISE_BLOCK_LENGTH)
    with torch.cuda.device_of(source):
        buffer = parameters.upload_to(source.device)
        kernels.add_noise_to_blocks[(block_count,)](
            source,
            output,
            buffer,
            seed,
            plane_length,
            plane_count,
            features,
            NOISE_BLOCK_LENGTH,
            **LAUNCH_OPTIONS,
        )
    return output


def _set_noise_fields(parameters: ParameterBuffer, noise: Noise) -> int:
    """Set the fields of the pixel noise, and return the features that it needs."""
    check_parameters(noise)
    features = kernels.POISSON.value if noise.poisson else 0
    parameters.set_field("shot_noise", noise.shot)
    parameters.set_field("read_variance", noise.read)
    if noise.quantisation_step is not None:
        features |= kernels.QUANTISATION.value
        parameters.set_field("quantisation_step", noise.quantisation_step, 0)
    if noise.tukey_lambda is not None:
        features |= kernels.TUKEY.value
        shape = noise.tukey_lambda.where(
            noise.tukey_lambda.abs() > _MIN_TUKEY_LAMBDA, _MIN_TUKEY_LAMBDA
        )
        parameters.set_field("tukey_lambda", shape, 0)
        parameters.set_field("tukey_variance", compute_tukey_variance(shape), 0)
    return int(features)


def _validate_source(source: Pixels) -> Tensor:
    if not isinstance(source, Tensor):
        raise UnsupportedError("the input is a NumPy array")
    check_input(source, DEVICE_TYPE)
    (height, width), (row_stride, column_stride) = source.shape[-2:], source.stride()[-2:]
    if height * row_stride + width * column_stride >= 2**31:
        raise UnsupportedError("offsets within an image do not fit 32 bits")
    return source


LAUNCHERS = {
    RgbToRaw: prepare_rgb_to_raw,
    RawToRgb: prepare_raw_to_rgb,
    GenerateSample: prepare_sample,
    RenderBurst: prepare_burst,
    AddPixelNoise: prepare_pixel_noise,
}
