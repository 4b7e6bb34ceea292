"""Putting a plan and a shot on the device, for the kernels of both directions."""

from typing import Any
from weakref import finalize

import numpy as np
import torch
from torch import Tensor

from isp.backends.cuda import kernels
from isp.backends.cuda.parameters import ParameterBuffer
from isp.backends.cuda.triton_compat import get_stream_id
from isp.backends.operations import UnsupportedError
from isp.backends.plan import Plan
from isp.backends.transfer import upload_arrays
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.shot import Shot
from isp.utils.types import Array, FloatArray, Size

_PREDICTED_FIELDS = ("white_balance", "exposure", "saturation", "local_tone")

# By the identity of a plan's host table, and then by device and stream.
_DEVICE_LUTS: dict[int, dict[tuple[torch.device, int], Tensor]] = {}


def set_plan_fields(
    parameters: ParameterBuffer, plan: Plan, predicted: Shot | None, is_bayer: bool
) -> int:
    """Set the fields of a plan, and return the features that it needs."""
    features = 0
    parameters.set_field("matrix", plan.matrix, 2)
    parameters.set_field("gains", plan.gains if predicted is None else predicted.gains)
    if plan.curve_indices is not None:
        parameters.set_field("curve_index", plan.curve_indices, 0)
    if plan.shoulder is not None:
        features |= kernels.SHOULDER.value
        parameters.set_constant("shoulder", plan.shoulder)
        saturation = plan.saturation if predicted is None else predicted.saturation
        parameters.set_field("saturation", np.ones(()) if saturation is None else saturation, 0)
    if plan.fade_lut is not None:
        features |= kernels.FADE.value
    if plan.shading is not None:
        features |= kernels.SHADING.value
        shading: FloatArray | Tensor = plan.shading
        if not is_bayer:
            colours = cfa.as_colours(torch.as_tensor(shading))
            shading = colours.numpy() if colours.is_cpu else colours
        parameters.append_array("shading_offset", shading, 3)
    if plan.hue_sectors is not None:
        features |= kernels.COLOUR_LOOK.value
        parameters.append_array("sectors_offset", plan.hue_sectors, 2)
    if plan.local_tone is not None:
        features |= kernels.LOCAL_TONE.value
        grids: FloatArray | Tensor = plan.local_tone
        if predicted is not None and predicted.local_tone is not None:
            grids = predicted.local_tone
        parameters.append_array("local_tone_offset", grids, 2)
    return int(features)


def set_sensor_fields(parameters: ParameterBuffer, shot: Shot, size: Size) -> None:
    """Set the fields that locate an image of `size` on the sensor."""
    if shot.frame is None and shot.axes is None:
        height, width = size
        parameters.set_constant("sensor_start", (0.5 / height, 0.5 / width))
        parameters.set_constant("sensor_step", (1 / height, 1 / width))
        return
    origin, steps, frame = _get_geometry_arrays(shot, size)
    parameters.set_field("sensor_start", (origin + 0.5) / frame)
    parameters.set_field("sensor_step", steps / frame)


def separate_predicted_fields(
    state: CameraState, device: torch.device
) -> tuple[CameraState, Shot | None]:
    """Replace the gains and local tone that are on the GPU, as predicted ones are, by stand-ins.

    The planner reads only host values. The real ones are copied on the device, without waiting.

    Returns:
        The state to plan with, and the real shot if that differs.
    """
    shot = state.geometry
    stand_ins: dict[str, Any] = {}
    for name in _PREDICTED_FIELDS:
        values = getattr(shot, name)
        if values is not None and not values.is_cpu and values.device == device:
            if values.requires_grad and torch.is_grad_enabled():
                raise UnsupportedError(f"the shot's {name} requires gradients")
            stand_ins[name] = torch.full(values.shape, 2.0, device="cpu")  # 1 would be skipped.
    if not stand_ins:
        return state, None
    return CameraState(state.camera, shot.with_values(**stand_ins)), shot


def _get_geometry_arrays(shot: Shot, size: Size) -> list[Array]:
    """Return the origin, the signed step and the frame, each (..., 2), which broadcast together."""
    origin, frame = shot.origin, shot.frame
    # The usual case of crops, without torch's overhead.
    if shot.axes is None and origin is not None and frame is not None and frame.ndim == 1:
        return [origin.numpy(force=True), np.ones(2), frame.numpy(force=True)]
    origin, axes, frame = shot.get_sensor_geometry(size)
    steps = axes.diagonal(0, -2, -1)
    if not steps.all():
        raise UnsupportedError("the image is transposed on the sensor")
    batch_shape = broadcast_batch_shapes(*[x.shape[:-1] for x in (origin, steps, frame)])
    return [expand_batch_dims(x, 1, batch_shape).numpy(force=True) for x in (origin, steps, frame)]


def get_device_lut(lut: FloatArray | Tensor, device: torch.device) -> Tensor:
    """Return a table's copy on a device, which lives as long as the table does."""
    if isinstance(lut, Tensor):
        return lut
    if id(lut) not in _DEVICE_LUTS:
        _DEVICE_LUTS[id(lut)] = {}
        finalize(lut, _DEVICE_LUTS.pop, id(lut))
    # A copy for each stream, since one stream must not read what another is still uploading.
    copies, key = _DEVICE_LUTS[id(lut)], (device, get_stream_id(device))
    if key not in copies:
        copies[key] = upload_arrays([lut.reshape(-1)], device)
    return copies[key]
