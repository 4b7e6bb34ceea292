"""The colour matrix, against colour-science."""

import colour
import numpy as np
import pytest
import torch

from isp.stages import ColourMatrix
from tests.helpers import XYZ_TO_CAMERA, assert_close, create_flat_image


def test_matrix_matches_colour_science(rng):
    srgb = rng.random((5, 7, 3))
    sensor = colour.RGB_to_XYZ(srgb, "sRGB") @ XYZ_TO_CAMERA.T
    balanced = sensor / (XYZ_TO_CAMERA @ colour.RGB_to_XYZ([1, 1, 1], "sRGB"))
    developed = ColourMatrix.from_xyz(XYZ_TO_CAMERA)(torch.tensor(balanced).permute(2, 0, 1))
    # colour-science uses the four-digit sRGB matrix.
    assert_close(developed.permute(1, 2, 0), srgb, 3e-4)


def test_matrix_preserves_grey_with_unnormalised_rows():
    stage = ColourMatrix([[2, 1, 0.5], [0.1, 0.7, 0], [0, -0.2, 3]])
    assert_close(stage(create_flat_image([0.4] * 3)), 0.4, 1e-6)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: ColourMatrix(np.zeros((3, 3))), "singular"),
        (lambda: ColourMatrix(np.ones((3, 3))), "singular"),
        (lambda: ColourMatrix(np.eye(4)), r"\(\.\.\., 3, 3\), got \(4, 4\)"),
    ],
)
def test_matrix_rejects_invalid_parameters(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
