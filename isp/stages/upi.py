"""The stages of Brooks et al., "Unprocessing Images for Learned Raw Denoising" (UPI, CVPR 2019).

They follow the published code, whose forward pass is not the inverse of its reverse pass: it
applies neither the tone curve nor the exposure, and does not undo the highlight fade.
"""

import torch
from torch import Tensor

from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Curve, Form, Stage
from isp.stages.white_balance import WhiteBalance


class UpiGains(WhiteBalance):
    """UPI's white balance and exposure.

    `inverse` divides by both of the shot's gains. `forward` multiplies by the white balance only,
    and clips to [0, 1].
    """

    receptive_radius = 0

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return (x * self.compute_gain(x, shot.with_values(exposure=None))).clamp(0, 1)


class UpiHighlights(Stage):
    """UPI's highlight preservation, on RGB (..., 3, H, W).

    `inverse` progressively cancels the division by each gain above 1, as a pixel's mean over its
    channels goes from 0.9 to 1. `forward` is the identity.
    """

    form = Form.GAIN_FADE
    receptive_radius = 0

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return x

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        excess = (shot.broadcast_to_cfa(shot.gains[..., None, None], x) - 1).clamp(min=0)
        return x * (1 + self.compute_fade(x.mean(-3, keepdim=True)) * excess)

    def compute_fade(self, brightness: Tensor) -> Tensor:
        """Return the fraction of the gains to cancel, for each pixel's mean over its channels."""
        return ((brightness - 0.9).clamp(min=0) / 0.1) ** 2


class UpiGamma(Curve):
    """UPI's gamma: `encode` is `x ** (1 / 2.2)`, and `decode` is `x ** 2.2`.

    Both clamp their input to at least 1e-8, and `encode` also clamps it to at most 1.
    """

    def encode(self, x: Tensor) -> Tensor:
        return x.clamp(1e-8, 1) ** (1 / 2.2)

    def decode(self, x: Tensor) -> Tensor:
        return x.clamp(min=1e-8) ** 2.2


class UpiTone(Curve):
    """UPI's tone curve, on gamma-encoded values.

    `decode` clamps to [0, 1] and inverts the smoothstep `3x^2 - 2x^3`. `encode` is the identity.
    """

    def encode(self, x: Tensor) -> Tensor:
        return x

    def decode(self, x: Tensor) -> Tensor:
        # The slope is infinite at 0 and 1, so the gradient is detached there.
        sine = (1 - 2 * x).clamp(-1, 1)
        sine = torch.where(sine.abs() < 1, sine, sine.detach())
        return 0.5 - torch.sin(torch.asin(sine) / 3)
