"""3D-MGBP, by BOE-IOT-AIBD: multigrid back-projection on spatio-temporal patches.

The noise input of its "texture" variant is omitted.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, pad

from isp.functional.resize import imresize
from learned.architectures.aim2020.base import Clip, ClipBatch, ClipNetwork, add_residual
from learned.architectures.aim2020.common import CPU_RECIPE, GPU_RECIPE
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.layers.basic import zero_init

SPATIAL_STRIDE = (1, 2, 2)  # Along time, height and width.


def _build_downsampler(in_channels: int, out_channels: int) -> nn.Module:
    """Return a layer that halves the height and width of (B, C, T, H, W)."""
    conv = nn.Conv3d(in_channels, out_channels, 3, SPATIAL_STRIDE, padding=1)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


def _build_upsampler(in_channels: int, out_channels: int) -> nn.Module:
    """Return a layer that doubles the height and width of (B, C, T, H, W)."""
    return nn.ConvTranspose3d(
        in_channels, out_channels, 3, SPATIAL_STRIDE, padding=1, output_padding=(0, 1, 1)
    )


class BackProjection(nn.Module):
    """Update one level's features `rounds` times from their projections to the coarser levels."""

    def __init__(self, widths: Sequence[int], rounds: int) -> None:
        super().__init__()
        fine, coarse = widths[:2]
        self.downs = nn.ModuleList(_build_downsampler(fine, coarse) for _ in range(rounds))
        self.ups = nn.ModuleList(_build_upsampler(2 * coarse, fine) for _ in range(rounds))
        self.below = nn.ModuleList()
        if len(widths) > 2:
            self.below.extend(BackProjection(widths[1:], rounds) for _ in range(rounds))

    def forward(self, x: Tensor, coarser_inputs: Sequence[Tensor]) -> Tensor:
        """`coarser_inputs` holds the input's features at each coarser level, finest first."""
        for index, (downsample, upsample) in enumerate(zip(self.downs, self.ups, strict=True)):
            coarse = downsample(x)
            if self.below:
                coarse = self.below[index](coarse, coarser_inputs[1:])
            x = x + upsample(torch.cat([coarse, coarser_inputs[0]], 1))
        return x


class Mgbp(ClipNetwork):
    """Only 3x3x3 convolutions and ReLUs, applied to the bicubically upscaled frames.

    Args:
        widths: The channel count of each level, starting at half of the output resolution.
    """

    outputs_all_frames = True

    def __init__(
        self,
        scale: int,
        burst: int = 7,
        widths: Sequence[int] = (16, 48, 128, 160, 184),
        rounds: int = 2,
    ) -> None:
        super().__init__()
        if len(widths) < 2:
            raise ValueError(f"widths must have at least 2 elements, got {list(widths)}")
        self.scale = scale
        self.analyses = nn.ModuleList(_build_downsampler(3, width) for width in widths)
        self.body = BackProjection(widths, rounds)
        self.synthesis = zero_init(_build_upsampler(widths[0], 3))
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, clip: Clip) -> Tensor:
        return self.upscale_all_frames(clip)[:, clip.reference_index]

    def upscale_all_frames(self, clip: Clip) -> Tensor:
        colours = clip.inputs[:, :3].unflatten(0, clip.frames.shape[:2])
        bicubic = imresize(colours, self.scale)
        height, width = bicubic.shape[-2:]
        multiple = 2 ** len(self.analyses)
        padding = (0, -width % multiple, 0, -height % multiple, 0, 0)
        x = pad(bicubic.transpose(1, 2), padding, "replicate")
        x = x.contiguous(memory_format=torch.channels_last_3d)
        pyramid = []
        for analysis in self.analyses:
            pyramid.append(analysis(x))
            x = avg_pool3d(x, SPATIAL_STRIDE)
        residual: Tensor = self.synthesis(self.body(pyramid[0], pyramid[1:]))
        return add_residual(clip.frames, residual[..., :height, :width].transpose(1, 2))

    def compute_loss(self, batch: ClipBatch) -> Tensor:
        frames = self.upscale_all_frames(batch.clip)
        return batch.loss(frames.flatten(0, 1), batch.targets.flatten(0, 1))


ENTRY = Architecture(
    "3D multigrid back-projection, on overlapping patches of space and time.",
    Mgbp,
    small=ModelVariant(
        CPU_RECIPE._replace(loss="mse"), {"burst": 3, "widths": (16, 16, 16), "rounds": 2}
    ),
    published=ModelVariant(GPU_RECIPE._replace(loss="mse", frames=1)),
    parameters=53e6,
    source="BOE-IOT-AIBD, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
