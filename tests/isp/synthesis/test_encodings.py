"""Training samples from files with light that sRGB cannot hold."""

import imagecodecs
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import isp
from tests.helpers import assert_close
from tests.isp.io.scene_files import build_exif, encode_jpeg, encode_rgb_exr, encode_ultra_hdr

NAMES = ["gain_map.jpg", "p3.jpg", "scene.exr", "scene.hdr", "srgb.jpg"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    pixels = rng.choice(np.uint8([0, 200, 240, 255]), (12, 16, 3)).repeat(4, 0).repeat(4, 1)
    light = rng.lognormal(5, 2, pixels.shape).astype(np.float32)
    contents = [
        encode_ultra_hdr(pixels, pixels[::2, ::2, 0], 6, boostmax=4, hdr_capacity_max=4),
        encode_jpeg(pixels, icc_profile=imagecodecs.cms_profile("displayp3"), exif=build_exif(3)),
        encode_rgb_exr(light),
        imagecodecs.rgbe_encode(light),
        encode_jpeg(pixels, exif=build_exif()),
    ]
    for name, data in zip(NAMES, contents, strict=True):
        (directory / name).write_bytes(data)
    return directory


@pytest.mark.parametrize(("camera", "blur"), [("generic", 0), ("generic", 1), ("s7", 0)])
@pytest.mark.parametrize("storage", ["file", "cache", "device"])
def test_crops_match_whole_image(directory, camera, blur, storage, tmp_path):
    options = {"file": {}, "cache": {"cache_directory": tmp_path}, "device": {"device": "cpu"}}
    transform = isp.NoisyPairs(camera, crop=16, flip=False, optical_blur=blur)
    photos = isp.NoisyPhotos(directory, transform, seed=1, **options[storage])
    (batch,) = DataLoader(photos, len(NAMES))
    for name, clean, origin in zip(NAMES, batch["clean"], batch["origin"], strict=True):
        whole = isp.rgb2raw(directory / name, camera, pattern="RGGB", optical_blur=blur)
        assert_close(clean, whole.crop(*origin.int().tolist(), 16, 16).planes, 1e-5)


@pytest.mark.parametrize("name", NAMES[:3])
def test_burst_target_matches_whole_image(directory, name):
    burst = isp.rgb2burst(directory / name, 2, 2, camera="generic", seed=0)
    assert_close(burst.target.planes, isp.rgb2raw(directory / name, mosaic=False).planes, 1e-5)


def test_synthesize_keeps_the_light(directory, tmp_path):
    transform = isp.NoisyPairs("generic", crop=None, flip=False)
    isp.synthesize(directory, tmp_path, transform, workers=1)
    for name, path in zip(NAMES, sorted(tmp_path.glob("clean/*.dng")), strict=True):
        assert_close(isp.read_raw(path).planes, isp.rgb2raw(directory / name).planes, 1e-4)


@pytest.mark.parametrize("name", ["p3.jpg", "srgb.jpg"])
def test_iso_of_photograph_does_not_fix_noise(directory, name):
    transform = isp.NoisyPairs(noise=isp.EldNoise(), crop=16)
    expected = transform(torch.zeros(3, 48, 64), seed=0)["noise_shot"]
    assert torch.equal(transform(directory / name, seed=0)["noise_shot"], expected)
