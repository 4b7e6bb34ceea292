"""Histogram matching and the fitted global colour map."""

import torch
from skimage import exposure

import isp
from learned.flow import match_histograms
from learned.flow.colour_transfer import transfer_colours
from tests.helpers import assert_close, create_scene


def test_histogram_matching_agrees_with_scikit_image():
    source = torch.rand(3, 40, 50)
    target = torch.rand(3, 40, 50) ** 3
    expected = exposure.match_histograms(source.numpy(), target.numpy(), channel_axis=0)
    assert_close(match_histograms(source, target), expected, 1e-2)


def test_histogram_matching_preserves_ties():
    binary_source = torch.rand(3, 40, 50).round()
    target = torch.rand(3, 40, 50) ** 3
    assert len(match_histograms(binary_source, target)[0].unique()) == 2


def test_transfer_colours_reduces_error_deterministically():
    target = create_scene(0)[None]
    source = isp.rgb2raw(target, mosaic=False).planes.sqrt()
    mapped = transfer_colours(source, target)
    assert (mapped - target).abs().mean() < 0.2 * (source - target).abs().mean()
    assert torch.equal(mapped, transfer_colours(source, target))
