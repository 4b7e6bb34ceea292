"""Lens shading, against SciPy's interpolation."""

import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator

import isp
from isp.stages import LensShading
from tests.helpers import assert_close


def test_shading_interpolates_bilinearly_over_frame(rng):
    grid = rng.uniform(1, 3, (3, 4, 6))
    shot = isp.Shot(origin=(10, 21), frame=(40, 64))
    rows, columns = np.mgrid[10:25, 21:50] + 0.5
    nodes = (np.linspace(0, 40, 4), np.linspace(0, 64, 6))
    expected = np.stack([RegularGridInterpolator(nodes, plane)((rows, columns)) for plane in grid])
    assert_close(LensShading(grid)(torch.ones(3, 15, 29), shot), expected)


def test_radial_shading_has_expected_centre_and_corner_gains():
    gains = LensShading.radial((2, 1.8, 1.7)).gains
    assert_close(gains[:, 8, 8], 1)
    assert_close(gains[:, 0, -1], [2, 1.8, 1.8, 1.7])


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: LensShading([[[0.0]]]), "positive"),
        (lambda: LensShading(np.ones((2, 3, 3))), "1, 3 or 4 channels"),
    ],
)
def test_shading_rejects_invalid_gains(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
