"""`Noise.fit` and `estimate_noise` on ordinary images."""

from contextlib import suppress

import cv2
import pytest
import torch

import isp
from tests.helpers import assert_close, create_scene
from tests.isp.noise.helpers import create_flat_raw


def create_ramp_raw(noise, levels=(1e-3, 0.8), channel_count=4):
    ramp = torch.linspace(*torch.tensor(levels).log(), 384).exp()
    return isp.add_noise(isp.Raw(ramp.repeat(channel_count, 384, 1)), noise, seed=0)


def is_within(value, interval):
    return interval[0] <= value <= interval[1]


@pytest.mark.parametrize(("shot", "read"), [(0.01, 1.4e-4), (1e-3, 1e-5)])
def test_noise_fit_recovers_variances_from_ordinary_image(photo, shot, read):
    smoothed = cv2.GaussianBlur(photo, (0, 0), 1)  # Removes the grain of the photograph.
    noisy = isp.add_noise(isp.rgb2raw(smoothed), isp.Noise(shot, read), clip=True)
    estimate = isp.Noise.fit(noisy)
    assert_close([estimate.shot[0] / shot, estimate.read[0] / read], 1, 0.1)


@pytest.mark.filterwarnings("ignore:the images determine only an upper bound")
def test_noise_fit_is_consistent_between_canon_files(data):
    raws = [isp.read_raw(path) for path in sorted((data / "canon-s40").iterdir())]
    sources = [*raws, [raws[0], raws[-1]]]  # The pooled files differ in shutter and read noise.
    shot_estimates = torch.stack([isp.Noise.fit(source).shot[0] for source in sources])
    assert shot_estimates.max() / shot_estimates.min() < 1.2


def test_intervals_cover_low_noise_on_film_grain(data):
    shot, read = 1e-4, 1e-7
    is_covered = []
    for index in range(2, 25, 2):  # The constants were selected on the odd images.
        clean = isp.rgb2raw(data / "kodak" / f"kodim{index:02}.png")
        with suppress(ValueError):
            estimate = isp.estimate_noise(isp.add_noise(clean, isp.Noise(shot, read), seed=index))
            assert estimate.noise.read[0] > 0
            is_covered.append(is_within(shot, estimate.shot_interval))
            is_covered.append(is_within(read, estimate.read_interval))
    assert len(is_covered) >= 12  # At least half of the images give an estimate.
    assert is_covered.count(False) <= 1


@pytest.mark.parametrize("channel_count", [3, 4], ids=["linear", "bayer"])
def test_intervals_are_narrow_and_cover_noise_with_banding(channel_count):
    noise = isp.Noise(1e-3, 1e-5, row_variance=1e-5)
    raw = create_ramp_raw(noise, channel_count=channel_count)
    estimate = isp.estimate_noise(raw)
    for expected, interval in [(1e-3, estimate.shot_interval), (1e-5, estimate.read_interval)]:
        assert 0.6 * expected < interval[0] < expected < interval[1] < 1.4 * expected
    assert torch.equal(isp.Noise.fit(raw).read, estimate.noise.read)


def test_noise_fit_rejects_narrow_level_range_and_reports_intervals():
    raw = create_ramp_raw(isp.Noise(1e-3, 1e-5), levels=(0.45, 0.55))
    with pytest.raises(ValueError, match="do not determine the noise: shot is between"):
        isp.Noise.fit(raw)
    assert is_within(1e-3, isp.estimate_noise(raw).shot_interval)


def test_noise_fit_warns_if_read_has_only_upper_bound():
    with pytest.warns(UserWarning, match="only an upper bound of read") as records:
        noise = isp.Noise.fit(create_ramp_raw(isp.Noise(1e-3, 1e-8), levels=(0.005, 0.8)))
    assert records[0].filename == __file__
    assert 0 < noise.read[0] < 1e-6


def test_estimate_noise_rejects_lossy_dng(data):
    with pytest.raises(ValueError, match=r"no white sensor noise.*lossy compression"):
        isp.estimate_noise(data / "raw-files" / "canon_6d_linear_lossy.dng")


def test_estimate_noise_rejects_wrong_black_level():
    raw = create_ramp_raw(isp.Noise(1e-3, 1e-6))
    with pytest.raises(ValueError, match=r"read is at most -.*black level"):
        isp.estimate_noise(raw.replace(raw.planes + 0.06))


def test_estimate_noise_rejects_single_level():
    with pytest.raises(ValueError, match="too few levels"):
        isp.estimate_noise(isp.add_noise(create_flat_raw(0.3), isp.Noise(1e-3, 1e-5), seed=0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"camera": "s7"}, "camera: frame 0 has 'generic' and frame 2 has 's7'"),
        ({"iso": 800}, "ISO: frame 1 has 100 and frame 2 has 800"),
    ],
)
def test_noise_fit_rejects_mixed_metadata(changes, message):
    raw = create_ramp_raw(isp.Noise(1e-3, 1e-5))
    with pytest.raises(ValueError, match=message):
        isp.Noise.fit([raw.replace(iso=0), raw.replace(iso=100), raw.replace(**changes)])


def test_noise_fit_distinguishes_unnamed_cameras_by_sensor_size(data):
    canon = isp.read_raw(data / "canon-s40" / "CRW_0112.CRW")
    cropped = canon.crop(0, 0, 512, 512)
    with pytest.raises(ValueError, match="sensor size: frame 0 has 2312x1720 and frame 2 has 640"):
        isp.Noise.fit([cropped, canon, data / "raw-files" / "pidng_gbrg_no_metadata.dng"])


@pytest.mark.parametrize(("name", "other"), [("shot", (2e-3, 1e-5)), ("read", (1e-3, 1e-4))])
def test_noise_fit_rejects_mixed_noise_without_metadata(name, other):
    raws = [create_ramp_raw(isp.Noise(*levels)) for levels in [(1e-3, 1e-5), other]]
    with pytest.raises(ValueError, match=f"differ in noise: {name} is"):
        isp.Noise.fit(raws)


def test_noise_fit_rejects_noiseless_image():
    with pytest.raises(ValueError, match="too few noisy"):
        isp.Noise.fit(create_flat_raw(0.5))


def test_noise_fit_rejects_srgb_tensor():
    with pytest.raises(TypeError, match="must be Raw objects"):
        isp.Noise.fit(create_scene(0))
