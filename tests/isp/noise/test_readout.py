"""Whole counts, saturation, dark shading and a sensor's dark frames."""

import pytest
import torch

import isp
from tests.helpers import assert_close
from tests.isp.cameras.helpers import create_sensor, create_true_noise


def create_flat_raw(level, sensor, iso, size=(64, 64)):
    raw = isp.rgb2raw(torch.zeros(3, *size), sensor, shot=isp.Shot(iso=iso))
    return raw.replace(torch.full_like(raw.planes, level))


def assert_whole_counts(raw, ratio=1):
    counts = raw.camera.sensor_levels.inverse(raw.planes / ratio, raw.shot)
    assert_close(counts, counts.round(), 2e-3)
    assert counts.min() > -2e-3


@pytest.mark.parametrize("ratio", [1, 100])
def test_rounded_noise_has_the_measured_variance(ratio, fast):
    raw = create_flat_raw(ratio * 2e-4, create_sensor(ratio=ratio), 100, (256, 256))
    noisy = isp.add_noise(raw, fast=fast)
    assert_whole_counts(noisy, ratio)
    # Counting the rounding twice would add 5%.
    variance = create_true_noise(100).amplified(ratio).variance(raw.planes).mean()
    difference = noisy.planes - isp.add_noise(raw, fast=fast).planes  # Without the dark shading.
    assert_close(difference.var() / 2 / variance, 1, 0.02)


def test_saturated_pixels_have_no_noise(fast):
    sensor = create_sensor()
    assert (isp.add_noise(create_flat_raw(1, sensor, 400), fast=fast).planes == 1).all()
    raw = create_flat_raw(0.995, sensor, 400)
    planes = isp.add_noise(raw, fast=fast).planes
    assert planes.min() < 0.98
    assert planes.max() == 1
    assert isp.add_noise(raw, saturate=False, fast=fast).planes.max() > 1
    dim_raw = create_flat_raw(1, sensor.replace(ratio=4), 400)
    assert_close(isp.add_noise(dim_raw, fast=fast).planes.mean(), 1, 0.01)


def test_any_camera_can_quantise_and_gradients_pass(fast):
    planes = torch.zeros(4, 16, 16).requires_grad_(not fast)
    noisy = isp.add_noise(isp.Raw(planes).transpose(), isp.Noise(0, 0.01), quantise=True)
    assert_whole_counts(noisy)
    assert noisy.counts.int().min() == 0
    if not fast:
        assert_close(torch.autograd.grad(noisy.planes.sum(), planes)[0], 1)


def test_dark_shading_is_fixed_to_the_sensor(fast):
    grid = torch.tensor([[0.0, 0.1], [0.2, 0.3]]) * torch.arange(1, 5)[:, None, None]
    noise = isp.Noise(0, 0, dark_shading=grid)
    raw = isp.Raw(torch.zeros(4, 8, 10))
    whole = isp.add_noise(raw, noise, fast=fast)
    ramp = 0.2 * (torch.arange(8)[:, None] + 0.5) / 8 + 0.1 * (torch.arange(10) + 0.5) / 10
    assert_close(whole.planes, ramp * torch.arange(1, 5)[:, None, None])
    for transform in (lambda x: x.crop(4, 2, 8, 12), isp.Raw.flip, isp.Raw.transpose):
        assert_close(
            isp.add_noise(transform(raw), noise, fast=fast).planes, transform(whole).planes
        )


def test_dark_frames_replace_the_read_noise_at_their_iso_only(fast):
    frames = torch.zeros(1, 4, 6, 8)
    frames[..., ::2, :] = 1 / 32  # Banding that the parameters lack.
    sensor = create_sensor(frames, ratio=2)
    raws = isp.Raw.stack([create_flat_raw(0, sensor, iso, (24, 24)) for iso in (3200, 1600)])
    measured, modelled = isp.add_noise(raws, fast=fast).planes.diff(dim=-2).abs()
    assert_close(measured, 2 / 32, 2e-3)
    assert 1e-3 < modelled.std() < 1e-2
    columns = isp.add_noise(raws[0].transpose(), fast=fast).planes.diff(dim=-1).abs()
    assert_close(columns, 2 / 32, 2e-3)


def test_fixed_pattern_is_the_same_with_a_readout(fast):
    terms = {"fixed_variance": 1e-4, "fixed_gain_variance": 1e-3, "hot_share": 0.05}
    noise = isp.Noise(0, 0, hot_level=0.3, sensor_seed=7, **terms)
    shot = isp.Shot(pattern="GBRG", origin=(6, 10), frame=(100, 100))
    raw = isp.Raw(torch.rand(2, 4, 24, 32) / 2, shot=shot)
    actual = isp.add_noise(raw, noise, saturate=True, fast=fast)
    assert_close(actual.planes, isp.add_noise(raw, noise).planes, 1e-6)
