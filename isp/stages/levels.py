"""Black and white level."""

from typing import ClassVar

from torch import Tensor

from isp.core.batching import validate_per_channel
from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Stage
from isp.utils.torch_compat import can_inspect
from isp.utils.types import Shape, TensorLike


class Levels(Stage):
    """Normalise sensor counts to black 0 and white 1: `(x - black) / (white - black)`.

    Values outside [0, 1] are not clipped.

    Args:
        black: Black level in counts. A scalar, or (..., 4) for the sites R, Gr, Gb and B.
        white: Saturation level in counts. A scalar, or (..., 4).

    Raises:
        ValueError: If a level has the wrong shape or is not finite, or `white <= black`.
    """

    shapes: ClassVar[dict[str, Shape]] = {"black": (4,), "white": (4,)}
    receptive_radius = 0
    black: Tensor
    white: Tensor

    def __init__(self, black: TensorLike = 512, white: TensorLike = 16383) -> None:
        super().__init__()
        self.register_tensor("black", validate_per_channel("black", black, 4))
        self.register_tensor("white", validate_per_channel("white", white, 4))
        if can_inspect(self.black) and not (self.white > self.black).all():
            raise ValueError(
                f"the white level must be above the black level: {self.format_settings()}"
            )

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        black, white = self._broadcast_levels(x, shot)
        return (x - black) / (white - black)

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        black, white = self._broadcast_levels(x, shot)
        return x * (white - black) + black

    def _broadcast_levels(self, x: Tensor, shot: Shot) -> tuple[Tensor, Tensor]:
        black = shot.broadcast_to_cfa(self.black[..., None, None], x)
        white = shot.broadcast_to_cfa(self.white[..., None, None], x)
        return black, white
