"""The Triton backend's noise and fused samples, its compilation, and its conduct on a GPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats

import isp
from isp.backends import record_selections, use_backend
from tests.helpers import ROOT_DIRECTORY, assert_close, create_asymmetric_camera, create_scene
from tests.parity import (
    TRITON_DEVICE,
    all_backends,
    move_to_backend,
    move_to_device,
    requires_cuda,
    requires_triton,
)

pytestmark = requires_triton


@pytest.fixture(autouse=True)
def _use_large_interpreter_blocks(monkeypatch):
    if TRITON_DEVICE == "cpu":  # The interpreter's cost is for each block, not for each value.
        monkeypatch.setattr("isp.backends.cuda.backend.NOISE_BLOCK_LENGTH", 2**16)
        monkeypatch.setattr("isp.backends.cuda.backend.TILE_SHAPE", (32, 4))


def sample_errors(level, noise, shape=(4, 256, 256), seed=0):
    raw = isp.Raw(torch.full(shape, float(level), device=TRITON_DEVICE))
    with use_backend("triton"):
        return isp.add_noise(raw, noise, seed=seed).planes.cpu().double().numpy() - level


def assert_distribution(samples, distribution):
    assert stats.kstest(samples.ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("level", "variance"), [(0.25, 0.0026), (-0.02, 1e-4)])
def test_shot_and_read_noise_is_gaussian(level, variance):
    errors = sample_errors(level, isp.Noise(0.01, 1e-4))
    assert_distribution(errors, stats.norm(0, variance**0.5))


@pytest.mark.parametrize("mean", [0, 0.05, 7.3, 15.9, 16.1, 3000])
def test_shot_noise_counts_are_poisson(mean):
    errors = sample_errors(mean / 4096, isp.Noise(1 / 4096, 0, poisson=True))
    counts = (errors * 4096 + mean).ravel()
    assert_close(counts, counts.round(), 2e-3)
    cdf = np.bincount(counts.round().astype(int)).cumsum() / len(counts)
    assert np.abs(cdf - stats.poisson.cdf(np.arange(len(cdf)), mean)).max() < 1.95 / 512
    assert counts.max().round() <= stats.poisson.isf(1e-9, mean or 1e-12)


@pytest.mark.parametrize("shape", [-0.2, 0, 0.5])
def test_read_noise_is_tukey_lambda(shape):
    expected = stats.tukeylambda(shape, scale=0.01 / stats.tukeylambda.std(shape))
    errors = sample_errors(0, isp.Noise(0, 1e-4, tukey_lambda=shape))
    assert_distribution(errors[:, :50, :50], expected)
    assert errors.var() == pytest.approx(1e-4, rel=0.03)


def test_quantisation_noise_is_uniform():
    errors = sample_errors(0.5, isp.Noise(0, 0, quantisation_step=0.1))
    assert_distribution(errors, stats.uniform(-0.05, 0.1))


@pytest.mark.parametrize(("plane_count", "colours"), [(4, [0, 1, 1, 2]), (3, [0, 1, 2])])
def test_noise_levels_follow_image_and_colour(plane_count, colours):
    shot = np.array([[0.002, 0.004, 0.008], [0.03, 0.02, 0.01]])
    errors = sample_errors(0.5, isp.Noise(shot, 0), (2, plane_count, 255, 257))
    assert_close(errors.var((2, 3)) / (0.5 * shot[:, colours]), 1, 0.03)


def test_noise_is_uncorrelated_between_seeds_images_planes_and_pixels():
    noise = isp.Noise(0.05, 0.1, poisson=True)
    errors = np.stack([sample_errors(0.5, noise, (2, 4, 128, 256), seed) for seed in (0, 1)])
    for values in (errors, errors**2):
        fields = values.reshape(16, 128, 256) - values.mean()
        assert np.abs(np.corrcoef(fields.reshape(16, -1)) - np.eye(16)).max() < 5 / 181
        autocorrelation = np.fft.irfft2((np.abs(np.fft.rfft2(fields)) ** 2).sum(0)).ravel()
        assert np.abs(autocorrelation[1:] / autocorrelation[0]).max() < 6 / 724


def generate_fused_sample(transform, images, seed=0):
    with use_backend("triton"), record_selections() as selections:
        sample = transform(images.to(TRITON_DEVICE), seed=seed)
    assert [selection.operation for selection in selections] == ["NoisyPairs"]
    return {name: values.cpu() for name, values in sample.items()}


@pytest.mark.parametrize(
    ("camera", "crops"),
    [
        ("random", None),
        ("upi-random", 2),
        ("p20", 2),
        pytest.param(create_asymmetric_camera(), None, id="fixed"),
    ],
)
def test_fused_sample_matches_unfused_sample(camera, crops):
    images = (255 * torch.stack([create_scene(seed, (21, 30)) for seed in range(3)])).byte()
    transform = isp.NoisyPairs(camera, "random", (8, 12), crops=crops)
    actual, expected = generate_fused_sample(transform, images), transform(images, seed=0)
    assert actual.keys() == expected.keys()
    for name in expected.keys() - {"noisy", "variance"}:
        torch.testing.assert_close(actual[name], expected[name], atol=1e-4, rtol=0)
    noise = isp.Noise(actual["noise_shot"], actual["noise_read"])
    torch.testing.assert_close(actual["variance"], noise.variance(actual["noisy"]))
    assert_close(((actual["noisy"] - actual["clean"]) / actual["variance"].sqrt()).std(), 1, 0.25)


@pytest.mark.parametrize("noise", ["auto", "nikon-d850"])
def test_fused_sample_follows_noise_and_iso_of_camera(noise):
    camera = isp.load_camera().replace(noise=isp.Noise(2e-5, 1e-6), shot=isp.Shot(iso=800))
    sample = generate_fused_sample(isp.NoisyPairs(camera, noise, 8), torch.rand(2, 3, 8, 8))
    expected = 2e-5 if noise == "auto" else 8 * 0.415 / 15583
    assert_close(sample["noise_shot"] / expected, 1, 0.01)


def test_fused_sample_has_row_noise_and_bias():
    noise = isp.Noise(0, 0, row_variance=1e-4, bias=(0.01, 0.02, 0.03, -0.04))
    sample = generate_fused_sample(isp.NoisyPairs("generic", noise, None), torch.rand(3, 160, 6))
    errors = sample["noisy"] - sample["clean"] - noise.bias[:, None, None]
    rows = isp.Raw(errors).mosaic[0]
    assert_close(rows, rows[:, :1], 1e-6)
    assert len(rows[:, 0].unique()) == len(rows)
    assert_distribution(rows[:, 0].numpy(), stats.norm(0, 0.01))


def test_shot_on_device_is_copied_without_planning(rng):
    shot = isp.Shot([[2, 1, 1.5], [1.2, 1, 3]], [1, 2], local_tone=rng.uniform(0.5, 2, (2, 3, 4)))
    images, camera = torch.rand(2, 3, 8, 8), create_asymmetric_camera()
    moved = shot.map(move_to_device)
    with use_backend("triton"):
        actual = isp.rgb2raw(images.to(TRITON_DEVICE), camera, shot=moved)
    assert_close(actual.packed.cpu(), isp.rgb2raw(images, camera, shot=shot).packed, 1e-4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests compile them")
def test_kernels_compile_for_sm_90(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-m", "tests.isp.backends.compile_kernels"],
        cwd=ROOT_DIRECTORY,
        env=environment,
        check=True,
    )


@requires_cuda
@pytest.mark.parametrize("camera", ["generic", "random", "p20"])
def test_cuda_tensors_run_on_triton_without_synchronising(camera):
    images = torch.randint(256, (4, 3, 64, 64), dtype=torch.uint8, device="cuda")
    transform = isp.NoisyPairs(camera, "eld", 32)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with record_selections() as selections:
            isp.add_noise(isp.rgb2raw(images, camera), "random")
            transform(images)
            isp.NoisyBursts(camera, crop=32, frames=3, blur=1)(images)
            raw = isp.rgb2raw(images, camera)
            for source in (raw, raw.flip().transpose().to("cuda")):
                isp.raw2rgb(source.replace(source.planes.requires_grad_())).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [selection.backend for selection in selections] == ["triton"] * 9


@requires_cuda
def test_kernel_runs_on_current_stream_under_autocast():
    images = torch.zeros(2, 3, 64, 64, dtype=torch.uint8, device="cuda")
    expected = isp.rgb2raw(images + 200).packed
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()), torch.autocast("cuda"):
        torch.cuda._sleep(10**8)  # A kernel on another stream would read the zeros.
        actual = isp.rgb2raw(images.add_(200)).packed
    stream.synchronize()
    assert torch.equal(actual, expected)


def test_fixed_pattern_noise_runs_as_parts_with_the_same_crops():
    transform = isp.NoisyPairs(noise=isp.Noise(0.01, 1e-4, hot_share=0.01), crop=4)
    images = torch.rand(2, 3, 32, 32)
    with use_backend("triton"), record_selections() as selections:
        actual = transform(images.to(TRITON_DEVICE), seed=np.random.default_rng(0))
    assert [selection.operation for selection in selections] == ["rgb2raw", "add_noise"]
    expected = transform(images, seed=np.random.default_rng(0))
    assert_close(actual["clean"].cpu(), expected["clean"], 1e-4)


@all_backends
def test_noisy_pairs_calls_overridden_make(backend):
    class BlackPairs(isp.NoisyPairs):
        def make(self, img, *, seed=None):
            return super().make(0 * img, seed=seed)

    with use_backend(backend):
        sample = BlackPairs(crop=4)(move_to_backend(torch.rand(3, 8, 8), backend))
    assert_close(sample["clean"].cpu(), 0)
