"""`Noise.fit` on dark and flat frames."""

import pytest

import isp
from tests.helpers import assert_close
from tests.isp.noise.helpers import create_flat_raw


def test_noise_fit_recovers_every_term_from_calibration_frames():
    noise = isp.Noise(
        4e-4,
        4e-8,
        poisson=True,
        tukey_lambda=-0.1,
        row_variance=4e-9,
        bias=(1e-4, 2e-4, -1e-4, 3e-4),
        fixed_variance=2e-8,
        fixed_gain_variance=4e-4,
        hot_share=0.01,
        hot_level=0.3,
    )
    shape = (4, 1000, 150)
    dark = [isp.add_noise(create_flat_raw(0, shape), noise) for _ in range(8)]
    flat = [isp.add_noise(create_flat_raw(level, shape), noise) for level in (0.03, 0.2, 0.6, 1)]
    estimates = isp.Noise.fit(dark=dark, flat=flat).get_tensors()
    for name, expected in noise.get_tensors().items():
        assert_close(estimates[name] / expected, 1, 0.05 if name == "tukey_lambda" else 0.03)


def test_noise_fit_rejects_single_dark_frame():
    with pytest.raises(ValueError, match="at least two dark"):
        isp.Noise.fit(dark=create_flat_raw(0))


@pytest.mark.parametrize(
    ("flat_iso", "message"), [(800, "differ in ISO"), (100, "flat frames have no shot noise")]
)
def test_noise_fit_rejects_flat_frames_that_do_not_match_dark_frames(flat_iso, message):
    dark = [isp.add_noise(create_flat_raw(0, iso=100), isp.Noise(0, 1e-6)) for _ in range(2)]
    with pytest.raises(ValueError, match=message):
        isp.Noise.fit(dark=dark, flat=create_flat_raw(0.5, iso=flat_iso))
