"""SSDNet, by CS2U: a U-Net of channel transformers, trained with soft supervision."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from learned.architectures.aim2022.base import CPU_RECIPE, Method, MethodBatch, NetworkInput
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.basic import Lambda, Residual, build_conv, repeat_block
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths

FEED_FORWARD_EXPANSION = 2.66
ERROR_LOSS_WEIGHT = 1e-3

build_bias_free_conv = partial(build_conv, bias=False)  # Only the 7x7 convolutions have a bias.


class BiasFreeNorm(nn.Module):
    """Divide each pixel by the standard deviation of its channels, and apply a learned scale."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        variance = (x - x.mean(1, keepdim=True)).square().mean(1, keepdim=True)
        return x * (variance + 1e-5).rsqrt() * self.weight


class ContextFusion(nn.Module):
    """Channel self-attention in parallel with a 7x7 depthwise convolution. Each gates the other."""

    def __init__(self, channels: int, head_count: int) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(head_count, 1, 1))
        self.triple = _build_separable_conv(channels, 3 * channels)  # Query, key and value.
        self.wide = build_conv(channels, channels, 7, groups=channels)
        self.channels = _build_gate(channels)
        self.places = _build_gate(channels)
        self.merge = build_bias_free_conv(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        head_count = len(self.temperature)
        local = self.wide(x)
        query, key, value = self.triple(x).flatten(2).unflatten(1, (3, head_count, -1)).unbind(1)
        similarity = normalize(query, dim=-1) @ normalize(key, dim=-1).mT
        gate = self.channels(local.mean((2, 3), keepdim=True)).view(len(x), head_count, 1, -1)
        attention = (similarity * self.temperature).softmax(-1) * gate
        attended = (attention @ value).view(x.shape).contiguous(memory_format=torch.channels_last)
        merged: Tensor = self.merge(torch.cat([local * self.places(attended), attended], 1))
        return merged


def _build_gate(channels: int) -> nn.Module:
    return nn.Sequential(
        build_bias_free_conv(channels, channels, 1),
        nn.GELU(),
        build_bias_free_conv(channels, channels, 1),
        nn.Sigmoid(),
    )


def _build_separable_conv(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        build_bias_free_conv(in_channels, out_channels, 1),
        build_bias_free_conv(out_channels, out_channels, groups=out_channels),
    )


def _build_downsampler(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(build_bias_free_conv(in_channels, out_channels // 4), nn.PixelUnshuffle(2))


def _build_upsampler(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(build_bias_free_conv(in_channels, 4 * out_channels), nn.PixelShuffle(2))


def _apply_geglu(x: Tensor) -> Tensor:
    gate, values = x.permute(0, 2, 3, 1).chunk(2, -1)
    return (gelu(gate) * values).permute(0, 3, 1, 2)


def build_transformer_blocks(block_count: int, channels: int, head_count: int) -> nn.Sequential:
    """Return blocks of context fusion, each followed by a gated feed-forward network."""
    hidden_channels = int(FEED_FORWARD_EXPANSION * channels)

    def build_block() -> nn.Module:
        attention = Residual(BiasFreeNorm(channels), ContextFusion(channels, head_count))
        feed_forward = Residual(
            BiasFreeNorm(channels),
            _build_separable_conv(channels, 2 * hidden_channels),
            Lambda(_apply_geglu),
            build_bias_free_conv(hidden_channels, channels, 1),
        )
        return nn.Sequential(attention, feed_forward)

    return repeat_block(block_count, build_block)


class SsdNet(Method):
    """A transformer U-Net, with an auxiliary head that predicts its absolute error.

    Args:
        depths: The block count of each level, finest first.
        refiners: The block count after the last decoder stage, and in the error head.
    """

    is_global = True

    def __init__(
        self, width: int = 48, depths: Sequence[int] = (4, 6, 6, 8), refiners: int = 4
    ) -> None:
        super().__init__()
        if width % 2 or len(depths) < 2:
            raise ValueError(
                "ssdnet requires an even width and at least 2 depths, got "
                f"width={width} and depths={list(depths)}"
            )
        level_count = len(depths)
        widths = get_doubling_widths(width, level_count)
        feature_channels = 2 * width  # The finest decoder keeps its concatenated channels.

        def build_stage(level: int) -> nn.Module:
            return build_transformer_blocks(depths[level], widths[level], head_count=2**level)

        inner_decoders = [
            nn.Sequential(
                build_bias_free_conv(2 * widths[level], widths[level], 1), build_stage(level)
            )
            for level in range(1, level_count - 1)
        ]
        encoders = [build_stage(level) for level in range(level_count)]
        finest_decoder = build_transformer_blocks(depths[0] + refiners, feature_channels, 1)
        unet = EncoderDecoder(
            widths,
            encoders,
            [finest_decoder, *inner_decoders],
            build_downsampler=_build_downsampler,
            build_upsampler=_build_upsampler,
            concatenate=True,
        )
        self.body = Residual(
            build_bias_free_conv(3, 3),
            build_bias_free_conv(3, width),
            unet,
            build_bias_free_conv(feature_channels, 3),
            nn.GELU(),
        )
        self.mosaic = build_bias_free_conv(3, 1)
        self.error = nn.Sequential(
            build_bias_free_conv(3, feature_channels),
            nn.GELU(),
            build_transformer_blocks(refiners, feature_channels, 1),
            build_bias_free_conv(feature_channels, 1),
        )

    def forward(self, srgb: NetworkInput) -> Tensor:
        return torch.pixel_unshuffle(self.mosaic(self.body(srgb.pixels)), 2)

    def compute_loss(self, batch: MethodBatch) -> Tensor:
        """Add Gaussian noise to the target, with the absolute error as its standard deviation."""
        features = self.body(batch.srgb.pixels)
        mosaic = self.mosaic(features)
        error = (mosaic.detach() - torch.pixel_shuffle(batch.planes, 2)).abs()
        soft_target = batch.planes + torch.pixel_unshuffle(error * torch.randn_like(error), 2)
        error_loss = batch.compute_masked_mean((self.error(features) - error).abs())
        raw_loss = batch.raw_loss(torch.pixel_unshuffle(mosaic, 2), soft_target)
        return raw_loss + ERROR_LOSS_WEIGHT * error_loss


ENTRY = Architecture(
    "Channel transformers in a U-Net, with soft supervision.",
    SsdNet,
    small=ModelVariant(
        CPU_RECIPE._replace(
            optimiser="adamw", weight_decay=1e-4, crop=48, frames=4, learning_rate=4e-3
        ),
        {"width": 8, "depths": (1, 1, 1), "refiners": 1},
    ),
    published=ModelVariant(
        Recipe("l1", 3e-4, crop=320, frames=2, optimiser="adamw", weight_decay=1e-4)
    ),
    parameters=36.2e6,
    source="CS2U, AIM 2022",
    follows=FOLLOWS_CODE,
)
