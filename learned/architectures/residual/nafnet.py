"""NAFNet (Chen, Chu, Zhang and Sun, ECCV 2022)."""

from collections.abc import Sequence

from torch import Tensor, nn

from learned.architectures.base import Network
from learned.layers.basic import build_conv, zero_init
from learned.layers.convolution import NafBlock
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths


def build_naf_unet(
    window: int,
    width: int,
    encoders: Sequence[int],
    decoders: Sequence[int],
    block_type: type[NafBlock] = NafBlock,
) -> EncoderDecoder:
    """Return the body of a `NafNet`, whose input and output have `width` channels."""
    if len(decoders) != len(encoders) - 1:
        raise ValueError(
            "decoders must have one element fewer than encoders, got "
            f"encoders={list(encoders)} and decoders={list(decoders)}"
        )
    widths = get_doubling_widths(width, len(encoders))

    def build_stages(depths: Sequence[int]) -> list[nn.Module]:
        return [
            nn.Sequential(*[block_type(widths[level], window >> level) for _ in range(depth)])
            for level, depth in enumerate(depths)
        ]

    return EncoderDecoder(widths, build_stages(encoders), build_stages(decoders))


class NafNet(Network):
    """A U-Net of NAF blocks with additive skip connections. The width doubles at each level.

    Args:
        encoders: The encoder's block count at each level, finest first; the last is the bottleneck.
        decoders: The decoder's block count at each level except the bottleneck.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        window: int,
        width: int = 16,
        encoders: Sequence[int] = (1, 1, 1, 2),
        decoders: Sequence[int] = (1, 1, 1),
        *,
        block: type[NafBlock] = NafBlock,
    ) -> None:
        super().__init__()
        self.stem = build_conv(inputs, width)
        self.body = build_naf_unet(window, width, encoders, decoders, block)
        self.head = zero_init(build_conv(width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.head(self.body(self.stem(x)))
        return output
