"""Team lyl: a single-frame coarse-to-fine Laplacian pyramid, with a loss at each level."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from isp.functional.resize import imresize
from learned.architectures.aim2020.base import Clip, ClipBatch, ClipNetwork, add_residual
from learned.architectures.aim2020.common import (
    CPU_RECIPE,
    GPU_RECIPE,
    build_subpixel_conv,
    compute_prime_factors,
)
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant
from learned.layers.basic import build_conv, build_leaky_relu, repeat_block, zero_init
from learned.layers.residual import build_residual_block


class PyramidLevel(nn.Module):
    """Residual blocks and a sub-pixel convolution. `change` maps the output to an RGB residual."""

    def __init__(
        self, in_channels: int, out_channels: int, stem_channels: int, block_count: int, factor: int
    ) -> None:
        super().__init__()
        self.read = build_conv(in_channels + stem_channels, in_channels, 1)
        self.body = nn.Sequential(
            repeat_block(block_count, lambda: build_residual_block(in_channels)),
            build_subpixel_conv(in_channels, out_channels, factor),
            build_leaky_relu(),
        )
        self.change = zero_init(build_conv(out_channels, 3))

    def forward(self, x: Tensor, stem_features: Tensor) -> Tensor:
        """Every level also takes `stem_features`, which preserves their detail."""
        x = x + self.read(torch.cat([x, interpolate(stem_features, x.shape[-2:])], 1))
        output: Tensor = self.body(x)
        return output


class Lyl(ClipNetwork):
    """Level n has `blocks // 4**n` blocks, with `width` channels if n is 0, otherwise `tail`."""

    def __init__(
        self, channels: int, scale: int, width: int = 64, tail: int = 64, blocks: int = 32
    ) -> None:
        super().__init__()
        self.features = build_conv(channels, width)
        self.levels = nn.ModuleList()
        for index, factor in enumerate(compute_prime_factors(scale)):
            in_channels = width if index == 0 else tail
            self.levels.append(PyramidLevel(in_channels, tail, width, blocks // 4**index, factor))

    def forward(self, clip: Clip) -> Tensor:
        return self._predict_pyramid(clip)[-1]

    def compute_loss(self, batch: ClipBatch) -> Tensor:
        losses = [
            batch.loss(image, imresize(batch.target, size=image.shape[-2:]))
            for image in self._predict_pyramid(batch.clip)
        ]
        return torch.stack(losses).mean()

    def _predict_pyramid(self, clip: Clip) -> list[Tensor]:
        """Return the image of each level, coarsest first."""
        stem_features = self.features(clip.inputs)
        x = stem_features
        images = []
        residual: Tensor | None = None
        for level in self.levels:
            assert isinstance(level, PyramidLevel)
            x = level(x, stem_features)
            if residual is None:
                residual = level.change(x)
            else:
                upsampled_residual = interpolate(residual, x.shape[-2:], mode="bilinear")
                residual = level.change(x) + upsampled_residual
            images.append(add_residual(clip.compute_base_frame(), residual))
        return images


ENTRY = Architecture(
    "A coarse-to-fine pyramid from one frame.",
    Lyl,
    small=ModelVariant(CPU_RECIPE, {"width": 32, "tail": 8, "blocks": 4}),
    published=ModelVariant(GPU_RECIPE),
    source="lyl, AIM 2020",
    follows=FOLLOWS_DESCRIPTION,
)
