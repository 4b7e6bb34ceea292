"""Aligning a RAW image with its rendering."""

import cv2
import numpy as np
import pytest
import torch

import isp
from benchmarks.calibration import measure_warp_error
from isp.io.image_input import as_array
from tests.helpers import assert_close, create_scene

UNIFORM_IMAGE = torch.full((3, 64, 96), 0.5)
RAMP_IMAGE = torch.linspace(0, 1, 96).expand(3, 64, 96)


def build_identity_warp(size):
    """Return the x and y (2, H, W) of each pixel."""
    y, x = np.indices(size)
    return torch.from_numpy(np.stack([x, y])).float()


@pytest.mark.parametrize("seed", range(3))
def test_align_recovers_40_pixel_warp(photo, seed):
    textured = np.pad(photo[60:360, 130:380], ((0, 180), (0, 390), (0, 0)), "symmetric")
    assert measure_warp_error(textured, np.random.default_rng(seed))[0] < 0.25


@pytest.mark.parametrize(("angle", "scale"), [(0, 0.5), (90, 1), (180, 0.7), (-25, 1.3), (3, 2)])
def test_align_recovers_similarity_transform(photo, angle, scale):
    raw_to_rgb = cv2.getRotationMatrix2D((256, 300), angle, scale)
    size = (int(380 * scale), int(340 * scale))
    raw_to_rgb[:, 2] += np.divide(size, 2) - (230, 280)
    blurred = cv2.GaussianBlur(photo, (0, 0), 0.4 / scale)
    rendering = cv2.warpAffine(blurred, raw_to_rgb, size, flags=cv2.INTER_CUBIC)
    alignment = isp.align(isp.rgb2raw(photo, pattern="GBRG"), rendering)
    linear, translation = raw_to_rgb[:, :2], raw_to_rgb[:, 2:, None]
    expected = np.tensordot(linear, build_identity_warp((600, 512)), 1) + translation
    errors = (alignment.warp - torch.from_numpy(expected)).norm(dim=0)
    assert errors[alignment.covered].mean() < 0.3 * max(scale, 1)
    assert alignment.scale == pytest.approx(scale, rel=0.005)
    assert alignment.covered.float().mean() == pytest.approx(380 * 340 / 600 / 512, abs=0.02)


@pytest.mark.parametrize("mosaic", [True, False])
def test_align_returns_identity_for_aligned_odd_sized_pair(photo, mosaic):
    crop = photo[100:301, 150:353]
    raw = isp.rgb2raw(crop, mosaic=mosaic)
    original_planes = raw.planes.clone()
    alignment = isp.align(raw, crop)
    assert (alignment.warp - build_identity_warp(raw.size)).norm(dim=0).mean() < 0.1
    assert alignment.mask.float().mean() > 0.99
    assert np.abs(as_array(alignment.apply(crop)) * 1.0 - crop).mean() < 1
    assert torch.equal(raw.planes, original_planes)


def test_align_rejects_different_scene(photo):
    assert not isp.align(isp.rgb2raw(create_scene(0)), create_scene(1)).matches
    assert not isp.align(isp.rgb2raw(photo), create_scene(1)).matches
    assert not isp.align(isp.rgb2raw(photo), UNIFORM_IMAGE).matches


@pytest.mark.parametrize("rgb", [create_scene(1, (64, 96)), RAMP_IMAGE], ids=["scene", "ramp"])
def test_align_rejects_blank_raw_with_different_rendering(rgb):
    assert not isp.align(isp.rgb2raw(UNIFORM_IMAGE), rgb).matches


@pytest.mark.parametrize("noise", [isp.Noise(1e-6, 0), isp.Noise(2e-3, 1e-5)], ids=["low", "high"])
def test_align_keeps_blank_tile_with_shading_and_noise(data, noise):
    sky = isp.read_image(data / "phones" / "p20-tiles" / "12_10.jpg")
    raw = isp.add_noise(isp.rgb2raw(sky, "p20"), noise, seed=0)
    alignment = isp.align(raw, sky)
    assert alignment.matches
    assert_close(alignment.warp, build_identity_warp(raw.size), 0.01)
    assert alignment.mask.float().mean() > 0.98


