"""The adapter of networks that map between sRGB and RAW without a camera.

Saved models were trained on these inputs, so changing one needs a new format version.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pixel_shuffle, pixel_unshuffle

from isp.core.batching import expand_batch_dims
from isp.core.image import Pixels
from isp.core.shot import Shot
from isp.predictor import sample_thumbnail
from isp.raw.raw import Raw
from learned.architectures.aim2022.base import Method, NetworkInput, demosaic_planes
from learned.inference.cfa_padding import CfaPadding
from learned.inference.self_ensemble import run_inference
from learned.inference.tiling import UNBOUNDED_SIZE, Tiling

OVERVIEW_SIZE = 32
OVERVIEW_SUPERSAMPLING = 4  # The samples that are averaged on each axis of an overview's pixel.
# In pixels. A deep network's theoretical radius is hundreds, at which overlap would dominate.
MAX_RECEPTIVE_RADIUS = 48
BLEND_WIDTH = 32


def compute_overview(pixels: Pixels, is_raw: bool, shot: Shot) -> Tensor:
    """Return a thumbnail (..., 3, 32, 32) of sRGB or of RAW planes, in the sensor's orientation."""
    samples = sample_thumbnail(pixels, is_raw, shot, OVERVIEW_SIZE * OVERVIEW_SUPERSAMPLING).float()
    if is_raw:
        samples = samples.square()  # `sample_thumbnail` returns the square root of RAW.
    averaged = avg_pool2d(samples.reshape(-1, *samples.shape[-3:]), OVERVIEW_SUPERSAMPLING)
    return averaged.view(*samples.shape[:-2], OVERVIEW_SIZE, OVERVIEW_SIZE)


class DirectMappingAdapter(nn.Module):
    """Adds padding, tiling and self-ensembling to a `Method`.

    Args:
        window: The pooling window in pixels; `UNBOUNDED_SIZE` if it trains on whole frames.
    """

    def __init__(self, network: Method, window: int) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.size_multiple = max(network.stride * network.size_multiple, 2)
        if network.is_global or window >= UNBOUNDED_SIZE:
            self.tiling = Tiling(
                receptive_radius=window // 24,
                blend_width=window // 3,
                size_multiple=self.size_multiple,
                tile_size=window,
            )
        else:
            radius = min(network.stride * network.receptive_radius + 2, MAX_RECEPTIVE_RADIUS)
            self.tiling = Tiling(radius, BLEND_WIDTH, self.size_multiple)

    def forward(
        self,
        rgb: Pixels,
        raw: Raw,
        direction: str,
        ensemble: bool = False,
        overview: Tensor | None = None,
    ) -> Tensor:
        """Return `raw.pixels` predicted from `rgb`, or for "forward" sRGB predicted from `raw`.

        Args:
            overview: The overview of the input's whole frame, if the input is a crop.
        """
        is_reverse = direction == "reverse"
        if overview is None and raw.planes.numel():
            source = rgb if is_reverse else raw.planes
            overview = compute_overview(source, not is_reverse, raw.camera_state.shot)

        def predict_tile(rgb: Tensor, raw: Raw) -> Tensor:
            assert overview is not None
            padding = CfaPadding(raw, self.size_multiple)
            if is_reverse:
                planes = self.network(self.build_srgb_input(rgb, padding, overview))
                output = pixel_shuffle(planes, 2)
            else:
                output = self.network.predict_srgb(self.build_raw_input(padding, overview))
            return padding.remove_padding(output.to(raw.planes.dtype))

        return run_inference(predict_tile, rgb, raw, direction, ensemble, self.tiling)

    def build_srgb_input(self, rgb: Tensor, padding: CfaPadding, overview: Tensor) -> NetworkInput:
        """Return the network's input for the reverse direction."""
        rgb = expand_batch_dims(rgb, 3, padding.raw.batch_shape).clamp(0, 1)
        pixels = padding.pad_image(rgb)
        coordinates = padding.compute_sensor_coordinates(rgb, stride=1)
        return self._build_input(pixels, coordinates, padding, overview)

    def build_raw_input(self, padding: CfaPadding, overview: Tensor) -> NetworkInput:
        """Return the network's input for the forward direction, from `padding.raw`."""
        mosaic = padding.raw.mosaic.clamp(0, 1)
        pixels = demosaic_planes(pixel_unshuffle(padding.pad_image(mosaic), 2))
        coordinates = padding.compute_sensor_coordinates(mosaic, stride=1)
        return self._build_input(pixels, coordinates, padding, overview)

    def _build_input(
        self, pixels: Tensor, coordinates: Tensor, padding: CfaPadding, overview: Tensor
    ) -> NetworkInput:
        overview = expand_batch_dims(overview, 3, padding.raw.batch_shape)
        overview = overview.reshape(-1, *overview.shape[-3:])
        dtype = next(self.parameters()).dtype
        return NetworkInput._make(
            tensor.to(dtype).contiguous(memory_format=torch.channels_last)
            for tensor in (pixels, coordinates, overview)
        )
