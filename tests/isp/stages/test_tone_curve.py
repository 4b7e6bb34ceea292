"""The tone curve."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from isp.stages import ToneCurve
from tests.helpers import assert_close


@given(st.lists(st.floats(-4, 4), min_size=2, max_size=24))
def test_tone_curve_is_increasing_bijection_for_any_parameters(log_slopes):
    curve = ToneCurve(log_slopes).double()
    x = torch.linspace(-0.25, 1.25, 3001, dtype=torch.float64)[None, None]
    y = curve(x)
    assert (y.diff() > 0).all()
    assert_close(y[0, 0, [500, 2500]], [0, 1], 1e-12)
    assert_close(curve.inverse(y), x, 1e-7)


def test_tone_curve_interpolates_control_points():
    x = np.linspace(0, 1, 500)
    curve = ToneCurve.through(x, 3 * x / (1 + 2 * x))
    assert_close(curve(torch.tensor(x)[None, None]), 3 * x / (1 + 2 * x), 3e-4)


def test_tone_curve_rejects_decreasing_points():
    with pytest.raises(ValueError, match="must increase"):
        ToneCurve.through([0.3, 0.6], [0.5, 0.4])
