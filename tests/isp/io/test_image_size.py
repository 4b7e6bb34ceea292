"""Estimating an image's size from its header."""

import imagecodecs
import numpy as np
import pytest

import isp
from isp.io.image_size import estimate_pixel_count


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jxl", ".dng"])
def test_estimate_pixel_count_reads_header(suffix, tmp_path):
    pixels = np.zeros((40, 60, 3), np.uint8)
    path = tmp_path / f"a{suffix}"
    if suffix == ".dng":
        isp.rgb2raw(pixels).save(path)
    else:
        imagecodecs.imwrite(path, pixels)
    assert estimate_pixel_count(path) == 2400
