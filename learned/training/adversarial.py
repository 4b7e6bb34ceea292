"""Adversarial losses. Each returns one scalar whose gradient trains the model and the critic.

The attribute names of these modules are keys in the checkpoint of an unfinished run.
"""

from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import avg_pool2d, pad, softplus

from isp.metrics.masking import fill_masked_pixels
from learned.layers.basic import build_conv, build_conv_stack, build_leaky_relu
from learned.layers.encoder_decoder import get_doubling_widths
from learned.layers.wavelets import apply_haar

CRITIC_WIDTH = 32
CRITIC_LEVELS = 3
GRADIENT_PENALTY_WEIGHT = 10


class WaveletCritic(nn.Module):
    """Scores images by their Haar subbands at each scale (after Gal et al., SWAGAN, 2021)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = get_doubling_widths(CRITIC_WIDTH, CRITIC_LEVELS)
        self.reads = nn.ModuleList(build_conv(4 * channels, width, 1) for width in widths)
        self.blocks = nn.ModuleList(
            build_conv_stack(
                width,
                width,
                activation=build_leaky_relu,
                end=[build_conv(width, next_width, stride=2)],
            )
            for width, next_width in pairwise([*widths, 1])
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return scores (B,) for `images` (B, C, H, W)."""
        height, width = images.shape[-2:]
        multiple = 2**CRITIC_LEVELS
        images = pad(images, (0, -width % multiple, 0, -height % multiple))
        features = images.new_zeros(())
        for projection, block in zip(self.reads, self.blocks, strict=True):
            features = block(features + projection(apply_haar(images)))
            images = avg_pool2d(images, 2)
        return features.mean((1, 2, 3))


class PatchCritic(nn.Sequential):
    """A PatchGAN critic (after Isola et al., CVPR 2017), with scores (B, 1, H/8, W/8)."""

    def __init__(self, channels: int) -> None:
        widths = get_doubling_widths(CRITIC_WIDTH, CRITIC_LEVELS)
        super().__init__(
            *build_conv_stack(channels, *widths, stride=2, activation=build_leaky_relu),
            build_conv(widths[-1], 1),
        )


class AdversarialLoss(nn.Module, ABC):
    """A GAN objective, with one critic for RGB images and one for four RAW planes."""

    def __init__(self, critic_type: type[WaveletCritic | PatchCritic]) -> None:
        super().__init__()
        self.critics = nn.ModuleDict({str(channels): critic_type(channels) for channels in (3, 4)})

    def forward(self, predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        """Return the generator's loss. The critic's loss adds its gradient, but not its value."""
        has_valid_pixels = mask.any((-2, -1))
        if not has_valid_pixels.any():
            return predicted[has_valid_pixels].sum()  # Zero, with a gradient of zero.
        fake, real = fill_masked_pixels(
            predicted[has_valid_pixels],
            target[has_valid_pixels],
            mask[has_valid_pixels].unsqueeze(1),
        )
        critic = self.critics[str(real.shape[1])]
        frozen_weights = {name: weight.detach() for name, weight in critic.named_parameters()}
        real_scores = critic(real)
        critic_loss = self.compute_critic_loss(critic, real, fake.detach(), real_scores)
        fake_scores = functional_call(critic, frozen_weights, fake)
        generator_loss = self.compute_ranking_loss(real_scores.detach(), fake_scores)
        return generator_loss + (critic_loss - critic_loss.detach())

    def compute_critic_loss(
        self, critic: nn.Module, real: Tensor, fake: Tensor, real_scores: Tensor
    ) -> Tensor:
        """Return the loss that ranks `real` above `fake`; `real_scores` is `critic(real)`."""
        return self.compute_ranking_loss(critic(fake), real_scores)

    @abstractmethod
    def compute_ranking_loss(self, low_scores: Tensor, high_scores: Tensor) -> Tensor:
        """Return a scalar that decreases as `high_scores` rise above `low_scores`."""


class WassersteinLoss(AdversarialLoss):
    """WGAN with a gradient penalty (Gulrajani et al. 2017), using `WaveletCritic`."""

    def __init__(self) -> None:
        super().__init__(WaveletCritic)

    def compute_critic_loss(
        self, critic: nn.Module, real: Tensor, fake: Tensor, real_scores: Tensor
    ) -> Tensor:
        interpolated = real.lerp(fake, torch.rand_like(real[:, :1, :1, :1])).requires_grad_()
        total_score = critic(interpolated).sum()
        (gradients,) = torch.autograd.grad(total_score, interpolated, create_graph=True)
        penalty: Tensor = (gradients.flatten(1).norm(dim=1) - 1).square().mean()
        ranking_loss = super().compute_critic_loss(critic, real, fake, real_scores)
        return ranking_loss + GRADIENT_PENALTY_WEIGHT * penalty

    def compute_ranking_loss(self, low_scores: Tensor, high_scores: Tensor) -> Tensor:
        return low_scores.mean() - high_scores.mean()


class RelativisticLoss(AdversarialLoss):
    """The relativistic average GAN (Jolicoeur-Martineau 2018), using `PatchCritic`."""

    def __init__(self) -> None:
        super().__init__(PatchCritic)

    def compute_ranking_loss(self, low_scores: Tensor, high_scores: Tensor) -> Tensor:
        low_loss = softplus(low_scores - high_scores.mean())
        high_loss = softplus(low_scores.mean() - high_scores)
        return (low_loss + high_loss).mean() / 2
