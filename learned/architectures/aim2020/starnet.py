"""STARnet (Haris et al., CVPR 2020), as used by team TTI: joint space-time super-resolution."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from learned.architectures.aim2020.base import Clip, ClipBatch, ClipNetwork, add_residual
from learned.architectures.aim2020.common import (
    CPU_RECIPE,
    GPU_RECIPE,
    build_feature_extractor,
    build_subpixel_conv,
    build_upsampler,
    compute_prime_factors,
)
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.flow.ops import warp
from learned.layers.basic import build_conv, build_conv_stack, build_leaky_relu, zero_init

# The fraction of a run that trains all three tasks. The remainder fine-tunes the spatial task.
JOINT_TRAINING_FRACTION = 0.5
PREVIOUS, REFERENCE, NEXT = range(3)  # The frame indices of a clip.


class TaskResiduals(NamedTuple):
    """The RGB residuals that are predicted from a pair of frames."""

    space: Tensor  # For the first frame, at high resolution.
    time: Tensor  # For the intermediate frame, at low resolution.
    space_time: Tensor  # For the intermediate frame, at high resolution.


class StarNet(ClipNetwork):
    """Features alternate between the input resolution and that of the first upsampling step."""

    burst = 3
    reads_motion = True

    def __init__(
        self, channels: int, scale: int, width: int = 64, tail: int = 64, blocks: int = 5
    ) -> None:
        super().__init__()
        factor = compute_prime_factors(scale)[0]

        def build_upsampling_branch(in_channels: int) -> nn.Module:
            extractor = build_feature_extractor(in_channels, width, blocks)
            return extractor + build_subpixel_conv(width, tail, factor)

        self.single = build_upsampling_branch(channels)
        self.pair = build_upsampling_branch(2 * channels + 2)
        self.project = build_conv_stack(
            tail, tail, activation=build_leaky_relu, end=[build_conv(tail, tail)]
        )
        self.down = nn.Sequential(nn.Conv2d(tail, width, factor, stride=factor), build_leaky_relu())
        self.motion = build_conv_stack(2, width, activation=build_leaky_relu)
        self.between = build_feature_extractor(3 * width, width, blocks)
        self.between_up = build_upsampling_branch(width)
        self.refine = build_upsampling_branch(3 * width)
        self.small = zero_init(build_conv(width, 3))
        self.large: nn.Module
        if scale > factor:
            self.large = build_upsampler(tail, tail, scale // factor)
        else:
            self.large = zero_init(build_conv(tail, 3))

    def forward(self, clip: Clip) -> Tensor:
        from_previous = self._predict_residuals(clip, REFERENCE, PREVIOUS).space
        from_next = self._predict_residuals(clip, REFERENCE, NEXT).space
        return add_residual(clip.compute_base_frame(), (from_previous + from_next) / 2)

    def compute_loss(self, batch: ClipBatch) -> Tensor:
        space_loss = super().compute_loss(batch)
        if batch.progress_fraction >= JOINT_TRAINING_FRACTION:
            return space_loss
        # The temporal tasks interpolate the reference from its two neighbours.
        clip = batch.clip
        residuals = self._predict_residuals(clip, PREVIOUS, NEXT)
        colours = clip.frames[:, :, :3]
        warped_previous = warp(colours[:, PREVIOUS], clip.motion[:, PREVIOUS], "border")
        warped_next = warp(colours[:, NEXT], clip.motion[:, NEXT], "border")
        base_frame = (warped_previous + warped_next) / 2
        time_loss = (add_residual(base_frame, residuals.time) - colours[:, REFERENCE]).abs().mean()
        space_time_loss = batch.loss(add_residual(base_frame, residuals.space_time), batch.target)
        return space_loss + time_loss + space_time_loss

    def _predict_residuals(self, clip: Clip, first_index: int, second_index: int) -> TaskResiduals:
        """Run the three tasks on two frames, after warping both to the reference."""
        inputs = clip.inputs.unflatten(0, clip.frames.shape[:2])
        first = warp(inputs[:, first_index], clip.motion[:, first_index], "border")
        second = warp(inputs[:, second_index], clip.motion[:, second_index], "border")
        flow = clip.motion[:, second_index] - clip.motion[:, first_index]

        # Both orders of the pair run as one batch.
        first_high, second_high = self._upsample_features(
            torch.cat([first, second]), torch.cat([second, first]), torch.cat([flow, -flow])
        ).chunk(2)
        first_low = self.down(first_high)
        motion = self.motion(flow.tanh())
        middle_low = self.between(torch.cat([first_low, self.down(second_high), motion], 1))
        middle_high = self.between_up(middle_low) + (first_high + second_high) / 2
        refinement = self.refine(torch.cat([first_low, self.down(middle_high), motion], 1))
        return TaskResiduals(
            space=self.large(first_high + refinement),
            time=self.small(middle_low),
            space_time=self.large(middle_high),
        )

    def _upsample_features(self, frame: Tensor, neighbour: Tensor, flow: Tensor) -> Tensor:
        """Back-project the difference between single-frame and pair features, as RBPN does."""
        pair = torch.cat([frame, neighbour, flow - flow.round()], 1)
        features: Tensor = self.single(frame.contiguous(memory_format=torch.channels_last))
        correction: Tensor = self.project(features - self.pair(pair))
        return features + correction


ENTRY = Architecture(
    "Space, time and space-time super-resolution together, then fine-tuned for space.",
    StarNet,
    small=ModelVariant(CPU_RECIPE._replace(loss="l1"), {"width": 16, "tail": 8, "blocks": 1}),
    published=ModelVariant(GPU_RECIPE._replace(loss="l1")),
    source="TTI, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
