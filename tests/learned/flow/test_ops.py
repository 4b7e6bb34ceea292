"""Cost volumes, warping and visibility."""

import cv2
import pytest
import torch

from learned.flow import visible, warp
from learned.flow.ops import compute_cost_volume, create_pixel_grid
from tests.helpers import assert_close
from tests.learned.flow.reference import compute_reference_cost_volume


@pytest.mark.parametrize("size", [(1, 1), (8, 16), (11, 21)])
def test_cost_volume_matches_reference(size):
    first, second = torch.randn(2, 2, 5, *size)
    expected = compute_reference_cost_volume(first, second, 4)
    assert_close(compute_cost_volume(first, second, 4), expected)


def test_warp_matches_opencv():
    image = torch.rand(1, 1, 20, 30)
    flow = torch.randint(-40, 40, (1, 2, 20, 30)) / 8
    x, y = (create_pixel_grid(flow) + flow)[0].numpy()
    assert_close(warp(image, flow)[0, 0], cv2.remap(image[0, 0].numpy(), x, y, cv2.INTER_LINEAR))


def test_visible_excludes_occluded_and_out_of_frame_pixels():
    forward, backward = torch.zeros(2, 1, 2, 1, 20)
    # A block moves 3 pixels to the right, and the last pixel leaves the frame.
    forward[:, 0, :, 4:8] = 3
    backward[:, 0, :, 7:11] = -3
    forward[:, 0, :, 19] = 1
    is_masked = ~visible(forward, backward).flatten()
    assert is_masked.nonzero().flatten().tolist() == [8, 9, 10, 19]
