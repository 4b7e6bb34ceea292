"""Local tone mapping."""

from torch import Tensor

from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Form, Stage
from isp.utils.torch_compat import can_inspect


# Triton compiles this too, and cannot resolve Tensor in an unquoted annotation.
def compute_lift(x: "Tensor", clipped: "Tensor", gain: "Tensor | float", one: float = 1) -> Tensor:
    """Multiply shadows by `gain`, with 1 as a fixed point. `1 / gain` gives the inverse.

    `clipped` is `x` clipped to [0, 1]. The kernels compile this function, so it must remain plain
    arithmetic; they pass a float32 `one` to avoid promotion to float64.
    """
    return x * gain / (clipped * gain + (one - clipped))


def lift_shadows(x: Tensor, gain: Tensor | float) -> Tensor:
    """Apply `compute_lift` to a tensor."""
    return compute_lift(x, x.clamp(0, 1), gain)


class LocalTone(Stage):
    """Brighten or darken image regions by `g x / (1 + (g - 1) x)`, equally for R, G and B.

    The shadow gain g is the shot's `local_tone` grid, interpolated bilinearly. Without a grid the
    stage is the identity. White is a fixed point, whereas a plain gain would map it to grey or
    beyond the sensor's range. The stage has no parameters.
    """

    form = Form.LOCAL_LIFT
    receptive_radius = 0

    def is_identity(self, shot: Shot) -> bool:
        gains = shot.local_tone
        if gains is None:
            return True
        return can_inspect(gains) and not gains.requires_grad and bool((gains == 1).all())

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x if self.is_identity(shot) else lift_shadows(x, _interpolate_gain(x, shot))

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x if self.is_identity(shot) else lift_shadows(x, 1 / _interpolate_gain(x, shot))


def _interpolate_gain(x: Tensor, shot: Shot) -> Tensor:
    assert shot.local_tone is not None
    return shot.interpolate_grid(shot.local_tone.unsqueeze(-3), x)
