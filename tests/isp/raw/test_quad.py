"""`QuadRaw`: sampling, noise, binning and remosaicking."""

import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from torch.nn.functional import avg_pool2d, interpolate

import isp
from isp.core.cfa import PATTERNS
from tests.helpers import create_scene
from tests.isp.raw.quad_reference import sample_quad_mosaic


def create_quad_raw(image, camera="generic", **options):
    return isp.QuadRaw.from_raw(isp.rgb2raw(image, camera, mosaic=False, seed=0, **options))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_from_raw_samples_blocks_and_bin_averages_them(pattern):
    images = torch.stack([create_scene(seed, (18, 23)) for seed in range(2)])
    linear = isp.rgb2raw(images, "random", mosaic=False, pattern=pattern, seed=0)
    quad = isp.QuadRaw.from_raw(linear)
    expected = sample_quad_mosaic(linear.pixels[..., :16, :20], pattern)
    assert repr(quad).startswith(f"QuadRaw(20x16 quad-{pattern}, batch=(2,)")
    np.testing.assert_array_equal(quad.mosaic, expected)
    assert quad.bin_pixels().pattern == pattern
    torch.testing.assert_close(quad.bin_pixels().mosaic, avg_pool2d(torch.from_numpy(expected), 2))
    assert torch.equal(quad.replace(2 * quad.mosaic).mosaic, 2 * quad.mosaic)


def test_binned_crop_keeps_its_lens_shading():
    camera = isp.load_camera("generic").replace(shading=isp.stages.LensShading.radial(3.0))
    shot = isp.Shot(origin=(8, 12), frame=(200, 200))
    binned = create_quad_raw(torch.full((3, 32, 32), 0.5), camera, shot=shot).bin_pixels()
    assert (isp.raw2rgb(binned) - 0.5).abs().max() < 0.01


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("size", [(4, 4), (16, 24)])
def test_from_raw_inverts_remosaic_of_arbitrary_counts(pattern, size):
    counts = np.random.default_rng(0).integers(0, 2**14, size, np.uint16)
    options = {"camera": "generic", "pattern": f"quad-{pattern}"}
    restored = isp.QuadRaw.from_raw(isp.read_raw(counts, **options))
    np.testing.assert_array_equal(restored.counts[0], counts)


@pytest.mark.parametrize("pattern", ["RGGB", "GRBG"])
def test_remosaic_of_photograph_beats_reordering_and_binning(pattern):
    path = get_sample_data("grace_hopper.jpg", asfileobj=False)
    image = isp.read_image(path)[:, 128:320, 128:320]
    quad = create_quad_raw(image, pattern=pattern)
    upscaled = interpolate(isp.raw2rgb(quad.bin_pixels())[None], scale_factor=2, mode="bicubic")[0]
    error = (isp.raw2rgb(quad) - image).square().mean()
    assert error < 0.4 * (isp.raw2rgb(quad.reordered) - image).square().mean()
    assert error < 0.75 * (upscaled - image).square().mean()


def test_remosaic_does_not_depend_on_chunks(monkeypatch):
    quad = create_quad_raw(create_scene(0, (20, 16)))
    expected = quad.remosaic_pixels().packed
    monkeypatch.setattr("isp.raw.remosaic._CHUNK_LENGTH", 24)
    torch.testing.assert_close(quad.remosaic_pixels().packed, expected)


def test_remosaic_is_exact_for_flat_colours_and_differentiable():
    colours = torch.tensor([[0.9, 0.2, 0.1], [1, 1, 1], [0, 0, 0]], requires_grad=True)
    images = colours[..., None, None].expand(3, 3, 8, 12)
    remosaicked = create_quad_raw(images).remosaic_pixels().packed
    torch.testing.assert_close(remosaicked, isp.rgb2raw(images).packed)
    remosaicked.sum().backward()
    assert colours.grad.isfinite().all()
    assert colours.grad[0].all()


def test_row_noise_follows_sensor_rows():
    quad = create_quad_raw(torch.zeros(3, 16, 16))
    mosaic = isp.add_noise(quad, isp.Noise(0, 0, row_variance=1e-4), seed=0).mosaic[0]
    assert torch.equal(mosaic, mosaic[:, :1].expand(16, 16))
    assert len(mosaic[:, 0].unique()) == 16


def test_binned_noise_model_matches_measured_variance():
    quad = create_quad_raw(torch.full((3, 2048, 8), 0.5))
    noisy = isp.add_noise(quad, isp.Noise(4e-3, 2e-4, row_variance=2e-4), seed=0).bin_pixels()
    clean = quad.bin_pixels().packed
    ratio = (noisy.packed - clean).square() / noisy.camera.noise.variance(clean)
    assert ratio.mean() == pytest.approx(1, abs=0.07)


def test_invalid_shapes_raise():
    raw = isp.rgb2raw(torch.zeros(3, 6, 8))
    with pytest.raises(ValueError, match="whole 4x4 cells"):
        isp.QuadRaw(raw)
    with pytest.raises(ValueError, match="at least 4x4 pixels, got 8x2"):
        isp.QuadRaw.from_raw(raw.crop(0, 0, 2, 8))
    with pytest.raises(ValueError, match=r"mosaic must have shape \(\.\.\., 1, 4, 8\)"):
        isp.QuadRaw.from_raw(raw).replace(raw.packed)
