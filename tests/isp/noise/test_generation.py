"""`add_noise` on both backends, against SciPy's distributions."""

import numpy as np
import pytest
import torch
from scipy import stats

import isp
from tests.helpers import assert_close, create_asymmetric_camera, write_foreign_dng
from tests.isp.noise.helpers import assert_distribution, create_flat_raw, sample_residuals


@pytest.mark.parametrize(
    ("level", "variance"), [(0.25, 0.0026), (0, 1e-4), (-0.02, 1e-4), (1, 0.0101)]
)
def test_add_noise_shot_read_noise_is_unclipped_gaussian(level, variance, fast):
    z_scores = sample_residuals(level, isp.Noise(0.01, 1e-4), fast) / variance**0.5
    assert_close([z_scores.mean(), z_scores.var()], [0, 1], 0.01)
    assert_close([stats.skew(z_scores, None), stats.kurtosis(z_scores, None)], 0, 0.035)
    assert_distribution(z_scores, stats.norm)


def test_add_noise_gaussian_tails_exceed_five_sigma(fast):
    black = create_flat_raw(0, (4, 2000, 2000))
    tails = []
    for seed in range(4):
        magnitudes = isp.add_noise(black, isp.Noise(0, 1), seed=seed, fast=fast).planes.abs()
        tails.append(magnitudes[magnitudes > 4])
    tail = torch.cat(tails)
    for threshold in (4, 4.5, 5):
        min_count, max_count = stats.poisson.interval(0.999, 64e6 * 2 * stats.norm.sf(threshold))
        assert min_count <= (tail > threshold).sum() <= max_count


@pytest.mark.parametrize(
    "noise", [isp.Noise(0, 1), isp.Noise(0.05, 0.1, poisson=True, tukey_lambda=0.1)]
)
def test_add_noise_is_uncorrelated_between_pixels_planes_and_calls(noise, fast):
    residuals = np.stack(
        [sample_residuals(0.5, noise, fast, (2, 4, 128, 256), seed) for seed in (0, 1, None, None)]
    )
    for values in (residuals, residuals**2):
        planes = values.reshape(32, 128, 256) - values.mean()
        assert np.abs(np.corrcoef(planes.reshape(32, -1)) - np.eye(32)).max() < 5 / 181
        autocovariance = np.fft.irfft2((np.abs(np.fft.rfft2(planes)) ** 2).sum(0)).ravel()
        assert np.abs(autocovariance[1:] / autocovariance[0]).max() < 6 / 1024


@pytest.mark.parametrize("mean", [0, 0.05, 1, 7.3, 15.9, 16.1, 40, 3000])
def test_add_noise_electron_counts_are_poisson(mean, fast):
    level = mean / 4096
    residuals = sample_residuals(level, isp.Noise(1 / 4096, 0, poisson=True), fast, (4, 500, 500))
    counts = (residuals + level) * 4096
    assert_close(counts, counts.round(), 2e-3)
    counts = counts.round().ravel()
    empirical_cdf = np.bincount(counts.astype(int)).cumsum() / len(counts)
    expected_cdf = stats.poisson.cdf(np.arange(counts.max() + 1), mean)
    assert np.abs(empirical_cdf - expected_cdf).max() < 1.95 / 1000
    assert counts.max() <= stats.poisson.isf(1e-9, mean or 1e-12)
    assert counts.max() >= stats.poisson.isf(1e-5, mean or 1e-12)


@pytest.mark.parametrize("tukey_lambda", [-0.2, 0, 0.14, 0.5])
def test_add_noise_read_noise_is_tukey_lambda(tukey_lambda, fast):
    expected = stats.tukeylambda(tukey_lambda, scale=0.01 / stats.tukeylambda.std(tukey_lambda))
    noise = isp.Noise(0, 1e-4, tukey_lambda=tukey_lambda)
    residuals = sample_residuals(0, noise, fast, (4, 500, 500))
    assert_distribution(residuals[:, :50, :50], expected)
    assert residuals.var() == pytest.approx(1e-4, rel=0.02)
    for is_in_tail in (residuals > expected.ppf(1 - 1e-4), residuals < expected.ppf(1e-4)):
        assert 65 < is_in_tail.sum() < 140
    outlier_count = (np.abs(residuals) > 0.05).sum()
    expected_count = 2e6 * expected.sf(0.05)
    assert outlier_count == pytest.approx(expected_count, abs=4 * expected_count**0.5 + 0.5)


def test_add_noise_quantisation_noise_is_uniform(fast):
    residuals = sample_residuals(0.5, isp.Noise(0, 0, quantisation_step=0.1), fast)
    assert_distribution(residuals, stats.uniform(-0.05, 0.1))


def test_add_noise_applies_per_channel_parameters(fast):
    noise = isp.Noise((0.002, 0.004, 0.008), 0, bias=(0.01, 0.02, 0.03, -0.04))
    residuals = sample_residuals(0.5, noise, fast)
    assert_close(residuals.mean((1, 2)), (0.01, 0.02, 0.03, -0.04), 1e-3)
    assert_close(residuals.var((1, 2)) / (0.001, 0.002, 0.002, 0.004), 1, 0.02)


