"""Residual and dense blocks."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from learned.layers.attention import ChannelAttention
from learned.layers.basic import ModuleFactory, Residual, build_conv, build_relu, repeat_block


def build_residual_block(channels: int, *extra_layers: nn.Module, expansion: int = 1) -> Residual:
    """Return convolution, ReLU, convolution and `extra_layers`, inside a skip connection."""
    hidden_channels = expansion * channels
    return Residual(
        build_conv(channels, hidden_channels),
        build_relu(),
        build_conv(hidden_channels, channels),
        *extra_layers,
    )


def build_attention_block(channels: int, window: int, *extra_layers: nn.Module) -> Residual:
    """Return the residual channel attention block of RCAN (Zhang et al., ECCV 2018)."""
    return build_residual_block(channels, ChannelAttention(channels, window), *extra_layers)


def build_residual_group(channels: int, block_count: int, build_block: ModuleFactory) -> Residual:
    """Return `block_count` blocks and a convolution, inside a skip connection."""
    return Residual(*repeat_block(block_count, build_block), build_conv(channels, channels))


class DenseBlock(nn.Module):
    """Each of `layers`, and then `output_layer`, takes the input and all earlier outputs."""

    def __init__(self, layers: Iterable[nn.Module], output_layer: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.last = output_layer

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([x, layer(x)], 1)
        output: Tensor = self.last(x)
        return output
