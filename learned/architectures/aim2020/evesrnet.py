"""EVESRNet, by KirinUK: a cascade of two x4 stages, each with an independent loss."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from isp.functional.resize import imresize
from learned.architectures.aim2020.alignment import PyramidAlignment
from learned.architectures.aim2020.base import Clip, ClipBatch, ClipNetwork
from learned.architectures.aim2020.common import (
    CPU_RECIPE,
    GPU_RECIPE,
    AlignFuseNetwork,
    build_upsampler,
)
from learned.architectures.aim2020.fusion import ConvFusion, PointwiseAttention
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.flow.ops import resize_flow
from learned.layers.basic import build_conv, repeat_block
from learned.layers.residual import build_attention_block

SECOND_STAGE_SCALE = 4


class EvesrNet(ClipNetwork):
    """Scales 8, 12 and 16 use two stages, of which the second is x4. Other scales use one."""

    reads_motion = True

    def __init__(
        self,
        channels: int,
        scale: int,
        window: int,
        burst: int = 7,
        width: int = 128,
        tail: int = 64,
        front: int = 5,
        blocks: int = 55,
        groups: int = 8,
        levels: int = 3,
    ) -> None:
        super().__init__()

        def build_stage(in_channels: int, stage_scale: int, stage_window: int) -> AlignFuseNetwork:
            build_block = partial(build_attention_block, width, stage_window)
            return AlignFuseNetwork(
                features=nn.Sequential(
                    build_conv(in_channels, width), repeat_block(front, build_block)
                ),
                alignment=PyramidAlignment(width, groups, levels),
                fusion=nn.Sequential(PointwiseAttention(width, burst), ConvFusion(width, burst)),
                reconstruction=repeat_block(blocks, build_block),
                upsampling=build_upsampler(width, tail, stage_scale),
            )

        is_cascade = scale > SECOND_STAGE_SCALE and scale % SECOND_STAGE_SCALE == 0
        first_scale = scale // SECOND_STAGE_SCALE if is_cascade else scale
        self.first = build_stage(channels, first_scale, window)
        self.second = (
            build_stage(3, SECOND_STAGE_SCALE, window * first_scale) if is_cascade else None
        )

    def forward(self, clip: Clip) -> Tensor:
        if self.second is None:
            output: Tensor = self.first(clip)
        else:
            output = self.second(self._run_first_stage(clip))
        return output

    def compute_loss(self, batch: ClipBatch) -> Tensor:
        if self.second is None:
            return super().compute_loss(batch)
        with torch.no_grad():
            intermediate_clip = self._run_first_stage(batch.clip)
        first_output = self.first(batch.clip)
        first_loss = mse_loss(first_output, imresize(batch.target, 1 / SECOND_STAGE_SCALE))
        return first_loss + batch.loss(self.second(intermediate_clip), batch.target)

    def _run_first_stage(self, clip: Clip) -> Clip:
        """Return the second stage's input: every frame upscaled, with the motion rescaled."""
        frames = self.first.upscale_all_frames(clip)
        motion = resize_flow(clip.motion.flatten(0, 1), frames.shape[-2:])
        return Clip(frames, motion.unflatten(0, frames.shape[:2]))


ENTRY = Architecture(
    "Pyramid deformable alignment and point-wise temporal attention, in two x4 stages.",
    EvesrNet,
    small=ModelVariant(
        CPU_RECIPE._replace(loss="mse"),
        {"burst": 5, "width": 16, "tail": 16, "front": 1, "blocks": 4, "groups": 1, "levels": 2},
    ),
    published=ModelVariant(GPU_RECIPE._replace(loss="mse")),
    parameters=45.29e6,
    source="KirinUK, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