@pytest.mark.parametrize("rgb", [UNIFORM_IMAGE, RAMP_IMAGE], ids=["uniform", "ramp"])
def test_align_accepts_textureless_pair(rgb):
    alignment = isp.align(isp.rgb2raw(rgb), rgb)
    assert alignment.matches
    assert_close(alignment.apply(rgb), rgb, 0.01)


def test_align_masks_changed_content(photo):
    modified = photo.copy()
    modified[150:270, 200:320] = photo[400:520, 300:420]
    alignment = isp.align(isp.rgb2raw(photo), modified)
    assert alignment.matches
    assert alignment.mask[160:260, 210:310].float().mean() < 0.25
    assert alignment.mask[300:].float().mean() > 0.98


def test_align_uses_custom_flow_estimator(rng):
    # The horizontal displacement of up to 14 pixels is beyond the range of the refinement alone.
    texture = cv2.GaussianBlur(rng.random((256, 256), np.float32), (0, 0), 1.2)
    texture = ((texture - 0.5) * 3 + 0.5).clip(0, 1)
    x, y = build_identity_warp((256, 256))
    expected = torch.stack([x + 14 * (y / 40).sin(), y])
    raw = isp.rgb2raw(cv2.remap(texture, *expected.numpy(), cv2.INTER_CUBIC).clip(0, 1))

    def compute_mean_error(flow):
        return (isp.align(raw, texture, flow=flow).warp - expected).norm(dim=0)[:, 20:-20].mean()

    def estimate_farneback_flow(first, second):
        grey_images = [(255 * batch[0].mean(0)).byte().numpy() for batch in (first, second)]
        flow = cv2.calcOpticalFlowFarneback(*grey_images, None, 0.5, 3, 15, 10, 5, 1.1, 0)
        return torch.from_numpy(flow).permute(2, 0, 1)[None]

    assert compute_mean_error(estimate_farneback_flow) < 0.5
    assert compute_mean_error(None) > 2
    with pytest.raises(ValueError, match=r"flow must have shape \(1, 2, 128, 128\)"):
        compute_mean_error(lambda first, second: first)


def test_align_rejects_invalid_input(photo):
    with pytest.raises(ValueError, match="not a batch"):
        isp.align(isp.rgb2raw(photo[None]), photo)
    with pytest.raises(ValueError, match="at least 32 pixels"):
        isp.align(isp.rgb2raw(photo[:20]), photo)
    with pytest.raises(ValueError, match="NaN"):
        isp.align(isp.Raw(torch.full((1, 64, 64), torch.nan)), photo)


@pytest.mark.parametrize("size", [(32, 32), (32, 900), (700, 34)])
def test_align_supports_extreme_sizes(size):
    rgb = create_scene(0, size)
    assert isp.align(isp.rgb2raw(rgb), rgb).matches


def test_align_matches_crop_in_canon_metadata(data):
    (pair,) = isp.read_pairs(data / "canon-s40" / "CRW_0117.CRW")
    crop_origin = torch.tensor([20, 8])[:, None, None]
    crop_width, jpeg_width = 2272, 640
    crop_coordinates = build_identity_warp(pair.raw.size) - crop_origin
    expected = (crop_coordinates + 0.5) * jpeg_width / crop_width - 0.5
    assert (isp.align(pair.raw, pair.rgb).warp - expected).norm(dim=0).mean() < 0.3


@pytest.mark.parametrize("clipped_width", [96, 80])
def test_align_accepts_raw_texture_where_rendering_is_clipped(clipped_width):
    rgb = 0.2 * create_scene(0, (64, 96))
    rgb[..., :clipped_width] = 1
    light = isp.rgb2raw(rgb * 0.4, mosaic=False).planes
    light[..., :clipped_width] *= 1 + 3 * create_scene(1, (64, clipped_width))
    alignment = isp.align(isp.Raw(light).to_pattern("RGGB"), rgb)
    assert alignment.matches
    assert alignment.mask.float().mean() > 0.95
    assert_close(alignment.warp, build_identity_warp((64, 96)), 1)


def test_align_rejects_white_rendering_of_raw_with_shadows(photo):
    assert not isp.align(isp.rgb2raw(photo[::4, ::4]), torch.ones(3, 150, 128)).matches
