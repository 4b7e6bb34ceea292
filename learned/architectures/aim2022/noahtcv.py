"""NOAHTCV: MBISPLD's reverse pass with monotonic tone curves, refined by LocalNet."""

from functools import partial
from math import comb

import torch
from torch import Tensor

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    Method,
    NetworkInput,
    normalise_srgb,
    sample_bayer_planes,
)
from learned.architectures.aim2022.dictionaries import (
    Dictionaries,
    MixingWeightEncoder,
    build_shading_network,
)
from learned.architectures.residual.localnet import LocalNet
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant, Recipe

CURVE_COUNT = 8


def apply_curve_mixture(x: Tensor, weights: Tensor) -> Tensor:
    """Apply to `x` (B, C, H, W) a convex combination of n fixed curves that increase from 0 to 1.

    Curve k is the sum of the degree-n Bernstein polynomials k to n. Equal `weights` (B, n) give
    the identity.
    """
    degree = weights.shape[-1]
    coefficients = weights.cumsum(-1)[..., None, None, None].unbind(1)
    total = torch.zeros_like(x)
    power = torch.ones_like(x)
    complement = 1 - x
    for k, coefficient in enumerate(coefficients, 1):
        power = power * x
        total = torch.addcmul(total * complement, power, comb(degree, k) * coefficient)
    return total


class Noahtcv(Method):
    """`width` and `levels` configure LocalNet; `stage_width` and `atoms` the MBISPLD stages."""

    def __init__(
        self, window: int, width: int = 48, levels: int = 4, stage_width: int = 32, atoms: int = 12
    ) -> None:
        super().__init__()
        self.shared = Dictionaries(atoms)
        self.tone = MixingWeightEncoder(stage_width, CURVE_COUNT)
        self.colour = MixingWeightEncoder(stage_width, atoms)
        self.balance = MixingWeightEncoder(stage_width, atoms)
        self.mask = build_shading_network(stage_width)
        self.local = LocalNet(6, 3, window, width, levels)

    def forward(self, srgb: NetworkInput) -> Tensor:
        invert_tone = partial(apply_curve_mixture, weights=self.tone(srgb.overview))
        stages, _ = self.shared.unprocess_srgb(srgb, invert_tone, self.colour, self.balance)
        linear = stages.after_gains
        del stages  # Frees the other full-size images before LocalNet runs.
        linear = linear * self.shared.compute_shading(srgb.coordinates) * self.mask(linear)
        residual = self.local(normalise_srgb(torch.cat([srgb.pixels, linear], 1)))
        return sample_bayer_planes(linear + residual / 4)


ENTRY = Architecture(
    "MBISPLD with a convex mix of monotone curves, and LocalNet.",
    Noahtcv,
    small=ModelVariant(
        CPU_RECIPE._replace(learning_rate=3e-3), {"width": 8, "levels": 3, "stage_width": 8}
    ),
    published=ModelVariant(Recipe("l1", 1e-4, crop=504)),
    parameters=5.6e6,
    source="NOAHTCV, AIM 2022",
    follows=FOLLOWS_DESCRIPTION,
)
