"""Which noise each synthesis entry point applies, given the camera and the `noise` argument."""

import pytest
import torch

import isp
from tests.helpers import assert_close
from tests.isp.cli.helpers import run_cli

ELD_RANGE_DN = 15583
IMAGE = torch.full((3, 64, 64), 0.5)
CAMERA_NOISE = isp.Noise(2e-5, 1e-6)  # Below the range of "random".


def create_camera(**changes):
    return isp.load_camera("generic").replace(**changes)


def generate_pair(directory, **options):
    return isp.NoisyPairs(crop=None, **options)(IMAGE, seed=0)["noise_shot"]


def generate_burst_sample(directory, **options):
    return isp.NoisyBursts(crop=32, frames=2, **options)(IMAGE, seed=0)["noise_shot"]


def generate_burst(directory, **options):
    return isp.rgb2burst(IMAGE, 2, seed=0, **options).frames.camera.noise.shot


def generate_video(directory, **options):
    return next(isp.video2raw([IMAGE], scale=2, seed=0, **options)).noisy.camera.noise.shot


def generate_clip(directory, **options):
    isp.write_image(directory / "0.png", IMAGE)
    clips = isp.NoisyClips(directory, isp.NoisyPairs(crop=32, **options), frames=1, seed=0)
    return next(iter(clips))["noise_shot"]


def generate_export(directory, camera, noise=None):
    isp.write_image(directory / "0.png", IMAGE)
    camera.save(directory / "camera.json")
    arguments = [directory / "0.png", "-o", directory / "out", "--workers", 1]
    arguments += ["--camera", directory / "camera.json", *(["--noise", noise] if noise else [])]
    run_cli("synthesize", *map(str, arguments))
    (record,) = isp.read_samples(directory / "out")
    return torch.tensor(record["metadata"]["noise_shot"])


@pytest.fixture(
    params=[
        generate_pair,
        generate_burst_sample,
        generate_burst,
        generate_video,
        generate_clip,
        generate_export,
    ]
)
def get_shot_noise(request, tmp_path_factory):
    """A function from `camera` and `noise` to the `Noise.shot` of one entry point's sample."""
    return lambda **options: request.param(tmp_path_factory.mktemp("noise"), **options)


def test_default_noise_is_camera_noise(get_shot_noise):
    assert_close(get_shot_noise(camera=create_camera(noise=CAMERA_NOISE)) / 2e-5, 1, 1e-6)


def test_named_noise_overrides_camera_noise_and_is_default_without_it(get_shot_noise):
    named = get_shot_noise(camera=create_camera(noise=CAMERA_NOISE), noise="random")
    assert named.min() >= 1e-4
    assert torch.equal(get_shot_noise(camera=create_camera()), named)


@pytest.mark.parametrize("wrap_camera", [lambda camera: camera, isp.VariedCamera])
def test_default_noise_has_variance_of_camera_noise(wrap_camera):
    sample = isp.NoisyPairs(wrap_camera(create_camera(noise=CAMERA_NOISE)), crop=64)(IMAGE, seed=0)
    errors = (sample["noisy"] - sample["clean"]) / (2e-5 * sample["clean"] + 1e-6).sqrt()
    assert_close(errors.var(), 1, 0.1)


def test_eld_noise_follows_iso_of_camera(get_shot_noise):
    camera = create_camera(shot=isp.Shot(iso=800))
    gain_dn_per_electron = get_shot_noise(camera=camera, noise="nikon-d850") * ELD_RANGE_DN
    assert_close(gain_dn_per_electron, 8 * 0.415, 1e-2)


def test_settings_record_iso_only_if_it_determines_noise():
    def get_noise_settings(camera, noise):
        return isp.NoisyPairs(camera, noise).get_settings()["noise"]

    camera = create_camera(shot=isp.Shot(iso=800))
    unconditioned = get_noise_settings("generic", "eld")
    assert get_noise_settings(camera, "eld") == unconditioned | {"shot_iso": 800}
    assert get_noise_settings(camera, isp.EldNoise(iso=(100, 6400))) == unconditioned
