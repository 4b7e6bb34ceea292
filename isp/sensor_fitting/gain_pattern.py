"""The variance of the pixels' gains (PRNU), from what different scenes have in common.

Within one image it cannot be distinguished from fine texture, since both scale with the signal.
"""

import torch
from torch import Tensor

BLOCK_SIZE = 16  # In a green plane.
MAX_ROW_COUNT = 512
MIN_LEVEL = 0.02
MAX_LEVEL = 0.9
# Two images whose blocks' log levels correlate more than this share their texture too.
MAX_SCENE_CORRELATION = 0.9
MIN_SIGNIFICANCE = 5  # In standard errors.


class GainVarianceEstimator:
    """Accumulates the covariance of the relative residuals of consecutive images."""

    def __init__(self) -> None:
        self._previous: tuple[Tensor, Tensor, Tensor] | None = None
        self._weighted_sum = 0.0
        self._weight_sum = 0.0

    def add_image(self, planes: Tensor, is_flat: bool = False) -> None:
        """Add the planes (4, h, w) of a full frame. Flat frames have no texture to share."""
        if min(planes.shape[1:]) < 2 * BLOCK_SIZE:
            return
        previous, self._previous = self._previous, _compute_residuals(planes[1:3, :MAX_ROW_COUNT])
        level, residuals, power = self._previous
        if previous is None or previous[0].shape != level.shape:
            return
        previous_level, previous_residuals, previous_power = previous
        correlation = torch.stack([level, previous_level]).log().corrcoef()[0, 1]
        if is_flat or correlation <= MAX_SCENE_CORRELATION:
            weights = residuals.shape[1] / (power * previous_power).double()
            self._weighted_sum += float((weights * (residuals * previous_residuals).mean(1)).sum())
            self._weight_sum += float(weights.sum())

    def estimate_variance(self) -> float:
        """Return the variance of the gains, or 0 if it does not differ significantly from 0."""
        if self._weighted_sum <= MIN_SIGNIFICANCE * self._weight_sum**0.5:
            return 0
        return self._weighted_sum / self._weight_sum


def _compute_residuals(greens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each block's level (n,), relative diagonal differences (n, 64), and their power (n,).

    The power is that of the other two differences, which are independent of the diagonal ones. It
    is infinite for a block that is too dark or near saturation.
    """
    blocks = (
        greens.unfold(1, BLOCK_SIZE, BLOCK_SIZE).unfold(2, BLOCK_SIZE, BLOCK_SIZE).flatten(0, 2)
    )
    level = blocks.mean((1, 2)).clamp(min=MIN_LEVEL)
    blocks = blocks / (2 * level[:, None, None])
    row_sum, row_difference = blocks[:, ::2] + blocks[:, 1::2], blocks[:, ::2] - blocks[:, 1::2]
    horizontal = row_sum[..., ::2] - row_sum[..., 1::2]
    vertical = row_difference[..., ::2] + row_difference[..., 1::2]
    diagonal = row_difference[..., ::2] - row_difference[..., 1::2]
    power = (horizontal.square() + vertical.square()).mean((1, 2)) / 2
    is_usable = (level > MIN_LEVEL) & (level < MAX_LEVEL) & (power > 0)
    return level, diagonal.flatten(1), power.where(is_usable, torch.inf)
