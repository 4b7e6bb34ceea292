"""The summary figure of a `Raw`."""

import imagecodecs
import numpy as np
import pytest
import torch

import isp
from isp.plots.raw import compute_clipped_fractions
from tests.helpers import assert_close, create_scene


def test_clipped_fractions_average_green_planes():
    planes = torch.zeros(4, 10, 10)
    planes[0, :3] = 1
    planes[1, :1] = 1.2
    assert_close(compute_clipped_fractions(isp.Raw(planes)), [0.3, 0.05, 0])


@pytest.mark.parametrize(
    "create_raw",
    [
        lambda: isp.rgb2raw(create_scene(0, (51, 900)), "s7").replace(orientation=6),
        lambda: isp.rgb2raw(torch.rand(2, 3, 2, 2).requires_grad_(), "random", mosaic=False),
    ],
    ids=["rotated", "batched-linear"],
)
def test_raw_renders_colour_png(create_raw):
    pixels = imagecodecs.png_decode(create_raw()._repr_png_())[..., :3]
    assert np.ptp(pixels, axis=-1).max() > 100  # Empty axes would be achromatic.
