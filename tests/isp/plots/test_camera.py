"""The summary figure of a `Camera`."""

import imagecodecs
import numpy as np
import pytest
import torch

import isp


@pytest.mark.parametrize(
    "create_camera",
    [
        lambda: isp.rgb2raw(torch.rand(2, 3, 2, 2), "random").camera,
        lambda: isp.load_camera("upi")["matrix":],
    ],
    ids=["batched", "sliced"],
)
def test_camera_renders_colour_png(create_camera):
    pixels = imagecodecs.png_decode(create_camera()._repr_png_())[..., :3]
    assert np.ptp(pixels, axis=-1).max() > 100  # Empty axes would be achromatic.
