"""MATLAB's bicubic resizing, the standard in super-resolution and image quality studies."""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral, Real

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.core.batching import needs_torch
from isp.core.image import Pixels, as_float, quantise_pixels
from isp.io.image_input import ImageLike, as_planes
from isp.utils.torch_compat import disable_autocast
from isp.utils.validation import check_image_size

# An axis is resized in blocks of rows or columns, with one small matrix product per block.
BLOCK_INPUT_LENGTH = 48
MIN_BLOCK_OUTPUT_LENGTH = 8
CHUNK_PIXELS = 2**21  # Of the input.

type WeightBlock = tuple[slice, NDArray[np.float64]]  # Input slice; weights (outputs, inputs).


def imresize(
    img: ImageLike,
    scale: float | None = None,
    *,
    size: Sequence[int] | None = None,
    shorter_side: int | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Resize like MATLAB's default `imresize`: bicubic, with antialiasing when downscaling.

    Pass exactly one of `scale`, `size` and `shorter_side`.

    Args:
        img: An image in any form that `rgb2raw` accepts, or a tensor (..., C, H, W) with any
            number of channels.
        scale: The factor for both axes. The output height and width are rounded up.
        size: The output (height, width).
        shorter_side: The output length of the shorter side, in pixels.
        dtype: The output dtype; floating point by default. torch.uint8 and torch.uint16 give
            clipped and rounded integers.

    Returns:
        A tensor (..., C, h, w). Float output is differentiable, and may overshoot [0, 1] at edges.

    Raises:
        ValueError: Unless exactly one of `scale`, `size` and `shorter_side` is given and is
            positive, or if the output would be too large.

    Examples:
        >>> imresize(torch.ones(3, 30, 50), 1 / 4).shape
        torch.Size([3, 8, 13])
    """
    pixels = as_planes(img)
    input_height, input_width = pixels.shape[-2:]
    if sum(option is not None for option in (scale, size, shorter_side)) != 1:
        raise ValueError(
            "pass exactly one of scale, size and shorter_side; got "
            f"scale={scale!r}, size={size!r}, shorter_side={shorter_side!r}"
        )
    if size is None:
        if shorter_side is not None:
            scale = _validate_length("shorter_side", shorter_side) / min(input_height, input_width)
        if not isinstance(scale, Real) or not 0 < scale < math.inf:
            raise ValueError(f"scale must be a positive number, got {scale!r}")
        scale_y = scale_x = float(scale)
        # The tolerance keeps rounding error from adding a pixel when the product is an integer.
        height = max(math.ceil(input_height * scale - 1e-9), 1)
        width = max(math.ceil(input_width * scale - 1e-9), 1)
    else:
        if np.shape(size) != (2,):
            raise ValueError(f"size must be (height, width) in pixels, got {size!r}")
        height, width = (_validate_length("each element of size", length) for length in size)
        scale_y = height / input_height
        scale_x = width / input_width
    check_image_size(height, width)
    # In float32, a few values per image would round to a different integer than in MATLAB.
    min_dtype = torch.float32 if dtype is None or dtype.is_floating_point else torch.float64
    row_blocks = _build_weight_blocks(input_height, height, scale_y)
    column_blocks = _build_weight_blocks(input_width, width, scale_x)

    def resize_chunk(blocks: Sequence[WeightBlock]) -> Tensor:
        resized = _resize_axis(pixels, -2, blocks, min_dtype)
        resized = _resize_axis(resized, -1, column_blocks, min_dtype)
        return quantise_pixels(resized, dtype or resized.dtype)

    # In chunks of rows, the intermediate images stay small beside the output.
    blocks_per_chunk = max(len(row_blocks) * CHUNK_PIXELS // (input_height * input_width), 1)
    if len(row_blocks) <= blocks_per_chunk or (isinstance(pixels, Tensor) and needs_torch(pixels)):
        return resize_chunk(row_blocks)
    output = None
    top = 0
    for start in range(0, len(row_blocks), blocks_per_chunk):
        chunk = resize_chunk(row_blocks[start : start + blocks_per_chunk])
        if output is None:
            output = chunk.new_empty(*chunk.shape[:-2], height, width)
        output[..., top : top + chunk.shape[-2], :] = chunk
        top += chunk.shape[-2]
    assert output is not None
    return output


def _validate_length(name: str, length: object) -> int:
    if not isinstance(length, Integral) or int(length) < 1:
        raise ValueError(f"{name} must be a positive integer number of pixels, got {length!r}")
    return int(length)


def _resize_axis(
    pixels: Pixels, axis: int, blocks: Sequence[WeightBlock], min_dtype: torch.dtype
) -> Tensor:
    """Resize `axis`, which is -2 or -1, computing in at least the precision of `min_dtype`."""
    if not blocks:
        return as_float(pixels)
    is_vertical = axis == -2
    output_blocks = []
    for input_slice, weights in blocks:
        block = as_float(pixels[..., input_slice, :] if is_vertical else pixels[..., input_slice])
        block = block.to(torch.promote_types(block.dtype, min_dtype))
        matrix = torch.from_numpy(weights).to(block)
        with disable_autocast(block):
            output_blocks.append(matrix @ block if is_vertical else block @ matrix.T)
    return torch.cat(output_blocks, axis)


@lru_cache(maxsize=32)
def _build_weight_blocks(input_length: int, output_length: int, scale: float) -> list[WeightBlock]:
    """Return the blocks of one axis, in output order; none if `scale` is 1."""
    if scale == 1:
        return []
    kernel_scale = max(1 / scale, 1)  # Widening the kernel antialiases when downscaling.
    centres = (np.arange(output_length)[:, None] + 0.5) / scale - 0.5
    tap_count = math.ceil(4 * kernel_scale) + 2
    indices = np.floor(centres - 2 * kernel_scale).astype(int) + np.arange(tap_count)
    weights = _evaluate_cubic_kernel(abs(indices - centres) / kernel_scale)
    weights /= weights.sum(1, keepdims=True)
    # Symmetric padding: the image is mirrored, with its edge pixel repeated.
    period = 2 * input_length
    indices = np.minimum(indices % period, (-1 - indices) % period)

    blocks = []
    block_length = max(round(BLOCK_INPUT_LENGTH * scale), MIN_BLOCK_OUTPUT_LENGTH)
    for start in range(0, output_length, block_length):
        block_indices = indices[start : start + block_length]
        block_weights = weights[start : start + block_length]
        input_start = int(block_indices.min())
        input_stop = int(block_indices.max()) + 1
        matrix = np.zeros((len(block_indices), input_stop - input_start))
        rows = np.arange(len(block_indices))[:, None]
        np.add.at(matrix, (rows, block_indices - input_start), block_weights)
        blocks.append((slice(input_start, input_stop), matrix))
    return blocks


def _evaluate_cubic_kernel(distance: NDArray[np.floating]) -> NDArray[np.floating]:
    """Evaluate Keys' cubic kernel with a = -1/2 at a non-negative `distance`."""
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = -0.5 * (distance - 1) * (distance - 2) ** 2 * (distance < 2)
    weights: NDArray[np.floating] = np.where(distance <= 1, inner, outer)
    return weights
