"""Behaviour specific to the AIM 2020 upscalers. test_invariants.py tests what they share."""

import math
from itertools import product

import numpy as np
import pytest
import torch

import isp
import learned
from learned.architectures.aim2020 import UPSCALERS
from learned.architectures.aim2020.base import Clip, ClipBatch
from learned.architectures.aim2020.deformable import DeformableKernel, apply_deformable_conv
from learned.layers.basic import build_conv
from tests.helpers import assert_close, randomise_zero_weights


def sample_bilinear(plane, y, x):
    """Interpolate `plane` at (y, x), with zero padding."""
    height, width = plane.shape
    top, left = math.floor(y), math.floor(x)
    return sum(
        (1 - abs(y - row)) * (1 - abs(x - column)) * plane[row, column]
        for row, column in product((top, top + 1), (left, left + 1))
        if 0 <= row < height and 0 <= column < width
    )


def test_deformable_conv_matches_direct_computation():
    x = torch.randn(2, 4, 4, 5)
    conv = build_conv(4, 3).requires_grad_(False)
    offsets = 2 * torch.randn(2, 2, 9, 2, 4, 5)
    masks = torch.rand(2, 2, 9, 4, 5)
    expected = np.zeros((2, 3, 4, 5)) + conv.bias.numpy()[:, None, None]
    for item, channel, tap, row, column in np.ndindex(2, 4, 9, 4, 5):
        group = channel // 2
        tap_row, tap_column = divmod(tap, 3)
        dx, dy = offsets[item, group, tap, :, row, column].tolist()
        value = sample_bilinear(
            x[item, channel].numpy(), row + tap_row - 1 + dy, column + tap_column - 1 + dx
        )
        mask = masks[item, group, tap, row, column]
        weights = conv.weight[:, channel, tap_row, tap_column] * mask
        expected[item, :, row, column] += value * weights.numpy()
    assert_close(apply_deformable_conv(x, offsets, masks, conv), expected, 1e-4)


def test_deformable_conv_without_offsets_matches_plain_conv():
    x = torch.randn(2, 4, 4, 5)
    conv = build_conv(4, 3).requires_grad_(False)
    offsets = torch.zeros(2, 2, 9, 2, 4, 5)
    masks = torch.ones(2, 2, 9, 4, 5)
    assert_close(apply_deformable_conv(x, offsets, masks, conv), conv(x), 1e-4)


def test_deformable_kernel_samples_scope_at_predicted_offsets():
    layer = DeformableKernel(3, 2).requires_grad_(False)
    x = torch.randn(2, 3, 5, 6)
    layer.predict.bias += torch.tensor([0.5, -0.5]).repeat_interleave(9)
    kernels = layer.scope[0, :, None, :3, 1:]
    assert_close(layer(x), layer.mix(torch.conv2d(x, kernels, padding=1, groups=3)), 1e-4)


@pytest.mark.parametrize("name", UPSCALERS)
@pytest.mark.parametrize("scale", [3, 7, 10, 16])
def test_upscaler_is_initialised_to_bicubic(name, scale):
    frames = torch.rand(2, 3, 5, 6)
    expected = isp.imresize(frames[1], scale)
    if (name, scale) == ("evesrnet", 16):
        expected = isp.imresize(isp.imresize(frames[1], 4), 4)
    with torch.no_grad():
        assert_close(learned.build(name, scale)(frames, 1), expected, 1e-4)


def test_evesrnet_stages_have_independent_losses():
    network = randomise_zero_weights(learned.build("evesrnet", 8, burst=2)).requires_grad_().network
    clip = Clip(torch.rand(1, 2, 3, 6, 6), torch.zeros(1, 2, 2, 6, 6))
    targets = torch.rand(1, 1, 3, 48, 48)

    def compute_stage_gradients(loss_weight):
        def compute_l1(predicted, target):
            return loss_weight * (predicted - target).abs().mean()

        network.zero_grad()
        network.compute_loss(ClipBatch(clip, targets, compute_l1, 0)).backward()
        return [stage.features[0].weight.grad for stage in (network.first, network.second)]

    first_gradient, second_gradient = compute_stage_gradients(1)
    first_reweighted, second_reweighted = compute_stage_gradients(2)
    assert first_gradient.any()
    assert second_gradient.any()
    assert_close(first_reweighted, first_gradient, 1e-8)
    assert_close(second_reweighted, 2 * second_gradient, 1e-8)
