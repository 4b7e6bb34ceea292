"""The colour look: changes of hue and saturation that a matrix cannot express."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from isp.core.batching import broadcast_to_image, validate_tensor
from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Form, Stage
from isp.stages.local_tone import lift_shadows
from isp.utils.torch_compat import can_inspect
from isp.utils.types import Direction, Shape, TensorLike

HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")
LOOK_LIFT_GAIN = 8.0  # Approximates the tone curve, after which cameras adjust colour.
MAX_HUE_SHIFT = math.radians(29)  # Below half the angle between two hues, so that none can cross.


class ColourLook(Stage):
    """Adjust the hue, saturation and lightness of six hues, on RGB (..., 3, H, W).

    After a shadow lift, each colour is decomposed into a grey and non-negative amounts of its two
    adjacent hues. Displacing those hues displaces every colour between them, and leaves greys
    unchanged. The hues keep their order, so the inverse has the same form (after Andersen and
    Hardeberg 2005).

    Args:
        changes: (..., 6, 3) adjustments in the sRGB-to-RAW direction. The rows are red, yellow,
            green, cyan, blue and magenta. The columns are the hue shift towards the next hue in
            radians, which saturates at about 0.5; the natural log of the saturation factor; and
            the lightness added per unit of saturation. Zeros give the identity.

    Raises:
        ValueError: If `changes` has the wrong shape or is not finite.
    """

    form = Form.HUE_SECTORS
    shapes: ClassVar[dict[str, Shape]] = {"changes": (len(HUES), 3)}
    receptive_radius = 0
    changes: Tensor

    def __init__(self, changes: TensorLike = ((0.0, 0.0, 0.0),) * 6) -> None:
        super().__init__()
        self.register_tensor("changes", validate_tensor("changes", changes, self.shapes["changes"]))

    def is_identity(self, shot: Shot) -> bool:
        changes = self.changes
        return can_inspect(changes) and not changes.requires_grad and not changes.any()

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x if self.is_identity(shot) else self._apply_sectors(x, "forward")

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x if self.is_identity(shot) else self._apply_sectors(x, "inverse")

    def compute_sectors(self, direction: Direction) -> Tensor:
        """Compute the coefficients of the piecewise-linear map in `direction`.

        Returns:
            (..., 6, 7): for each hue, the coefficients of two linear ramps in (R - G, B - G), and
            then its RGB displacement. The amount of a hue in a colour is the smaller ramp, clamped
            to at least 0.
        """
        hue_shift, log_saturation, lightness = self.changes.unbind(-1)
        hue_indices = torch.arange(len(HUES), device=hue_shift.device).to(hue_shift)
        angles = hue_indices * (2 * math.pi / len(HUES))
        shifted = _convert_hues_to_rgb(angles + MAX_HUE_SHIFT * (hue_shift / MAX_HUE_SHIFT).tanh())
        adjusted = shifted * log_saturation.exp()[..., None] + lightness[..., None]
        nominal = _convert_hues_to_rgb(angles).expand_as(adjusted)
        source, target = (adjusted, nominal) if direction == "forward" else (nominal, adjusted)
        chroma = source[..., ::2] - source[..., 1:2]
        normals = torch.stack([chroma[..., 1], -chroma[..., 0]], -1)
        # Each ramp is 0 at one adjacent hue, and 1 at its own.
        ramps = [normals.roll(shift, -2) for shift in (1, -1)]
        ramps = [ramp / (ramp * chroma).sum(-1, keepdim=True) for ramp in ramps]
        return torch.cat([*ramps, target - source], -1)

    def _apply_sectors(self, x: Tensor, direction: Direction) -> Tensor:
        if x.ndim < 3 or x.shape[-3] != 3:
            raise ValueError(f"ColourLook requires shape (..., 3, H, W), got {tuple(x.shape)}")
        lifted = lift_shadows(x, LOOK_LIFT_GAIN)
        red_chroma, blue_chroma = (lifted[..., ::2, :, :] - lifted[..., 1:2, :, :]).split(1, -3)
        sectors = broadcast_to_image(self.compute_sectors(direction), 2, x)[..., None, None]
        for sector in sectors.unbind(-4):
            red_1, blue_1, red_2, blue_2, displacement = sector.split([1, 1, 1, 1, 3], -3)
            amount = torch.minimum(
                red_1 * red_chroma + blue_1 * blue_chroma, red_2 * red_chroma + blue_2 * blue_chroma
            ).clamp(min=0)
            lifted = torch.addcmul(lifted, amount, displacement)
        return lift_shadows(lifted, 1 / LOOK_LIFT_GAIN)


def _convert_hues_to_rgb(angles: Tensor) -> Tensor:
    """Return the zero-mean RGB colour (..., 3) at each hue angle."""
    return torch.stack([(angles - 2 * math.pi / 3 * channel).cos() for channel in range(3)], -1)
