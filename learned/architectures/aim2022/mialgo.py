"""MiAlgo: a wavelet U-Net of residual groups, trained on full frames."""

from collections.abc import Sequence

from torch import Tensor, nn

from learned.architectures.aim2022.base import Method, NetworkInput, normalise_srgb
from learned.config import FOLLOWS_CODE, WHOLE_FRAMES, Architecture, ModelVariant, Recipe
from learned.layers.attention import ChannelAttention, SpatialAttention
from learned.layers.basic import build_conv, build_conv_stack
from learned.layers.residual import build_attention_block, build_residual_group
from learned.layers.wavelets import build_wavelet_unet


class MiAlgo(Method):
    """Its head, the "enhanced block", multiplies channel-attended planes by a shading mask."""

    stride = 2

    def __init__(self, window: int, widths: Sequence[int] = (32, 64, 128), blocks: int = 4) -> None:
        super().__init__()

        def build_group(channels: int, level: int) -> nn.Module:
            level_window = window >> (level + 1)
            return build_residual_group(
                channels,
                blocks,
                lambda: build_attention_block(channels, level_window, SpatialAttention()),
            )

        unet = build_wavelet_unet(widths, build_group)
        width = widths[0]
        self.body = nn.Sequential(build_conv(3, width, stride=2), unet)
        self.planes = nn.Sequential(build_conv(width, 4), ChannelAttention(4, window // 2))
        self.shading = build_conv_stack(width, width, end=[build_conv(width, 1), nn.Sigmoid()])

    def forward(self, srgb: NetworkInput) -> Tensor:
        features = self.body(normalise_srgb(srgb.pixels))
        planes: Tensor = self.planes(features) * self.shading(features)
        return planes


RECIPE = Recipe("l1 + 0.1*ssim", 1e-4, crop=WHOLE_FRAMES, frames=1)
ENTRY = Architecture(
    "Residual groups in a wavelet U-Net, with an enhanced block; trains on whole frames.",
    MiAlgo,
    small=ModelVariant(RECIPE._replace(learning_rate=4e-3), {"widths": (8, 16, 32), "blocks": 1}),
    published=ModelVariant(RECIPE),
    parameters=4.537e6,
    source="MiAlgo, AIM 2022",
    follows=FOLLOWS_CODE,
)
