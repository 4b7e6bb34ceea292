"""Direct implementations against which the optimised flow operations are tested."""

import itertools

import torch
from torch.nn.functional import pad


def compute_reference_cost_volume(first, second, radius):
    """Compute the cost volume with one elementwise product per shift."""
    height, width = first.shape[-2:]
    padded = pad(second, [radius] * 4)
    shifts = itertools.product(range(2 * radius + 1), repeat=2)
    costs = [(first * padded[..., y : y + height, x : x + width]).mean(1) for y, x in shifts]
    return torch.stack(costs, 1)
