"""The planner, which folds a camera's stages into the few arrays that the kernels take.

The kernels apply one stage of each `Form`, in that enum's order; several matrices or curves in a
row are folded into one. The numbers come from the stages' own methods, so no camera formula is
written again here.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.backends.curve_tables import fold_curves
from isp.backends.lut import build_lut, copy_to_array, get_cached_array
from isp.backends.operations import UnsupportedError
from isp.backends.requirements import check_parameters
from isp.cameras.camera import Camera, get_stages_after_levels
from isp.cameras.sampled import SampledParameters
from isp.cameras.sharing import get_camera_cache, is_shared
from isp.cameras.state import CameraState
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims, needs_torch
from isp.core.shot import Shot
from isp.stages import ColourMatrix, Stage
from isp.stages.base import Form
from isp.utils.types import Direction, FloatArray, Shape

_FOLDABLE_FORMS = (Form.MATRIX, Form.CURVE)
_FADE_TOLERANCE = 5e-5


class Shoulder(NamedTuple):
    """The constants of a highlight shoulder; see `isp.stages.Highlights`."""

    steepness: float
    headroom: float
    peak: float


class Plan(NamedTuple):
    """A camera and a shot as float32 host arrays, for one direction and any backend.

    "..." stands for batch axes, which line up from the left. None means that there is no such step.

    Attributes:
        batch_shape: The batch axes of all the fields together.
        shading: (..., 4, h, w) gains over the sensor.
        gains: (..., 3) white balance times exposure.
        shoulder: The highlight shoulder.
        saturation: (...) the shot's.
        demosaic: The name of the stencil program.
        fade_lut: (1, 1, N) float table of the fraction of the gains that brightness cancels.
        matrix: (..., 3, 3) in the plan's direction.
        hue_sectors: (..., 6, 7) of the colour look.
        local_tone: (..., h, w) shadow gains over the sensor.
        curve_luts: (K, 1 or 3, N) tables; see `isp.backends.lut`.
        curve_indices: (...) the table of each image. None means the first.
        get_slope_luts: Returns float tables of the derivatives of forward `curve_luts`.
    """

    batch_shape: Shape
    shading: FloatArray | None
    gains: FloatArray
    shoulder: Shoulder | None
    saturation: FloatArray | None
    demosaic: str | None
    fade_lut: FloatArray | None
    matrix: FloatArray
    hue_sectors: FloatArray | None
    local_tone: FloatArray | None
    curve_luts: FloatArray
    curve_indices: NDArray[np.intp] | None
    get_slope_luts: Callable[[], FloatArray]


# For each field that may have batch axes, how many trailing axes belong to one image.
EVENT_NDIMS = {
    "shading": 3,
    "gains": 1,
    "saturation": 0,
    "matrix": 2,
    "hue_sectors": 2,
    "local_tone": 2,
    "curve_indices": 0,
}


def get_plan(state: CameraState, direction: Direction, is_bayer: bool, code_count: int = 0) -> Plan:
    """Return the plan of a camera and a shot.

    Args:
        is_bayer: Whether the RAW is a mosaic, which requires a demosaic stage.
        code_count: The number of codes of integer sRGB input; 0 for floats.

    Raises:
        UnsupportedError: If the kernels cannot represent the camera.
    """
    sampled = state.sampled_parameters
    if sampled is not None and direction == "inverse":
        plan = _plan_sampled_cameras(sampled, code_count)
    elif _is_default_shot(state.shot, state.camera):
        plan = _get_default_plan(state.camera, direction, code_count)
    elif _can_reuse_default_plan(state.camera):
        plan = _adapt_default_plan(state.camera, state.shot, direction, code_count)
    else:
        plan = _build_plan(state.camera, state.shot, direction, code_count)
    if is_bayer and plan.demosaic is None:
        raise UnsupportedError("the camera has no Demosaic stage")
    return plan


def _copy_optional(values: Tensor | None) -> FloatArray | None:
    return None if values is None else copy_to_array(values)


def _is_default_shot(shot: Shot, camera: Camera) -> bool:
    """Return whether `shot` is the camera's own, perhaps with another pattern."""
    default = camera.shot
    return shot is default or all(getattr(shot, n) is getattr(default, n) for n in Shot.shapes)


def _can_reuse_default_plan(camera: Camera) -> bool:
    """Return whether the cached plan of `camera` lacks only a shot's values and batch axes."""
    default = camera.shot
    return is_shared(camera) and not (default.batch_shape or needs_torch(default))


def _adapt_default_plan(camera: Camera, shot: Shot, direction: Direction, code_count: int) -> Plan:
    check_parameters(shot)
    plan = _get_default_plan(camera, direction, code_count, shot.local_tone is not None)
    has_local_tone = plan.local_tone is not None and shot.local_tone is not None
    return plan._replace(
        batch_shape=broadcast_batch_shapes(plan.batch_shape, shot.batch_shape),
        gains=copy_to_array(shot.gains),
        saturation=_copy_optional(shot.saturation),
        local_tone=_copy_optional(shot.local_tone if has_local_tone else None),
    )


def _get_default_plan(
    camera: Camera, direction: Direction, code_count: int, has_local_tone: bool = False
) -> Plan:
    """Return the cached plan of a camera's own shot; with `has_local_tone`, as if it had one."""
    plans: dict[Any, Plan] = get_camera_cache(camera)
    key = ("plan", direction, code_count, has_local_tone)
    if key in plans:
        return plans[key]
    shot = camera.shot
    if has_local_tone:
        shot = shot.with_values(local_tone=torch.full((1, 1), 2.0, device="cpu"))
    plan = _build_plan(camera, shot, direction, code_count)
    # A plan from under `no_grad` must not serve a later call that has to record gradients.
    if torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in camera.list_tensors()):
        plans[key] = plan
    return plan


