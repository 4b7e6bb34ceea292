"""Running a sequence of stages."""

import pytest
import torch

from isp.core.shot import NEUTRAL
from isp.stages import Gamma, ToneCurve
from isp.stages.sequential import run_stages


def test_run_stages_orders_stages_by_direction():
    tone, gamma = ToneCurve(torch.randn(4)), Gamma()
    x = torch.rand(3, 4, 4)
    assert torch.equal(run_stages([tone, gamma], x, NEUTRAL, "forward"), gamma(tone(x)))
    expected = tone.inverse(gamma.inverse(x))
    assert torch.equal(run_stages([tone, gamma], x, NEUTRAL, "inverse"), expected)


@pytest.mark.parametrize("direction", ["foward", "Forward", "reverse", None])
def test_run_stages_rejects_unknown_direction(direction):
    with pytest.raises(ValueError, match=r"unknown direction .* choose from forward, inverse"):
        run_stages([Gamma()], torch.rand(3, 4, 4), NEUTRAL, direction)
