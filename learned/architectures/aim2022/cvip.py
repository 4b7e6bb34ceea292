"""CVIP: densely connected channel and spatial attention, applied recurrently."""

import torch
from torch import Tensor, nn

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    OUTPUT_BIAS,
    Method,
    NetworkInput,
    normalise_srgb,
    sample_bayer_planes,
)
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant, Recipe
from learned.layers.attention import DualAttention
from learned.layers.basic import Residual, build_conv, repeat_block, zero_init
from learned.layers.residual import DenseBlock


class Cvip(Method):
    """A recurrent cell that runs `passes` times on the stem's features and its previous output."""

    def __init__(
        self, window: int, width: int = 96, groups: int = 3, blocks: int = 4, passes: int = 2
    ) -> None:
        super().__init__()

        def build_group() -> nn.Module:
            layers = [
                nn.Sequential(build_conv(count * width, width, 1), DualAttention(width, window))
                for count in range(1, blocks + 1)
            ]
            return Residual(DenseBlock(layers, build_conv((blocks + 1) * width, width, 1)))

        self.stem = build_conv(3, width)
        self.head = zero_init(build_conv(width, 3), OUTPUT_BIAS)
        self.cell = nn.Sequential(
            build_conv(2 * width, width, 1), repeat_block(groups, build_group)
        )
        self.passes = passes

    def forward(self, srgb: NetworkInput) -> Tensor:
        features = self.stem(normalise_srgb(srgb.pixels))
        state = features
        for _ in range(self.passes):
            state = self.cell(torch.cat([features, state], 1))
        return sample_bayer_planes(self.head(state))


ENTRY = Architecture(
    "Recurrent dense channel and spatial attention.",
    Cvip,
    small=ModelVariant(
        CPU_RECIPE._replace(loss="l1 + 0.1*ssim", crop=48, frames=4),
        {"width": 16, "groups": 1, "blocks": 2},
    ),
    published=ModelVariant(Recipe("l1 + 0.1*ssim", 1e-4, crop=504)),
    parameters=2.8e6,
    source="CVIP, AIM 2022",
    follows=FOLLOWS_DESCRIPTION,
)
