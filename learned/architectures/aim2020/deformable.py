"""Deformable convolutions, which resample their input, and deformable kernels."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, pad

from learned.flow.ops import create_pixel_grid, warp
from learned.layers.basic import build_conv, zero_init

TAP_COUNT = 9
CPU_CHUNK_SAMPLES = 2**18  # The samples of a whole batch would not fit in the CPU's cache.


def apply_deformable_conv(x: Tensor, offsets: Tensor, masks: Tensor, conv: nn.Conv2d) -> Tensor:
    """Apply a 3x3 `conv` to `x` (B, C, h, w), modulated and deformed (Zhu et al., CVPR 2019).

    Args:
        offsets: (B, groups, 9, 2, h, w) in pixels, x then y, for each channel group and tap.
        masks: (B, groups, 9, h, w), the factor on each sample.
    """
    groups = offsets.shape[1]
    height, width = x.shape[-2:]
    tap_offsets = create_pixel_grid(x.new_empty(3, 3)).flatten(1).T[..., None, None] - 1
    positions = offsets.float() + (create_pixel_grid(x) + tap_offsets + 0.5)
    grids = positions * positions.new_tensor([2 / width, 2 / height])[:, None, None] - 1

    def convolve_chunk(chunk: Tensor, grid: Tensor, mask: Tensor) -> Tensor:
        batch_size = len(chunk)
        group_count = batch_size * groups
        grid = grid.movedim(3, -1).reshape(group_count, TAP_COUNT, -1, 2)
        samples = grid_sample(chunk.view(group_count, -1, height, width), grid, align_corners=False)
        samples = samples * mask.reshape(group_count, 1, TAP_COUNT, -1)
        samples = samples.view(batch_size, -1, height * width)
        assert conv.bias is not None
        weights = conv.weight.flatten(1).expand(batch_size, -1, -1)
        return torch.baddbmm(conv.bias[:, None], weights, samples)

    samples_per_image = TAP_COUNT * x[0].numel()
    chunk_size = max(CPU_CHUNK_SAMPLES // samples_per_image, 1) if x.is_cpu else len(x)
    chunks = zip(
        x.float().contiguous().split(chunk_size),
        grids.split(chunk_size),
        masks.split(chunk_size),
        strict=True,
    )
    output = torch.cat([convolve_chunk(chunk, grid, mask) for chunk, grid, mask in chunks])
    return output.view(len(x), -1, height, width).contiguous(memory_format=torch.channels_last)


class DeformableConv(nn.Module):
    """A deformable convolution that predicts from `guide` its masks, and offsets to `motion`."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        if width % groups:
            raise ValueError(
                f"width must be a multiple of groups, got width={width} and groups={groups}"
            )
        self.groups = groups
        self.layer = build_conv(width, width)
        self.predict = zero_init(build_conv(width, groups * TAP_COUNT * 3))
        with torch.no_grad():
            # The masks are initially 0.5, so this is close to the identity.
            self.layer.weight[..., 1, 1] += 2 * torch.eye(width)

    def forward(self, x: Tensor, guide: Tensor, motion: Tensor | None = None) -> Tensor:
        predicted = self.predict(guide).contiguous().unflatten(1, (self.groups, TAP_COUNT, 3))
        offsets = predicted[:, :, :, :2]
        if motion is not None:
            offsets = offsets + motion[:, None, None]
        masks = predicted[:, :, :, 2].sigmoid()
        return apply_deformable_conv(x, offsets, masks, self.layer)


class DeformableKernel(nn.Module):
    """A depthwise 3x3 kernel, resampled per image from a 4x4 scope, then a 1x1 convolution.

    This is the global variant of Gao, Zhu, Lin and Dai, ICLR 2020.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.scope = nn.Parameter(torch.randn(1, in_channels, 4, 4) / 2)
        self.predict = zero_init(nn.Linear(in_channels, 2 * TAP_COUNT))
        self.mix = build_conv(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        offsets = self.predict(x.mean((2, 3))).view(-1, 2, 3, 3).float() + 0.5
        kernels = warp(self.scope.expand(len(x), -1, -1, -1), offsets, "border")
        padded = pad(x, (1, 1, 1, 1))
        tap_weights = kernels.flatten(2).to(x.dtype)[..., None, None].unbind(2)
        y = torch.zeros_like(x)
        for tap, weight in enumerate(tap_weights):
            top, left = divmod(tap, 3)
            y = torch.addcmul(y, padded[..., top : top + height, left : left + width], weight)
        output: Tensor = self.mix(y)
        return output
