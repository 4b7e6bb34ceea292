"""The flow operators that kornia also has give kornia's numbers."""

import pytest
import torch

from learned.flow import ops
from tests.helpers import assert_close

kornia = pytest.importorskip("kornia")


def test_warp_matches_kornia_remap():
    images, flow = torch.rand(2, 3, 9, 12), 3 * torch.randn(2, 2, 9, 12)
    grid = kornia.geometry.create_meshgrid(9, 12, normalized_coordinates=False).movedim(-1, 1)
    assert_close(ops.create_pixel_grid(images), grid[0], 0)
    expected = kornia.geometry.remap(images, *(grid + flow).unbind(1), align_corners=True)
    assert_close(ops.warp(images, flow), expected)


def test_box_filter_matches_kornia():
    images = torch.rand(2, 3, 9, 12)
    assert_close(ops.apply_box_filter(images, 5), kornia.filters.box_blur(images, 5, "replicate"))


def test_spatial_gradients_match_kornia():
    images = torch.rand(2, 3, 9, 12)
    expected = kornia.filters.spatial_gradient(images, "diff").transpose(1, 2).flatten(1, 2)
    assert_close(ops.compute_spatial_gradients(images), expected)
