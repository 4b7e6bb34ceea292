"""CET_CVLab: single-frame upscaling by wide activation (Yu et al. 2018) and channel attention."""

from torch import Tensor, nn

from learned.architectures.aim2020.base import Clip, ClipNetwork, add_residual
from learned.architectures.aim2020.common import CPU_RECIPE, GPU_RECIPE, build_upsampler
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.layers.attention import ChannelAttention
from learned.layers.basic import build_conv
from learned.layers.residual import build_residual_block, build_residual_group

EXPANSION = 4


class Cet(ClipNetwork):
    """A stem, `blocks` wide residual blocks, and progressive upsampling with `tail` channels."""

    def __init__(
        self,
        channels: int,
        scale: int,
        window: int,
        width: int = 32,
        tail: int = 32,
        blocks: int = 16,
    ) -> None:
        super().__init__()

        def build_block() -> nn.Module:
            return build_residual_block(width, ChannelAttention(width, window), expansion=EXPANSION)

        self.body = nn.Sequential(
            build_conv(channels, width),
            build_residual_group(width, blocks, build_block),
            build_upsampler(width, tail, scale),
        )

    def forward(self, clip: Clip) -> Tensor:
        return add_residual(clip.compute_base_frame(), self.body(clip.inputs))


ENTRY = Architecture(
    "Wide activation and channel attention, from one frame.",
    Cet,
    small=ModelVariant(CPU_RECIPE, {"width": 16, "tail": 16, "blocks": 4}),
    published=ModelVariant(GPU_RECIPE),
    source="CET_CVLab, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
