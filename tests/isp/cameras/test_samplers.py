"""Random cameras, and dithering."""

import pytest
import torch

import isp
from benchmarks import sensors
from tests.helpers import assert_close, create_scene


def sample_raws(camera, count=2000):
    """Return a batch of `count` tiny images, each with its own sampled camera."""
    return isp.rgb2raw(torch.zeros(count, 3, 2, 2), camera, seed=0)


def test_random_camera_light_determines_gains_and_matrix():
    tungsten = sample_raws(isp.RandomCamera("nikon-d850", "tungsten", tint=0), 200)
    daylight = sample_raws(isp.RandomCamera("nikon-d850", "daylight", tint=0), 200)

    def compute_blue_to_red_ratio(raw):
        return raw.shot.white_balance[:, 2] / raw.shot.white_balance[:, 0]

    assert (
        compute_blue_to_red_ratio(tungsten).min() > 1.3 * compute_blue_to_red_ratio(daylight).max()
    )
    gains = tungsten.shot.white_balance
    gains_and_matrices = torch.cat([gains, tungsten.camera.matrix.to_camera().flatten(1)], 1)
    assert len(gains_and_matrices.unique(dim=0)) == len(gains.unique(dim=0)) == 3


def test_random_camera_respects_ranges():
    raw = sample_raws(isp.RandomCamera(exposure=(2, 3), corner_gain=1.5, contrast=0, lift=1))
    assert_close([raw.shot.exposure.min(), raw.shot.exposure.max()], (2, 3), 0.01)
    assert_close(raw.camera.shading.gains[:, 1, 0, 0], 1.5)
    assert_close(raw.camera.tone.log_slopes, 0, 1e-3)


def test_random_camera_defaults_vary_tone_curve_and_matrix():
    raw = sample_raws("random")
    assert len(raw.camera.tone.log_slopes.unique(dim=0)) == 24
    assert len(raw.camera.matrix.to_camera().unique(dim=0)) > 600


def test_random_camera_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="did you mean 'tungsten'"):
        isp.RandomCamera(lights=["tungstn"])
    with pytest.raises(ValueError, match="exposure must be"):
        isp.RandomCamera(exposure=(0.5, 2))


def test_random_camera_covers_real_white_balances(data):
    gains = sensors.read_real_gains(data)
    assert len(gains) == 9
    assert sensors.is_within_distribution("random", gains).all()
    assert sensors.is_within_distribution("upi-random", gains).sum() <= 2


@pytest.mark.parametrize("name", ["canon-s40", "s7"])
def test_varied_camera_samples_around_calibration(name):
    camera = isp.load_camera(name)
    raw = sample_raws(isp.VariedCamera(camera))
    log_ratios = (raw.shot.white_balance / camera.shot.white_balance).log()
    log_red_gain = log_ratios[:, 0] - log_ratios[:, 1]
    assert abs(log_red_gain.mean()) < 0.02
    expected_variance = 2 * 0.05**2 + float(camera.predictor.spread[1, 1])
    assert log_red_gain.std() == pytest.approx(expected_variance**0.5, rel=0.15)
    assert torch.equal(raw.camera.look.changes, camera.look.changes)


def test_dither_fills_histogram_gaps_without_bias(fast):
    ramp = torch.arange(256, dtype=torch.uint8).expand(3, 2000, 256)
    plain = isp.rgb2raw(ramp, dither=False, mosaic=False, seed=0, fast=fast)
    dithered = isp.rgb2raw(ramp, dither=True, mosaic=False, seed=0, fast=fast)

    def compute_occupied_fraction(raw):
        counts = raw.counts[1, :, 100:240].int()
        return len(counts.unique()) / (counts.max() - counts.min())

    assert compute_occupied_fraction(plain) < 0.03 < 0.97 < compute_occupied_fraction(dithered)
    is_changed = isp.raw2rgb(dithered, dtype=torch.uint8) != ramp
    assert is_changed[..., :240].float().mean() < 0.005  # Brighter pixels gain light.
    lossless = {"mosaic": False, "clip": False, "fast": fast}
    ends = isp.rgb2raw(ramp[..., ::255], dither=True, **lossless)
    assert_close(ends.planes, isp.rgb2raw(ramp[..., ::255], **lossless).planes, 1e-6)
    assert_close(dithered.planes.mean(1)[:, :240], plain.planes[:, 0, :240], 5e-4)


def test_dither_ignores_float_images():
    assert torch.equal(
        isp.rgb2raw(create_scene(0), dither=True).planes, isp.rgb2raw(create_scene(0)).planes
    )
