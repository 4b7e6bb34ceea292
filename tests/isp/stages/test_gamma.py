"""Gamma curves, against colour-science and known values."""

import colour
import pytest
import torch

from isp.stages import Gamma
from tests.helpers import assert_close


def test_srgb_gamma_matches_colour_science():
    x = torch.linspace(-0.1, 1.2, 2001, dtype=torch.float64)
    assert_close(Gamma()(x), colour.models.eotf_inverse_sRGB(x.numpy()), 1e-9)
    assert_close(Gamma().inverse(x), colour.models.eotf_sRGB(x.numpy()), 1e-9)


def test_srgb_gamma_has_expected_endpoint_slopes():
    x = torch.tensor([-0.01, 0, 1], requires_grad=True)
    assert_close(torch.autograd.grad(Gamma()(x).sum(), x)[0], [12.92, 12.92, 0.4396], 1e-4)


def test_power_gamma_matches_power_function():
    x = torch.arange(256) / 255
    assert_close(Gamma(2.2).inverse(x), x.numpy() ** 2.2, 1e-6)
    assert Gamma(2.2)(x)[0] == 0


def test_gamma_rejects_nan_power():
    with pytest.raises(ValueError, match="finite"):
        Gamma(float("nan"))
