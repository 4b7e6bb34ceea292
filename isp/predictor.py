"""Prediction of an image's exposure, white balance and local tone from its full frame.

Saved profiles contain weights for the statistics in this module, so changing a statistic requires
a new format version.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from isp.core import cfa
from isp.core.batching import Record, broadcast_to_image, validate_tensor
from isp.core.image import Pixels, as_float
from isp.core.shot import Shot
from isp.utils.torch_compat import can_inspect, disable_autocast
from isp.utils.types import Shape, Size, TensorLike

GLOBAL_VALUE_NAMES = ("exposure", "red", "blue", "tone")  # Each is the natural log of a factor.
THUMBNAIL_SIZE = 64  # Pixels along each axis.
GRID_SIZE = 24  # Nodes along each axis of the local tone grid.
BLUR_SIGMAS = (0.7, 2.0, 5.0)  # In grid nodes.
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995)
STATISTIC_COUNT = 1 + 2 * len(QUANTILES) + 6  # The intercept, brightness and colour features.
LOCAL_STATISTIC_COUNT = 2 * len(BLUR_SIGMAS)
MIN_FRAME_COVERAGE = 0.9  # An image with a smaller fraction of its frame's area is a crop.


class Predictor(Record):
    """A linear model of how a camera's shots deviate from its default shot.

    It predicts four global values: the natural logs of the factors on the exposure, the red gain,
    the blue gain, and the local tone of the whole image.

    Args:
        spread: (4, 4) covariance of the global values over the calibration images.
        limits: (2, 4) minimum and maximum of the predicted global values.
        weights: (2, 4, 21) regression weights from `compute_statistics` to the global values.
            Index 0 of the first axis is for sRGB input, and index 1 for RAW.
        local_weights: (2, 6) regression weights from `compute_local_statistics` to the log of the
            local tone, with the same first axis.

    Raises:
        ValueError: If an argument has another shape, or is not finite.
    """

    shapes: ClassVar[dict[str, Shape]] = {
        "spread": (len(GLOBAL_VALUE_NAMES), len(GLOBAL_VALUE_NAMES)),
        "limits": (2, len(GLOBAL_VALUE_NAMES)),
        "weights": (2, len(GLOBAL_VALUE_NAMES), STATISTIC_COUNT),
        "local_weights": (2, LOCAL_STATISTIC_COUNT),
    }

    def __init__(
        self, spread: TensorLike, limits: TensorLike, weights: TensorLike, local_weights: TensorLike
    ) -> None:
        self.spread = validate_tensor("spread", spread, self.shapes["spread"])
        self.limits = validate_tensor("limits", limits, self.shapes["limits"])
        self.weights = validate_tensor("weights", weights, self.shapes["weights"])
        self.local_weights = validate_tensor(
            "local_weights", local_weights, self.shapes["local_weights"]
        )
        if self.batch_shape:
            raise ValueError(f"a Predictor cannot be batched, got batch shape {self.batch_shape}")

    def predict(
        self, thumbnail: Tensor, is_raw: bool, default_shot: Shot, confidence: Tensor
    ) -> Shot:
        """Predict the gains and the local tone of images from their thumbnails.

        Args:
            thumbnail: (..., 3, 64, 64) from `sample_thumbnail`.
            is_raw: Whether the thumbnails come from RAW images, and not from sRGB.
            default_shot: The camera's default shot, which the predicted factors multiply.
            confidence: (...) 1 for a full frame; 0 for a crop, which gets the default values.

        Returns:
            `default_shot` with the predicted `white_balance`, `exposure` and `local_tone`.
        """
        weights = self.weights[int(is_raw)]
        local_weights = self.local_weights[int(is_raw)]
        # These are sums of products, because autocast would round a matrix product.
        if _is_zero(weights[:, 1:]):
            values = weights[:, 0].to(thumbnail)
        else:
            values = (compute_statistics(thumbnail).unsqueeze(-2) * weights.to(thumbnail)).sum(-1)
        if _is_zero(local_weights):
            log_local_tone = thumbnail.new_zeros(1, 1)
        else:
            local_statistics = compute_local_statistics(thumbnail)
            log_local_tone = (local_statistics * local_weights.to(thumbnail)[:, None, None]).sum(-3)
        minimum, maximum = self.limits.to(thumbnail)
        confidence = broadcast_to_image(confidence, 0, thumbnail)[..., None]
        values = values.clamp(minimum, maximum) * confidence
        return build_shot(default_shot, values, log_local_tone * confidence[..., None])

    def draw_batch(self, standard_normal: Tensor, default_shot: Shot) -> Shot:
        """Sample shots whose global values have covariance `spread`, clamped to `limits`.

        Args:
            standard_normal: (..., 4) independent standard normal samples.
            default_shot: The camera's default shot, which the sampled factors multiply.

        Returns:
            A shot with the batch shape of `standard_normal`.
        """
        eigenvalues, eigenvectors = torch.linalg.eigh(self.spread.cpu())
        sigmas = eigenvalues.clamp(min=0).sqrt()
        values = (standard_normal.unsqueeze(-2) * eigenvectors * sigmas).sum(-1)
        return build_shot(default_shot, values.clamp(*self.limits.cpu()), torch.zeros(1, 1))


def _is_zero(weights: Tensor) -> bool:
    return can_inspect(weights) and not weights.requires_grad and not weights.any()


def build_shot(default_shot: Shot, values: Tensor, log_local_tone: Tensor) -> Shot:
    """Apply the global `values` (..., 4) and `log_local_tone` (..., h, w) to `default_shot`."""
    exposure, red, blue, tone = values.exp().unbind(-1)
    white_balance = torch.stack([red, torch.ones_like(red), blue], -1)
    template = white_balance[..., None, None]  # Has the axes of a batch of images.
    if default_shot.white_balance is not None:
        white_balance = white_balance * broadcast_to_image(default_shot.white_balance, 1, template)
    if default_shot.exposure is not None:
        exposure = exposure * broadcast_to_image(default_shot.exposure, 0, template)
    local_tone = log_local_tone.exp() * tone[..., None, None]
    return default_shot.with_values(
        white_balance=white_balance, exposure=exposure, local_tone=local_tone
    )


def sample_thumbnail(
    pixels: Pixels, is_raw: bool, shot: Shot, size: int = THUMBNAIL_SIZE
) -> Tensor:
    """Subsample sRGB (..., 3, H, W) or RAW planes to (..., 3, size, size), in sensor orientation.

    Point sampling costs the same at any resolution, and keeps the extremes that averaging removes.
    """
    is_tensor = isinstance(pixels, Tensor)
    indices = torch.arange(size, device=pixels.device) if is_tensor else np.arange(size)
    rows, columns = ((2 * indices + 1) * length // (2 * size) for length in pixels.shape[-2:])
    thumbnail = as_float(pixels[..., rows[:, None], columns])
    if is_raw:
        thumbnail = (cfa.as_colours(thumbnail).clamp(min=0) + 1e-4).sqrt()
    else:
        thumbnail = thumbnail.clamp(0, 1)
    if shot.axes is None:
        return thumbnail
    axes = broadcast_to_image(shot.axes, 2, thumbnail)
    is_transposed = axes[..., 0, 0, None, None, None] == 0
    flips_rows, flips_columns = (axes.sum(-1) < 0)[..., None, None, None].unbind(-4)
    thumbnail = torch.where(is_transposed, thumbnail.mT, thumbnail)
    thumbnail = torch.where(flips_rows, thumbnail.flip(-2), thumbnail)
    return torch.where(flips_columns, thumbnail.flip(-1), thumbnail)


def is_full_frame(size: Size, shot: Shot) -> Tensor:
    """Return 1 where an image of `size` covers `MIN_FRAME_COVERAGE` of `shot.frame`, else 0."""
    if shot.frame is None:
        return torch.ones(())
    return (shot.frame.prod(-1) * MIN_FRAME_COVERAGE <= size[0] * size[1]).float()


def compute_statistics(thumbnail: Tensor) -> Tensor:
    """Return (..., 21) features of a thumbnail: 1, then 14 of brightness, then 6 of colour."""
    pixels = thumbnail.flatten(-2)
    ranks = [round(quantile * (THUMBNAIL_SIZE**2 - 1)) for quantile in QUANTILES]
    sorted_green = pixels[..., 1, :].sort().values
    quantiles = torch.stack([sorted_green[..., rank] for rank in ranks], -1)
    # The log resolves the shadows, and the fourth power the highlights that a tone curve flattens.
    brightness = [(quantiles + 0.01).log(), quantiles.square().square()]
    # Power means of order 1, 4 and 16 give the colour of the mean, bright and brightest pixels.
    fourth_power = (pixels + 0.02).square().square()
    powers = {1: pixels + 0.02, 4: fourth_power, 16: fourth_power.square().square()}
    log_means = torch.stack([values.mean(-1).log() / order for order, values in powers.items()], -2)
    colour_casts = (log_means[..., ::2] - log_means[..., 1:2]).flatten(-2)
    return torch.cat([torch.ones_like(colour_casts[..., :1]), *brightness, colour_casts], -1)


def compute_local_statistics(thumbnail: Tensor) -> Tensor:
    """Return (..., 6, 24, 24) zero-mean maps: the brightness at three scales, and its squares."""
    grey = thumbnail.mean(-3).reshape(-1, 1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    blur_matrices = _BLUR_MATRICES.to(grey)
    with disable_autocast(grey):
        blurred = blur_matrices @ grey @ blur_matrices.mT - 0.5
    maps = torch.cat([blurred, blurred**2], -3)
    maps = maps.reshape(*thumbnail.shape[:-3], LOCAL_STATISTIC_COUNT, GRID_SIZE, GRID_SIZE)
    return maps - maps.mean((-2, -1), keepdim=True)


def _build_blur_matrices() -> Tensor:
    """Return (3, 24, 64): for each sigma and grid node, Gaussian weights on a thumbnail row."""
    pixel_positions = (torch.arange(THUMBNAIL_SIZE) + 0.5) * ((GRID_SIZE - 1) / THUMBNAIL_SIZE)
    distances = torch.arange(GRID_SIZE)[:, None] - pixel_positions
    log_weights = torch.stack([distances.square() / (-2 * sigma**2) for sigma in BLUR_SIGMAS])
    # The clamp keeps the tails from becoming denormal numbers, which are very slow.
    return log_weights.clamp(min=-30).softmax(-1)


# If this module is first imported in inference mode, autograd must still accept the tensor.
with torch.inference_mode(False):
    _BLUR_MATRICES = _build_blur_matrices()
