"""`pwc-small`: a PWC-Net whose pyramid levels share one set of weights.

With shared weights (Hur and Roth, CVPR 2019), every level contributes gradients to the same
estimator, so it trains on a CPU, and the number of levels can depend on the image size.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, normalize

from learned.flow.layers import DenseDecoder, build_conv_block, build_refiner
from learned.flow.ops import (
    compute_cost_volume,
    is_inside_frame,
    resize_flow,
    validate_image_pair,
    warp,
)
from learned.flow.planes import fit_local_planes

FEATURE_CHANNELS = 24
HIDDEN_CHANNELS = 32
SEARCH_RADIUS = 3
SMOOTHING_RADII = (1.5, 5.0)  # In feature pixels, which are 2x2 pixels of their pyramid level.
# A smoothing residual for each radius, the confidence, and two border masks.
AUXILIARY_CHANNELS = 2 * len(SMOOTHING_RADII) + 3
MIN_SIZE = 12  # No further pyramid level is added if its shorter side would be below this.
MAX_LEVELS = 6


class PwcSmall(nn.Module):
    """Optical flow between two images that may differ in tone, colour and noise.

    `learned.load("pwc-small")` returns it with the shipped weights.

    Args:
        repeats: The number of iterations at each pyramid level. 2 is more accurate than 1, and
            takes twice as long.
    """

    def __init__(self, repeats: int = 2) -> None:
        super().__init__()
        self.repeats = repeats
        self.features = nn.Sequential(
            build_conv_block(4, FEATURE_CHANNELS, kernel_size=4, stride=2),
            build_conv_block(FEATURE_CHANNELS, FEATURE_CHANNELS),
            nn.Conv2d(FEATURE_CHANNELS, FEATURE_CHANNELS, 1),
        )
        in_channels = (2 * SEARCH_RADIUS + 1) ** 2 + FEATURE_CHANNELS + AUXILIARY_CHANNELS
        self.merge = build_conv_block(in_channels, HIDDEN_CHANNELS, 1)
        self.decoder = DenseDecoder(HIDDEN_CHANNELS, (HIDDEN_CHANNELS, HIDDEN_CHANNELS // 2))
        self.squeeze = build_conv_block(self.decoder.out_channels, HIDDEN_CHANNELS, 1)
        self.refiner = build_refiner((HIDDEN_CHANNELS,) * 4, dilations=(2, 4, 1))
        self.estimate = nn.Conv2d(HIDDEN_CHANNELS, 3, 3, padding=1)
        self.choice = nn.Sequential(
            build_conv_block(HIDDEN_CHANNELS + 4 * len(SMOOTHING_RADII), 16, 1),
            nn.Conv2d(16, 1 + len(SMOOTHING_RADII), 3, padding=1),
        )
        self.estimate.weight.data *= 0.1

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Estimate the flow from `first` to `second`.

        Args:
            first: Float images (B, 3, H, W) in [0, 1], of any size, in sRGB or linear RAW.
            second: Float images of the same shape.

        Returns:
            The displacement (B, 2, H, W) of each pixel of `first`, in pixels, x then y.

        Raises:
            TypeError: If an input is not a float tensor.
            ValueError: If the shapes differ or are not (B, 3, H, W).
        """
        validate_image_pair(first, second)
        estimates = list(self.iterate_estimates(first, second, self.repeats))
        _, smoothed_flow = estimates[-1]
        return resize_flow(smoothed_flow, (first.shape[-2], first.shape[-1]))

    def iterate_estimates(
        self, first: Tensor, second: Tensor, repeats: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the intermediate flows from coarse to fine, for a multi-scale loss.

        Args:
            first: Float images (B, 3, H, W) in [0, 1].
            second: Float images of the same shape.
            repeats: The number of iterations at each pyramid level.

        Yields:
            Each iteration's flow before and after smoothing. Both are (B, 2, h, w), at half of
            their level's resolution and in pixels of that resolution.
        """
        pyramid = _build_pyramid(torch.cat([first, second]).float())
        flow, confidence = pyramid[-1].new_zeros(len(first), 3, 1, 1).split([2, 1], 1)
        for images in reversed(pyramid):
            first_image, second_image = images.chunk(2)
            height, width = images.shape[-2:]
            feature_size = (height // 2, width // 2)
            first_features = self._extract_features(first_image)
            flow = resize_flow(flow, feature_size)
            confidence = interpolate(confidence, feature_size, mode="bilinear")
            for _ in range(repeats):
                # Warping the image instead of its features preserves sub-pixel shifts.
                warped = warp(second_image, resize_flow(flow.detach(), (height, width)), "border")
                unsmoothed_flow, flow, confidence = self._update_flow(
                    first_features, self._extract_features(warped), flow, confidence
                )
                yield unsmoothed_flow, flow

    def _extract_features(self, images: Tensor) -> Tensor:
        features: Tensor = self.features(images.contiguous(memory_format=torch.channels_last))
        return features

    def _update_flow(
        self, first_features: Tensor, second_features: Tensor, flow: Tensor, confidence: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the updated flow before and after smoothing, and its log-confidence."""
        costs = compute_cost_volume(
            normalize(first_features), normalize(second_features), SEARCH_RADIUS
        )
        costs = costs * (2 * FEATURE_CHANNELS)
        prior_flow = flow.detach()
        # The network gets only the flow's non-affine part, which makes the update invariant to
        # global translation and rotation.
        residuals = [
            fit_local_planes(prior_flow, torch.ones_like(confidence), radius) - prior_flow
            for radius in SMOOTHING_RADII
        ]
        masks = [is_inside_frame(prior_flow, 0.5), _compute_search_coverage(prior_flow)]
        auxiliary = torch.cat([*residuals, confidence / 4, *masks], 1)
        hidden = self.merge(_concatenate_channels(costs, first_features, auxiliary.clamp(-3, 3)))
        hidden = self.squeeze(self.decoder(hidden))
        hidden = hidden + self.refiner(hidden)
        update, confidence = self.estimate(hidden).float().contiguous().split([2, 1], 1)
        flow = flow + update
        confidence = 5 * (confidence / 2).tanh()
        return flow, self._smooth_flow(flow, confidence, hidden), confidence

    def _smooth_flow(self, flow: Tensor, confidence: Tensor, hidden: Tensor) -> Tensor:
        """Blend `flow` with its local plane fits, using predicted per-pixel weights."""
        corrections = [
            fit_local_planes(flow, confidence.exp(), radius) - flow for radius in SMOOTHING_RADII
        ]
        stacked = torch.cat(corrections, 1).detach()
        encoded = torch.cat([(2 * stacked).tanh(), (stacked.abs() + 0.02).log() / 2 + 1], 1)
        logits = self.choice(_concatenate_channels(hidden, encoded)).float().contiguous()
        # The last weight is that of the unsmoothed flow, whose correction is 0.
        weights = logits.softmax(1).split(1, 1)[:-1]
        smoothed: Tensor = flow + sum(
            weight * correction for weight, correction in zip(weights, corrections, strict=True)
        )
        return smoothed


def _concatenate_channels(*tensors: Tensor) -> Tensor:
    """Concatenate in the first tensor's dtype and the channels-last layout, which is fastest."""
    dtype = tensors[0].dtype
    channels_last = [tensor.to(dtype).permute(0, 2, 3, 1) for tensor in tensors]
    return torch.cat(channels_last, -1).permute(0, 3, 1, 2)


def _compute_search_coverage(flow: Tensor) -> Tensor:
    """Return the fraction (B, 1, H, W) of each pixel's search window that is inside the frame."""
    ones = torch.ones_like(flow[:1, :1])
    coverage = avg_pool2d(ones, 2 * SEARCH_RADIUS + 1, stride=1, padding=SEARCH_RADIUS)
    return coverage.expand_as(flow[:, :1])


def _build_pyramid(images: Tensor) -> list[Tensor]:
    """Return levels (B, 4, h, w) of even size: standardised RGB, and contrast-normalised detail."""
    std, mean = torch.std_mean(images, (-2, -1), keepdim=True, correction=0)
    x = (images - mean) / (std + 1e-3)
    pyramid = []
    for level in range(MAX_LEVELS):
        size = [max(2 * round(length / 2 ** (level + 1)), 8) for length in images.shape[-2:]]
        x = interpolate(x, size, mode="bilinear", antialias=True)
        grey = x.mean(1, keepdim=True)
        detail = grey - _compute_local_mean(grey)
        normalised_detail = detail * (_compute_local_mean(detail * detail) + 1e-3).rsqrt()
        pyramid.append(torch.cat([x / 2, normalised_detail], 1))
        if min(size) < 2 * MIN_SIZE:
            break
    return pyramid


def _compute_local_mean(x: Tensor) -> Tensor:
    """Return the mean over a 7x7 window, which is truncated at the borders."""
    x = avg_pool2d(x, (7, 1), stride=1, padding=(3, 0), count_include_pad=False)
    return avg_pool2d(x, (1, 7), stride=1, padding=(0, 3), count_include_pad=False)
