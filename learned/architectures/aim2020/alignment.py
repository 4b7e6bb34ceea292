"""Alignment of frame features with the reference frame's, starting from a motion estimate.

The modules take `features` (B * T, C, h, w), `reference` (B, C, h, w) and `motion`
(B * T, 2, h, w), and return the aligned features (B * T, C, h, w).
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu

from learned.architectures.aim2020.deformable import DeformableConv, DeformableKernel
from learned.flow.ops import resize_flow, warp
from learned.layers.basic import build_conv, build_conv_stack, build_leaky_relu


def _concatenate_resized(fine: Tensor, coarse: Tensor) -> Tensor:
    """Concatenate the channels of two feature maps, at the size of `fine`."""
    size = fine.shape[-2:]
    if coarse.shape[-2:] != size:
        coarse = interpolate(coarse, size, mode="bilinear")
    return torch.cat([fine, coarse], 1)


def _build_offset_input(features: Tensor, reference: Tensor, motion: Tensor) -> Tensor:
    """Return the input (N, 2C + 2, h, w) from which offsets are predicted.

    The motion's sub-pixel part gives the phase of a frame's samples relative to the reference's.
    """
    warped = warp(features, motion)
    subpixel_motion = (motion - motion.round()).to(features.dtype)
    return torch.cat([warped, reference, subpixel_motion], 1)


class PyramidAlignment(nn.Module):
    """EDVR's pyramid, cascading and deformable alignment (Wang et al., CVPRW 2019)."""

    def __init__(self, channels: int, groups: int, level_count: int) -> None:
        super().__init__()
        self.downs = nn.ModuleList(
            build_conv_stack(channels, channels, stride=2, activation=build_leaky_relu)
            + build_conv_stack(channels, channels, activation=build_leaky_relu)
            for _ in range(level_count - 1)
        )
        # Each level but the coarsest also takes the guide and the output of the next coarser one.
        guide_input_widths = [3 * channels + 2] * (level_count - 1) + [2 * channels + 2]
        self.guides = nn.ModuleList(
            build_conv_stack(in_channels, channels, channels, activation=build_leaky_relu)
            for in_channels in guide_input_widths
        )
        self.convs = nn.ModuleList(DeformableConv(channels, groups) for _ in range(level_count))
        self.merges = nn.ModuleList(
            build_conv(2 * channels, channels) for _ in range(level_count - 1)
        )
        self.last_guide = build_conv_stack(2 * channels, channels, activation=build_leaky_relu)
        self.last = DeformableConv(channels, groups)

    def forward(self, features: Tensor, reference: Tensor, motion: Tensor) -> Tensor:
        frame_count = len(features) // len(reference)
        feature_pyramid = [features]
        reference_pyramid = [reference]
        for downsample in self.downs:
            feature_pyramid.append(downsample(feature_pyramid[-1]))
            reference_pyramid.append(downsample(reference_pyramid[-1]))

        guide: Tensor | None = None
        aligned: Tensor | None = None
        for level in reversed(range(len(feature_pyramid))):
            level_features = feature_pyramid[level]
            level_motion = resize_flow(motion, level_features.shape[-2:])
            level_reference = reference_pyramid[level].repeat_interleave(frame_count, 0)
            guide_input = _build_offset_input(level_features, level_reference, level_motion)
            if guide is not None:
                guide_input = _concatenate_resized(guide_input, guide)
            guide = self.guides[level](guide_input)
            del guide_input  # The widest tensor; free it before the deformable convolution.
            level_aligned = self.convs[level](level_features, guide, level_motion)
            if aligned is not None:
                level_aligned = self.merges[level](_concatenate_resized(level_aligned, aligned))
            aligned = level_aligned

        assert aligned is not None
        cascade_guide = self.last_guide(torch.cat([aligned, level_reference], 1))
        return leaky_relu(self.last(aligned, cascade_guide), 0.1)


class KernelAlignment(nn.Module):
    """Team-WVU's alignment: deformable kernels predict the offsets of a deformable convolution."""

    def __init__(self, channels: int, groups: int, depth: int) -> None:
        super().__init__()
        self.guide = build_conv_stack(2 * channels + 2, channels, activation=build_leaky_relu)
        for _ in range(depth):
            self.guide.extend([DeformableKernel(channels, channels), build_leaky_relu()])
        self.conv = DeformableConv(channels, groups)

    def forward(self, features: Tensor, reference: Tensor, motion: Tensor) -> Tensor:
        frame_count = len(features) // len(reference)
        reference = reference.repeat_interleave(frame_count, 0)
        guide = self.guide(_build_offset_input(features, reference, motion))
        return leaky_relu(self.conv(features, guide, motion), 0.1)
