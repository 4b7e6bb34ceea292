"""The light that `rgb2raw` gives clipped regions."""

import numpy as np
import pytest
import torch

import isp
from benchmarks.highlights import score_highlights, simulate_clipped_pair
from isp.backends import use_backend
from isp.stages.reconstruction import MARGIN
from tests.helpers import assert_close, create_flat_image
from tests.parity import COMPILED_BACKENDS, all_backends, check_rgb2raw, move_to_backend


def create_glow(size=(75, 90), colour=(1.0, 0.9, 0.8), centre=(30, 50)):
    """Return a noisy lamp (3, H, W) in uint8, whose red clips over the widest area."""
    rows, columns = np.indices(size)
    light = 2.5 / (1 + np.hypot(rows - centre[0], columns - centre[1]) / 24)
    noise = np.random.default_rng(0).normal(0, 1.5, (3, *size))
    values = 255 * (np.reshape(colour, (3, 1, 1)) * light).clip(0, 1.004) + noise
    return torch.from_numpy(values.round().clip(0, 255).astype(np.uint8))


def compute_light(rgb, exposure, **options):
    raw = isp.rgb2raw(rgb, shot=isp.Shot(exposure=exposure), **options)
    return raw.planes * exposure


def test_hdr_scenes_are_recovered_smoothly(data):
    pairs = map(simulate_clipped_pair, sorted((data / "hdr" / "val").iterdir()))
    psnr, roughness = score_highlights(pairs)
    assert psnr > 25.3
    assert roughness < 1.5


def test_noise_in_white_area_is_not_amplified(fast):
    rgb = torch.randint(252, 256, (3, 64, 64), dtype=torch.uint8)
    red = isp.rgb2raw(rgb, mosaic=False, fast=fast).planes[0, MARGIN:-MARGIN, MARGIN:-MARGIN]
    assert red.std() / red.mean() < 0.04


def test_pale_yellow_is_not_pink_at_lower_exposure(fast):
    raw = isp.rgb2raw(create_flat_image([1, 1, 250 / 255], (8, 8)), fast=fast)
    red, green, blue = isp.raw2rgb(raw.replace(exposure=0.625))[:, 4, 4] * 255
    assert abs(red - green) < 3
    assert 0 <= green - blue < 30


def test_clipped_region_takes_hue_of_surroundings(fast):
    rgb = create_glow()
    light = compute_light(rgb, 8, mosaic=False, fast=fast) * torch.tensor([2.15, 1, 1.7]).view(
        3, 1, 1
    )
    red, green, blue = light[:, (rgb == 255).all(0)].mean(1)
    assert red > green > blue > 1.25


@pytest.mark.parametrize("mosaic", [True, False])
@pytest.mark.parametrize("camera", ["generic", "random", "p20"])
def test_light_is_independent_of_exposure(camera, mosaic, fast):
    options = {"camera": camera, "seed": 0, "mosaic": mosaic, "clip": False, "fast": fast}
    expected = compute_light(create_glow(), 1.25, **options)
    for exposure in 0.5, 100:
        assert_close(compute_light(create_glow(), exposure, **options), expected, 1e-3)


def test_low_light_image_has_no_saturated_pixel(fast):
    assert_close(compute_light(torch.ones(3, 4, 4), 100, fast=fast)[1], 2.15 * 1.25, 1e-4)


@pytest.mark.parametrize("exposure", [0.5, 100])
def test_lossless_round_trip_is_exact_at_any_exposure(exposure, fast):
    rgb, shot = create_glow(), isp.Shot(exposure=exposure)
    raw = isp.rgb2raw(rgb, shot=shot, mosaic=False, clip=False, fast=fast)
    assert torch.equal(isp.raw2rgb(raw, "generic", dtype=torch.uint8, fast=fast), rgb)
    assert isp.rgb2raw(rgb, shot=raw.shot).shot.saturation is None
    stacked = isp.Raw.stack([raw, isp.rgb2raw(rgb, mosaic=False, clip=False)])
    assert (isp.raw2rgb(stacked, dtype=torch.uint8, fast=fast) == rgb).all()


def test_user_crop_differs_only_within_margin(fast):
    rgb = create_glow()
    expected = isp.rgb2raw(rgb, fast=fast).mosaic[:, 10:70, 20:84]
    errors = (isp.rgb2raw(rgb[:, 10:70, 20:84], fast=fast).mosaic - expected).abs()
    assert errors[:, MARGIN:-MARGIN, MARGIN:-MARGIN].max() < 1e-5 < errors.max()


@all_backends
@pytest.mark.parametrize(("mosaic", "scale"), [(True, None), (False, 255)])
def test_backend_matches_torch(backend, mosaic, scale):
    rgb = create_glow((7, 41), centre=(0, 12))
    shot = isp.Shot(exposure=4)
    check_rgb2raw(
        rgb / scale if scale else rgb, "generic", backend=backend, mosaic=mosaic, shot=shot
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_kernel_matches_torch_for_any_memory_layout(dtype):
    glow = create_glow((77, 201), centre=(20, 190)).permute(1, 2, 0).numpy()
    glow = np.maximum(glow, glow[::-1, ::-1] - 1)
    if dtype != np.uint8:
        glow = (glow * (257.0 if dtype == np.uint16 else 1 / 255.01)).astype(dtype)
    interleaved = np.ascontiguousarray(glow)
    planar = np.moveaxis(np.moveaxis(glow, -1, 0).copy(), 0, -1)
    rgba = np.dstack([glow, np.full_like(glow[..., 0], glow.max())])
    views = [interleaved, planar, rgba, glow[..., 0], np.asfortranarray(glow), interleaved[:, ::2]]
    views += [
        interleaved[::-1, ::-1],
        interleaved[:, :-1, ::-1],
        planar[:, ::-1],
        planar[9:11, -3:],
    ]
    for index, view in enumerate(views):
        check_rgb2raw(view, "generic", 1e-4, mosaic=index % 3 > 0)


@pytest.mark.parametrize("backend", ["torch", *COMPILED_BACKENDS])
def test_noisy_pairs_crop_matches_whole_image(backend):
    rgb = create_glow()
    transform = isp.NoisyPairs("generic", "random", 8, crops=3)
    with use_backend(backend):
        sample = transform(move_to_backend(rgb, backend), seed=3)
    flips = [isp.rgb2raw(rgb.flip(axes)).packed for axes in ((), (1,), (2,), (1, 2))]
    for clean, origin in zip(sample["clean"].cpu(), sample["origin"] / 2, strict=True):
        top, left = origin.int().tolist()
        errors = [
            (planes[:, top : top + 4, left : left + 4] - clean).abs().max() for planes in flips
        ]
        assert min(errors) < 1e-5
    assert sample["clean"][:, 0].max() > 0.4  # Unclipped red is at most 0.37.


def test_trace_shows_reconstruction():
    rgb = create_glow()
    trace = isp.load_camera("generic").trace(rgb)
    assert_close(trace["shading"], isp.rgb2raw(rgb, clip=False).mosaic)
