"""HIT-IIL's two networks. Both invert tone and gamma first, and train on flow-aligned pairs."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    OUTPUT_BIAS,
    Method,
    NetworkInput,
    linearise_srgb,
)
from learned.architectures.residual.nafnet import build_naf_unet
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.basic import Residual, build_conv, zero_init
from learned.layers.convolution import SpectralConv
from learned.layers.residual import build_attention_block, build_residual_group
from learned.layers.wavelets import build_wavelet_unet


class LiteIsp(Method):
    """The Samsung S7 network: LiteISPNet at full resolution, with spectral normalisation."""

    def __init__(
        self, window: int, widths: Sequence[int] = (64, 128, 128), blocks: int = 4
    ) -> None:
        super().__init__()

        def build_group(channels: int, level: int) -> nn.Module:
            build_block = partial(build_attention_block, channels, window >> level)
            return build_residual_group(channels, blocks, build_block)

        unet = build_wavelet_unet(widths, build_group)
        width = widths[0]
        head_width = max(width // 4, 4)
        self.body = nn.Sequential(
            build_conv(3, width),
            Residual(unet),
            build_conv(width, head_width),
            nn.PixelUnshuffle(2),
            build_conv(4 * head_width, 4),
        )
        SpectralConv.replace_convs(self.body)

    def forward(self, srgb: NetworkInput) -> Tensor:
        planes: Tensor = self.body(linearise_srgb(srgb.pixels))
        return planes


class HitNafNet(Method):
    """The Huawei P20 network: NAFNet at half resolution. The options are those of `NafNet`."""

    stride = 2

    def __init__(
        self,
        window: int,
        width: int = 64,
        encoders: Sequence[int] = (2, 2, 4, 8, 12),
        decoders: Sequence[int] = (2, 2, 2, 2),
    ) -> None:
        super().__init__()
        self.stem = build_conv(3, width)
        self.skip = build_conv(width, width, 1)
        unet = build_naf_unet(window // 2, width, encoders, decoders)
        self.body = nn.Sequential(build_conv(width, width), unet)
        self.head = zero_init(build_conv(width, 4), OUTPUT_BIAS)

    def forward(self, srgb: NetworkInput) -> Tensor:
        features = self.stem(avg_pool2d(linearise_srgb(srgb.pixels), 2))
        planes: Tensor = self.head(self.body(features) + self.skip(features))
        return planes


_PUBLISHED_RECIPE = Recipe(
    "l1", 3e-4, crop=504, frames=6, optimiser="adamw", weight_decay=0.01, align="pwc"
)
_SMALL_RECIPE = CPU_RECIPE._replace(optimiser="adamw", weight_decay=0.01, align="pwc")
LITEISP = Architecture(
    "Inverse tone and gamma, then a wavelet U-Net with spectral normalisation.",
    LiteIsp,
    small=ModelVariant(
        _SMALL_RECIPE._replace(loss="l1 + 0.1*ssim"), {"widths": (8, 16, 16), "blocks": 1}
    ),
    published=ModelVariant(_PUBLISHED_RECIPE._replace(loss="l1 + 0.4*vgg + 0.1*ssim")),
    parameters=8.885e6,
    source="HIT-IIL, AIM 2022",
    follows=FOLLOWS_CODE,
)
NAFNET = Architecture(
    "Inverse tone and gamma, then NAFNet at half size.",
    HitNafNet,
    small=ModelVariant(
        _SMALL_RECIPE._replace(loss="l1 + 0.3*ssim", crop=96),
        {"width": 16, "encoders": (1, 1, 1, 2), "decoders": (1, 1, 1)},
    ),
    published=ModelVariant(_PUBLISHED_RECIPE._replace(loss="l1 + 0.4*vgg + 0.3*ssim", crop=1536)),
    parameters=116.0e6,
    source="HIT-IIL, AIM 2022",
    follows=FOLLOWS_CODE,
)
