"""The network of `adaptive` that predicts a frame's `Shot` from a thumbnail.

Saved models were trained on these inputs, so changing one needs a new format version.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, gelu, interpolate

from isp import predictor
from isp.core.batching import broadcast_batch_shapes, broadcast_to_image, expand_batch_dims
from isp.core.image import Pixels
from isp.core.shot import Shot
from isp.predictor import is_full_frame, sample_thumbnail
from learned.architectures.exposure_head import ExposureHead
from learned.layers.basic import build_conv, zero_init

GRID_SIZE = 2 * predictor.GRID_SIZE - 1  # Its nodes include those of the camera's grid.
THUMBNAIL_SIZE = 2 * (GRID_SIZE - 1)
THUMBNAIL_SUPERSAMPLING = 3  # The samples that are averaged on each axis of a thumbnail's pixel.
METERING_THUMBNAIL_SIZE = 128
MAX_LOG_GAIN = 4


class ThumbnailBatch(NamedTuple):
    """The predictor's inputs, in the sensor's orientation. The fields have the same batch axes."""

    averaged: Tensor  # (..., 3, 92, 92) sRGB.
    subsampled: Tensor  # (..., 3, 128, 128) single sRGB pixels, which preserve the extremes.
    is_full_frame: Tensor  # (...) 1, or 0 for a crop, which gets the camera's typical values.


def sample_thumbnails(pixels: Pixels, shot: Shot) -> ThumbnailBatch:
    """Return the thumbnails of sRGB (..., 3, H, W), at a cost that is independent of its size."""
    sample_count = THUMBNAIL_SIZE * THUMBNAIL_SUPERSAMPLING
    samples = sample_thumbnail(pixels, False, shot, sample_count).float()
    batch_shape = broadcast_batch_shapes(samples.shape[:-3], shot.batch_shape)
    averaged = avg_pool2d(samples.reshape(-1, *samples.shape[-3:]), THUMBNAIL_SUPERSAMPLING)
    averaged = averaged.view(*samples.shape[:-2], THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    subsampled = sample_thumbnail(pixels, False, shot, METERING_THUMBNAIL_SIZE).float()
    is_full = is_full_frame((pixels.shape[-2], pixels.shape[-1]), shot).to(samples.device)
    return ThumbnailBatch(
        averaged=expand_batch_dims(averaged, 3, batch_shape),
        subsampled=expand_batch_dims(subsampled, 3, batch_shape),
        is_full_frame=expand_batch_dims(is_full, 0, batch_shape),
    )


class ShotPredictor(nn.Module):
    """A convolutional network that predicts local gains, with an exposure head as `meter`."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.fine = nn.Conv2d(3, width // 2, 4, stride=2, padding=2, padding_mode="replicate")
        self.down = nn.Conv2d(width // 2, width, 3, stride=2, padding=1)
        self.context = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 2, 4, 8)
        )
        self.up = build_conv(width, width // 2, 1)
        self.merge = build_conv(width // 2, width // 2)
        self.tone = zero_init(nn.Conv2d(width // 2, 1, 1, bias=False))
        self.meter = ExposureHead()

    def forward(self, thumbnails: ThumbnailBatch, prior: Shot) -> Tensor:
        """Return the grid of gains (..., 47, 47). Its mean log gain is that of `prior`."""
        rgb = thumbnails.averaged.reshape(-1, 3, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        rgb = rgb.to(self.tone.weight.dtype).contiguous(memory_format=torch.channels_last)
        fine_features = gelu(self.fine(rgb * 4 - 2))
        features = gelu(self.down(fine_features))
        for layer in self.context:
            features = features + gelu(layer(features))
        features = gelu(self.merge(fine_features + _resize_to_grid(self.up(features))))

        is_full = thumbnails.is_full_frame
        log_gains = self.tone(features).float().reshape(*is_full.shape, GRID_SIZE, GRID_SIZE)
        # The mean is a single value for each image, which the network would memorise.
        log_gains = log_gains - log_gains.mean((-2, -1), keepdim=True)
        log_gains = log_gains * is_full[..., None, None]
        gains: Tensor = log_gains.clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN).exp()
        if prior.local_tone is None:
            return gains
        prior_grid = broadcast_to_image(prior.local_tone, 2, thumbnails.averaged)
        prior_gains = _resize_to_grid(prior_grid.reshape(-1, 1, *prior_grid.shape[-2:]))
        return gains * prior_gains.view(*prior_grid.shape[:-2], GRID_SIZE, GRID_SIZE)


def _resize_to_grid(maps: Tensor) -> Tensor:
    return interpolate(maps, (GRID_SIZE, GRID_SIZE), mode="bilinear", align_corners=True)
