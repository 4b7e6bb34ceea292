"""CycleISP (Zamir et al., CVPR 2020): one network per direction, and a cycle-consistency loss.

The colour correction branch is omitted, because its input is the target sRGB.
"""

from functools import partial

import torch
from torch import Tensor, nn

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    Method,
    MethodBatch,
    NetworkInput,
    normalise_srgb,
    sample_bayer_planes,
)
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.attention import DualAttention
from learned.layers.basic import build_conv, repeat_block, zero_init
from learned.layers.residual import build_residual_group


class CycleIsp(Method):
    """Residual groups of dual attention. Only the networks that `direction` needs are built."""

    def __init__(
        self, window: int, direction: str, width: int = 96, groups: int = 3, blocks: int = 5
    ) -> None:
        super().__init__()

        def build_network(in_channels: int, out_channels: int, window: int) -> nn.Sequential:
            build_block = partial(DualAttention, width, window)
            body = repeat_block(groups, partial(build_residual_group, width, blocks, build_block))
            head = build_conv(width, width), nn.PReLU(), zero_init(build_conv(width, out_channels))
            return nn.Sequential(build_conv(in_channels, width), body, *head)

        self.to_raw = build_network(3, 3, window) if direction != "forward" else None
        self.to_srgb = build_network(4, 12, window // 2) if direction != "reverse" else None

    def forward(self, srgb: NetworkInput) -> Tensor:
        assert self.to_raw is not None
        return sample_bayer_planes(self.to_raw(normalise_srgb(srgb.pixels)))

    def predict_srgb(self, raw: NetworkInput) -> Tensor:
        return self._develop_planes(sample_bayer_planes(raw.pixels))

    def compute_loss(self, batch: MethodBatch) -> Tensor:
        srgb = batch.srgb.pixels
        losses = []
        if self.to_srgb is not None:
            losses.append(batch.srgb_loss(self._develop_planes(batch.planes), srgb))
        if self.to_raw is not None:
            predicted_planes = self(batch.srgb)
            losses.append(batch.raw_loss(predicted_planes, batch.planes))
            if self.to_srgb is not None:
                losses.append(batch.srgb_loss(self._develop_planes(predicted_planes), srgb))
        return torch.stack(losses).sum()

    def _develop_planes(self, planes: Tensor) -> Tensor:
        assert self.to_srgb is not None
        x = normalise_srgb(planes).contiguous(memory_format=torch.channels_last)
        return torch.pixel_shuffle(self.to_srgb(x), 2)


ENTRY = Architecture(
    "Recursive residual groups of dual attention, with a network for each direction.",
    CycleIsp,
    small=ModelVariant(
        CPU_RECIPE._replace(loss="l1 + 0.1*log-l1", frames=4),
        {"width": 16, "groups": 1, "blocks": 2},
    ),
    published=ModelVariant(Recipe("l1 + log-l1", 1e-4)),
    parameters=3.143e6,
    source="Zamir et al. 2020",
    follows=FOLLOWS_CODE,
    directions=("reverse", "forward", "both"),
)
