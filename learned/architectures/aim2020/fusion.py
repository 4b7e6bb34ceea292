"""Attention over, and fusion of, aligned features (B, T, C, h, w) with a central reference."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    adaptive_avg_pool2d,
    interpolate,
    leaky_relu,
    scaled_dot_product_attention,
)

from learned.layers.basic import build_conv, build_conv_stack, build_leaky_relu, zero_init

KEY_STRIDE = 4
MAX_KEYS_PER_AXIS = 8  # Without a limit, the cost of attention is quadratic in the frame's area.


def _apply_per_frame(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2D `layer` to every frame."""
    y = layer(x.flatten(0, 1))
    return y.view(*x.shape[:2], *y.shape[1:])


def _concatenate_frames(x: Tensor) -> Tensor:
    """Return (B, T * C, h, w) in the channels-last layout."""
    return x.permute(0, 3, 4, 1, 2).flatten(3).permute(0, 3, 1, 2)


def _build_gate(feature_count: int) -> nn.Module:
    """Return an MLP over the last axis, with outputs in (0, 1) that are initially 0.5."""
    return nn.Sequential(
        nn.Linear(feature_count, feature_count),
        nn.LeakyReLU(0.1),
        zero_init(nn.Linear(feature_count, feature_count)),
        nn.Sigmoid(),
    )


class ConvFusion(nn.Module):
    """Fuse to (B, C, h, w): the temporal mean, plus a 1x1 convolution of all frames' channels."""

    def __init__(self, channels: int, frame_count: int) -> None:
        super().__init__()
        self.layer = build_conv(frame_count * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        frame_count = x.shape[1]
        fused: Tensor = x.mean(1) + self.layer(_concatenate_frames(x)) / frame_count
        return fused


class PointwiseAttention(nn.Module):
    """KirinUK's efficient point-wise temporal attention, which has no pixel-to-pixel affinities.

    Two identical sub-blocks gate each pixel: the first along channels, the second along time.
    """

    def __init__(self, channels: int, frame_count: int) -> None:
        super().__init__()
        self.channels = _build_gate(channels)
        self.time = _build_gate(frame_count)

    def forward(self, x: Tensor) -> Tensor:
        y = x.permute(0, 3, 4, 1, 2)  # (B, h, w, T, C)
        y = (2 * y * self.channels(y)).mT  # (B, h, w, C, T)
        gated: Tensor = (2 * y * self.time(y)).permute(0, 4, 3, 1, 2)
        return gated


class NonLocal(nn.Module):
    """Attention from each pixel to the pooled features of all frames (Wang et al., CVPR 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(channels // 2, 1)
        self.query = nn.Linear(channels, hidden_channels)
        self.pair = nn.Linear(channels, 2 * hidden_channels)  # Key and value.
        self.back = zero_init(nn.Linear(hidden_channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        key_rows, key_columns = (
            min(math.ceil(length / KEY_STRIDE), MAX_KEYS_PER_AXIS) for length in x.shape[-2:]
        )
        pooled = _apply_per_frame(
            lambda frames: adaptive_avg_pool2d(frames, (key_rows, key_columns)), x
        )
        channels_last = x.movedim(2, -1)
        tokens = channels_last.flatten(1, 3)[:, None]
        pooled_tokens = pooled.movedim(2, -1).flatten(1, 3)[:, None]
        query = self.query(tokens)
        key, value = self.pair(pooled_tokens).chunk(2, -1)
        attended = scaled_dot_product_attention(query, key, value)
        residual: Tensor = self.back(attended).view(channels_last.shape).movedim(-1, 2)
        return x + residual


class TemporalSpatialAttention(nn.Module):
    """EDVR's fusion: weight frames by their similarity to the reference, then gate spatially."""

    def __init__(self, channels: int, frame_count: int) -> None:
        super().__init__()
        self.own = build_conv(channels, channels)  # Embeds every frame.
        self.reference = build_conv(channels, channels)
        self.merge = ConvFusion(channels, frame_count)
        self.coarse = build_conv_stack(
            channels, channels, channels, stride=2, activation=build_leaky_relu
        )
        gate_head = zero_init(build_conv(channels, 2 * channels))
        self.gate = build_conv_stack(2 * channels, channels, kernel_size=1, end=[gate_head])

    def forward(self, x: Tensor) -> Tensor:
        reference_embedding = self.reference(x[:, x.shape[1] // 2])[:, None]
        similarity = (_apply_per_frame(self.own, x) * reference_embedding).mean(2, keepdim=True)
        fused = self.merge(2 * x * similarity.sigmoid())
        context = interpolate(self.coarse(fused), fused.shape[-2:], mode="bilinear")
        scale, shift = self.gate(torch.cat([fused, context], 1)).chunk(2, 1)
        return torch.addcmul(shift, fused, 2 * scale.sigmoid())


class ProgressiveFusion(nn.Module):
    """ZZX's fusion: update each frame from the reference, then `rounds` times from all frames."""

    def __init__(self, channels: int, frame_count: int, rounds: int) -> None:
        super().__init__()
        self.merges = nn.ModuleList(ConvFusion(channels, frame_count) for _ in range(rounds + 1))
        self.reads = nn.ModuleList(build_conv(2 * channels, channels) for _ in range(rounds + 1))

    def forward(self, x: Tensor) -> Tensor:
        frame_count = x.shape[1]
        fused = x[:, frame_count // 2]
        for update, merge in zip(self.reads, self.merges, strict=True):
            concatenated = torch.cat([x.flatten(0, 1), fused.repeat_interleave(frame_count, 0)], 1)
            x = x + leaky_relu(update(concatenated), 0.1).view(x.shape)
            fused = merge(x)
        return fused
