"""LocalNet, from the NOAHTCV team's description in the AIM 2022 report. Its code is not public."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from learned.architectures.base import Network
from learned.layers.basic import build_conv, zero_init
from learned.layers.convolution import HinBlock
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths


class LocalNet(Network):
    """A pointwise network whose features are scaled and shifted by a U-Net of `HinBlock`s."""

    def __init__(
        self, inputs: int, outputs: int, window: int, width: int = 16, levels: int = 3
    ) -> None:
        super().__init__()
        widths = get_doubling_widths(width, levels)
        encoders = [HinBlock(inputs, width, window)]
        encoders += [
            HinBlock(widths[level], widths[level], window >> level) for level in range(1, levels)
        ]
        decoders = [
            HinBlock(widths[level], widths[level], window >> level) for level in range(levels - 1)
        ]
        self.condition = EncoderDecoder(widths, encoders, decoders)
        self.scale = build_conv(width, 2 * width, 1)
        self.shift = build_conv(width, 2 * width, 1)
        self.first = build_conv(inputs, 2 * width, 1)
        self.second = build_conv(2 * width, 2 * width, 1)
        self.head = zero_init(build_conv(2 * width, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        condition = self.condition(x)
        modulated = torch.addcmul(self.shift(condition), self.first(x), 1 + self.scale(condition))
        features = self.second(leaky_relu(modulated, 0.2))
        output: Tensor = self.head(leaky_relu(features, 0.2))
        return output
