"""U-Net (Ronneberger, Fischer and Brox, 2015)."""

from itertools import pairwise

from torch import Tensor, nn

from learned.architectures.base import Network
from learned.layers.basic import build_conv, zero_init
from learned.layers.convolution import DoubleConv
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths


class UNet(Network):
    """Double convolutions, max pooling and concatenated skips. The width doubles at each level."""

    def __init__(
        self, inputs: int, outputs: int, window: int, width: int = 16, levels: int = 4
    ) -> None:
        super().__init__()
        widths = get_doubling_widths(width, levels)
        self.body = EncoderDecoder(
            widths,
            encoders=[DoubleConv(*channel_pair) for channel_pair in pairwise([inputs, *widths])],
            decoders=[DoubleConv(2 * channels, channels) for channels in widths[:-1]],
            build_downsampler=lambda *_: nn.MaxPool2d(2),
            concatenate=True,
        )
        self.head = zero_init(build_conv(width, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.head(self.body(x))
        return output
