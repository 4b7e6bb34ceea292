"""The Numba backend: it checks an operation, and gathers each image's kernel arguments."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isp.backends.cpu.kernels import burst, noise, raw_to_rgb, rgb_to_raw, ssim
from isp.backends.cpu.kernels.common import SITES
from isp.backends.cpu.kernels.quantisation import recover_codes
from isp.backends.cpu.kernels.reconstruction import get_clipping_codes, pack_rows
from isp.backends.cpu.parallel import launch_kernel, select_batch_item
from isp.backends.cpu.samples import prepare_sample
from isp.backends.cpu.tile_layout import build_schedule
from isp.backends.dispatch import Launcher
from isp.backends.formulas import SSIM_CONSTANTS
from isp.backends.lut import build_tukey_lut, copy_to_array
from isp.backends.operations import (
    AddPixelNoise,
    ComputeSsimMap,
    GenerateSample,
    RawToRgb,
    RenderBurst,
    RgbToRaw,
    UnsupportedError,
)
from isp.backends.plan import EVENT_NDIMS, Plan, get_plan
from isp.backends.requirements import check_float32, check_input, check_parameters, get_code_count
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes
from isp.core.crop_windows import flip_image
from isp.core.shot import Shot
from isp.utils.rng import derive_seed
from isp.utils.types import Array, FloatArray, Shape, Size

_INPUT_DTYPES = frozenset(map(np.dtype, ("u1", "u2", "f4", "f8")))
# For each output dtype: its NumPy type, and its largest integer or 0 for floats.
_OUTPUT_FORMATS = {
    torch.uint8: (np.uint8, 255.0),
    torch.uint16: (np.uint16, 65535.0),
    torch.float32: (np.float32, 0.0),
}
_PLANE_COLOURS = {3: np.arange(3), 4: np.array(cfa.SITE_COLOURS)}

# What the kernels take for a step that a plan lacks. None would compile another specialisation.
_NO_SHADING = np.ones((4, 1, 1), np.float32)
_NO_LOCAL_TONE = np.ones((1, 1, 1), np.float32)
_NO_SECTORS = np.ones((0, 7), np.float32)
_NO_LUT = np.ones((1, 0), np.float32)
_NO_SHOULDER = (0.0, 0.0, 1.0)
_NO_TRANSFORM = np.zeros((2, 2))


def prepare_rgb_to_raw(operation: RgbToRaw, planes: FloatArray | None = None) -> Launcher:
    """Return the launcher of `rgb_to_raw.convert_rows`, which fills `planes` if that is given."""
    pixels, pattern = operation.source, operation.pattern
    code_count = get_code_count(pixels, operation.clip)
    if isinstance(pixels, Tensor):
        check_input(pixels, "cpu")
        pixels = (pixels if code_count else pixels.float()).numpy(force=True)
    if pixels.dtype not in _INPUT_DTYPES:
        raise UnsupportedError(f"the array's dtype is {pixels.dtype}")
    if not code_count:
        pixels = pixels.astype(np.float32, copy=False)
    if not code_count and operation.windows is None:
        pixels = recover_codes(pixels)
        code_count = get_code_count(pixels, operation.clip)
    plan = get_plan(operation.state, "inverse", pattern is not None, code_count)
    windows, (height, width) = operation.windows, operation.size
    shape = (4, (height + 1) // 2, (width + 1) // 2) if pattern else (3, height, width)
    # NumPy asks for huge pages, so a large result takes far fewer page faults than torch's would.
    source_batch = windows.batch_shape if windows else pixels.shape[:-3]
    batch_shape = broadcast_batch_shapes(source_batch, plan.batch_shape)
    planes = np.empty(batch_shape + shape, np.float32) if planes is None else planes
    fade_lut = _NO_LUT if plan.fade_lut is None else plan.fade_lut[0]
    common_arguments = (get_clipping_codes(pixels.dtype), fade_lut, operation.clip)
    jobs = []
    for index, frame, item, shot in _iterate_images(
        pack_rows(pixels), planes, plan, operation.state.geometry
    ):
        origin, peak = (0, 0), 0.0
        if windows:
            origin = select_batch_item(windows.origins, 1, index).tolist()
            frame = flip_image(frame, select_batch_item(windows.is_flipped, 1, index).tolist())
        shoulder = _get_shoulder(item)
        if item.shoulder and not operation.is_lossless:
            shoulder, peak = _NO_SHOULDER, item.shoulder.peak * shoulder[2]
        arguments = _get_camera_arguments(item, shot, shoulder, (height, width), pattern)
        window = (*origin, height, width)
        jobs.append((frame[::-1], planes[index], *arguments, window, peak, *common_arguments))
    launch = partial(_run_jobs, rgb_to_raw.convert_rows, jobs, shape[1], height * width, planes)
    return lambda: cfa.reflect_missing_sites(launch(), pattern, (height, width))


def prepare_raw_to_rgb(operation: RawToRgb) -> Launcher:
    """Return the launcher of `raw_to_rgb.convert_rows`."""
    raw, camera = operation.raw, operation.camera
    check_float32(raw.planes, "cpu")
    if operation.dtype not in _OUTPUT_FORMATS:
        raise UnsupportedError(f"dtype={operation.dtype}")
    if operation.dtype.is_floating_point and not operation.clip:
        raise UnsupportedError("clip=False with float output: its lookup table ends at 0 and 1")
    shot, size, pattern = raw.camera_state.shot, raw.size, raw.pattern
    state = CameraState(camera, shot.with_defaults(camera.shot))
    plan = get_plan(state, "forward", pattern is not None)
    schedule = tuple(build_schedule(plan.demosaic, pattern))
    array_type, full_scale = _OUTPUT_FORMATS[operation.dtype]
    batch_shape = broadcast_batch_shapes(raw.batch_shape, plan.batch_shape)
    rgb = np.empty((*batch_shape, 3, *size), array_type)
    planes = raw.planes.numpy(force=True)
    jobs = []
    for index, source, item, item_shot in _iterate_images(planes, rgb, plan, shot):
        arguments = _get_camera_arguments(item, item_shot, _get_shoulder(item), size, pattern)
        jobs.append((source, rgb[index], *arguments, full_scale, schedule))
    row_count, pixel_count = planes.shape[-2], size[0] * size[1]
    return partial(_run_jobs, raw_to_rgb.convert_rows, jobs, row_count, pixel_count, rgb)


def _iterate_images(
    source: Array, output: Array, plan: Plan, shot: Shot
) -> Iterator[tuple[Shape, Array, Plan, Shot]]:
    """Yield the index of each image of `output`, and its source, plan and shot."""
    source = source.view()
    source.setflags(write=False)  # Otherwise Numba compiles once more for read-only arrays.
    batch_shape = output.shape[:-3]
    # Only the geometry is read, and arrays are several times faster to index than tensors.
    geometry = {
        name: (values.numpy(force=True), len(Shot.shapes[name]))
        for name in ("origin", "frame", "axes")
        if plan.batch_shape and (values := getattr(shot, name)) is not None
    }
    for index in product(*map(range, batch_shape)):
        item, item_shot = plan, shot
        if plan.batch_shape:
            item = _select_plan_item(plan, index)
            fields = {name: select_batch_item(*field, index) for name, field in geometry.items()}
            item_shot = shot.with_values(**fields)
        yield index, select_batch_item(source, 3, index), item, item_shot


def _get_shoulder(plan: Plan) -> tuple[float, ...]:
    """Return one image's argument for `get_shoulder_constants`."""
    if plan.shoulder is None:
        return _NO_SHOULDER
    saturation = 1.0 if plan.saturation is None else float(plan.saturation)
    return plan.shoulder.steepness, plan.shoulder.headroom, saturation


