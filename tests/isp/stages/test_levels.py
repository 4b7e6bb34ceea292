"""Black and white levels."""

import pytest
import torch

import isp
from isp.stages import Levels
from tests.helpers import assert_close


def test_levels_preserve_values_below_black():
    assert_close(Levels(64, 1023)(torch.tensor([[[60.0, 64, 1023]]])), [-4 / 959, 0, 1], 1e-7)


def test_levels_apply_black_per_site():
    counts = Levels((60, 70, 80, 90), 1023).inverse(torch.zeros(1, 2, 2), isp.Shot(pattern="GBRG"))
    assert counts.tolist() == [[[80, 90], [60, 70]]]


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Levels(1023, 64), "white level must be above"),
        (lambda: Levels((1, 2, 3)), r"\(\.\.\., 4\)"),
    ],
)
def test_levels_reject_invalid_parameters(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
