"""Pooling and normalisation layers, against direct formulas."""

import itertools

import pytest
import torch
from torch.nn.functional import instance_norm

from learned.layers.normalisation import ChannelNorm, InstanceNorm, WindowMean
from tests.helpers import assert_close


@pytest.mark.parametrize(("height", "width"), [(5, 6), (6, 15), (13, 4), (12, 17)])
def test_window_mean_shifts_window_inwards_at_borders(height, width):
    x = torch.rand(2, 3, height, width)
    means = WindowMean(6)(x).expand_as(x)
    for row, column in itertools.product(range(height), range(width)):
        top = max(min(row - 3, height - 6), 0)
        left = max(min(column - 3, width - 6), 0)
        assert_close(means[..., row, column], x[..., top : top + 6, left : left + 6].mean((-2, -1)))


def test_instance_norm_matches_torch():
    x = torch.randn(2, 6, 9, 8)
    assert_close(InstanceNorm(6, window=9)(x), instance_norm(x, eps=1e-4), 1e-4)


def test_channel_norm_matches_definition():
    x = torch.randn(2, 6, 9, 8)
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    assert_close(ChannelNorm(6)(x), (x - mean) / (variance + 1e-5).sqrt(), 1e-4)
