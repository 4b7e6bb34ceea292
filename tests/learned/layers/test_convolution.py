"""Convolutional blocks."""

import torch

from learned.layers.basic import build_conv
from learned.layers.convolution import NafBlock, SpectralConv
from tests.helpers import assert_close


def test_naf_block_has_published_parameter_count():
    block = NafBlock(64, window=8)
    assert sum(parameter.numel() for parameter in block.parameters()) == 7 * 64**2 + 33 * 64


def test_naf_block_is_initialised_to_identity():
    block = NafBlock(64, window=8)
    x = torch.randn(1, 64, 4, 4)
    assert torch.equal(block(x), x)


def test_spectral_conv_converges_to_largest_singular_value():
    conv = SpectralConv(build_conv(4, 6))
    x = torch.randn(1, 4, 5, 5)
    conv.weight.data.normal_()
    for _ in range(200):
        actual = conv(x)
    spectral_norm = torch.linalg.matrix_norm(conv.weight.flatten(1), 2)
    assert_close(actual, torch.conv2d(x, conv.weight / spectral_norm, conv.bias, padding=1), 1e-3)
