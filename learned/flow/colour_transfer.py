"""Colour transfer between two images that preserves geometry, as used by the HIT-IIL team."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, l1_loss

from learned.layers.colour_map import GlobalColourMap

THUMBNAIL_SIZE = 32
STEP_COUNT = 60
LEARNING_RATE = 5e-3


def transfer_colours(source: Tensor, target: Tensor) -> Tensor:
    """Fit a `GlobalColourMap` from `source` to `target` (B, 3, H, W), and apply it to `source`.

    The fit uses thumbnails, which makes it insensitive to misalignment.
    """
    with torch.inference_mode(False), torch.enable_grad():
        pair = torch.cat([source, target], 1).detach()
        thumbnails = interpolate(pair, THUMBNAIL_SIZE, mode="area").clone()
        source_thumbnail, target_thumbnail = thumbnails.chunk(2, 1)
        network = _build_seeded_colour_map().to(source.device)
        optimiser = torch.optim.Adam(network.parameters())
        for step in range(STEP_COUNT):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEP_COUNT)
            optimiser.zero_grad()
            l1_loss(network(source_thumbnail, thumbnails), target_thumbnail).backward()
            optimiser.step()
    with torch.no_grad():
        mapped: Tensor = network(source, thumbnails)
    return mapped


def _build_seeded_colour_map() -> GlobalColourMap:
    """Return a colour map with deterministic weights, whose biases and output layer are 0."""
    # Avoid the global generator, because pairs are aligned on several threads concurrently.
    with torch.device("meta"):
        network = GlobalColourMap()
    network.to_empty(device="cpu")
    rng = torch.Generator().manual_seed(0)
    for name, parameter in network.named_parameters():
        is_hidden_weight = name.endswith("weight") and parameter.shape[0] > 3
        fan_in = parameter[0].numel()
        std = fan_in**-0.5 if is_hidden_weight else 0.0
        parameter.data.normal_(0, std, generator=rng)
    return network


def match_histograms(source: Tensor, target: Tensor) -> Tensor:
    """Match the histogram of each channel of `source` to that of `target`, by a monotonic curve.

    Args:
        source: Images (..., H, W).
        target: Images (..., h, w) with the same leading dimensions.

    Returns:
        A tensor with the shape of `source` and values from `target`. Equal values stay equal.
    """
    values = source.flatten(-2).contiguous()
    sorted_target = target.flatten(-2).sort().values
    sorted_source = values.sort().values
    # Tied values all get the midpoint of their ranks.
    rank_start = torch.searchsorted(sorted_source, values)
    rank_end = torch.searchsorted(sorted_source, values, right=True)
    target_ranks = (rank_start + rank_end) * sorted_target.shape[-1] // (2 * values.shape[-1])
    return sorted_target.gather(-1, target_ranks).view(source.shape)
