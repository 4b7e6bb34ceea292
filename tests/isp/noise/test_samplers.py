"""The parameter distributions of `UpiNoise` and `EldNoise`."""

import json

import numpy as np
import pytest
import torch
from scipy import stats

import isp
from tests.helpers import assert_close
from tests.isp.noise.helpers import assert_distribution

ELD_RANGE_DN = 15583


def test_upi_noise_matches_published_distribution():
    noise = isp.UpiNoise().draw_batch((5000,), 0)
    log_shot = noise.shot[:, 0].log().numpy()
    log_read = noise.read[:, 0].log().numpy()
    assert_distribution(log_shot, stats.uniform(np.log(1e-4), np.log(120)))
    assert_distribution(log_read - 2.18 * log_shot - 1.2, stats.norm(0, 0.26))


def test_eld_noise_matches_published_calibration():
    noise = isp.EldNoise("sony-a7s2", gain_dn_per_electron=2, ratio=100).draw_batch((4000,), 0)
    dn_size = 100 / ELD_RANGE_DN
    lambdas = noise.tukey_lambda.numpy()
    assert_close(noise.shot / dn_size, 2, 1e-4)
    assert_close(noise.quantisation_step, dn_size)
    read_scales = noise.read[:, 0].sqrt().numpy() / stats.tukeylambda.std(lambdas) / dn_size
    assert_distribution(np.log(read_scales), stats.norm(0.462 * np.log(2) + 0.566, 0.263))
    row_scales = noise.row_variance.sqrt().numpy() / dn_size
    assert_distribution(np.log(row_scales), stats.norm(0.528 * np.log(2) - 0.592, 0.294))
    assert_close([lambdas.min(), lambdas.max()], [-0.143, 0.129], 1e-3)


def test_eld_noise_gain_is_log_uniform():
    noise = isp.EldNoise("nikon-d850").draw_batch((4000,), 0)
    log_gains = noise.shot[:, 0].log() + np.log(ELD_RANGE_DN)
    assert_distribution(log_gains.numpy(), stats.uniform(np.log(0.415), np.log(64)))


def test_eld_noise_gain_is_proportional_to_iso():
    noise = isp.EldNoise("nikon-d850", iso=800).draw_batch()
    assert_close(noise.shot * ELD_RANGE_DN, 8 * 0.415, 1e-2)


def test_eld_noise_follows_iso_of_each_image():
    raw = isp.rgb2raw(torch.rand(3, 300, 3, 2, 2), shot=isp.Shot(iso=[200, 3200, 0]))
    gains = isp.add_noise(raw, "nikon-d850", seed=0).camera.noise.shot[..., 0] * ELD_RANGE_DN
    assert_close(gains[:2] / 0.415, [[2], [32]], 0.05)
    assert_distribution(gains[2].log().numpy(), stats.uniform(np.log(0.415), np.log(64)))


@pytest.mark.parametrize("options", [{"iso": 800}, {"gain_dn_per_electron": 8 * 0.415}])
def test_eld_noise_arguments_override_iso_of_shot(options):
    raw = isp.rgb2raw(torch.rand(3, 2, 2), shot=isp.Shot(iso=100))
    noise = isp.add_noise(raw, isp.EldNoise("nikon-d850", **options)).camera.noise
    assert_close(noise.shot * ELD_RANGE_DN, 8 * 0.415, 1e-2)


def test_eld_noise_biases_match_published_table(data):
    published = json.loads((data / "sensors" / "eld-noise.json").read_bytes())["CanonEOS70D"]
    biases_dn = isp.EldNoise("canon-70d").draw_batch((500,), 0).bias * ELD_RANGE_DN
    assert_close(biases_dn.unique(dim=0), np.unique(published["color_bias"], axis=0), 1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iso": 100, "gain_dn_per_electron": 1}, "not both"),
        ({"ratio": (300, 100)}, "ratio must be"),
    ],
)
def test_eld_noise_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        isp.EldNoise(**options)
