"""Optical blur, and a `Sensor` in every kind of synthesis."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import isp
from isp.backends import record_selections, use_backend
from tests.helpers import assert_close, create_scene
from tests.isp.cameras.helpers import create_sensor
from tests.isp.cli.helpers import run_cli
from tests.isp.noise.test_readout import assert_whole_counts
from tests.parity import TRITON_DEVICE, requires_triton


@pytest.fixture(scope="module")
def sensor():
    frames = torch.randn(2, 4, 20, 20, generator=torch.Generator().manual_seed(0)) / 200
    sensor = create_sensor(frames, optical_blur=0.8)
    noise = sensor.isos[0].noise.replace(
        row_variance=1e-8, fixed_gain_variance=1e-4, hot_share=0.01
    )
    return sensor.replace(isos=[isp.IsoNoise(100, noise), *sensor.isos[1:]])


@pytest.fixture(scope="module")
def image():
    """uint8 (3, 60, 70) with clipped highlights."""
    return ((1.7 * create_scene(0, (60, 70))).clamp(0, 1) * 255).to(torch.uint8)


@pytest.fixture
def path(image, tmp_path):
    isp.write_image(tmp_path / "photo.png", image)
    return tmp_path / "photo.png"


@pytest.mark.parametrize(("pattern", "sigma"), [("RGGB", 0.6), ("GBRG", 1.5)])
def test_blur_is_a_gaussian_in_linear_light(pattern, sigma, fast):
    image = torch.randint(0, 240, (2, 3, 21, 19), dtype=torch.uint8)
    linear = isp.rgb2raw(image, mosaic=False, fast=fast)
    blurred = gaussian_filter(linear.planes.numpy(), (0, 0, sigma, sigma), mode="nearest")
    expected = linear.replace(torch.from_numpy(blurred)).to_pattern(pattern)
    actual = isp.rgb2raw(image, pattern=pattern, optical_blur=sigma, fast=fast)
    assert_close(actual.planes, expected.planes, 1e-4)


def test_blurred_crops_agree_with_the_whole_image(image, path):
    camera = create_sensor().camera
    transform = isp.NoisyPairs(camera, "random", 16, flip=False, crops=12, optical_blur=1.2)
    whole = isp.rgb2raw(image, camera, pattern="RGGB", optical_blur=1.2, fast=False)
    for source in (image, path):
        clean = transform.make(source, seed=0).clean
        for planes, origin in zip(clean.planes, clean.shot.origin.int().tolist(), strict=True):
            assert_close(planes, whole.crop(*origin, 16, 16).planes)


def test_batches_equal_single_samples_and_their_parts(sensor, image, path):
    image = image.permute(1, 2, 0).contiguous().numpy()
    transform = isp.NoisyPairs(sensor, crop=16, crops=2)
    with record_selections() as selections:
        batch = isp.NoisyPhotos([path] * 4, transform, seed=0).__getitems__(range(4))
    assert [item.operation for item in selections] == ["NoisyPairs", "readout"]
    assert {iso for sample in batch for iso in sample["iso"].tolist()} == {100, 3200}
    for index, sample in enumerate(batch):
        parts = transform.make(image, seed=(0, 0, index))
        assert_whole_counts(parts.noisy)
        for expected in (transform.flatten_sample(parts), transform(image, seed=(0, 0, index))):
            torch.testing.assert_close(sample, expected, rtol=0, atol=0)
    assert_close(isp.raw2rgb(sample["clean"], sample), isp.raw2rgb(parts.clean), 1e-4)


@requires_triton
@pytest.mark.parametrize("optical_blur", [0, 0.5])
def test_triton_backend_agrees(sensor, image, optical_blur):
    transform = isp.NoisyPairs(sensor, crop=4, optical_blur=optical_blur)
    expected = transform.make(image, seed=1)
    with use_backend("triton"):
        sample = transform(image.to(TRITON_DEVICE), seed=1)
    assert_close(sample["clean"].cpu(), expected.clean.planes, 1e-4)
    assert_whole_counts(expected.noisy.replace(sample["noisy"].cpu()))


@pytest.mark.parametrize("kind", ["burst", "video"])
def test_sequences_have_blurred_frames_and_a_sharp_target(sensor, image, kind):
    def generate_sequence(noise="auto", **options):
        if kind == "video":
            return next(isp.video2raw([image], sensor, noise, scale=2, seed=0, **options))
        return isp.rgb2burst(image, 2, 2, camera=sensor, noise=noise, seed=0, **options)[:2]

    assert_whole_counts(generate_sequence()[0])
    frames, target = generate_sequence(isp.Noise(0, 0))
    sharp_frames, sharp_target = generate_sequence(isp.Noise(0, 0), optical_blur=0)
    assert torch.equal(target.planes, sharp_target.planes)
    assert frames.planes.diff().square().mean() < 0.9 * sharp_frames.planes.diff().square().mean()


@pytest.mark.parametrize("file_format", ["dng", "npy"])
def test_command_writes_the_counts_of_the_sensor(sensor, image, path, tmp_path, file_format):
    sensor.save(tmp_path / "sensor.json")
    options = ["--camera", str(tmp_path / "sensor.json"), "--iso", "3200", "3200", "--crop", "32"]
    output = tmp_path / "samples"
    run_cli(
        "synthesize",
        str(path),
        "-o",
        str(output),
        "--format",
        file_format,
        "--workers",
        "1",
        *options,
    )
    (record,) = isp.read_samples(output)
    assert record["levels"] == [[250, 256, 255.5, 262], 4000]
    assert record["metadata"]["iso"] == 3200
    expected = isp.NoisyPairs(sensor.replace(iso=3200), crop=32).make(image, seed=(0, 0)).noisy
    noisy_path = output / record["files"]["noisy"]
    if file_format == "npy":
        assert np.array_equal(np.load(noisy_path), expected.plane_counts.movedim(0, -1))
    else:
        raw = isp.read_raw(noisy_path)
        assert raw.shot.iso == 3200
        assert_close(raw.planes, expected.planes, 1e-6)
