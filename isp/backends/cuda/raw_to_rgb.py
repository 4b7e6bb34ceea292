"""Launching the kernels from RAW to sRGB, as one node of the autograd graph."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from isp.backends.cuda import kernels, raw_to_rgb_kernels
from isp.backends.cuda.device_plan import get_forward_plan
from isp.backends.cuda.parameters import ParameterBuffer
from isp.backends.cuda.plan_fields import (
    get_device_lut,
    set_plan_fields,
    set_sensor_fields,
)
from isp.backends.cuda.schedule import Schedule, build_schedule
from isp.backends.cuda.triton_compat import DEVICE_TYPE
from isp.backends.dispatch import Launcher
from isp.backends.operations import RawToRgb, UnsupportedError
from isp.backends.reference import convert_raw_to_rgb
from isp.backends.requirements import check_input
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.shot import Shot
from isp.raw.raw import Raw
from isp.utils.torch_compat import is_forward_ad_active, is_traced

BLOCK_LENGTH = 128  # In cells: one for each thread.
# No multiply-add is fused, so that a near tie in a demosaic falls as it does in torch.
LAUNCH_OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}
_GAIN_FEATURES = kernels.SHADING.value | kernels.SHOULDER.value


class _Development:
    """The arguments of the kernels for one call, which its backward pass uses again."""

    def __init__(self, operation: RawToRgb, needs_gradient: bool) -> None:
        raw, camera, self.device = operation.raw, operation.camera, operation.source.device
        self.size, self.pattern = raw.size, raw.pattern
        state = CameraState(camera, raw.camera_state.shot.with_defaults(camera.shot))
        # The user may edit the camera before a double backward runs its stages.
        self.state = state.freeze() if needs_gradient else state
        is_bayer = self.pattern is not None
        self.plan = plan = get_forward_plan(self.state, is_bayer, self.device, needs_gradient)
        self.slope_luts = plan.get_slope_luts() if needs_gradient else None

        self.batch_shape = broadcast_batch_shapes(raw.batch_shape, plan.batch_shape)
        if 0 in (*self.batch_shape, *self.size):
            raise UnsupportedError("the batch is empty")
        schedule = build_schedule(plan.demosaic, self.pattern, needs_gradient)
        self.slot_length = math.prod(n + 2 * schedule.margin for n in raw.planes.shape[-2:])
        if max(schedule.slot_count, 5) * self.slot_length >= 2**31:
            raise UnsupportedError("offsets within an image do not fit 32 bits")
        self.parameters = ParameterBuffer(self.batch_shape)
        self.features = set_plan_fields(self.parameters, plan, None, is_bayer)
        if plan.shading is not None or plan.local_tone is not None:
            self._set_geometry_fields(state.shot)

    def _set_geometry_fields(self, shot: Shot) -> None:
        """Like `set_sensor_fields`, for a shot that may be transposed or on the device."""
        tensors = [x for x in (shot.origin, shot.axes, shot.frame) if x is not None]
        is_on_host = all(tensor.is_cpu for tensor in tensors)
        if is_on_host and shot.axes is None:
            set_sensor_fields(self.parameters, shot, self.size)
            return
        device = "cpu" if is_on_host else self.device
        geometry = [
            x.detach().to(device, non_blocking=True) for x in shot.get_sensor_geometry(self.size)
        ]
        origin, axes, frame = map(expand_batch_dims, geometry, (1, 2, 1), [shot.batch_shape] * 3)
        self.parameters.set_field("sensor_start", (origin + 0.5) / frame)
        self.parameters.set_field("sensor_step", axes.sum(-1) / frame)
        self.parameters.set_field("is_transposed", axes[..., 0, :1] == 0)

    def develop_planes(self, planes: Tensor, buffer: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the sRGB of contiguous float32 planes that have every batch axis."""
        image = planes.new_empty((*self.batch_shape, 3, *self.size), dtype=dtype)
        self._run_schedule(planes, buffer, image, None)
        return image

    def compute_gradient(self, planes: Tensor, buffer: Tensor, image_gradient: Tensor) -> Tensor:
        """Return the gradient of the planes. The demosaic is computed again."""
        gradient = torch.empty_like(planes)
        self._run_schedule(planes, buffer, image_gradient.contiguous(), gradient)
        return gradient

    def develop_with_torch(self, planes: Tensor) -> Tensor:
        """Like `develop_planes`, for the derivatives that the kernels lack."""
        raw = Raw.from_state(planes, self.size, self.state)
        return convert_raw_to_rgb(RawToRgb(raw, self.state.camera, torch.float32, clip=True))

    def _run_schedule(
        self, planes: Tensor, buffer: Tensor, image: Tensor, gradient: Tensor | None
    ) -> None:
        plan, image_count = self.plan, math.prod(self.batch_shape)
        schedule = build_schedule(plan.demosaic, self.pattern, gradient is not None)
        scratch = planes.new_empty((image_count, schedule.slot_count, self.slot_length))
        red_position = cfa.PATTERNS.index(self.pattern) if self.pattern else -1
        layout = (red_position, schedule.margin, schedule.slot_count, BLOCK_LENGTH)
        grid = (image_count * -(-self.slot_length // BLOCK_LENGTH),)

        def launch_kernel(kernel: Any, *arguments: Any) -> None:
            kernel[grid](scratch, *self.size, *arguments, layout, **LAUNCH_OPTIONS)

        shading_size = (1, 1) if plan.shading is None else plan.shading.shape[-2:]
        gain_arguments = (planes, buffer, *shading_size, self.features & _GAIN_FEATURES)
        with torch.cuda.device_of(planes):
            launch_kernel(raw_to_rgb_kernels.balance_planes, *gain_arguments, schedule.passes[0])
            for index, segment in enumerate(schedule.passes[1:], 1):
                if index == schedule.colour_pass:
                    arguments = self._get_colour_arguments(buffer, schedule)
                    launch_kernel(raw_to_rgb_kernels.develop_colours, image, *arguments)
                else:
                    launch_kernel(raw_to_rgb_kernels.run_pass, segment)
            if gradient is not None:
                arguments = (gradient, *gain_arguments, schedule.gradient_slots)
                launch_kernel(raw_to_rgb_kernels.gather_gradients, *arguments)

    def _get_colour_arguments(self, buffer: Tensor, schedule: Schedule) -> tuple[Any, ...]:
        plan, is_backward = self.plan, bool(schedule.gradient_slots)
        luts = self.slope_luts if is_backward else plan.curve_luts
        assert luts is not None
        return (
            get_device_lut(luts, self.device),
            buffer,
            *((1, 1) if plan.local_tone is None else plan.local_tone.shape[-2:]),
            luts.shape[1:],
            self.features & ~_GAIN_FEATURES,
            schedule.colours,
            schedule.passes[schedule.colour_pass] if is_backward else None,
        )


class _DevelopPlanes(torch.autograd.Function):
    """Saves only the planes and the parameters."""

    @staticmethod
    def forward(ctx: Any, planes: Tensor, buffer: Tensor, development: _Development) -> Tensor:
        ctx.save_for_backward(planes, buffer)
        ctx.development = development
        return development.develop_planes(planes, buffer, torch.float32)

    @staticmethod
    def backward(ctx: Any, image_gradient: Tensor) -> tuple[Tensor, None, None]:
        planes, buffer = ctx.saved_tensors
        create_graph = torch.is_grad_enabled()
        if not create_graph and _is_plain_tensor(image_gradient):
            planes, buffer = planes.contiguous(), buffer.contiguous()  # After an unpack hook.
            return ctx.development.compute_gradient(planes, buffer, image_gradient), None, None
        with torch.enable_grad():
            image = ctx.development.develop_with_torch(planes)
        (gradient,) = torch.autograd.grad(image, planes, image_gradient, create_graph=create_graph)
        return gradient, None, None


def prepare_raw_to_rgb(operation: RawToRgb) -> Launcher:
    """Return the launcher of the passes of `raw_to_rgb_kernels`."""
    planes, is_float_output = operation.source, operation.dtype.is_floating_point
    check_input(planes.detach(), DEVICE_TYPE)
    if planes.dtype == torch.float64:
        raise UnsupportedError("the input is torch.float64, and the kernels compute in float32")
    if is_float_output and not operation.clip:
        raise UnsupportedError("clip=False with float output: its lookup table ends at 0 and 1")
    needs_gradient = is_float_output and planes.requires_grad and torch.is_grad_enabled()
    development = _Development(operation, needs_gradient)
    return partial(_launch_development, development, planes, operation.dtype)


def _launch_development(development: _Development, planes: Tensor, dtype: torch.dtype) -> Tensor:
    if planes.shape[:-3] != development.batch_shape:
        planes = expand_batch_dims(planes, 3, development.batch_shape)
    planes, buffer = planes.float().contiguous(), development.parameters.upload_to(planes.device)
    if development.slope_luts is not None:
        image: Tensor = _DevelopPlanes.apply(planes, buffer, development)
    else:
        kernel_dtype = torch.float32 if dtype.is_floating_point else dtype
        image = development.develop_planes(planes, buffer, kernel_dtype)
    return image.to(dtype)


def _is_plain_tensor(gradient: Tensor) -> bool:
    """Return whether a kernel can read all of a gradient: it has no tangent and no hidden axis."""
    if is_traced() or is_forward_ad_active():
        return False
    try:
        gradient.data_ptr()
    except RuntimeError:  # With `is_grads_batched`, it has no storage.
        return False
    return True
