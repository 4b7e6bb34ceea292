"""PixelJump: a global colour map and two local networks, fused by predicted weights."""

import torch
from torch import Tensor, nn

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    Method,
    NetworkInput,
    normalise_srgb,
    sample_bayer_planes,
)
from learned.architectures.aim2022.dictionaries import MixingWeightEncoder
from learned.architectures.residual.unet import UNet
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant, Recipe
from learned.layers.basic import build_conv, repeat_block, zero_init
from learned.layers.colour_map import GlobalColourMap
from learned.layers.residual import build_residual_block


class PixelJump(Method):
    """`width` applies to all three branches, `levels` to the U-Net, and `blocks` to the ResNet."""

    def __init__(self, window: int, width: int = 56, levels: int = 4, blocks: int = 16) -> None:
        super().__init__()
        self.colours = GlobalColourMap(3, width)
        self.unet = UNet(3, 3, window, width, levels)
        body = repeat_block(blocks, lambda: build_residual_block(width))
        self.resnet = nn.Sequential(build_conv(3, width), body, zero_init(build_conv(width, 3)))
        self.weights = MixingWeightEncoder(max(width // 2, 1), 3)

    def forward(self, srgb: NetworkInput) -> Tensor:
        mapped = self.colours(srgb.pixels, srgb.overview)
        x = normalise_srgb(srgb.pixels)
        branch_planes = [
            sample_bayer_planes(linear)
            for linear in (mapped, mapped + self.unet(x), mapped + self.resnet(x))
        ]
        branch_weights = self.weights(srgb.overview)[..., None, None, None]
        return torch.sum(torch.stack(branch_planes, 1) * branch_weights, 1)


ENTRY = Architecture(
    "A global colour map, a U-Net and a ResNet, fused by predicted weights.",
    PixelJump,
    small=ModelVariant(
        CPU_RECIPE._replace(learning_rate=4e-3), {"width": 8, "levels": 3, "blocks": 2}
    ),
    published=ModelVariant(Recipe("l1", 1e-4, crop=504, frames=2)),
    parameters=6.64e6,
    source="PixelJump, AIM 2022",
    follows=FOLLOWS_DESCRIPTION,
)
