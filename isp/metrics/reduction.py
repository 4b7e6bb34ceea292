"""Reductions in chunks of images or rows, which bound memory use and fit in the CPU cache."""

from collections.abc import Callable

import torch
from torch import Tensor

from isp.core.batching import needs_torch
from isp.metrics.masking import sum_weighted
from isp.metrics.preprocessing import convert_to_common_float
from isp.utils.torch_compat import disable_autocast

CHUNK_PIXELS = 2**17


def map_over_batch(
    score_batch: Callable[..., Tensor], test: Tensor, *other_inputs: Tensor | None
) -> Tensor:
    """Apply `score_batch` to tensors (..., C, H, W) with any batch shape.

    Args:
        score_batch: Takes a chunk (B, C, H, W) of each input, or None for an input that is None,
            and returns the scores (B,).
        test: The first input.
        *other_inputs: The remaining inputs, with the batch shape of `test`.

    Returns:
        The scores, with the batch shape of `test`.
    """
    batch_shape = test.shape[:-3]
    image_count = batch_shape.numel()
    inputs = [None if x is None else x.reshape(-1, *x.shape[-3:]) for x in (test, *other_inputs)]
    if image_count == 0:
        return test.float().sum((-3, -2, -1))
    chunk_size = image_count
    if test.is_cpu:
        chunk_size = max(CHUNK_PIXELS // test.shape[-2:].numel(), 1)
    scores = []
    with disable_autocast(test):
        for start in range(0, image_count, chunk_size):
            chunks = [None if x is None else x[start : start + chunk_size] for x in inputs]
            scores.append(score_batch(*chunks))
    return torch.cat(scores).view(batch_shape)


def should_chunk(*tensors: Tensor) -> bool:
    """Return whether to process tensors (..., H, W) in chunks: if large, and free of autograd."""
    return tensors[0].shape[-2:].numel() > CHUNK_PIXELS and not needs_torch(*tensors)


def map_rows(function: Callable[..., Tensor], *inputs: Tensor, out: Tensor | None = None) -> Tensor:
    """Return `function(*inputs)`, computed a chunk of rows at a time if `should_chunk`.

    Args:
        function: Maps tensors (..., h, W) to one (..., h, W), treating each row independently.
        *inputs: Tensors (..., H, W).
        out: A buffer that may be reused for the result. It may be one of `inputs`.
    """
    if not should_chunk(*inputs):
        return function(*inputs)
    height, width = inputs[0].shape[-2:]
    chunk_height = max(CHUNK_PIXELS // 4 // width, 8)  # The functions have many temporaries.
    for top in range(0, height, chunk_height):
        rows = slice(top, top + chunk_height)
        chunk = function(*(x[..., rows, :] for x in inputs))
        if out is None:
            out = chunk.new_empty(*chunk.shape[:-2], height, width)
        out[..., rows, :] = chunk
    assert out is not None
    return out


def compute_chunked_mean(
    compute_map: Callable[[Tensor, Tensor], Tensor],
    test: Tensor,
    reference: Tensor,
    mask: Tensor | None = None,
    window: int = 1,
) -> Tensor:
    """Compute the spatial mean (B, C') of a local map, a chunk of rows at a time.

    Args:
        compute_map: Takes float rows (B, C, h, W) of both inputs, and returns a value for each
            window that lies inside them: (B, C', h - window + 1, W - window + 1).
        test: Shape (B, C, H, W), of integers or floats.
        reference: The same shape as `test`.
        mask: Shape (B, 1, H, W), the weight of the window that is centred on each pixel.
        window: The height and width of the window.
    """
    map_height, map_width = (length - window + 1 for length in test.shape[-2:])
    if mask is not None:
        mask = mask.narrow(-2, window // 2, map_height).narrow(-1, window // 2, map_width)
    chunk_height = map_height
    if not needs_torch(test, reference):
        chunk_height = max(CHUNK_PIXELS // map_width, 4 * window)
    chunk_sums = []
    for top in range(0, map_height, chunk_height):
        rows = slice(top, top + chunk_height + window - 1)
        values = compute_map(*convert_to_common_float(test[..., rows, :], reference[..., rows, :]))
        chunk_mask = None if mask is None else mask[..., top : top + chunk_height, :]
        chunk_sums.append(sum_weighted(values, chunk_mask))
    pixel_count = map_height * map_width if mask is None else mask.sum((-2, -1))
    return torch.stack(chunk_sums).sum(0) / pixel_count