def _get_camera_arguments(
    plan: Plan, shot: Shot, shoulder: tuple[float, ...], size: Size, pattern: str | None
) -> tuple[Any, ...]:
    """Return one image's arguments that both conversion kernels take after their two arrays."""
    shading = _NO_SHADING if plan.shading is None else plan.shading
    if pattern is None:
        shading = copy_to_array(cfa.as_colours(torch.from_numpy(shading)))
    local_tone = _NO_LOCAL_TONE if plan.local_tone is None else plan.local_tone[None]
    return (
        SITES[pattern],
        *orient_grid(shading, shot, size),
        plan.gains,
        shoulder,
        plan.matrix,
        _NO_SECTORS if plan.hue_sectors is None else plan.hue_sectors,
        *orient_grid(local_tone, shot, size),
        plan.curve_luts[plan.curve_indices or 0],
    )


def _select_plan_item(plan: Plan, index: Shape) -> Plan:
    fields: dict[str, Any] = {
        name: select_batch_item(array, event_ndim, index)
        for name, event_ndim in EVENT_NDIMS.items()
        if (array := getattr(plan, name)) is not None
    }
    return plan._replace(**fields)


def orient_grid(grid: FloatArray, shot: Shot, size: Size) -> tuple[FloatArray, Array]:
    """Orient one image's grid (planes, h, w), which spans the sensor, as the image is oriented.

    Returns:
        The grid for each of the image's planes, and its grid transform (2, 2). For rows and then
        columns, that holds the first pixel's coordinate and the step between pixels, in nodes.
    """
    if shot.axes is None and grid.size == len(grid):
        return grid, _NO_TRANSFORM
    # Plain floats, since at the size of a crop each small array costs as much as many rows.
    top, left = (0, 0) if shot.origin is None else shot.origin.tolist()
    height, width = size if shot.frame is None else shot.frame.tolist()
    row_axis, column_axis = ((1, 0), (0, 1)) if shot.axes is None else shot.axes.tolist()
    row_scale, column_scale = (grid.shape[1] - 1) / height, (grid.shape[2] - 1) / width
    row_transform = [(top + 0.5) * row_scale, sum(row_axis) * row_scale]
    column_transform = [(left + 0.5) * column_scale, sum(column_axis) * column_scale]
    is_transposed = row_axis[0] == 0
    if not is_transposed:
        return grid, np.array([row_transform, column_transform])
    with_greens_exchanged = grid[[0, 2, 1, 3]] if len(grid) == 4 else grid
    return with_greens_exchanged.swapaxes(1, 2).copy(), np.array([column_transform, row_transform])


