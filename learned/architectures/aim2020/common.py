"""The pipeline that the aligning methods share, and sub-pixel upsampling.

The networks' options have common meanings: `burst` is the number of input frames, `width` the
feature channels, `tail` the channels in the upsampler, `front` the blocks of the feature
extractor, `groups` the deformable offset groups, and `levels` the alignment pyramid's levels.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from learned.architectures.aim2020.base import Clip, ClipNetwork, add_residual, normalise_frames
from learned.config import Recipe
from learned.layers.basic import build_conv, build_leaky_relu, repeat_block, zero_init
from learned.layers.residual import build_residual_block

# The bases of the small and the published recipes. `crop` is the size of the target.
CPU_RECIPE = Recipe("charbonnier", 2e-3, crop=64, frames=4)
GPU_RECIPE = Recipe("charbonnier", 2e-4, crop=512, frames=8)


def compute_prime_factors(scale: int) -> list[int]:
    """Return the prime factors of `scale` in ascending order, one per upsampling step.

    >>> compute_prime_factors(16), compute_prime_factors(6)
    ([2, 2, 2, 2], [2, 3])
    """
    for factor in range(2, scale + 1):
        if scale % factor == 0:
            return [factor, *compute_prime_factors(scale // factor)]
    return []


def build_feature_extractor(in_channels: int, out_channels: int, block_count: int) -> nn.Sequential:
    """Return a convolution followed by `block_count` residual blocks."""
    return nn.Sequential(
        build_conv(in_channels, out_channels),
        repeat_block(block_count, lambda: build_residual_block(out_channels)),
    )


def build_subpixel_conv(in_channels: int, out_channels: int, factor: int) -> nn.Sequential:
    """Return a convolution and a pixel shuffle, initialised free of checkerboard artefacts."""
    conv = build_conv(in_channels, out_channels * factor**2)
    with torch.no_grad():
        for parameter in conv.parameters():
            parameter.copy_(parameter[:out_channels].repeat_interleave(factor**2, 0))
        conv.weight *= 2  # The default initialisation attenuates the signal at every layer.
    return nn.Sequential(conv, nn.PixelShuffle(factor))


def build_upsampler(
    in_channels: int,
    hidden_channels: int,
    scale: int,
    build_attention: Callable[[int], nn.Module] = nn.Identity,
) -> nn.Sequential:
    """Return an upsampler from features to an RGB residual, with one step per prime factor.

    Args:
        hidden_channels: The channel count between steps.
        build_attention: Builds the layer that precedes each step, from its channel count.
    """
    *factors, last_factor = compute_prime_factors(scale)
    layers = nn.Sequential()
    channels = in_channels
    for factor in factors:
        layers.append(build_attention(channels))
        layers.append(build_subpixel_conv(channels, hidden_channels, factor))
        layers.append(build_leaky_relu())
        channels = hidden_channels
    layers.append(build_attention(channels))
    layers.append(zero_init(build_subpixel_conv(channels, 3, last_factor)))
    return layers


class AlignFuseNetwork(ClipNetwork):
    """Feature extraction, alignment, fusion, reconstruction and upsampling to a residual."""

    reads_motion = True

    def __init__(
        self,
        *,
        features: nn.Module,
        alignment: nn.Module,
        fusion: nn.Module,
        reconstruction: nn.Module,
        upsampling: nn.Module,
    ) -> None:
        super().__init__()
        self.features = features
        self.alignment = alignment
        self.fusion = fusion
        self.reconstruction = reconstruction
        self.upsampling = upsampling

    def forward(self, clip: Clip) -> Tensor:
        leading_shape = clip.frames.shape[:2]
        features = self.features(clip.inputs)
        base_frame = clip.compute_base_frame()
        reference = features.unflatten(0, leading_shape)[:, clip.reference_index]
        aligned = self.alignment(features, reference, clip.motion.flatten(0, 1))
        fused = self.fusion(aligned.unflatten(0, leading_shape))
        # The residual is relative to the base frame, so the reconstruction needs its features.
        fused = fused + self.features(normalise_frames(base_frame))
        return add_residual(base_frame, self.upsampling(self.reconstruct_features(fused, clip)))

    def reconstruct_features(self, fused: Tensor, clip: Clip) -> Tensor:
        """Return the features to upsample. Subclasses may use `clip` as additional input."""
        features: Tensor = self.reconstruction(fused.contiguous(memory_format=torch.channels_last))
        return features
