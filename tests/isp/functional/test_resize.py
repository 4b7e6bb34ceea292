"""`imresize`, against published MATLAB output and against Pillow."""

import numpy as np
import pytest
import torch
from PIL import Image

import isp
from tests.helpers import assert_close, create_scene


@pytest.mark.parametrize(("factor", "tolerance"), [(8, 0), (4, 2)])
def test_imresize_matches_published_set5_images(data, factor, tolerance):
    directory = data / "sr" / "Set5"
    for path in (directory / "HR").iterdir():
        expected_path = directory / f"X{factor}" / f"{path.stem}x{factor}.png"
        expected = isp.read_image(expected_path, torch.uint8)
        height, width = (factor * length for length in expected.shape[1:])
        image = isp.read_image(path, torch.uint8)[:, :height, :width]
        actual = isp.imresize(image, 1 / factor, dtype=torch.uint8)
        assert (actual.int() - expected).abs().max() <= tolerance


@pytest.mark.parametrize("size", [(10, 15), (37, 211), (120, 90), (300, 450)])
def test_imresize_matches_pillow_with_symmetric_padding(rng, size):
    """Pillow has the same kernel but a different boundary rule, which the padding bypasses."""
    plane = rng.random((120, 180), np.float32)
    padded = Image.fromarray(np.pad(plane, ((120, 120), (180, 180)), "symmetric"))
    expected = padded.resize(size[::-1], Image.Resampling.BICUBIC, box=(180, 120, 360, 240))
    actual = isp.imresize(torch.from_numpy(plane)[None], size=size)[0]
    assert_close(actual, np.array(expected), 1e-5)


def test_imresize_rounds_output_size_up():
    assert isp.imresize(torch.zeros(2, 4, 23, 50), 0.3).shape == (2, 4, 7, 15)
    assert isp.imresize(torch.zeros(1, 49, 98), shorter_side=27).shape == (1, 27, 54)


def test_imresize_samples_at_exact_scale():
    ramp = torch.arange(50.0).expand(2, 4, 23, 50)
    # MATLAB's pixel centres. The widened kernel reproduces a linear ramp only approximately.
    expected = (np.arange(3, 13) + 0.5) / 0.33 - 0.5
    assert_close(isp.imresize(ramp, 0.33)[0, 0, 0, 3:-4], expected, 0.01)


def test_imresize_preserves_constant_at_tiny_scale():
    assert_close(isp.imresize(torch.full((1, 3, 2), 0.7), 0.01), 0.7)


def test_imresize_passes_gradcheck():
    image = create_scene(0, (9, 11)).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: isp.imresize(x, 0.6), image)


def test_imresize_ignores_autocast():
    image = create_scene(0, (9, 11))
    with torch.autocast("cpu"):
        autocast_output = isp.imresize(image, 0.6)
    assert torch.equal(autocast_output, isp.imresize(image, 0.6))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 0},
        {"scale": (4, 4)},
        {"size": (0, 4)},
        {"scale": 1, "size": (4, 4)},
        {"scale": 1e5},
    ],
)
def test_imresize_rejects_invalid_size(options):
    with pytest.raises(ValueError, match=r"scale|pixels"):
        isp.imresize(create_scene(0), **options)


@pytest.mark.parametrize("dtype", [None, torch.uint8])
@pytest.mark.parametrize("size", [(113, 40), (150, 20), (301, 70)])
def test_chunked_resize_equals_unchunked(size, dtype, monkeypatch):
    image = torch.randint(256, (2, 3, 150, 70), generator=torch.Generator().manual_seed(0)).byte()
    expected = isp.imresize(image, size=size, dtype=dtype)
    monkeypatch.setattr("isp.functional.resize.CHUNK_PIXELS", 1000)
    torch.testing.assert_close(isp.imresize(image, size=size, dtype=dtype), expected)
