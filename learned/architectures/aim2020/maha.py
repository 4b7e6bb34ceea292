"""MAHA, by ZZX: multi-scale aggregated upsampling based on high-frequency attention."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from learned.architectures.aim2020.alignment import PyramidAlignment
from learned.architectures.aim2020.base import Clip
from learned.architectures.aim2020.common import (
    CPU_RECIPE,
    GPU_RECIPE,
    AlignFuseNetwork,
    build_feature_extractor,
    build_upsampler,
    compute_prime_factors,
)
from learned.architectures.aim2020.fusion import NonLocal, ProgressiveFusion
from learned.architectures.aim2020.sr_xxx import ResidualAggregation
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.flow.ops import compute_spatial_gradients
from learned.layers.basic import build_conv, build_conv_stack
from learned.layers.residual import build_attention_block, build_residual_group

GRADIENT_GAIN = 8


class TwoScaleUpsampler(nn.Module):
    """The sum of a progressive upsampler and a bilinearly resized single-step upsampler."""

    def __init__(self, in_channels: int, hidden_channels: int, scale: int) -> None:
        super().__init__()
        smallest_factor = compute_prime_factors(scale)[0]
        self.fine = build_upsampler(in_channels, hidden_channels, scale)
        self.coarse = build_upsampler(in_channels, hidden_channels, smallest_factor)

    def forward(self, x: Tensor) -> Tensor:
        fine: Tensor = self.fine(x)
        return fine + interpolate(self.coarse(x), fine.shape[-2:], mode="bilinear")


class Maha(AlignFuseNetwork):
    """It aggregates `stacks` groups of `blocks` blocks, gated by the reference's gradients."""

    def __init__(
        self,
        channels: int,
        scale: int,
        window: int,
        burst: int = 7,
        width: int = 128,
        tail: int = 64,
        front: int = 5,
        stacks: int = 7,
        blocks: int = 10,
        groups: int = 8,
        levels: int = 3,
        rounds: int = 3,
    ) -> None:
        def build_group() -> nn.Module:
            return build_residual_group(width, blocks, lambda: build_attention_block(width, window))

        super().__init__(
            features=build_feature_extractor(channels, width, front),
            alignment=PyramidAlignment(width, groups, levels),
            fusion=nn.Sequential(NonLocal(width), ProgressiveFusion(width, burst, rounds)),
            reconstruction=ResidualAggregation(width, stacks, build_group),
            upsampling=TwoScaleUpsampler(width, tail, scale),
        )
        self.edges = build_conv_stack(3, width, end=[build_conv(width, 1), nn.Sigmoid()])

    def reconstruct_features(self, fused: Tensor, clip: Clip) -> Tensor:
        reference = clip.frames[:, clip.reference_index, :3]
        abs_dx, abs_dy = compute_spatial_gradients(reference).abs().chunk(2, 1)
        gate: Tensor = self.edges(GRADIENT_GAIN * torch.add(abs_dx, abs_dy))
        return 2 * gate * super().reconstruct_features(fused, clip)


LOSS = "l1 then 0.15*l1 + 0.85*ssim"
ENTRY = Architecture(
    "Pyramid deformable alignment, non-local and progressive fusion, and attention to gradients.",
    Maha,
    small=ModelVariant(
        CPU_RECIPE._replace(loss=LOSS),
        {
            "burst": 5,
            "width": 16,
            "tail": 16,
            "front": 1,
            "stacks": 2,
            "blocks": 2,
            "groups": 1,
            "levels": 2,
            "rounds": 1,
        },
    ),
    published=ModelVariant(GPU_RECIPE._replace(loss=LOSS)),
    parameters=31.14e6,
    source="ZZX, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
