"""Layers that the two PWC networks share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

NEGATIVE_SLOPE = 0.1


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a convolution followed by a leaky ReLU."""
    padding = dilation * (kernel_size - 1) // 2
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation)
    nn.init.kaiming_normal_(conv.weight, NEGATIVE_SLOPE)
    return nn.Sequential(conv, nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True))


class DenseDecoder(nn.Module):
    """Densely connected layers. The output concatenates every layer's output and the input.

    Attributes:
        out_channels: `in_channels + sum(widths)`.
    """

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        channels = in_channels
        for width in widths:
            self.layers.append(build_conv_block(channels, width))
            channels += width
        self.out_channels = channels

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([layer(x), x], 1)
        return x


def build_refiner(widths: Sequence[int], dilations: Sequence[int]) -> nn.Sequential:
    """Return a context network of dilated layers, from `widths[0]` to `widths[-1]` channels."""
    refiner = nn.Sequential()
    for (in_channels, out_channels), dilation in zip(pairwise(widths), dilations, strict=True):
        refiner.append(build_conv_block(in_channels, out_channels, dilation=dilation))
    return refiner
