"""The Receptive Field Dense U-Net, by HiImage."""

from torch import Tensor, nn

from learned.architectures.aim2022.base import CPU_RECIPE, Method, NetworkInput, normalise_srgb
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant, Recipe
from learned.layers.attention import ChannelAttention
from learned.layers.basic import Residual, build_conv, build_leaky_relu, repeat_block, zero_init
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths
from learned.layers.residual import DenseBlock

DILATIONS = (1, 3, 5)


def build_dilated_dense_block(channels: int, window: int) -> Residual:
    """Return densely connected convolutions of increasing dilation, then channel attention."""
    growth = max(channels // 2, 1)
    layers = [
        nn.Sequential(
            build_conv(channels + index * growth, growth, dilation=dilation), build_leaky_relu()
        )
        for index, dilation in enumerate(DILATIONS)
    ]
    fusion = build_conv(channels + len(layers) * growth, channels, 1)
    return Residual(DenseBlock(layers, fusion), ChannelAttention(channels, window))


class RfdUnet(Method):
    """A U-Net at half resolution, with `blocks` dense blocks per encoder and decoder stage."""

    stride = 2

    def __init__(self, window: int, width: int = 64, levels: int = 3, blocks: int = 4) -> None:
        super().__init__()
        widths = get_doubling_widths(width, levels)

        def build_stage(level: int) -> nn.Module:
            level_window = window >> (level + 1)
            return repeat_block(
                blocks, lambda: build_dilated_dense_block(widths[level], level_window)
            )

        unet = EncoderDecoder(
            widths,
            encoders=[build_stage(level) for level in range(levels)],
            decoders=[build_stage(level) for level in range(levels - 1)],
        )
        self.body = nn.Sequential(
            nn.PixelUnshuffle(2), build_conv(12, width), unet, zero_init(build_conv(width, 4))
        )

    def forward(self, srgb: NetworkInput) -> Tensor:
        planes: Tensor = self.body(normalise_srgb(srgb.pixels))
        return planes


ENTRY = Architecture(
    "A U-Net of dilated dense blocks with channel attention.",
    RfdUnet,
    small=ModelVariant(CPU_RECIPE._replace(crop=96), {"width": 16, "blocks": 1}),
    published=ModelVariant(Recipe("l1", 1e-4, crop=256, frames=8)),
    parameters=11e6,
    source="HiImage, AIM 2022",
    follows=FOLLOWS_DESCRIPTION,
)
