"""Processing a large image in chunks of rows, to bound the memory of the torch backend."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor

from isp.core.batching import needs_torch
from isp.core.image import Pixels
from isp.core.shot import Shot
from isp.stages import Stage
from isp.utils.types import Size

CHUNK_PIXELS = 2**18  # Small enough that a chunk's temporaries stay in the CPU cache.


def process_in_chunks(
    process_rows: Callable[[int, int], Tensor],
    source: Pixels,
    size: Size,
    stages: Sequence[Stage],
    shot: Shot,
) -> Tensor:
    """Return `process_rows(0, height)`, computed in overlapping chunks where that saves memory.

    Args:
        process_rows: Maps (top, bottom) to the result (..., C, h, w) for those pixel rows. It has
            one row for each pixel row, or for each pair of them.
        source: The pixels that `process_rows` reads.
        size: Height and width of the image, in pixels.
        stages: The stages that `process_rows` applies, whose receptive radii set the overlap.
        shot: The shot that `process_rows` uses.
    """
    height, width = size
    source_tensors = [source] if isinstance(source, Tensor) else []
    if needs_torch(shot, *stages, *source_tensors):
        return process_rows(0, height)
    radii = [stage.receptive_radius for stage in stages if stage.receptive_radius is not None]
    has_unbounded_radius = len(radii) < len(stages)
    # The overlap and the chunk height are even, so that each chunk has the same Bayer pattern.
    overlap = (sum(radii) + 1) // 2 * 2
    pixels_per_row = max(width * math.prod(source.shape[:-3]), 1)
    chunk_height = max(CHUNK_PIXELS // pixels_per_row // 2 * 2, 4 * overlap, 4)
    if has_unbounded_radius or height <= 2 * chunk_height:
        return process_rows(0, height)

    output = None
    tops = range(0, height - 1, chunk_height)  # A single remaining row joins the last chunk.
    bottoms = [*tops[1:], height]
    for top, bottom in zip(tops, bottoms, strict=True):
        padded_top = max(top - overlap, 0)
        padded_bottom = min(bottom + overlap, height)
        chunk = process_rows(padded_top, padded_bottom)
        stride = 1 if chunk.shape[-2] == padded_bottom - padded_top else 2
        if output is None:
            output_height = math.ceil(height / stride)
            output = chunk.new_empty((*chunk.shape[:-2], output_height, chunk.shape[-1]))
        destination = output[..., top // stride : math.ceil(bottom / stride), :]
        destination.copy_(chunk.narrow(-2, (top - padded_top) // stride, destination.shape[-2]))
    assert output is not None
    return output
