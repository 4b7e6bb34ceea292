"""Convolutional blocks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, leaky_relu, normalize

from isp.utils.torch_compat import disable_autocast
from learned.layers.basic import build_conv
from learned.layers.normalisation import ChannelNorm, InstanceNorm, WindowMean

NEGATIVE_SLOPE = 0.2
INITIAL_POWER_ITERATIONS = 10


class DoubleConv(nn.Sequential):
    """Two 3x3 convolutions, each followed by a leaky ReLU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        first_conv = build_conv(in_channels, out_channels)
        second_conv = build_conv(out_channels, out_channels)
        for conv in (first_conv, second_conv):
            nn.init.kaiming_normal_(conv.weight, NEGATIVE_SLOPE)
        super().__init__(
            first_conv,
            nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True),
            second_conv,
            nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True),
        )


class HinBlock(nn.Module):
    """A residual block with half instance normalisation (Chen et al., CVPRW 2021)."""

    def __init__(self, in_channels: int, out_channels: int, window: int) -> None:
        super().__init__()
        self.first = build_conv(in_channels, out_channels)
        self.second = build_conv(out_channels, out_channels)
        self.norm = InstanceNorm(out_channels // 2, window)
        self.skip = build_conv(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.first(x)
        norm_channels = len(self.norm.weight)
        y = torch.cat([self.norm(y[:, :norm_channels]), y[:, norm_channels:]], 1)
        y = leaky_relu(y, NEGATIVE_SLOPE, inplace=True)
        y = leaky_relu(self.second(y), NEGATIVE_SLOPE, inplace=True)
        output: Tensor = y + self.skip(x)
        return output


class NafBlock(nn.Module):
    """The NAFNet block (Chen, Chu, Zhang and Sun, ECCV 2022), initialised to the identity."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(
            ChannelNorm(channels),
            build_conv(channels, 2 * channels, 1),
            build_conv(2 * channels, 2 * channels, groups=2 * channels),
            SimpleGate(),
        )
        self.attention = nn.Sequential(WindowMean(window), build_conv(channels, channels, 1))
        self.mix: nn.Module = build_conv(channels, channels, 1)
        self.pointwise = nn.Sequential(
            ChannelNorm(channels),
            build_conv(channels, 2 * channels, 1),
            SimpleGate(),
            build_conv(channels, channels, 1),
        )
        self.beta = nn.Parameter(torch.zeros(channels, 1, 1))
        self.gamma = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        y = self.spatial(x)
        x = torch.addcmul(x, self.mix(y * self.attention(y)), self.beta)
        return torch.addcmul(x, self.pointwise(x), self.gamma)


class SpectralConv(nn.Conv2d):
    """A spectrally normalised convolution (Miyato et al. 2018) with the shape of `template`.

    Torch's parametrisation cannot be pickled, which DataLoader workers require.

    Attributes:
        singular: The current estimate of the weight matrix's first left singular vector.
    """

    singular: Tensor

    def __init__(self, template: nn.Conv2d) -> None:
        kernel_size = template.kernel_size[0]
        super().__init__(
            template.in_channels, template.out_channels, kernel_size, padding=kernel_size // 2
        )
        self.register_buffer("singular", torch.randn(self.out_channels))
        if not self.weight.is_meta:
            for _ in range(INITIAL_POWER_ITERATIONS):
                self._run_power_iteration()

    @classmethod
    def replace_convs(cls, module: nn.Module) -> None:
        """Replace each 3x3 convolution in `module` by a newly initialised `SpectralConv`."""
        for name, layer in list(module.named_modules()):
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                module.set_submodule(name, cls(layer))

    def forward(self, x: Tensor) -> Tensor:
        with disable_autocast(x):
            if self.training:
                self._run_power_iteration()
            spectral_norm = (self.singular @ self.weight.flatten(1)).norm()
        return conv2d(x, self.weight / spectral_norm, self.bias, padding=self.padding)

    @torch.no_grad()
    def _run_power_iteration(self) -> None:
        matrix = self.weight.flatten(1)
        self.singular = normalize(matrix @ (self.singular @ matrix), dim=0)


class SimpleGate(nn.Module):
    """Multiply the first half of the channels by the second half."""

    def forward(self, x: Tensor) -> Tensor:
        # Split in the channels-last layout, so that the gradient has that layout too.
        first_half, second_half = x.permute(0, 2, 3, 1).chunk(2, -1)
        return (first_half * second_half).permute(0, 3, 1, 2)
