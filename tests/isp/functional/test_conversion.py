"""rgb2raw and raw2rgb, as a user calls them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import isp
from benchmarks import baseline
from isp.stages import Gamma
from tests.helpers import (
    CAMERAS,
    DEMOSAIC_METHODS,
    PATTERNS,
    assert_close,
    create_asymmetric_camera,
    create_flat_image,
    requires_fullgraph,
)

INVERTIBLE = [name for name in CAMERAS if "upi" not in name]
invertible_cameras = pytest.mark.parametrize(
    "camera", [*INVERTIBLE, create_asymmetric_camera()], ids=[*INVERTIBLE, "asymmetric"]
)


all_cameras = pytest.mark.parametrize(
    "camera", [*CAMERAS, pytest.param(create_asymmetric_camera(), id="asymmetric")]
)


def create_all_colours():
    return np.moveaxis(np.indices((256, 256, 256), np.uint8), 0, -1)


@invertible_cameras
def test_round_trip_is_exact_for_all_8_bit_colours(camera):
    colours = create_all_colours()  # A batch of 256, so "random" draws as many cameras.
    raw = isp.rgb2raw(colours, camera, mosaic=False, clip=False, seed=0)
    assert np.array_equal(isp.raw2rgb(raw, dtype=torch.uint8).movedim(1, -1), colours)


def test_torch_round_trip_is_exact_for_all_8_bit_colours():
    colours = create_all_colours().reshape(4096, 4096, 3)
    raw = isp.rgb2raw(colours, mosaic=False, clip=False, fast=False)
    assert np.array_equal(isp.raw2rgb(raw, dtype=torch.uint8, fast=False).movedim(0, -1), colours)


@invertible_cameras
def test_round_trip_restores_floats(camera, fast):
    # Arcsine-distributed values crowd both ends, where the curves are steepest.
    rgb = (torch.rand(8, 3, 128, 128) * torch.pi / 2).sin() ** 2
    rgb[..., :8, :] = rgb[..., :8, :].round()
    raw = isp.rgb2raw(rgb, camera, mosaic=False, clip=False, fast=fast)
    assert_close(isp.raw2rgb(raw, fast=fast), rgb, 1e-4)


@invertible_cameras
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_white_saturates_every_channel_everywhere(camera, dtype, fast):
    white = torch.full((64, 3, 8, 10), 255 if dtype == torch.uint8 else 1, dtype=dtype)
    raw = isp.rgb2raw(white, camera, fast=fast)
    # A calibrated camera may have been found to clip before its sensor does.
    white_fraction = raw.camera.highlights.white
    assert (
        (raw.packed == 1).all()
        if white_fraction == 1
        else (raw.packed > white_fraction - 0.01).all()
    )
    assert_close(isp.raw2rgb(raw, fast=fast), 1, 2e-4 if white_fraction == 1 else 3 / 255)
    assert_close(isp.raw2rgb(raw.replace(torch.ones_like(raw.packed)), fast=fast), 1, 1 / 255)


@pytest.mark.parametrize("exposure", [0.3, 0.7, 1, 3])
def test_saturation_is_never_tinted(exposure, fast):
    raw = isp.Raw(torch.ones(4, 4, 4), isp.standard_camera(), isp.Shot((2, 1, 1.6), exposure))
    assert_close(isp.raw2rgb(raw, fast=fast), Gamma()(torch.tensor(min(exposure, 1.0))))


def test_grey_that_saturates_only_green_stays_within_two_levels_of_white():
    light = torch.linspace(1, 2, 64).expand(3, 4, -1) / torch.tensor([2, 1, 1.6])[:, None, None]
    raw = isp.Raw(light.clamp(max=1), isp.standard_camera(), isp.Shot((2, 1, 1.6)))
    assert isp.raw2rgb(raw, dtype=torch.uint8).min() >= 253


@invertible_cameras
def test_grey_ramp_is_monotone_and_invertible_below_clipping(camera, fast):
    greys = torch.arange(256, dtype=torch.uint8)[:, None, None, None].expand(-1, 3, 2, 2)
    camera = isp.load_camera(camera, seed=0) if isinstance(camera, str) else camera
    raw = isp.rgb2raw(greys, camera, fast=fast)
    assert (raw.packed.diff(dim=0) >= 0).all()
    developed = isp.raw2rgb(raw, dtype=torch.uint8, fast=fast)
    assert torch.equal(developed[:253], greys[:253])  # The last three count as clipped.
    assert_close(developed[253:].int(), greys[253:].int(), 3)


@pytest.mark.parametrize("method", DEMOSAIC_METHODS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_mosaic_round_trip_restores_flat_colour(method, pattern, fast):
    rgb = create_flat_image([0.7, 0.45, 0.2], (5, 7))
    raw = isp.rgb2raw(rgb, pattern=pattern, fast=fast)
    assert (raw.pattern, raw.mosaic.shape, raw.packed.shape) == (pattern, (1, 5, 7), (4, 2, 3))
    assert_close(isp.raw2rgb(raw, demosaic=method, fast=fast), rgb)


def test_sites_are_named_by_their_colour(fast):
    rgb = Gamma()(create_flat_image([0.2, 0.1, 0.05], (2, 2)))
    raw = isp.rgb2raw(rgb, isp.standard_camera(), pattern="GRBG", fast=fast)
    assert_close(raw.mosaic, [[0.1, 0.2], [0.05, 0.1]])
    assert_close(raw.packed.flatten(), [0.2, 0.1, 0.1, 0.05])


@pytest.mark.parametrize(
    "img",
    [
        np.full((4, 6, 3), 128, np.uint8),
        np.full((4, 6, 4), 128, np.uint8),
        np.full((4, 6), 128, np.uint8),
        np.full((4, 6, 3), 32896, np.uint16),
        np.full((4, 6, 3), 32896, ">u2"),
        np.full((4, 6, 3), 128 / 255),
        np.full((4, 6, 3), 128 / 255, np.float32),
        torch.full((3, 4, 6), 128, dtype=torch.uint8),
        torch.full((1, 4, 6), 32896, dtype=torch.uint16),
        torch.full((3, 4, 6), 128 / 255),
        Image.new("RGB", (6, 4), (128, 128, 128)),
        Image.new("L", (6, 4), 128),
    ],
)
def test_dtype_sets_input_range(img, fast):
    packed = isp.rgb2raw(img, isp.standard_camera(), fast=fast).packed
    assert (packed.shape, packed.dtype) == ((4, 2, 3), torch.float32)
    assert_close(packed, 0.21586)


def test_dark_image_is_not_rescaled():
    assert_close(
        isp.rgb2raw(np.ones((2, 2, 3), np.uint8), isp.standard_camera()).packed,
        1 / 255 / 12.92,
        1e-8,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_input_is_computed_in_float32(dtype, fast):
    rgb = torch.rand(3, 8, 8).to(dtype)
    assert torch.equal(
        isp.rgb2raw(rgb, fast=fast).packed, isp.rgb2raw(rgb.float(), fast=fast).packed
    )


def test_upi_matches_published_formulas(photo, fast):
    rgb = torch.tensor(photo).permute(2, 0, 1).double() / 255
    gains = 0.8 / torch.tensor([2.15, 1, 1.7])
    expected = baseline.unprocess(rgb, baseline.mix_colour_matrices(torch.ones(4)), gains)
    assert_close(isp.rgb2raw(photo, "upi", fast=fast).packed, expected, 1e-4 if fast else 1e-5)


def test_upi_develops_without_tone_or_exposure(fast):
    sensor = torch.tensor([0.2, 0.5, 0.9])
    balanced = (sensor * torch.tensor([2.15, 1, 1.7])).clamp(0, 1)
    linear = torch.linalg.solve(baseline.mix_colour_matrices(torch.ones(4)), balanced)
    raw = isp.Raw(create_flat_image(sensor[[0, 1, 1, 2]].tolist()), "upi")
    assert_close(isp.raw2rgb(raw, fast=fast), linear.clamp(1e-8, 1)[:, None, None] ** (1 / 2.2))


def test_upi_random_follows_published_distributions():
    raw = isp.rgb2raw(torch.zeros(3000, 3, 2, 2), "upi-random", seed=0)
    red, green, blue = raw.shot.white_balance.T
    assert stats.kstest(red, stats.uniform(1.9, 0.5).cdf).pvalue > 0.001
    assert stats.kstest(blue, stats.uniform(1.5, 0.4).cdf).pvalue > 0.001
    assert (green == 1).all()
    assert abs(np.corrcoef(red, blue)[0, 1]) < 0.06
    assert stats.kstest(1 / raw.shot.exposure, stats.norm(0.8, 0.1).cdf).pvalue > 0.001
    expected = torch.stack([baseline.sample_parameters()[0] for _ in range(3000)]).flatten(1)
    actual = raw.camera.matrix.to_camera().flatten(1)
    assert stats.ks_2samp(actual, expected).pvalue.min() > 0.001


def test_seed_makes_random_cameras_repeatable(fast):
    identical_images = create_flat_image([0.6, 0.4, 0.3], (2, 2)).expand(4, -1, -1, -1)

    def convert_batch(seed=None):
        return isp.rgb2raw(identical_images, "random", seed=seed, fast=fast).packed

    assert len(convert_batch(0).unique(dim=0)) == 4
    assert torch.equal(convert_batch(0), convert_batch(0))
    assert not torch.equal(convert_batch(0), convert_batch(2**32))
    torch.manual_seed(5)
    first, second = convert_batch(), convert_batch()
    torch.manual_seed(5)
    assert torch.equal(convert_batch(), first)
    assert not torch.equal(first, second)


def test_random_raw_camera_reproduces_its_pixels(photo):
    raw = isp.rgb2raw(photo, "random", pattern="BGGR")
    assert_close(isp.rgb2raw(photo, raw.camera, shot=raw.shot, fast=False).mosaic, raw.mosaic)


def test_shot_overrides_only_given_fields(fast):
    grey = create_flat_image([0.5] * 3)
    for camera in ("generic", "upi-random"):
        one, two = (
            isp.rgb2raw(grey, camera, shot=isp.Shot(exposure=e), seed=0, fast=fast) for e in (1, 2)
        )
        assert_close(two.packed, one.packed / 2)
        assert one.packed[1].min() > 1.8 * one.packed[0].max()


def test_batch_axes_line_up_from_the_left(fast):
    bursts, shot = torch.rand(2, 2, 3, 6, 8), isp.Shot([[2, 1, 1.5], [1.2, 1, 3]])
    packed = isp.rgb2raw(bursts, shot=shot, fast=fast).packed
    assert_close(packed[1, 0], isp.rgb2raw(bursts[1, 0], shot=isp.Shot((1.2, 1, 3))).packed, 1e-4)
    assert isp.rgb2raw(bursts[0, 0], shot=shot, fast=fast).batch_shape == (2,)
    with pytest.raises(ValueError, match="do not line up"):
        isp.rgb2raw(torch.rand(3, 3, 6, 8), shot=shot, fast=fast)


def test_conversions_accept_empty_batch(fast):
    raw = isp.rgb2raw(torch.zeros(0, 3, 4, 6), "random", fast=fast)
    assert isp.raw2rgb(raw, fast=fast).shape == (0, 3, 4, 6)


@given(
    st.integers(0, 20), st.integers(0, 20), st.integers(4, 15), st.integers(4, 15), st.booleans()
)
def test_converting_a_crop_equals_cropping_the_raw(top, left, height, width, fast):
    rgb, camera = torch.rand(3, 36, 40), create_asymmetric_camera()
    expected = isp.rgb2raw(rgb, camera, fast=fast).crop(top, left, height, width)
    shot = isp.Shot(origin=(top, left), frame=(36, 40), pattern=expected.pattern)
    crop = rgb[:, top : top + height, left : left + width]
    assert_close(isp.rgb2raw(crop, camera, shot=shot, fast=fast).mosaic, expected.mosaic)


def test_gradients_flow_to_all_inputs():
    rgb, exposure = torch.rand(3, 12, 12, requires_grad=True), torch.tensor(1.5, requires_grad=True)
    camera = create_asymmetric_camera()[1:].requires_grad_()
    raw = isp.rgb2raw(rgb, camera, shot=isp.Shot(exposure=exposure))
    loss = isp.raw2rgb(raw.flip().crop(1, 1, 8, 8)).sum() + raw.packed.sum()
    for gradient in torch.autograd.grad(loss, [rgb, exposure, *camera.parameters()]):
        assert gradient.isfinite().all()
        assert gradient.any()


def test_round_trip_passes_gradcheck():
    rgb = (0.3 + 0.4 * torch.rand(3, 4, 6, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: isp.raw2rgb(isp.rgb2raw(x), clip=False), rgb, check_forward_ad=True
    )


def test_round_trip_supports_vmap():
    rgb = torch.rand(2, 3, 4, 6)
    assert_close(
        torch.vmap(lambda x: isp.raw2rgb(isp.rgb2raw(x)))(rgb), isp.raw2rgb(isp.rgb2raw(rgb)), 1e-3
    )


# Together they have every stage, a predictor and both samplers.
@pytest.mark.parametrize("camera", ["generic", "random", "upi-random", "p20"])
@requires_fullgraph
def test_compiles_without_graph_breaks(camera):
    # Tracing the default demosaic takes most of the time, and is the same for every camera.
    demosaic = None if camera == "generic" else "bilinear"

    def run_round_trip(rgb):
        raw = isp.rgb2raw(rgb, camera, fast=False)
        return raw.packed, isp.raw2rgb(raw, demosaic=demosaic, fast=False)

    rgb = torch.rand(2, 3, 8, 10)
    rgb = (255 * rgb).byte() if "random" in str(camera) else rgb
    torch.compiler.reset()
    compiled = torch.compile(run_round_trip, fullgraph=True, backend="eager")
    results = []
    for function in (run_round_trip, compiled):
        torch.manual_seed(1)
        results.append(function(rgb))
    torch.testing.assert_close(*results)


@all_cameras
def test_meta_device_tensors_are_never_read(camera):
    raw = isp.rgb2raw(torch.empty(2, 3, 8, 10, device="meta"), camera)
    assert raw.packed.is_meta
    assert isp.raw2rgb(raw.to("meta").flip().crop(1, 1, 4, 4), dtype=torch.uint8).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_matches_cpu_without_synchronising():
    rgb = torch.randint(256, (4, 3, 64, 64), dtype=torch.uint8)
    on_gpu = rgb.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        raw = isp.rgb2raw(on_gpu, "random", seed=0)
        developed = isp.raw2rgb(raw)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(raw.packed.cpu(), isp.rgb2raw(rgb, "random", seed=0).packed, 1e-4)
    assert_close(developed.cpu(), isp.raw2rgb(raw.to("cpu")), 1e-3)


@pytest.mark.parametrize(
    ("img", "error", "message"),
    [
        (np.zeros((3, 8, 3), np.uint8), ValueError, "ambiguous"),
        (torch.zeros(3, 8, 3), ValueError, "ambiguous"),
        (np.zeros((3, 8, 8), np.uint8), ValueError, r"H, W, C\).*\(3, 8, 8\)"),
        (torch.zeros(8, 8, 3), ValueError, r"C, H, W\).*\(8, 8, 3\)"),
        (torch.zeros(4, 8, 8), ValueError, "C one of"),
        (torch.full((3, 8, 8), 200.0), ValueError, "divide by 255"),
        (np.full((8, 8, 3), -1.0), ValueError, r"must lie in \[0, 1\]"),
        (torch.full((3, 8, 8), torch.inf), ValueError, "inf"),
        (torch.rand(3, 8, 8).where(torch.eye(8) == 0, torch.nan), ValueError, "NaN"),
        (np.where(np.eye(8), np.nan, 0.5), ValueError, "NaN"),
        (np.zeros((8, 8, 3), np.int64), TypeError, "int64"),
        (np.zeros((1, 8, 3), np.uint8), ValueError, "at least 2x2"),
        (np.zeros((0, 8, 3), np.uint8), ValueError, "empty"),
        (np.broadcast_to(np.uint8(0), (16000, 16000, 3)), ValueError, "250 megapixels"),
        ([[0, 1]], TypeError, "got list"),
    ],
)
def test_rgb2raw_rejects_invalid_image(img, error, message):
    with pytest.raises(error, match=message):
        isp.rgb2raw(img)


def test_conversions_reject_invalid_arguments():
    rgb = torch.rand(3, 4, 4)
    with pytest.raises(ValueError, match="did you mean 'generic'"):
        isp.rgb2raw(rgb, "generc")
    with pytest.raises(ValueError, match="seed must be"):
        isp.rgb2raw(rgb, "random", seed=-1)
    with pytest.raises(TypeError, match="takes a Raw"):
        isp.raw2rgb(rgb)
    with pytest.raises(TypeError, match="dtype must be"):
        isp.raw2rgb(isp.rgb2raw(rgb), dtype=torch.int32)
