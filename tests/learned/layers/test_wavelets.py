"""The Haar transform."""

import scipy.linalg
import torch

from learned.layers.wavelets import apply_haar, invert_haar
from tests.helpers import assert_close


def test_apply_haar_matches_orthonormal_hadamard_filters():
    x = torch.randn(2, 1, 6, 8)
    filters = torch.tensor(scipy.linalg.hadamard(4)).float().view(4, 1, 2, 2) / 2
    assert_close(apply_haar(x), torch.conv2d(x, filters, stride=2))


def test_invert_haar_round_trips():
    x = torch.randn(2, 3, 6, 8)
    assert_close(invert_haar(apply_haar(x)), x)
