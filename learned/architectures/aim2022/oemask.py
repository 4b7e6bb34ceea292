"""OEMask-ReverseNet, by SenseBrains: one U-Net for overexposed pixels, and one for the rest.

The U-Nets follow the released code. The unprocessing and the refiner are only in the report.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from learned.architectures.aim2022.base import (
    CPU_RECIPE,
    OUTPUT_BIAS,
    Method,
    MethodBatch,
    NetworkInput,
    demosaic_planes,
    linearise_srgb,
    sample_bayer_planes,
)
from learned.architectures.aim2022.dictionaries import apply_matrix
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.basic import build_conv, build_conv_stack, build_relu, zero_init
from learned.layers.encoder_decoder import EncoderDecoder, get_doubling_widths

MIN_OVEREXPOSED_LUMA = 0.978
# BT.601.
RGB_TO_YUV = torch.tensor([[0.299, 0.587, 0.114], [-0.147, -0.289, 0.436], [0.615, -0.515, -0.1]])


def build_conv_bn_relu(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return a convolution, batch normalisation and a ReLU."""
    conv = build_conv(in_channels, out_channels, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), build_relu())


def build_unet(width: int, level_count: int) -> nn.Sequential:
    """Return a U-Net from an image and its overexposure mask (4 channels) to demosaiced RAW."""

    def build_block(in_channels: int, out_channels: int) -> nn.Module:
        return nn.Sequential(
            *build_conv_bn_relu(in_channels, out_channels),
            *build_conv_bn_relu(out_channels, out_channels),
        )

    def build_upsampler(in_channels: int, out_channels: int) -> nn.Module:
        return nn.Sequential(
            nn.Upsample(scale_factor=2), build_conv_bn_relu(in_channels, out_channels)
        )

    widths = get_doubling_widths(width, level_count)
    body = EncoderDecoder(
        widths,
        encoders=[build_block(*channel_pair) for channel_pair in pairwise([4, *widths])],
        decoders=[build_block(2 * channels, channels) for channels in widths[:-1]],
        build_downsampler=lambda *_: nn.MaxPool2d(2),
        build_upsampler=build_upsampler,
        concatenate=True,
    )
    return nn.Sequential(body, zero_init(build_conv(width, 3, 1), OUTPUT_BIAS))


class OeMask(Method):
    """It is trained on demosaiced RAW, and samples the Bayer planes only at inference."""

    def __init__(self, width: int = 64, levels: int = 5) -> None:
        super().__init__()
        self.bright = build_unet(width, levels)
        self.other = build_unet(width, levels)
        self.refiner = build_conv_stack(3, width, width, end=[zero_init(build_conv(width, 3))])

    def forward(self, srgb: NetworkInput) -> Tensor:
        _, refined = self._predict_linear(srgb.pixels)
        return sample_bayer_planes(refined)

    def compute_loss(self, batch: MethodBatch) -> Tensor:
        target = demosaic_planes(batch.planes, "malvar").clamp(0, 1)
        merged, refined = self._predict_linear(batch.srgb.pixels)
        return (batch.raw_loss(merged, target) + batch.raw_loss(refined, target)) / 2

    def _predict_linear(self, srgb: Tensor) -> tuple[Tensor, Tensor]:
        """Return the demosaiced RAW before and after the refiner."""
        to_yuv = RGB_TO_YUV[None].to(srgb)
        from_yuv = RGB_TO_YUV.inverse()[None].to(srgb)
        is_overexposed = apply_matrix(srgb, to_yuv)[:, :1] >= MIN_OVEREXPOSED_LUMA
        x = torch.cat([linearise_srgb(srgb), is_overexposed], 1)
        x = x.contiguous(memory_format=torch.channels_last)
        merged = torch.where(is_overexposed, self.bright(x), self.other(x))
        yuv_residual = self.refiner(apply_matrix(merged, to_yuv))
        return merged, merged + apply_matrix(yuv_residual, from_yuv)


ENTRY = Architecture(
    "An overexposure mask picks between two U-Nets; refined in YUV.",
    OeMask,
    small=ModelVariant(
        CPU_RECIPE._replace(loss="0.16*l1 + 0.84*ssim + mse", learning_rate=4e-3),
        {"width": 8, "levels": 3},
    ),
    published=ModelVariant(Recipe("lpips + 0.16*l1 + 0.84*ms-ssim + mse", 1e-4, crop=504)),
    parameters=69e6,
    source="SenseBrains, AIM 2022",
    follows=FOLLOWS_CODE,
)