def _plan_sampled_cameras(sampled: SampledParameters, code_count: int) -> Plan:
    """Put the sampled arrays into the cached inverse plan of their template."""
    tones, batch_shape = sampled.tones, sampled.batch_shape
    if tones is None:
        plan = _get_default_plan(sampled.template, "inverse", code_count)
    elif not batch_shape:  # One image needs only its own table, which shortens the first call.
        plan = _get_default_plan(tones.cameras[int(tones.indices)], "inverse", code_count)
    else:
        plan = _get_tone_set_plan(sampled.template, tones.cameras, code_count)
    return plan._replace(
        batch_shape=batch_shape,
        shading=plan.shading if sampled.shading is None else sampled.shading,
        gains=sampled.white_balance * sampled.exposure,
        matrix=sampled.matrix,
        curve_indices=tones.indices if tones is not None and batch_shape else plan.curve_indices,
    )


def _get_tone_set_plan(template: Camera, cameras: Sequence[Camera], code_count: int) -> Plan:
    """Return the template's inverse plan, with the curve table of each of `cameras`."""
    plans: dict[Any, Plan] = get_camera_cache(template)
    key = ("tone set", code_count)
    if key not in plans:
        members = [_get_default_plan(camera, "inverse", code_count) for camera in cameras]
        curve_luts = np.concatenate([member.curve_luts for member in members])
        plans[key] = members[0]._replace(curve_luts=curve_luts)
    return plans[key]


def _build_plan(camera: Camera, shot: Shot, direction: Direction, code_count: int) -> Plan:
    all_stages = get_stages_after_levels(camera)
    check_parameters(shot, *all_stages)
    stages = group_stages(all_stages, shot, direction)

    shading = shoulder = demosaic = fade_lut = hue_sectors = local_tone = None
    # Each of these lists has at most one stage.
    for stage in stages[Form.SPATIAL_GAIN]:
        shading = copy_to_array(stage.gains)
    for stage in stages[Form.SHOULDER]:
        shoulder = Shoulder(float(stage.steepness), stage.headroom, stage.peak)
    for stage in stages[Form.STENCIL]:
        demosaic = stage.method
    for stage in stages[Form.GAIN_FADE]:
        fade_lut = build_lut(stage.compute_fade, [stage], "fade", 0, _FADE_TOLERANCE)
    for stage in stages[Form.HUE_SECTORS]:
        hue_sectors = get_cached_array(partial(stage.compute_sectors, direction), stage, direction)
    if stages[Form.LOCAL_LIFT] and shot.local_tone is not None:
        local_tone = copy_to_array(shot.local_tone)
    curve_luts, curve_indices, get_slope_luts = fold_curves(
        stages[Form.CURVE], direction, code_count
    )

    plan = Plan(
        batch_shape=shot.batch_shape,
        shading=shading,
        gains=copy_to_array(shot.gains),
        shoulder=shoulder,
        saturation=_copy_optional(shot.saturation),
        demosaic=demosaic,
        fade_lut=fade_lut,
        matrix=_fold_matrices(stages[Form.MATRIX], direction),
        hue_sectors=hue_sectors,
        local_tone=local_tone,
        curve_luts=curve_luts,
        curve_indices=curve_indices,
        get_slope_luts=get_slope_luts,
    )
    batch_shapes = [
        array.shape[: array.ndim - event_ndim]
        for name, event_ndim in EVENT_NDIMS.items()
        if (array := getattr(plan, name)) is not None
    ]
    return plan._replace(batch_shape=broadcast_batch_shapes(plan.batch_shape, *batch_shapes))


def group_stages(
    all_stages: Sequence[Stage], shot: Shot, direction: Direction
) -> dict[Form, list[Any]]:
    """Return the stages of each form, without identities, if the kernels can apply them."""
    active_stages = [stage for stage in all_stages if not stage.is_identity(shot)]
    stages: dict[Form, list[Any]] = {form: [] for form in Form}
    forms = _get_forms(tuple(map(type, active_stages)), direction)
    for form, stage in zip(forms, active_stages, strict=True):
        stages[form].append(stage)
    return stages


@cache
def _get_forms(stage_types: tuple[type[Stage], ...], direction: Direction) -> list[Form]:
    """Return the form of each stage, if the kernels can apply them in this order."""
    forms: list[Form] = []
    for stage_type in stage_types:
        form, name = stage_type.get_form(direction), stage_type.__name__
        if form is Form.OPAQUE or (form is Form.GAIN_FADE and direction == "forward"):
            raise UnsupportedError(f"the {direction} of the stage {name} is opaque")
        is_repeated = form in forms and form not in _FOLDABLE_FORMS
        if is_repeated or (forms and form.value < forms[-1].value):
            previous_name = stage_types[len(forms) - 1].__name__
            raise UnsupportedError(f"the kernels cannot apply {name} after {previous_name}")
        forms.append(form)
    if Form.CHANNEL_GAIN not in forms:
        raise UnsupportedError("the camera has no WhiteBalance stage")
    return forms


def _fold_matrices(stages: Sequence[ColourMatrix], direction: Direction) -> FloatArray:
    if direction == "forward":
        factors = [stage.to_srgb() for stage in reversed(stages)]
    else:
        factors = [stage.to_camera() for stage in stages]
    if len(factors) == 1:
        return copy_to_array(factors[0])
    batch_shape = broadcast_batch_shapes(*[factor.shape[:-2] for factor in factors])
    matrices = [copy_to_array(expand_batch_dims(factor, 2, batch_shape)) for factor in factors]
    return reduce(np.matmul, matrices, np.eye(3, dtype=np.float32))
