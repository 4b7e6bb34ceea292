"""Reverse style transfer, by OzU VGL: adaptive normalisation removes the ISP as a style."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    OUTPUT_BIAS,
    Method,
    NetworkInput,
    normalise_srgb,
)
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.inference.tiling import UNBOUNDED_SIZE
from learned.layers.attention import ChannelAttention, SpatialAttention
from learned.layers.basic import (
    build_conv,
    build_conv_stack,
    build_leaky_relu,
    build_projection,
    zero_init,
)


class ProjectionBlock(nn.Module):
    """A residual block whose skip connection is a projection if the channel count changes."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.body = build_conv_stack(
            in_channels,
            out_channels,
            kernel_size=kernel_size,
            activation=build_leaky_relu,
            end=[build_conv(out_channels, out_channels, kernel_size, stride=stride)],
        )
        self.skip: nn.Module = nn.Identity()
        if in_channels != out_channels:
            self.skip = build_projection(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        return leaky_relu(self.compute_residual(x) + self.skip(x), 0.2)

    def compute_residual(self, x: Tensor) -> Tensor:
        """Return the term that is added to the skip connection."""
        residual: Tensor = self.body(x)
        return residual


class AdaInBlock(ProjectionBlock):
    """A block with adaptive instance normalisation, conditioned on its input's Gram matrix."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        use_attention: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride)
        self.style = nn.Sequential(
            nn.Linear(in_channels**2, 2 * out_channels),
            zero_init(nn.Linear(2 * out_channels, 2 * out_channels)),
        )
        self.attention = nn.Sequential()
        if use_attention:
            self.attention.append(ChannelAttention(out_channels, UNBOUNDED_SIZE))
            self.attention.append(SpatialAttention())

    def compute_residual(self, x: Tensor) -> Tensor:
        features = x.flatten(2)
        y = self.body(x)
        # Without also dividing by the channel count, the updates of the first linear layer's
        # output would grow with its square.
        gram = (features / features[0].numel()) @ features.mT
        scale, shift = self.style(gram.flatten(1))[..., None, None].chunk(2, 1)
        y = y - y.mean((2, 3), keepdim=True)
        scale = (0.1 + scale) * (y.square().mean((2, 3), keepdim=True) + 1e-4).rsqrt()
        residual: Tensor = self.attention(torch.addcmul(shift, y, scale))
        return residual


class ReverseStyle(Method):
    """An encoder to 1/16 of the resolution, and a pointwise decoder without skip connections."""

    is_global = True
    stride = 16

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.body = nn.Sequential(
            AdaInBlock(3, width, kernel_size=5, stride=1),
            AdaInBlock(width, 2 * width, kernel_size=3, stride=2),
            AdaInBlock(2 * width, 2 * width, kernel_size=3, stride=1),
            AdaInBlock(2 * width, 4 * width, kernel_size=3, stride=2),
            AdaInBlock(4 * width, 8 * width, kernel_size=3, stride=2, use_attention=True),
            AdaInBlock(8 * width, 16 * width, kernel_size=3, stride=2, use_attention=True),
            ProjectionBlock(16 * width, 32 * width, kernel_size=1),
            nn.PixelShuffle(2),
            ProjectionBlock(8 * width, 16 * width, kernel_size=1),
            nn.PixelShuffle(2),
            ProjectionBlock(4 * width, 4 * width, kernel_size=1),
            nn.PixelShuffle(2),
            zero_init(build_conv(width, 4), OUTPUT_BIAS),
        )

    def forward(self, srgb: NetworkInput) -> Tensor:
        planes: Tensor = self.body(normalise_srgb(srgb.pixels))
        return planes


_REGULARISERS = "0.001*tv + 0.001*wgan"
ENTRY = Architecture(
    "Removes the ISP as a style, by Gram matrices and AdaIN; trains against a wavelet critic.",
    ReverseStyle,
    small=ModelVariant(
        CPU_RECIPE._replace(loss=f"0.16*l1 + 0.84*ssim + {_REGULARISERS}"), {"width": 8}
    ),
    published=ModelVariant(Recipe(f"0.16*l1 + 0.84*ms-ssim + {_REGULARISERS}", 1e-4, crop=496)),
    parameters=86.3e6,
    source="OzU VGL, AIM 2022",
    follows=FOLLOWS_CODE,
)
