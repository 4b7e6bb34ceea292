"""Lens shading."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from isp.core import cfa
from isp.core.batching import ANY_LENGTH, validate_per_channel, validate_tensor
from isp.core.shot import Shot
from isp.stages.base import Form, Gain
from isp.utils.types import Shape, TensorLike

MAX_GRID_SIZE = 257  # `make_stackable` does not upsample beyond this many nodes per axis.


class LensShading(Gain):
    """Correct vignetting by a spatially varying gain that is fixed to the sensor.

    The gain is interpolated bilinearly from a grid whose corner nodes lie on the corners of the
    full frame, as in a DNG GainMap. The shot gives the image's position in that frame.

    Args:
        gains: (..., C, h, w) grid. C is 1, 3 (R, G, B) or 4 (R, Gr, Gb, B).

    Raises:
        ValueError: If `gains` has the wrong shape, or is not positive and finite.
    """

    form = Form.SPATIAL_GAIN
    shapes: ClassVar[dict[str, Shape]] = {"gains": (4, ANY_LENGTH, ANY_LENGTH)}
    gains: Tensor

    def __init__(self, gains: TensorLike = (((1.0,),),)) -> None:
        super().__init__()
        gains = validate_tensor("gains", gains, (ANY_LENGTH, ANY_LENGTH, ANY_LENGTH), positive=True)
        if gains.shape[-3] not in (1, 3, 4):
            raise ValueError(f"gains must have 1, 3 or 4 channels, got {tuple(gains.shape)}")
        self.register_tensor("gains", gains if gains.shape[-3] == 4 else cfa.as_sites(gains))

    @classmethod
    def radial(cls, corner_gain: TensorLike, aspect: float = 4 / 3, nodes: int = 17) -> Self:
        """Create the correction of cos^4 fall-off, with a gain of 1 at the centre.

        Args:
            corner_gain: The gain at the corners. A scalar, or (..., 3) for R, G and B.
            aspect: The frame's width divided by its height.
            nodes: The number of grid nodes along each axis.

        Returns:
            A stage with `gains` of shape (..., 4, nodes, nodes).
        """
        corner_gain = validate_per_channel("corner_gain", corner_gain, 3)
        tangent_squared = corner_gain[..., None, None].sqrt() - 1
        ramp = torch.linspace(-1, 1, nodes)
        radius_squared = (ramp[:, None] ** 2 + (aspect * ramp) ** 2) / (1 + aspect**2)
        return cls((1 + tangent_squared * radius_squared) ** 2)

    @classmethod
    def make_stackable(cls, stages: Sequence[Self]) -> Sequence[Self]:
        grid_sizes = {stage.gains.shape[-2:] for stage in stages}
        # A grid that contains the nodes of every input grid interpolates to the same values.
        common_size = []
        for node_counts in zip(*grid_sizes, strict=True):
            interval_counts = [max(count - 1, 1) for count in node_counts]
            common_size.append(math.lcm(*interval_counts) + 1)
        if len(grid_sizes) == 1 or max(common_size) > MAX_GRID_SIZE:
            return stages

        def upsample_grid(gains: Tensor, _: int) -> Tensor:
            grids = gains.reshape(-1, *gains.shape[-3:])
            grids = interpolate(grids, common_size, mode="bilinear", align_corners=True)
            return grids.reshape(*gains.shape[:-2], *common_size)

        return [stage.map(upsample_grid) for stage in stages]

    def compute_gain(self, x: Tensor, shot: Shot) -> Tensor:
        return shot.broadcast_to_cfa(shot.interpolate_grid(self.gains, x), x)
