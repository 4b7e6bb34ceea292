"""A forward plan for parameters that are on the GPU, as after `Raw.to` or in a sample.

The host cannot read them without waiting, so torch folds them on the device, and the plan holds
tensors in place of arrays.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isp.backends.cuda.plan_fields import get_device_lut
from isp.backends.cuda.triton_compat import get_stream_id
from isp.backends.curve_tables import compute_slopes, encode_curves, fold_curves
from isp.backends.lut import copy_to_array, get_float_inputs
from isp.backends.operations import UnsupportedError
from isp.backends.plan import Plan, Shoulder, get_plan, group_stages
from isp.cameras.camera import get_stages_after_levels
from isp.cameras.sharing import get_camera_cache
from isp.cameras.state import CameraState
from isp.core.batching import broadcast_batch_shapes
from isp.stages import Curve, Gamma, ToneCurve
from isp.stages.base import Form
from isp.stages.upi import UpiGamma, UpiTone

# A table on the device cannot be checked. These are smooth, grey, and flat beyond [0, 1].
_REGULAR_CURVES = (ToneCurve, Gamma, UpiGamma, UpiTone)


def get_forward_plan(
    state: CameraState, is_bayer: bool, device: torch.device, needs_slopes: bool
) -> Plan:
    """Like `get_plan`, for parameters on the CPU or on `device`."""
    camera, shot = state.camera, state.shot
    all_stages = get_stages_after_levels(camera)
    tensors = [tensor for item in (shot, *all_stages) for tensor in item.list_tensors()]
    devices = {tensor.device for tensor in tensors if not tensor.is_cpu}
    needs_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if devices != {device} or needs_gradients:
        return get_plan(state, "forward", is_bayer)

    stages = group_stages(all_stages, shot, "forward")
    if is_bayer and not stages[Form.STENCIL]:
        raise UnsupportedError("the camera has no Demosaic stage")
    plans: dict[Any, Plan] = get_camera_cache(camera)
    # One for each stream, since one stream must not read what another is still computing.
    key = ("device plan", device, get_stream_id(device), needs_slopes)
    with torch.no_grad():
        if key not in plans:
            plans[key] = _fold_stages(stages, device, needs_slopes)
        return plans[key]._replace(
            batch_shape=broadcast_batch_shapes(plans[key].batch_shape, shot.batch_shape),
            gains=_detach_field(shot.gains),
            saturation=_detach_field(shot.saturation),
            local_tone=_detach_field(shot.local_tone if stages[Form.LOCAL_LIFT] else None),
        )


def _fold_stages(stages: dict[Form, list[Any]], device: torch.device, needs_slopes: bool) -> Plan:
    """Return a plan without the fields of the shot."""
    if len(stages[Form.MATRIX]) != 1:
        raise UnsupportedError("parameters on the GPU require exactly one ColourMatrix stage")
    shading, highlights, demosaic, look = (
        next(iter(stages[form]), None)
        for form in (Form.SPATIAL_GAIN, Form.SHOULDER, Form.STENCIL, Form.HUE_SECTORS)
    )
    curve_luts, curve_indices, get_slope_luts = _fold_curves(
        stages[Form.CURVE], device, needs_slopes
    )
    batch_shapes = [stage.batch_shape for group in stages.values() for stage in group]
    return Plan(
        batch_shape=broadcast_batch_shapes(*batch_shapes),
        shading=_detach_field(shading and shading.gains),
        gains=np.ones(3, np.float32),
        shoulder=highlights
        and Shoulder(highlights.steepness, highlights.headroom, highlights.peak),
        saturation=None,
        demosaic=demosaic and demosaic.method,
        fade_lut=None,
        matrix=_detach_field(stages[Form.MATRIX][0].to_srgb()),
        hue_sectors=_detach_field(look and look.compute_sectors("forward")),
        local_tone=None,
        curve_luts=curve_luts,
        curve_indices=curve_indices,
        get_slope_luts=get_slope_luts,
    )


def _fold_curves(curves: Sequence[Curve], device: torch.device, needs_slopes: bool) -> Any:
    """Like `fold_curves`. The curves of every image run on one ramp together."""
    if all(tensor.is_cpu for curve in curves for tensor in curve.list_tensors()):
        return fold_curves(curves, "forward", 0)
    for curve in curves:
        if type(curve) not in _REGULAR_CURVES:
            raise UnsupportedError(f"the curve {type(curve).__name__} has no table on a GPU")
    batch_shape = broadcast_batch_shapes(*[curve.batch_shape for curve in curves])
    ramp = get_device_lut(get_float_inputs(), device).expand(*batch_shape, 1, 1, -1)
    tables = compute_slopes(curves, ramp) if needs_slopes else [encode_curves(curves, ramp)]
    luts = [table.reshape(-1, 1, ramp.shape[-1]).float().contiguous() for table in tables]
    return luts[0], np.arange(math.prod(batch_shape)).reshape(batch_shape), lambda: luts[1]


def _detach_field(values: Tensor | None) -> Any:
    """Return a CPU tensor as an array, and any other as a tensor without gradients."""
    if values is None:
        return None
    return copy_to_array(values) if values.is_cpu else values.detach()
