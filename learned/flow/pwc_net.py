"""PWC-Net, as published by Sun, Yang, Liu and Kautz (CVPR 2018)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu

from learned.flow.layers import NEGATIVE_SLOPE, DenseDecoder, build_conv_block, build_refiner
from learned.flow.ops import (
    compute_cost_volume,
    is_inside_frame,
    resize_flow,
    validate_image_pair,
    warp,
)

PYRAMID_WIDTHS = (3, 16, 32, 64, 96, 128, 196)  # At 1, 1/2, ... 1/64 of the resolution.
DECODER_WIDTHS = (128, 128, 96, 64, 32)
REFINER_WIDTHS = (128, 128, 128, 96, 64, 32)
REFINER_DILATIONS = (1, 2, 4, 8, 16, 1)
COARSEST_LEVEL = 6
FINEST_LEVEL = 2
LEVELS = range(COARSEST_LEVEL, FINEST_LEVEL - 1, -1)
SEARCH_RADIUS = 4
FLOW_SCALE = 20  # Full-resolution pixels per unit of the network's flow.


class LevelEstimator(nn.Module):
    """The flow decoder of one pyramid level, and the upsamplers to the next finer level."""

    def __init__(self, level: int) -> None:
        super().__init__()
        in_channels = (2 * SEARCH_RADIUS + 1) ** 2
        if level != COARSEST_LEVEL:
            # The first image's features, and 2 channels from each upsampler of the coarser level.
            in_channels += PYRAMID_WIDTHS[level] + 4
        self.decoder = DenseDecoder(in_channels, DECODER_WIDTHS)
        self.flow = nn.Conv2d(self.decoder.out_channels, 2, 3, padding=1)
        if level != FINEST_LEVEL:
            self.up_flow = nn.ConvTranspose2d(2, 2, 4, stride=2, padding=1)
            self.up_features = nn.ConvTranspose2d(
                self.decoder.out_channels, 2, 4, stride=2, padding=1
            )


class PwcNet(nn.Module):
    """Optical flow by a feature pyramid, warping, cost volumes, dense decoders and a refiner.

    No weights are shipped. `learned.import_pwc` loads the authors' checkpoint.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = nn.ModuleList(
            nn.Sequential(
                build_conv_block(in_channels, out_channels, stride=2),
                build_conv_block(out_channels, out_channels),
                build_conv_block(out_channels, out_channels),
            )
            for in_channels, out_channels in pairwise(PYRAMID_WIDTHS)
        )
        self.levels = nn.ModuleDict({str(level): LevelEstimator(level) for level in LEVELS})
        decoded_channels = self._get_estimator(FINEST_LEVEL).decoder.out_channels
        self.refiner = build_refiner((decoded_channels, *REFINER_WIDTHS), REFINER_DILATIONS)
        self.correction = nn.Conv2d(REFINER_WIDTHS[-1], 2, 3, padding=1)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Estimate the flow from `first` to `second`.

        Args:
            first: Float RGB images (B, 3, H, W) in [0, 1], of any size.
            second: Float RGB images of the same shape.

        Returns:
            The displacement (B, 2, H, W) of each pixel of `first`, in pixels, x then y.

        Raises:
            TypeError: If an input is not a float tensor.
            ValueError: If the shapes differ or are not (B, 3, H, W).
        """
        validate_image_pair(first, second)
        height, width = first.shape[-2:]
        multiple = 2**COARSEST_LEVEL
        working_size = (height + -height % multiple, width + -width % multiple)
        bgr = torch.cat([first, second]).flip(1)  # The public weights expect BGR.
        pyramid = [interpolate(bgr, working_size, mode="bilinear")]
        for stage in self.pyramid:
            pyramid.append(stage(pyramid[-1]))

        upsampled: tuple[Tensor, Tensor] | None = None
        for level in LEVELS:
            estimator = self._get_estimator(level)
            first_features, second_features = pyramid[level].chunk(2)
            context: list[Tensor] = []
            if upsampled is not None:
                upsampled_flow, upsampled_features = upsampled
                pixel_flow = upsampled_flow * (FLOW_SCALE / 2**level)
                second_features = warp(second_features, pixel_flow) * is_inside_frame(pixel_flow)
                context = [first_features, upsampled_flow, upsampled_features]
            costs = compute_cost_volume(first_features, second_features, SEARCH_RADIUS)
            decoded = estimator.decoder(torch.cat([leaky_relu(costs, NEGATIVE_SLOPE), *context], 1))
            flow = estimator.flow(decoded)
            if level != FINEST_LEVEL:
                upsampled = (estimator.up_flow(flow), estimator.up_features(decoded))
        flow = flow + self.correction(self.refiner(decoded))
        return resize_flow(flow.float() * (FLOW_SCALE / 2**FINEST_LEVEL), (height, width))

    def _get_estimator(self, level: int) -> LevelEstimator:
        estimator = self.levels[str(level)]
        assert isinstance(estimator, LevelEstimator)
        return estimator
