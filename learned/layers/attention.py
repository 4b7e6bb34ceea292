"""Channel and spatial attention."""

import torch
from torch import Tensor, nn

from learned.layers.basic import build_conv, build_leaky_relu
from learned.layers.normalisation import WindowMean


class ChannelAttention(nn.Module):
    """Squeeze-and-excitation over a `WindowMean` (Hu, Shen and Sun, CVPR 2018)."""

    def __init__(self, channels: int, window: int, reduction: int = 16) -> None:
        super().__init__()
        hidden_channels = max(channels // reduction, 1)
        # With a plain ReLU, half of the gates that have one hidden unit would get no gradient.
        self.gate = nn.Sequential(
            WindowMean(window),
            build_conv(channels, hidden_channels, 1),
            build_leaky_relu(),
            build_conv(hidden_channels, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.gate(x))


class SpatialAttention(nn.Module):
    """Gate each pixel by the mean and maximum of its channels (Woo et al., ECCV 2018)."""

    def __init__(self, kernel_size: int = 7) -> None:
        super().__init__()
        self.gate = build_conv(2, 1, kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * torch.sigmoid(self.gate(pooled))


class DualAttention(nn.Module):
    """A residual block with parallel channel and spatial attention (Zamir et al., CVPR 2020)."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv(channels, channels), nn.PReLU(), build_conv(channels, channels)
        )
        self.channels = ChannelAttention(channels, window, reduction=8)
        self.places = SpatialAttention(kernel_size=3)
        self.merge = build_conv(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = self.body(x)
        attended = torch.cat([self.places(features), self.channels(features)], 1)
        residual: Tensor = self.merge(attended)
        return x + residual