def test_add_noise_matches_eld_formation_model(fast, rng):
    gain = 3.0
    read_scale = 4.0
    tukey_lambda = -0.1
    ratio = 200
    range_dn = 15583
    sample_count = 10**5
    noise = isp.Noise.from_counts(gain, read_scale * stats.tukeylambda.std(tukey_lambda), range_dn)
    noise = noise.replace(
        tukey_lambda=tukey_lambda, quantisation_step=1 / range_dn, bias=0.7 / range_dn
    )
    electrons = rng.poisson(0.1 * range_dn / ratio / gain, sample_count)
    counts = gain * electrons + 0.7 + rng.uniform(-0.5, 0.5, sample_count)
    counts += stats.tukeylambda.rvs(
        tukey_lambda, scale=read_scale, size=sample_count, random_state=rng
    )
    residuals = sample_residuals(0.1, noise.amplified(ratio), fast)
    assert stats.ks_2samp(residuals.ravel(), counts * ratio / range_dn - 0.1).pvalue > 1e-3
    predicted_variance = noise.amplified(ratio).variance(create_flat_raw(0.1).planes)
    assert_close(predicted_variance / residuals.var(), 1, 0.02)


@pytest.mark.parametrize("name", ["random", "eld"])
def test_add_noise_records_sampled_parameters_per_image(name, fast):
    noisy = isp.add_noise(create_flat_raw(0.3, (2, 3, 4, 120, 120)), name, seed=0, fast=fast)
    measured = noisy.planes.var((-2, -1), keepdim=True)
    assert_close(measured / noisy.camera.noise.variance(torch.full_like(measured, 0.3)), 1, 0.06)
    assert len(noisy.camera.noise.shot.unique()) == 6
    assert torch.equal(noisy[1, 2].camera.noise.shot, noisy.camera.noise.shot[1, 2])


def test_add_noise_applies_between_shading_and_gains():
    clean = isp.rgb2raw(torch.full((3, 600, 600), 0.6), create_asymmetric_camera())
    noisy = isp.add_noise(clean, isp.Noise(0.01, 1e-4))
    z_scores = (noisy.planes - clean.planes) / (0.01 * clean.planes + 1e-4).sqrt()
    assert_close(z_scores.std((1, 2)), 1, 0.01)
    assert clean.camera.noise.read[0] == 1e-6


def generate_noisy_planes(seed, fast):
    return isp.add_noise(create_flat_raw(0.01, (4, 400, 400)), "eld", seed=seed, fast=fast).planes


def test_add_noise_depends_on_seed_but_not_thread_count(fast, monkeypatch):
    expected = generate_noisy_planes(5, fast)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(generate_noisy_planes(5, fast), expected)
    for other_seed in (5 + 2**32, (5, 0), None):
        assert not torch.equal(generate_noisy_planes(other_seed, fast), expected)


def test_add_noise_without_seed_follows_torch_manual_seed(fast, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    results = []
    for _ in range(2):
        torch.manual_seed(1)
        results.append(generate_noisy_planes(None, fast))
    assert torch.equal(*results)


def test_add_noise_is_independent_of_camera_with_same_seed():
    black = torch.zeros(3, 2, 2)
    parameters = []
    for seed in range(200):
        raw = isp.add_noise(isp.rgb2raw(black, "random", seed=seed), "random", seed=seed)
        noise_level = raw.camera.noise.shot[:1]
        parameters.append(torch.cat([noise_level, raw.shot.gains, raw.shot.exposure[None]]))
    correlations = torch.stack(parameters).log().T.corrcoef()
    assert correlations[0, 1:].abs().max() < 0.25


def create_trainable_planes():
    return torch.tensor([-0.01, 0, 0.5, 1]).view(4, 1, 1).repeat(1, 8, 8).requires_grad_()


@pytest.mark.parametrize("noise", [isp.Noise(0.01, 0), "eld"])
def test_add_noise_has_finite_gradients(noise):
    planes = create_trainable_planes()
    isp.add_noise(isp.Raw(planes), noise).planes.sum().backward()
    assert planes.grad.isfinite().all()
    assert_close(planes.grad.mean(), 1, 0.05)


@pytest.mark.parametrize("noise", [isp.Noise(0.01, 0), "eld"])
def test_add_noise_preserves_device(noise):
    assert isp.add_noise(isp.Raw(create_trainable_planes().to("meta")), noise).planes.is_meta


def test_add_noise_round_trips_dng_noise_profile(tmp_path):
    path = write_foreign_dng(
        tmp_path / "a.dng", np.full((400, 400), 304), NoiseProfile=("d", (0.002, 1e-5))
    )
    noisy = isp.add_noise(isp.read_raw(path))
    assert noisy.planes.var() == pytest.approx(0.002 * 240 / 959 + 1e-5, rel=0.02)
    eld_noisy = isp.add_noise(noisy, "eld")
    eld_noisy.save(tmp_path / "b.dng")
    assert repr(isp.read_raw(tmp_path / "b.dng").camera.noise) == repr(eld_noisy.camera.noise)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: isp.Noise(-1, 0), "shot must be from 0"),
        (lambda: isp.Noise(0, 0, tukey_lambda=-0.5), "tukey_lambda must be from"),
        (lambda: isp.add_noise(create_flat_raw(0)), "no noise of its own"),
        (lambda: isp.add_noise(create_flat_raw(0), "elb"), "did you mean 'eld'"),
        (lambda: isp.add_noise(torch.zeros(4, 2, 2), "eld"), "takes a Raw"),
    ],
)
def test_add_noise_rejects_invalid_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
