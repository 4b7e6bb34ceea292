"""Convolutions of the deep metrics, with a Winograd path for wide 3x3 layers on the CPU.

F(4x4, 3x3), with the matrices of Lavin and Gray (2016), needs a quarter of the multiplications.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from isp.core.batching import needs_torch
from isp.metrics.pretrained import Weights

# Below these sizes, the transforms cost more than they save.
MIN_CHANNELS = 128
MIN_PIXELS = 256
TILES_PER_CHUNK = 192
INPUT_TILE_SIZE = 6
OUTPUT_TILE_SIZE = 4
INPUT_TILE_AREA = INPUT_TILE_SIZE**2

_INPUT_TRANSFORM_1D = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL_TRANSFORM_1D = np.divide(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], 24
)
_OUTPUT_TRANSFORM_1D = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]
# The Kronecker product transforms both axes in one matrix multiplication.
INPUT_TRANSFORM = np.kron(_INPUT_TRANSFORM_1D, _INPUT_TRANSFORM_1D)
KERNEL_TRANSFORM = np.kron(_KERNEL_TRANSFORM_1D, _KERNEL_TRANSFORM_1D)
OUTPUT_TRANSFORM = np.kron(_OUTPUT_TRANSFORM_1D, _OUTPUT_TRANSFORM_1D)


def apply_convolution(
    features: Tensor, weights: Weights, layer_name: str, stride: int = 1, padding: int = 1
) -> Tensor:
    """Apply the layer `layer_name` to `features` (B, C, H, W), preferably in channels-last layout.

    The Winograd path caches the transformed kernel in `weights`.
    """
    kernel = weights[f"{layer_name}.weight"]
    bias = weights[f"{layer_name}.bias"]
    in_channels = features.shape[1]
    is_supported = kernel.shape[2:] == (3, 3) and stride == 1 and padding == 1
    is_large = in_channels >= MIN_CHANNELS and features[:, 0].numel() >= MIN_PIXELS
    if not (is_supported and is_large) or needs_torch(features):
        return conv2d(features, kernel, bias, stride, padding)
    cache_key = f"{layer_name}.winograd"
    if cache_key not in weights:
        taps = kernel.permute(2, 3, 1, 0).reshape(3 * 3, -1)
        transformed_kernel = features.new_tensor(KERNEL_TRANSFORM) @ taps
        weights[cache_key] = transformed_kernel.view(INPUT_TILE_AREA, in_channels, -1)
    return _convolve_winograd(features.movedim(1, -1), weights[cache_key], bias).movedim(-1, 1)


def _convolve_winograd(features: Tensor, transformed_kernel: Tensor, bias: Tensor) -> Tensor:
    """Convolve `features` (B, H, W, C) in 6x6 input tiles, each of which gives 4x4 outputs."""
    batch_size, height, width, in_channels = features.shape
    out_channels = len(bias)
    right_padding = 1 + -width % OUTPUT_TILE_SIZE
    bottom_padding = 1 + -height % OUTPUT_TILE_SIZE
    padded = pad(features, (0, 0, 1, right_padding, 1, bottom_padding))
    tiles = padded.unfold(1, INPUT_TILE_SIZE, OUTPUT_TILE_SIZE)
    tiles = tiles.unfold(2, INPUT_TILE_SIZE, OUTPUT_TILE_SIZE)
    row_count, column_count = tiles.shape[1:3]
    tiles = tiles.permute(4, 5, 0, 1, 2, 3)  # (6, 6, B, row_count, column_count, C)

    output = features.new_empty(
        batch_size, row_count, OUTPUT_TILE_SIZE, column_count, OUTPUT_TILE_SIZE, out_channels
    )
    input_transform = features.new_tensor(INPUT_TRANSFORM)
    output_transform = features.new_tensor(OUTPUT_TRANSFORM)
    rows_per_chunk = max(TILES_PER_CHUNK // (batch_size * column_count), 1)
    for top in range(0, row_count, rows_per_chunk):
        rows = slice(top, top + rows_per_chunk)
        transformed = input_transform @ tiles[:, :, :, rows].reshape(INPUT_TILE_AREA, -1)
        transformed = transformed.view(INPUT_TILE_AREA, -1, in_channels) @ transformed_kernel
        output_tiles = (output_transform @ transformed.view(INPUT_TILE_AREA, -1)).view(
            OUTPUT_TILE_SIZE, OUTPUT_TILE_SIZE, batch_size, -1, column_count, out_channels
        )
        torch.add(output_tiles.permute(2, 3, 0, 4, 1, 5), bias, out=output[:, rows])
    output = output.view(
        batch_size, OUTPUT_TILE_SIZE * row_count, OUTPUT_TILE_SIZE * column_count, out_channels
    )
    return output[:, :height, :width]
