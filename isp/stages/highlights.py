"""Highlights: an invertible substitute for clipping, and the light that clipping hides."""

import torch
from torch import Tensor

from isp.core.batching import broadcast_to_image
from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Form, Stage
from isp.stages.reconstruction import ClippingMaps, add_light, clamp_tensor

# A few float32 ULPs below 1, so that white inverts to saturation despite rounding.
SATURATION_OUTPUT = 1 - 2**-21

# The kernels compile the next two functions, so they must remain plain arithmetic. Triton cannot
# resolve Tensor in an unquoted annotation.


def apply_shoulder(
    x: "Tensor", saturation: "Tensor", ceiling: "Tensor", steepness: float
) -> Tensor:
    """Evaluate the nearly flat line that maps `saturation` to `ceiling`."""
    return ceiling - (saturation - x) / (saturation * steepness)


def invert_shoulder(
    x: "Tensor", saturation: "Tensor", ceiling: "Tensor", steepness: float
) -> Tensor:
    """Evaluate the inverse of `apply_shoulder`."""
    return saturation - (ceiling - x) * (saturation * steepness)


class Highlights(Stage):
    """Map each channel's saturation level to the same white, leaving lower values unchanged.

    After the gains, a saturated sensor reads for example (2, 1, 1.6), which is magenta. Clipping
    at 1 removes the cast, but is not invertible. This stage compresses the excess into the top one
    or two percent of the output range, which `inverse` undoes exactly. That would amplify a
    photograph's compression noise, so `rgb2raw` calls `reconstruct` instead, unless it is lossless.

    Args:
        steepness: The fraction of the sensor's range per unit of output on the shoulder. Higher
            values are closer to clipping, and amplify rounding errors in `inverse` in proportion.
        white: The fraction of saturation that a large white area reaches in its lowest channel.
            It is below 1 for a camera whose sRGB output clips well before its sensor saturates.

    Raises:
        ValueError: If `steepness` is below 1 or not finite, or `white` is outside [0, 1].
    """

    form = Form.SHOULDER
    receptive_radius = 0

    def __init__(self, steepness: float = 32.0, white: float = 1.0) -> None:
        super().__init__()
        if not 1 <= steepness < float("inf"):
            raise ValueError(f"steepness must be at least 1, got {steepness}")
        if not 0 <= white <= 1:
            raise ValueError(f"white must be from 0 to 1, got {white}")
        self.steepness = steepness
        self.white = white

    @property
    def headroom(self) -> float:
        """The amount by which the output at saturation exceeds white."""
        return (1 - self.white) / self.steepness

    @property
    def peak(self) -> float:
        """`white`, raised by a few ULPs so that a white area saturates despite rounding."""
        return self.white / SATURATION_OUTPUT

    def forward(self, x: Tensor, shot: Shot = NEUTRAL, saturation: Tensor | None = None) -> Tensor:
        """Compress the highlights.

        Args:
            x: (..., C, H, W) image after the gains.
            shot: The image's capture settings.
            saturation: The value of a saturated pixel in `x`; by default, the shot's gains.

        Returns:
            The image with `saturation` mapped to white.
        """
        saturation, ceiling = self._compute_endpoint(x, shot, saturation)
        return torch.minimum(x, apply_shoulder(x, saturation, ceiling, self.steepness))

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL, saturation: Tensor | None = None) -> Tensor:
        """Expand the highlights, so that white maps to `saturation`. See `forward`."""
        saturation, ceiling = self._compute_endpoint(x, shot, saturation)
        return torch.maximum(x, invert_shoulder(x, saturation, ceiling, self.steepness))

    def reconstruct(self, x: Tensor, shot: Shot, saturation: Tensor, maps: ClippingMaps) -> Tensor:
        """Add a smooth estimate of the lost light to the clipped regions. See `forward`.

        Args:
            x: (..., C, H, W) image after the gains.
            shot: The image's capture settings.
            saturation: The value of a saturated pixel in `x`.
            maps: The clipping of the sRGB image from which `x` came.
        """
        # Neutral light that saturates the channel with the highest gain.
        levels = self.peak * shot.gains.amax(-1, keepdim=True) / shot.gains
        peak = _scale_level(saturation, shot, x) * shot.broadcast_to_cfa(levels[..., None, None], x)
        weight, interior = (broadcast_to_image(m, 3, x) for m in (maps.weight, maps.interior))
        excess = shot.broadcast_to_cfa(maps.excess, x)
        result: Tensor = add_light(x, peak, weight, excess, interior, clamp_tensor)
        return result

    def _compute_endpoint(
        self, x: Tensor, shot: Shot, saturation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the input and the output at the upper end of the shoulder."""
        gains = shot.gains
        if saturation is None:
            saturation = shot.broadcast_to_cfa(gains[..., None, None], x)
        min_gain = broadcast_to_image(gains.amin(-1)[..., None, None, None], 3, x)
        # Saturation maps to white, or to the brightest grey that the minimum gain can produce.
        ceiling = _scale_level(min_gain, shot, x).clamp(max=SATURATION_OUTPUT) + self.headroom
        return _scale_level(saturation, shot, x), ceiling


def _scale_level(level: Tensor, shot: Shot, x: Tensor) -> Tensor:
    """Scale the level of a pixel at 1 to that of a pixel at the shot's `saturation`."""
    if shot.saturation is None:
        return level
    return level * broadcast_to_image(shot.saturation[..., None, None, None], 3, x)
