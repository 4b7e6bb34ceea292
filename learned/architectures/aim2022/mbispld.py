"""MBISPLD (Conde et al., AAAI 2022): a classical ISP with learned parameter dictionaries."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    Method,
    MethodBatch,
    NetworkInput,
    sample_bayer_planes,
)
from learned.architectures.aim2022.dictionaries import (
    Dictionaries,
    MixingWeightEncoder,
    MixingWeights,
    StageImages,
    apply_matrix,
    build_shading_network,
)
from learned.config import FOLLOWS_DESCRIPTION, Architecture, ModelVariant, Recipe
from learned.layers.basic import Residual, build_conv, build_conv_stack, zero_init

CONSISTENCY_WEIGHT = 0.1  # Of the loss between the two directions' intermediate results.


class PassResult(NamedTuple):
    """The output of one direction, with its intermediate results."""

    output: Tensor
    stages: StageImages
    weights: MixingWeights


class DirectionNetworks(nn.Module):
    """The networks that the two directions do not share."""

    def __init__(self, width: int, atom_count: int) -> None:
        super().__init__()
        self.tone = Residual(
            *build_conv_stack(3, width, width, width, kernel_size=1),
            zero_init(build_conv(width, 3, 1)),
        )
        self.colour = MixingWeightEncoder(width, atom_count)
        self.balance = MixingWeightEncoder(width, atom_count)
        self.mask = build_shading_network(width)


class Mbispld(Method):
    """Tone curve, gamma, colour matrix, gains, shading and mosaic, in either direction."""

    def __init__(self, width: int = 32, atoms: int = 12) -> None:
        super().__init__()
        self.shared = Dictionaries(atoms)
        self.to_raw = DirectionNetworks(width, atoms)
        self.to_srgb = DirectionNetworks(width, atoms)

    def forward(self, srgb: NetworkInput) -> Tensor:
        return self._run_reverse_pass(srgb).output

    def predict_srgb(self, raw: NetworkInput) -> Tensor:
        return self._run_forward_pass(raw).output

    def compute_loss(self, batch: MethodBatch) -> Tensor:
        reverse = self._run_reverse_pass(batch.srgb)
        forward = self._run_forward_pass(batch.raw)
        consistency_losses = []
        for reverse_image, forward_image in zip(reverse.stages, forward.stages, strict=True):
            squared_errors = (reverse_image - forward_image).square()
            consistency_losses.append(batch.compute_masked_mean(squared_errors))
        for reverse_weights, forward_weights in zip(reverse.weights, forward.weights, strict=True):
            consistency_losses.append((reverse_weights - forward_weights).square().mean())
        return (
            batch.raw_loss(reverse.output, batch.planes)
            + batch.srgb_loss(forward.output, batch.srgb.pixels)
            + CONSISTENCY_WEIGHT * torch.stack(consistency_losses).mean()
        )

    def _run_reverse_pass(self, srgb: NetworkInput) -> PassResult:
        networks = self.to_raw
        stages, weights = self.shared.unprocess_srgb(
            srgb, networks.tone, networks.colour, networks.balance
        )
        linear = stages.after_gains
        shaded = linear * self.shared.compute_shading(srgb.coordinates) * networks.mask(linear)
        return PassResult(sample_bayer_planes(shaded), stages, weights)

    def _run_forward_pass(self, raw: NetworkInput) -> PassResult:
        networks = self.to_srgb
        gain_weights = networks.balance(raw.overview)
        gains = self.shared.mix_gains(gain_weights)
        matrix_weights = networks.colour(raw.overview * gains)

        shading = self.shared.compute_shading(raw.coordinates) * networks.mask(raw.pixels)
        unshaded = raw.pixels / shading.clamp(min=0.02)
        balanced = (unshaded * gains).clamp(max=1)
        linear = apply_matrix(balanced, torch.linalg.inv(self.shared.mix_matrices(matrix_weights)))
        encoded = self.shared.gamma.encode(linear.clamp(min=1e-4))
        stages = StageImages(encoded, linear, balanced, unshaded)
        weights = MixingWeights(matrix_weights, gain_weights)
        return PassResult(networks.tone(encoded), stages, weights)


ENTRY = Architecture(
    "Dictionaries of matrices and gains, a tone network and shading masks.",
    Mbispld,
    small=ModelVariant(
        CPU_RECIPE._replace(loss="mse", learning_rate=5e-3, crop=32, crops=2), {"width": 16}
    ),
    published=ModelVariant(Recipe("mse", 1e-3, crop=504)),
    parameters=0.59e6,
    source="Conde et al. 2022",
    follows=FOLLOWS_DESCRIPTION,
    directions=("both",),
)
