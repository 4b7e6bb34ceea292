"""The adapter of networks that predict a residual on a camera's estimate.

The network's input is always RGGB cells: 12 channels of sRGB, 4 of RAW and 2 of sensor
coordinates. One of the two images is the camera's estimate, which the output corrects.
Saved models were trained on these inputs, so changing one needs a new format version.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pixel_shuffle, pixel_unshuffle

from isp.core.batching import expand_batch_dims
from isp.core.image import Pixels
from isp.raw.raw import Raw
from learned.architectures.base import Network
from learned.inference.cfa_padding import CfaPadding
from learned.inference.self_ensemble import run_inference
from learned.inference.tiling import MAX_BLEND_WIDTH, UNBOUNDED_SIZE, Tiling

INPUT_CHANNELS = 18
OUTPUT_CHANNELS = {"reverse": 4, "forward": 12}
RESIDUAL_SCALE = 0.25  # The change that an output of 1 makes to sRGB, or to the square root of RAW.
SQRT_EPSILON = 0.01  # Keeps the slope of the square root finite.
# The constants that replace the camera's estimate with `alone=True`.
GREY_RAW = 0.15
GREY_RGB = 0.5
DETAIL_KERNEL_SIZE = 5  # In cells, of the local mean that `detail_only` subtracts.


class ResidualAdapter(nn.Module):
    """Adds padding, tiling and self-ensembling to a residual network.

    Args:
        alone: Replace the camera's estimate by a constant, so that the network predicts everything.
        detail_only: Subtract the residual's local mean, which leaves tone and colour unchanged.
    """

    def __init__(self, network: Network, alone: bool, detail_only: bool) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.alone = alone
        self.detail_only = detail_only

    def forward(self, rgb: Pixels, raw: Raw, direction: str, ensemble: bool = False) -> Tensor:
        """Return the corrected `raw.pixels`, or for "forward" the corrected sRGB (..., 3, H, W)."""
        correct_tile = partial(self._correct_tile, is_reverse=direction == "reverse")
        return run_inference(correct_tile, rgb, raw, direction, ensemble, self._compute_tiling())

    def _compute_tiling(self) -> Tiling:
        """Return the tiling in pixels, from the network's sizes in cells."""
        network = self.network
        # One more cell, since a pattern other than RGGB shifts the cells by a pixel.
        radius = network.receptive_radius + 1
        if self.detail_only:
            radius += DETAIL_KERNEL_SIZE // 2
        window = network.window
        return Tiling(
            receptive_radius=2 * radius,
            blend_width=min(window, MAX_BLEND_WIDTH),
            size_multiple=2 * network.size_multiple,
            tile_size=UNBOUNDED_SIZE if 2 * window >= UNBOUNDED_SIZE else None,
        )

    def _correct_tile(self, rgb: Tensor, raw: Raw, is_reverse: bool) -> Tensor:
        mosaic = raw.mosaic
        shot = raw.camera_state.shot
        rgb = expand_batch_dims(rgb, 3, raw.batch_shape).to(mosaic.dtype)
        if self.alone:
            if is_reverse:
                mosaic = torch.full_like(mosaic, GREY_RAW)
                shot = shot.with_values(white_balance=None)
            else:
                rgb = torch.full_like(rgb, GREY_RGB)
            shot = shot.with_values(exposure=None)
        # With the gains applied, the residual is invariant to white balance and exposure.
        gains = shot.broadcast_to_cfa(shot.gains[..., None, None], mosaic)
        sqrt_mosaic = (mosaic.clamp(0, 1) * gains + SQRT_EPSILON).sqrt()
        residual = RESIDUAL_SCALE * self._run_network(rgb.clamp(0, 1), sqrt_mosaic, raw)
        if not is_reverse:
            return rgb + residual
        # This adds (sqrt_mosaic + residual)**2 - sqrt_mosaic**2, without the gains.
        return mosaic + residual * (2 * sqrt_mosaic + residual) / gains

    def _run_network(self, rgb: Tensor, sqrt_mosaic: Tensor, raw: Raw) -> Tensor:
        padding = CfaPadding(raw, 2 * self.network.size_multiple)
        normalised = torch.cat([rgb, sqrt_mosaic], -3) * 4 - 2
        cells = pixel_unshuffle(padding.pad_image(normalised), 2)
        coordinates = padding.compute_sensor_coordinates(sqrt_mosaic, stride=2)
        inputs = torch.cat([cells, coordinates], 1).to(next(self.parameters()).dtype)
        output = self.network(inputs.contiguous(memory_format=torch.channels_last))
        output = output.to(sqrt_mosaic.dtype)
        if self.detail_only:
            output = output - avg_pool2d(
                output, DETAIL_KERNEL_SIZE, 1, DETAIL_KERNEL_SIZE // 2, count_include_pad=False
            )
        return padding.remove_padding(pixel_shuffle(output.contiguous(), 2))
