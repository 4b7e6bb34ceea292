"""Team-WVU: deformable kernels for both alignment and spatial attention."""

import torch
from torch import Tensor, nn

from learned.architectures.aim2020.alignment import KernelAlignment
from learned.architectures.aim2020.common import (
    CPU_RECIPE,
    GPU_RECIPE,
    AlignFuseNetwork,
    build_feature_extractor,
    build_upsampler,
)
from learned.architectures.aim2020.deformable import DeformableKernel
from learned.architectures.aim2020.fusion import ConvFusion
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.layers.basic import repeat_block
from learned.layers.residual import build_residual_block


class KernelAttention(nn.Module):
    """Spatial attention whose gate is a deformable kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = DeformableKernel(channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return 2 * x * torch.sigmoid(self.gate(x))


class Wvu(AlignFuseNetwork):
    """It aligns with `kernels` deformable kernels, and attends before each upsampling step."""

    def __init__(
        self,
        channels: int,
        scale: int,
        burst: int = 7,
        width: int = 128,
        tail: int = 128,
        front: int = 5,
        blocks: int = 85,
        groups: int = 8,
        kernels: int = 4,
    ) -> None:
        super().__init__(
            features=build_feature_extractor(channels, width, front),
            alignment=KernelAlignment(width, groups, kernels),
            fusion=ConvFusion(width, burst),
            reconstruction=repeat_block(blocks, lambda: build_residual_block(width)),
            upsampling=build_upsampler(width, tail, scale, KernelAttention),
        )


ENTRY = Architecture(
    "Deformable kernel alignment, and deformable kernel attention before each x2.",
    Wvu,
    small=ModelVariant(
        CPU_RECIPE, {"width": 16, "tail": 16, "front": 1, "blocks": 4, "groups": 1, "kernels": 2}
    ),
    published=ModelVariant(GPU_RECIPE),
    parameters=29.51e6,
    source="Team-WVU, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
