"""The CIEDE2000 formula, against scikit-image."""

import torch
from skimage import color

from isp.metrics._ciede2000 import compute_delta_e
from tests.helpers import assert_close


def test_compute_delta_e_matches_scikit_image_for_all_hues(rng):
    first, second = rng.uniform([0, -100, -100], [100, 100, 100], (2, 5000, 3))
    # Include pairs in which either colour, or both, is achromatic.
    first[:500, 1:] = 0
    second[250:750, 1:] = 0
    actual = compute_delta_e(tuple(torch.from_numpy(first.T)), tuple(torch.from_numpy(second.T)))
    assert_close(actual, color.deltaE_ciede2000(first, second), 5e-3)
