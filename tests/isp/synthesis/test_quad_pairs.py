"""`NoisyQuadPairs`."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import isp
from tests.helpers import create_scene
from tests.isp.raw.quad_reference import sample_quad_mosaic


def test_sample_has_quad_mosaics_and_bayer_target():
    image = create_scene(0, (66, 71))
    sample = isp.NoisyQuadPairs("generic", isp.Noise(1e-3, 1e-5), None, flip=False)(image, seed=0)
    top, left = sample["origin"].int().tolist()
    crop = image[:, top : top + 64, left : left + 68]
    expected = sample_quad_mosaic(isp.rgb2raw(crop, mosaic=False).pixels, "RGGB")
    np.testing.assert_allclose(sample["clean"], expected, atol=1e-5)
    torch.testing.assert_close(sample["bayer"], isp.rgb2raw(crop).packed)
    ratio = (sample["noisy"] - sample["clean"]).square() / sample["variance"]
    assert ratio.mean() == pytest.approx(1, abs=0.1)


def test_batch_from_data_set_develops_with_its_metadata(tmp_path):
    isp.write_image(path := tmp_path / "photo.png", torch.full((3, 40, 40), 0.4))
    dataset = isp.NoisyPhotos([path, path], isp.NoisyQuadPairs(noise="eld", crop=16), seed=0)
    (batch,) = DataLoader(dataset, batch_size=2)
    assert batch["noisy"].shape == (2, 1, 16, 16)
    assert (isp.raw2rgb(batch["bayer"], batch) - 0.4).abs().max() < 0.02


def test_partial_cells_and_export_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="crop must be a multiple of 4"):
        isp.NoisyQuadPairs(crop=18)
    with pytest.raises(TypeError, match="got NoisyQuadPairs"):
        isp.synthesize(tmp_path, tmp_path / "samples", isp.NoisyQuadPairs())


def test_blur_quantisation_and_saturation_apply():
    image = create_scene(0, (32, 32))
    options = {"optical_blur": 1, "quantise": True, "saturate": True}
    transform = isp.NoisyQuadPairs("s7", isp.Noise(0, 1), None, flip=False, **options)
    _, clean, noisy, _ = transform.make(image, seed=0)
    expected = isp.rgb2raw(image, "s7", mosaic=False, optical_blur=1)
    torch.testing.assert_close(clean.planes, expected.planes)
    counts = noisy.camera.sensor_levels.inverse(noisy.planes, noisy.shot)
    torch.testing.assert_close(counts, counts.round(), atol=1e-2, rtol=0)
    assert noisy.planes.max() == pytest.approx(1)
