"""RISPNet, by CASIA LCVG. The report lists its block's components; their order is assumed."""

from collections.abc import Sequence

from torch import Tensor, nn

from learned.architectures.aim2022.base import CPU_RECIPE, Method, NetworkInput, normalise_srgb
from learned.architectures.residual.nafnet import NafNet
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant, Recipe
from learned.layers.attention import SpatialAttention
from learned.layers.convolution import NafBlock


class ThirdOrderBlock(NafBlock):
    """A NAF block that multiplies three factors: features, channel and spatial attention."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__(channels, window)
        self.mix = nn.Sequential(SpatialAttention(), self.mix)


class RispNet(Method):
    """A `NafNet` of `ThirdOrderBlock`s at half resolution, with the same options."""

    stride = 2

    def __init__(
        self,
        window: int,
        width: int = 128,
        encoders: Sequence[int] = (2, 2, 4, 8, 12),
        decoders: Sequence[int] = (2, 2, 2, 2),
    ) -> None:
        super().__init__()
        nafnet = NafNet(12, 4, window // 2, width, encoders, decoders, block=ThirdOrderBlock)
        self.body = nn.Sequential(nn.PixelUnshuffle(2), nafnet)

    def forward(self, srgb: NetworkInput) -> Tensor:
        planes: Tensor = self.body(normalise_srgb(srgb.pixels))
        return planes


ENTRY = Architecture(
    "Third-order attention in an encoder-decoder; runs as a self-ensemble.",
    RispNet,
    small=ModelVariant(
        CPU_RECIPE._replace(optimiser="adamw", weight_decay=1e-4, crop=96),
        {"width": 16, "encoders": (1, 1, 1, 2), "decoders": (1, 1, 1)},
    ),
    published=ModelVariant(
        Recipe("l1", 3e-4, crop=504, frames=32, optimiser="adamw", weight_decay=1e-4)
    ),
    parameters=464e6,
    source="CASIA LCVG, AIM 2022",
    follows=FOLLOWS_DESCRIPTION,
    ensemble=True,
)
