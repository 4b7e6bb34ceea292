"""Team sr_xxx: EDVR with a non-local module, and an ensemble of two reconstruction networks."""

import torch
from torch import Tensor, nn

from learned.architectures.aim2020.alignment import PyramidAlignment
from learned.architectures.aim2020.common import (
    CPU_RECIPE,
    GPU_RECIPE,
    AlignFuseNetwork,
    build_feature_extractor,
    build_subpixel_conv,
    compute_prime_factors,
)
from learned.architectures.aim2020.fusion import NonLocal, TemporalSpatialAttention
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.layers.basic import (
    ModuleFactory,
    build_conv,
    build_leaky_relu,
    repeat_block,
    zero_init,
)
from learned.layers.residual import build_attention_block, build_residual_block

HEAD_KERNEL_SIZES = (3, 5, 7, 9)
BLOCKS_PER_STACK = 4


class ResidualAggregation(nn.Module):
    """Sequential blocks whose residuals a 1x1 convolution merges (Liu et al., CVPR 2020)."""

    def __init__(self, channels: int, block_count: int, build_block: ModuleFactory) -> None:
        super().__init__()
        self.blocks = repeat_block(block_count, build_block)
        self.merge = build_conv(block_count * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = x
        residuals = []
        for block in self.blocks:
            output = block(features)
            residuals.append(output - features)
            features = output
        merged: Tensor = self.merge(torch.cat(residuals, 1))
        return x + merged


class WeightedSum(nn.Module):
    """A sum of parallel branches, with learned weights that are initially equal."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.weights = nn.Parameter(torch.full((len(branches),), 1 / len(branches)))

    def forward(self, x: Tensor) -> Tensor:
        terms: list[Tensor] = [
            weight * branch(x) for weight, branch in zip(self.weights, self.branches, strict=True)
        ]
        return sum(terms[1:], start=terms[0])


def _build_multiscale_upsampler(in_channels: int, hidden_channels: int, scale: int) -> nn.Module:
    """Return adaptively weighted multi-scale upsampling (Wang et al. 2019)."""
    *factors, head_factor = compute_prime_factors(scale)
    # The large kernels cover only the last one or two factors, which bounds their parameter count.
    if factors and head_factor * factors[-1] <= 4:
        head_factor *= factors.pop()
    layers = nn.Sequential()
    channels = in_channels
    for factor in factors:
        layers.extend([build_subpixel_conv(channels, hidden_channels, factor), build_leaky_relu()])
        channels = hidden_channels
    heads = [
        zero_init(build_conv(channels, 3 * head_factor**2, kernel_size))
        for kernel_size in HEAD_KERNEL_SIZES
    ]
    return layers.extend([WeightedSum(*heads), nn.PixelShuffle(head_factor)])


class SrXxx(AlignFuseNetwork):
    """Each reconstruction network has `stacks * BLOCKS_PER_STACK` blocks."""

    def __init__(
        self,
        channels: int,
        scale: int,
        window: int,
        burst: int = 5,
        width: int = 128,
        tail: int = 64,
        front: int = 5,
        stacks: int = 10,
        groups: int = 8,
        levels: int = 3,
    ) -> None:
        def build_stack() -> nn.Module:
            return ResidualAggregation(width, BLOCKS_PER_STACK, lambda: build_residual_block(width))

        upsampling = _build_multiscale_upsampler(width, tail, scale)
        attention_block_count = BLOCKS_PER_STACK * stacks
        super().__init__(
            features=build_feature_extractor(channels, width, front),
            alignment=PyramidAlignment(width, groups, levels),
            fusion=nn.Sequential(NonLocal(width), TemporalSpatialAttention(width, burst)),
            reconstruction=WeightedSum(
                repeat_block(stacks, build_stack),
                repeat_block(attention_block_count, lambda: build_attention_block(width, window)),
            ),
            upsampling=upsampling,
        )


ENTRY = Architecture(
    "EDVR with non-local attention, two reconstructions and multi-scale upsampling.",
    SrXxx,
    small=ModelVariant(
        CPU_RECIPE, {"width": 16, "tail": 8, "front": 1, "stacks": 1, "groups": 1, "levels": 2}
    ),
    published=ModelVariant(GPU_RECIPE),
    source="sr_xxx, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
