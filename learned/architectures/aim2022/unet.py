"""The challenge's baseline U-Net."""

from itertools import pairwise

from torch import Tensor, nn

from learned.architectures.aim2022.base import CPU_RECIPE, Method, NetworkInput
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.basic import build_conv_stack, build_projection, zero_init
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths


class BaselineUnet(Method):
    """A full-resolution U-Net whose head samples the top-left pixel of each Bayer cell."""

    def __init__(self, width: int = 64, levels: int = 3) -> None:
        super().__init__()

        def build_block(in_channels: int, out_channels: int) -> nn.Module:
            return build_conv_stack(in_channels, out_channels, out_channels, bias=False)

        widths = get_doubling_widths(width, levels)
        self.body = EncoderDecoder(
            widths,
            encoders=[build_block(*channel_pair) for channel_pair in pairwise([3, *widths])],
            decoders=[build_block(2 * channels, channels) for channels in widths[:-1]],
            build_downsampler=lambda *_: nn.MaxPool2d(2),
            build_upsampler=lambda coarse, fine: nn.ConvTranspose2d(coarse, fine, 2, stride=2),
            concatenate=True,
        )
        self.head = zero_init(build_projection(width, 4, stride=2))

    def forward(self, srgb: NetworkInput) -> Tensor:
        planes: Tensor = self.head(self.body(srgb.pixels))
        return planes


ENTRY = Architecture(
    "The challenge's baseline U-Net.",
    BaselineUnet,
    small=ModelVariant(CPU_RECIPE._replace(loss="mse", weight_decay=1e-6), {"width": 16}),
    published=ModelVariant(Recipe("mse", 1e-3, crop=504, frames=8, weight_decay=1e-6)),
    parameters=1.862e6,
    source="The organisers, AIM 2022",
    follows=FOLLOWS_CODE,
)
