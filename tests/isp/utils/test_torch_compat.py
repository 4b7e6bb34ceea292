"""The private torch symbols that the package uses exist, and report the expected state."""

import pytest
import torch
from torch.autograd import forward_ad

from isp.core.batching import needs_torch
from isp.utils.torch_compat import can_inspect, is_forward_ad_active, is_functorch_active, is_traced


def test_private_torch_symbols_exist():
    assert callable(torch._C._are_functorch_transforms_active)
    assert isinstance(forward_ad._current_level, int)


def test_eager_mode_is_not_traced():
    assert not is_functorch_active()
    assert not is_forward_ad_active()
    assert not is_traced()
    assert can_inspect(torch.ones(1))
    assert not needs_torch(torch.ones(1))


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad])
def test_functorch_transform_is_detected(transform):
    states = []

    def record_state(x):
        states.append((is_functorch_active(), is_traced(), can_inspect(x)))
        return x.sum()

    transform(record_state)(torch.ones(2))
    assert states == [(True, True, False)]
    assert not is_functorch_active()


def test_forward_ad_level_is_detected():
    with forward_ad.dual_level():
        assert is_forward_ad_active()
        # A dual tensor has requires_grad=False, so needs_torch must rely on the level.
        assert needs_torch(torch.ones(1))
    assert not is_forward_ad_active()
