"""Running a sequence of stages in torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from isp.core import batching
from isp.core.shot import Shot
from isp.stages import Gain, Highlights, Stage
from isp.stages.base import Form
from isp.stages.reconstruction import ClippingMaps
from isp.utils.types import Direction, Shape
from isp.utils.validation import check_choice

DIRECTIONS = ("forward", "inverse")


def run_stages(
    stages: Sequence[Stage], x: Tensor, shot: Shot, direction: Direction, first: int = 0
) -> Tensor:
    """Apply `stages[first:]` to `x`: in order for "forward", and in reverse order for "inverse".

    The stages before `first` only contribute their gains to the saturation level.

    Raises:
        ValueError: If `direction` is neither "forward" nor "inverse".
    """
    check_choice("direction", direction, DIRECTIONS)
    x = prepare_input(stages, x, shot)
    indices = range(first, len(stages))
    for index in indices if direction == "forward" else reversed(indices):
        x = run_stage(stages, index, x, shot, direction)
    return x


def run_stage(
    stages: Sequence[Stage],
    index: int,
    x: Tensor,
    shot: Shot,
    direction: Direction,
    clipping: ClippingMaps | None = None,
) -> Tensor:
    """Apply `stages[index]`. `Highlights` gets the product of the earlier gains as `saturation`.

    With `clipping`, it reconstructs instead of inverting.
    """
    stage = stages[index]
    apply_stage = stage if direction == "forward" else stage.inverse
    if not isinstance(stage, Highlights):
        return apply_stage(x, shot)
    saturation = x.new_ones(())
    for earlier_stage in stages[:index]:
        if isinstance(earlier_stage, Gain):
            saturation = saturation * earlier_stage.compute_gain(x, shot)
    if clipping is not None:
        return stage.reconstruct(x, shot, saturation, clipping)
    return apply_stage(x, shot, saturation)  # type: ignore[call-arg]


def can_reconstruct(stage: Stage) -> bool:
    """Return whether `stage` is a `Highlights` that does not override `inverse`."""
    return stage.get_form("inverse") is Form.SHOULDER


def get_batch_shape(stages: Sequence[Stage], shot: Shot, image_batch_shape: Shape) -> Shape:
    """Return the broadcast batch shape of the images, the shot and the stages."""
    stage_batch_shapes = [stage.batch_shape for stage in stages]
    return batching.broadcast_batch_shapes(image_batch_shape, shot.batch_shape, *stage_batch_shapes)


def prepare_input(stages: Sequence[Stage], x: Tensor, shot: Shot) -> Tensor:
    """Convert `x` to at least float32, and expand it to the batch shape of the shot and stages."""
    if x.ndim < 3:
        raise ValueError(f"a camera requires shape (..., C, H, W), got {tuple(x.shape)}")
    dtype = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.float32
    return batching.expand_batch_dims(x.to(dtype), 3, get_batch_shape(stages, shot, x.shape[:-3]))
