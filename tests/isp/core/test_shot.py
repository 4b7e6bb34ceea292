"""Validation of `Shot` arguments."""

import pytest

import isp


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: isp.Shot((0, 1, 0)), "white_balance must be positive"),
        (lambda: isp.Shot(pattern="rggb"), "did you mean 'RGGB'"),
        (lambda: isp.Shot(origin=(2, 2)), "requires frame="),
        (lambda: isp.Shot(orientation=9), "1 to 8"),
    ],
)
def test_shot_rejects_invalid_parameters(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
