"""The geometry that a network reports for padding and tiling."""

import pytest
import torch

from learned.architectures.residual import LocalNet, NafNet, TinyNet, UNet
from tests.helpers import randomise_zero_weights


@pytest.mark.parametrize("network_type", [TinyNet, UNet, NafNet, LocalNet])
def test_receptive_radius_bounds_gradient_support(network_type):
    network = randomise_zero_weights(network_type(3, 2, window=1, width=4), 0.5)
    x = torch.rand(1, 3, 8, 256, requires_grad=True)
    network(x)[..., 120:128].sum().backward()
    support_columns = x.grad.abs().sum((0, 1, 2)).nonzero()
    assert 120 - network.receptive_radius <= support_columns.min() < 120
    assert 128 <= support_columns.max() < 128 + network.receptive_radius
