"""InvISP (Xing, Qian and Chen, CVPR 2021): one invertible network for both directions.

The authors white-balance the RAW by its metadata, and invert their own output after a simulated
JPEG compression. This implementation uses no metadata, and inverts each pair's real sRGB.
"""

import torch
from torch import Tensor, nn

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    Method,
    MethodBatch,
    NetworkInput,
    sample_bayer_planes,
)
from learned.architectures.aim2022.dictionaries import apply_matrix
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.basic import build_conv, build_leaky_relu, zero_init
from learned.layers.residual import DenseBlock

MAX_LOG_SCALE = 0.8


class Coupling(nn.Module):
    """An invertible 3x3 matrix, then an affine coupling of one channel (x1) with two (x2).

    It is initialised to the identity.

    Args:
        split_channel: The index of the channel that is x1 at initialisation.
    """

    def __init__(self, width: int, depth: int, split_channel: int) -> None:
        super().__init__()

        def build_subnetwork(in_channels: int, out_channels: int) -> DenseBlock:
            layers = (
                nn.Sequential(build_conv(in_channels + index * width, width), build_leaky_relu())
                for index in range(depth)
            )
            output_layer = zero_init(build_conv(in_channels + depth * width, out_channels))
            return DenseBlock(layers, output_layer)

        self.matrix = nn.Parameter(torch.eye(3)[None])
        self.split_channel = split_channel
        self.to_one = build_subnetwork(2, 1)
        self.scale = build_subnetwork(1, 2)
        self.to_two = build_subnetwork(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        x1, x2 = apply_matrix(x, self.matrix.roll(-self.split_channel, 1)).split([1, 2], 1)
        y1 = x1 + self.to_one(x2)
        y2 = torch.addcmul(self.to_two(y1), x2, self._compute_log_scale(y1).exp())
        return torch.cat([y1, y2], 1).roll(self.split_channel, 1)

    def inverse(self, y: Tensor) -> Tensor:
        """Invert `forward` exactly."""
        y1, y2 = y.roll(-self.split_channel, 1).split([1, 2], 1)
        x2 = (y2 - self.to_two(y1)) * (-self._compute_log_scale(y1)).exp()
        inverse_matrix = torch.linalg.inv(self.matrix.roll(-self.split_channel, 1))
        x1 = y1 - self.to_one(x2)
        return apply_matrix(torch.cat([x1, x2], 1), inverse_matrix)

    def _compute_log_scale(self, y1: Tensor) -> Tensor:
        return MAX_LOG_SCALE * torch.tanh(self.scale(y1) / 2)


class InvIsp(Method):
    """`blocks` couplings from demosaiced RAW to sRGB, with dense subnetworks of `depth` layers."""

    def __init__(self, width: int = 32, depth: int = 4, blocks: int = 8) -> None:
        super().__init__()
        couplings = [Coupling(width, depth, index % 3) for index in range(blocks)]
        self.couplings = nn.Sequential(*couplings)

    def forward(self, srgb: NetworkInput) -> Tensor:
        return sample_bayer_planes(self.invert_couplings(srgb.pixels))

    def predict_srgb(self, raw: NetworkInput) -> Tensor:
        srgb: Tensor = self.couplings(raw.pixels)
        return srgb

    def invert_couplings(self, srgb: Tensor) -> Tensor:
        """Return the demosaiced RAW (B, 3, H, W) that `predict_srgb` maps exactly to `srgb`."""
        x = srgb
        for coupling in reversed(list(self.couplings)):
            assert isinstance(coupling, Coupling)
            x = coupling.inverse(x)
        return x

    def compute_loss(self, batch: MethodBatch) -> Tensor:
        srgb = batch.srgb.pixels
        raw = batch.raw
        reverse_loss = batch.raw_loss(self.invert_couplings(srgb), raw.pixels)
        return reverse_loss + batch.srgb_loss(self.predict_srgb(raw), srgb)


ENTRY = Architecture(
    "Affine couplings, whose exact inverse gives the other direction.",
    InvIsp,
    small=ModelVariant(
        CPU_RECIPE._replace(crop=32, learning_rate=4e-3), {"width": 16, "depth": 1, "blocks": 4}
    ),
    published=ModelVariant(Recipe("l1", 1e-4, crop=256, frames=1)),
    source="Xing et al. 2021",
    follows=FOLLOWS_CODE,
    directions=("both",),
)
