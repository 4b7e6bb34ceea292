"""The learned ISP stages that MBISPLD and NOAHTCV share. They take images (B, 3, H, W)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from isp.stages import Gamma, UpiHighlights
from isp.utils.torch_compat import disable_autocast
from learned.architectures.aim2022.base import NetworkInput, normalise_srgb
from learned.layers.basic import build_conv, build_conv_stack, zero_init


class StageImages(NamedTuple):
    """The intermediate images, named after the stage that outputs them in the reverse direction."""

    after_tone: Tensor
    after_gamma: Tensor
    after_matrix: Tensor
    after_gains: Tensor


class MixingWeights(NamedTuple):
    """The weights (B, atom_count) of the atoms of the two dictionaries."""

    matrix: Tensor
    gains: Tensor


class MixingWeightEncoder(nn.Module):
    """Predicts the convex mixing weights (B, atom_count) of a dictionary's atoms from an image.

    Attributes:
        trust: The scale of the logits; see `learned.varied`.
        nudge: The offset that is added to the scaled logits.
    """

    trust: Tensor
    nudge: Tensor

    def __init__(self, width: int, atom_count: int) -> None:
        super().__init__()
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), zero_init(nn.Linear(4 * width, atom_count))
        self.body = build_conv_stack(3, width, 2 * width, 2 * width, 4 * width, stride=2, end=head)
        self.register_buffer("trust", torch.ones(()))
        self.register_buffer("nudge", torch.zeros(atom_count))

    def forward(self, overview: Tensor) -> Tensor:
        logits = self.body(normalise_srgb(overview)).float()
        return torch.softmax(logits * self.trust + self.nudge, -1)


class Dictionaries(nn.Module):
    """The colour matrices, gains, gamma and Gaussian lens shading that both directions share."""

    def __init__(self, atom_count: int) -> None:
        super().__init__()
        self.matrices = nn.Parameter(torch.eye(3) + 0.3 * torch.rand(atom_count, 3, 3))
        # The columns are the digital, red and blue gains.
        self.log_gains = nn.Parameter((1 + torch.rand(atom_count, 3)).log())
        self.gamma = Gamma(2.2).requires_grad_()
        self.centre = nn.Parameter(torch.zeros(2))
        self.spread = nn.Parameter(0.7 * torch.eye(2))

    def mix_matrices(self, weights: Tensor) -> Tensor:
        """Return the sRGB-to-sensor matrices (B, 3, 3), from atoms with L1-normalised rows."""
        atoms = self.matrices / self.matrices.abs().sum(-1, keepdim=True)
        return (weights[..., None, None] * atoms).sum(1)

    def mix_gains(self, weights: Tensor) -> Tensor:
        """Return the channel gains (B, 3, 1, 1) of the RAW-to-sRGB direction."""
        digital, red, blue = (weights[..., None] * self.log_gains.exp()).sum(1).unbind(-1)
        return torch.stack([digital * red, digital, digital * blue], -1)[..., None, None]

    def compute_shading(self, coordinates: Tensor) -> Tensor:
        """Return the relative illumination (B, 1, H, W) at sensor `coordinates` (B, 2, H, W)."""
        offsets = apply_matrix(coordinates - self.centre[:, None, None], self.spread[None])
        return (-0.5 * offsets.square().sum(1, keepdim=True)).exp()

    def unprocess_srgb(
        self,
        srgb: NetworkInput,
        invert_tone: Callable[[Tensor], Tensor],
        matrix_encoder: MixingWeightEncoder,
        gain_encoder: MixingWeightEncoder,
    ) -> tuple[StageImages, MixingWeights]:
        """Invert the tone curve, gamma, colour matrix and gains, in that order."""
        overview = self.gamma.decode(invert_tone(srgb.overview))
        matrix_weights = matrix_encoder(overview)
        matrix = self.mix_matrices(matrix_weights)
        gain_weights = gain_encoder(apply_matrix(overview, matrix))

        after_tone = invert_tone(srgb.pixels)
        after_gamma = self.gamma.decode(after_tone)
        after_matrix = apply_matrix(after_gamma, matrix)
        # UPI's safe gain inversion, which keeps saturated pixels saturated.
        inverse_gains = 1 / self.mix_gains(gain_weights)
        fade = UpiHighlights().compute_fade(after_matrix.mean(1, keepdim=True))
        safe_gains = inverse_gains + fade.clamp(max=1) * (1 - inverse_gains).relu()
        stages = StageImages(after_tone, after_gamma, after_matrix, after_matrix * safe_gains)
        return stages, MixingWeights(matrix_weights, gain_weights)


def apply_matrix(pixels: Tensor, matrix: Tensor) -> Tensor:
    """Multiply `pixels` (B, C, H, W) by `matrix` (B or 1, C, C), with autocast disabled."""
    with disable_autocast(pixels):
        vectors = pixels.permute(0, 2, 3, 1).to(matrix.dtype)
        return (vectors.flatten(1, 2) @ matrix.mT).view(vectors.shape).permute(0, 3, 1, 2)


def build_shading_network(width: int) -> nn.Sequential:
    """Return a network that predicts a shading mask (B, 1, H, W), initially sigmoid(1.5)."""
    head = zero_init(build_conv(width, 1), bias=1.5), nn.Sigmoid()
    return build_conv_stack(3, width, width, end=head)
