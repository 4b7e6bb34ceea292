"""The residual network of `adaptive`, sized to undo sharpening and restore highlights."""

from itertools import pairwise

from torch import Tensor, nn

from learned.architectures.base import Network
from learned.layers.basic import build_conv, build_leaky_relu, zero_init


class TinyNet(Network):
    """`depth` convolutions with `width` channels, followed by an output convolution."""

    def __init__(
        self, inputs: int, outputs: int, window: int, width: int = 24, depth: int = 3
    ) -> None:
        super().__init__()
        self.body = nn.Sequential()
        widths = [inputs] + [width] * depth
        for in_channels, out_channels in pairwise(widths):
            self.body.extend([build_conv(in_channels, out_channels), build_leaky_relu()])
        self.head = zero_init(build_conv(width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.head(self.body(x))
        return output
