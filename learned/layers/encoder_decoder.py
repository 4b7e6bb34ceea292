"""The U-Net structure that most of the networks share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

ResamplerFactory = Callable[[int, int], nn.Module]  # Takes in_channels and out_channels.


def get_doubling_widths(width: int, level_count: int) -> list[int]:
    """Return `level_count` channel counts that start at `width` and double at each level."""
    return [width * 2**level for level in range(level_count)]


def build_strided_downsampler(in_channels: int, out_channels: int) -> nn.Module:
    """Return a 2x2 convolution that halves the height and width."""
    return nn.Conv2d(in_channels, out_channels, kernel_size=2, stride=2)


def build_transposed_upsampler(in_channels: int, out_channels: int) -> nn.Module:
    """Return a x2 upsampler, equivalent to a 1x1 convolution followed by a pixel shuffle."""
    return nn.ConvTranspose2d(in_channels, out_channels, kernel_size=2, stride=2, bias=False)


class EncoderDecoder(nn.Module):
    """An encoder that halves the resolution at each level, and a decoder with skip connections.

    Args:
        widths: The channel count of each level, finest first.
        encoders: One stage per level, whose output has that level's width.
        decoders: One stage per level except the coarsest, finest first.
        build_downsampler: Builds the layer from each level to the next coarser one.
        build_upsampler: Builds the layer from each level to the next finer one.
        concatenate: Concatenate each skip connection, which doubles the decoder's input channels,
            instead of adding it.

    Attributes:
        multiple: The input's height and width must be divisible by it.
    """

    def __init__(
        self,
        widths: Sequence[int],
        encoders: Sequence[nn.Module],
        decoders: Sequence[nn.Module],
        *,
        build_downsampler: ResamplerFactory = build_strided_downsampler,
        build_upsampler: ResamplerFactory = build_transposed_upsampler,
        concatenate: bool = False,
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.decoders = nn.ModuleList(decoders)
        width_pairs = list(pairwise(widths))
        self.downs = nn.ModuleList(build_downsampler(fine, coarse) for fine, coarse in width_pairs)
        self.ups = nn.ModuleList(build_upsampler(coarse, fine) for fine, coarse in width_pairs)
        self.concatenate = concatenate
        self.size_multiple: int = 2 ** (len(widths) - 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for encoder, downsample in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(x))
            x = downsample(skips[-1])
        y: Tensor = self.encoders[-1](x)
        for upsample, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            y = upsample(y)
            y = torch.cat([y, skips.pop()], 1) if self.concatenate else y + skips.pop()
            y = decoder(y)
        return y

    @property
    def receptive_radius(self) -> int:
        """The receptive field's radius in pixels of the finest level, excluding `WindowMean`."""
        stages = [*enumerate(self.encoders), *enumerate(self.decoders)]
        conv_radius: int = sum(
            2**level * compute_receptive_radius(stage) for level, stage in stages
        )
        resampling_radius = self.size_multiple - 1
        return conv_radius + resampling_radius


def compute_receptive_radius(module: nn.Module) -> int:
    """Return an upper bound on the receptive radius: the sum over the module's convolutions.

    Changes of resolution are accounted for only inside an `EncoderDecoder`.
    """
    if isinstance(module, EncoderDecoder):
        return module.receptive_radius
    if isinstance(module, nn.Conv2d):
        return module.dilation[0] * (module.kernel_size[0] // 2)
    return sum(compute_receptive_radius(child) for child in module.children())
