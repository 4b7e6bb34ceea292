"""Gamma encoding."""

from typing import ClassVar

import torch
from torch import Tensor

from isp.core.batching import broadcast_to_image, validate_tensor
from isp.stages.base import Curve
from isp.utils.types import Shape, TensorLike

SRGB_KNEE = 0.0031308
SRGB_TOE_SLOPE = 12.92
POWER_KNEE = 1e-8


class Gamma(Curve):
    """Encode linear light with the sRGB curve of IEC 61966-2-1, or with `x ** (1 / power)`.

    Both curves extend beyond [0, 1]. The power curve is odd-symmetric, and is linear within 1e-8
    of 0, where its slope would otherwise be infinite.

    Args:
        power: (...) exponent, such as 2.2; None for the sRGB curve.

    Raises:
        ValueError: If `power` is not positive and finite.

    >>> round(Gamma().inverse(torch.tensor(128 / 255)).item(), 5)
    0.21586
    """

    shapes: ClassVar[dict[str, Shape]] = {"power": ()}
    power: Tensor | None

    def __init__(self, power: TensorLike | None = None) -> None:
        super().__init__()
        if power is None:
            self.register_parameter("power", None)
        else:
            self.register_tensor("power", validate_tensor("power", power, (), positive=True))

    # Each power's input is clamped, or the unselected branch of `where` would give NaN gradients.
    # The sRGB formulas are written relative to 1, so that white is exact.

    def encode(self, x: Tensor) -> Tensor:
        if self.power is not None:
            return _apply_signed_power(x, 1 / _broadcast_power(self.power, x), POWER_KNEE)
        power_segment = 1 + 1.055 * (x.clamp(min=SRGB_KNEE) ** (1 / 2.4) - 1)
        return torch.where(x > SRGB_KNEE, power_segment, x * SRGB_TOE_SLOPE)

    def decode(self, x: Tensor) -> Tensor:
        if self.power is not None:
            power = _broadcast_power(self.power, x)
            return _apply_signed_power(x, power, POWER_KNEE ** (1 / power))
        knee = SRGB_KNEE * SRGB_TOE_SLOPE
        power_segment = (1 + (x.clamp(min=knee) - 1) / 1.055) ** 2.4
        return torch.where(x > knee, power_segment, x / SRGB_TOE_SLOPE)


def _broadcast_power(power: Tensor, x: Tensor) -> Tensor:
    if power.ndim == 0:
        return power.to(x)
    return broadcast_to_image(power[..., None, None, None], 3, x)


def _apply_signed_power(x: Tensor, exponent: Tensor, knee: Tensor | float) -> Tensor:
    return x * x.abs().clamp(min=knee) ** (exponent - 1)
