"""The sharpness of the strongest edges of a Bayer mosaic.

It is the ratio of the squared differences of green pixels that are 1 and 3 diagonal steps apart:
1/3 at an ideal edge, and 1/9 at a wide one.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.utils.types import Array

BLOCK_SIZE = 8  # In a green plane.
EDGE_FRACTION = 0.02  # Of the blocks.
MIN_EDGE_COUNT = 8
MAX_NOISE_FRACTION = 0.6  # Of the squared differences of adjacent pixels.
MAX_LEVEL = 0.95  # Saturation makes an edge steeper.
# The quantile that represents a set of images, some of which are out of focus.
SHARPNESS_QUANTILE = 0.75


def measure_edges(planes: Tensor, pattern: str) -> Array:
    """Return (4,): weighted means over the blocks of `planes` (4, h, w) with the strongest edges.

    They are the squared near and far differences, the level, and the weight.
    """
    # In the mosaic, `lower` is one pixel below `upper` and one to its left.
    upper, lower = {
        "RGGB": (planes[1], planes[2]),
        "BGGR": (planes[2], planes[1]),
        "GRBG": (planes[1].flip(1), planes[2].flip(1)),
        "GBRG": (planes[2].flip(1), planes[1].flip(1)),
    }[pattern]
    pairs = [
        (upper[1:-1, 1:-2] - lower[1:-1, 1:-2], upper[2:, :-3] - lower[:-2, 2:-1]),
        (upper[1:-1, 1:-2] - lower[1:-1, 2:-1], upper[2:, 2:-1] - lower[:-2, 1:-2]),
    ]
    near_power, far_power = (
        _average_blocks(first.square() + second.square()) / 2
        for first, second in zip(*pairs, strict=True)
    )
    level = _average_blocks(upper[1:-1, 1:-2]).clamp(min=0)
    is_unsaturated = _average_blocks((upper[1:-1, 1:-2] > MAX_LEVEL).float()) == 0
    # This weight is the same for the shot noise at every level, and for edges at every exposure.
    weight = is_unsaturated / (level + level.median() + 1e-6)
    edge_count = min(max(round(EDGE_FRACTION * len(level)), MIN_EDGE_COUNT), len(level))
    # Selecting by the far differences leaves the noise of the near ones unbiased.
    indices = (weight * far_power).topk(edge_count).indices
    terms = torch.stack([near_power, far_power, level, torch.ones_like(level)]) * weight
    return terms[:, indices].mean(1).double().numpy()


def compute_sharpness(edges: Array, shot: float = 0, floor: float = 0) -> float | None:
    """Return the sharpness from `measure_edges`, without noise of variance `shot * x + floor`.

    It is None if the edges are too weak for that noise.
    """
    near_power, far_power, level, weight = edges
    noise_power = 2 * (shot * level + floor * weight)
    if noise_power >= MAX_NOISE_FRACTION * near_power or far_power <= near_power:
        return None
    return float((near_power - noise_power) / (far_power - noise_power))


def _average_blocks(values: Tensor) -> Tensor:
    return avg_pool2d(values[None], BLOCK_SIZE).flatten()