def prepare_pixel_noise(
    operation: AddPixelNoise, output: FloatArray | None = None, keys: list[int] | None = None
) -> Launcher:
    """Return the launcher of `noise.add_noise`, which fills `output` if that is given.

    `keys` replaces the operation's seed with one for each of as many equal parts of the batch.
    """
    planes, levels = operation.source, operation.noise
    check_float32(planes, "cpu")
    check_parameters(levels)
    *batch_shape, plane_count, height, width = planes.shape
    flat_shape = (*batch_shape, plane_count, height * width)
    source = np.ascontiguousarray(planes.numpy(force=True)).reshape(flat_shape)
    source.setflags(write=False)
    output = np.empty(flat_shape, np.float32) if output is None else output.reshape(flat_shape)
    shot, read = copy_to_array(levels.shot), copy_to_array(levels.read)
    tukey_lambda, step = (
        None if values is None else copy_to_array(values)
        for values in (levels.tukey_lambda, levels.quantisation_step)
    )
    keys = keys or [derive_seed(operation.rng)]
    images_per_key = prod(batch_shape) // len(keys)
    jobs = []
    for image_number, index in enumerate(product(*map(range, batch_shape))):
        read_lut = _NO_LUT
        if tukey_lambda is not None:
            read_lut = build_tukey_lut(float(select_batch_item(tukey_lambda, 0, index)))
        job = (
            source[index],
            output[index],
            _PLANE_COLOURS[plane_count],
            select_batch_item(shot, 1, index),
            select_batch_item(read, 1, index),
            bool(levels.poisson),
            read_lut,
            0.0 if step is None else float(select_batch_item(step, 0, index)),
            keys[image_number // images_per_key] ^ (image_number % images_per_key),
        )
        jobs.append(job)
    chunk_count = -(-height * width // noise.CHUNK_SIZE)
    value_count, result = plane_count * height * width, output.reshape(planes.shape)
    return partial(_run_jobs, noise.add_noise, jobs, chunk_count, value_count, result)


def prepare_burst(operation: RenderBurst) -> Launcher:
    """Return the launcher of `burst.render_colours`."""
    check_float32(operation.source, "cpu")
    check_parameters(operation.shading)
    matrices, (height, width) = operation.matrices, operation.size
    planes = np.empty((*matrices.shape[:2], 4, height // 2, width // 2), np.float32)
    scenes = np.ascontiguousarray(operation.source.numpy(force=True))
    shading = np.ascontiguousarray(operation.shading.numpy(force=True), np.float32)
    bursts = zip(scenes, planes, matrices, shading, operation.grid_transforms, strict=True)
    jobs = [(*arrays, operation.scale) for arrays in bursts]
    colour_count, pixel_count = 3, operation.source.shape[-2:].numel() // 2
    return partial(_run_jobs, burst.render_colours, jobs, colour_count, pixel_count, planes)


def prepare_ssim_map(operation: ComputeSsimMap) -> Launcher:
    """Return the launcher of `ssim.compute_rows`."""
    images = (operation.source, operation.reference)
    for image in images:
        check_float32(image, "cpu")
    height, width = (length - len(operation.window) + 1 for length in images[0].shape[-2:])
    result = np.empty((*images[0].shape[:2], height, width), np.float32)
    # A tuple's length is known to the compiler, which then unrolls the blurs.
    window, constants = tuple(operation.window.numpy()), tuple(map(np.float32, SSIM_CONSTANTS))
    jobs = []
    for index in np.ndindex(result.shape[:2]):
        a, b = (image[index].detach().contiguous().numpy() for image in images)
        jobs.append((a, b, result[index], window, operation.include_luminance, constants))
    return partial(_run_jobs, ssim.compute_rows, jobs, height, height * width, result)


def _run_jobs(
    kernel: Callable[..., None], jobs: list[Any], row_count: int, pixels_per_job: int, output: Array
) -> Tensor:
    launch_kernel(kernel, jobs, row_count, pixels_per_job)
    return torch.from_numpy(output)


LAUNCHERS = {
    RgbToRaw: prepare_rgb_to_raw,
    RawToRgb: prepare_raw_to_rgb,
    AddPixelNoise: prepare_pixel_noise,
    GenerateSample: partial(prepare_sample, prepare_rgb_to_raw, prepare_pixel_noise),
    RenderBurst: prepare_burst,
    ComputeSsimMap: prepare_ssim_map,
}
