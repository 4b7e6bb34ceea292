"""The input types, masks and input validation of the metrics."""

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

import isp
from benchmarks.random_weights import create_distorted_pairs
from isp import metrics
from isp.metrics.preprocessing import TooSmallError
from tests.helpers import assert_close, create_asymmetric_camera, create_scene

LEFT_HALF_MASK = (torch.arange(80) < 40).expand(60, 80)


@pytest.fixture
def raw_pair():
    reference = isp.rgb2raw(create_scene(0, (49, 64)), create_asymmetric_camera())
    return isp.add_noise(reference, isp.Noise(0.002, 1e-5), seed=0), reference


@pytest.mark.parametrize("name", ["psnr", "ciede2000"])
def test_mask_selects_scored_pixels(name):
    metric = metrics.find(name)
    test, reference = create_distorted_pairs(60, 80)
    expected = metric(test[..., :40], reference[..., :40])
    assert_close(metric.function(test, reference, LEFT_HALF_MASK), expected, 1e-4)


def test_masked_ssim_matches_scikit_image_on_reflected_crop():
    test, reference = (batch[0] for batch in create_distorted_pairs(60, 80))
    crops = [image[..., :40].numpy() for image in (test, reference)]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    # scikit-image pads by reflection, so its full map has the windows that cross the boundary.
    _, ssim_map = structural_similarity(*crops, channel_axis=0, full=True, **options)
    expected = ssim_map[:, 5:-5, 5:].mean()
    assert_close(metrics.ssim(test, reference, LEFT_HALF_MASK), expected, 1e-4)


@pytest.mark.parametrize("name", ["psnr", "ciede2000"])
def test_masked_raw_values_do_not_affect_score(raw_pair, name):
    metric = metrics.find(name)
    mask = (torch.arange(64) < 33).expand(49, 64)
    plane_mask = (torch.arange(32) < 16).expand(25, 32)
    corrupted = [raw.replace(raw.planes.where(plane_mask, torch.nan)) for raw in raw_pair]
    assert_close(metric(*corrupted, mask=mask), metric(*raw_pair, mask=mask))
    assert_close(metric(*corrupted, mask=plane_mask[:24]), metric(*raw_pair, mask=mask), 0.1)


def test_empty_mask_gives_nan_only_for_its_image():
    test, reference = create_distorted_pairs(60, 80)
    scores = metrics.ssim(
        test, reference, torch.tensor([True, False])[:, None, None].expand(2, 60, 80)
    )
    assert_close(scores[0], metrics.ssim(test[0], reference[0]))
    assert scores[1].isnan()


def test_mask_accepts_channel_axis():
    test, reference = create_distorted_pairs(60, 80)
    expected = metrics.psnr(test, reference, LEFT_HALF_MASK)
    assert_close(metrics.psnr(test, reference, LEFT_HALF_MASK.expand(2, 1, -1, -1)), expected)


def test_resizing_does_not_mix_in_masked_pixels():
    _, reference = create_distorted_pairs(60, 80)
    test = reference.where(LEFT_HALF_MASK, 0) + 0.1 * LEFT_HALF_MASK
    assert_close(metrics.psnr(test, reference, LEFT_HALF_MASK, scale=0.5), 20, 0.02)


@pytest.mark.parametrize("name", ["psnr", "ssim", "ciede2000"])
def test_metric_is_independent_of_input_type(photo, tmp_path, name):
    metric = metrics.find(name)
    test = photo[1:60, :70]
    reference = photo[:59, :70]
    path = tmp_path / "test.png"
    isp.write_image(path, test)
    expected = metric(isp.read_image(path), torch.tensor(reference).permute(2, 0, 1) / 255)
    uint16_array = test.astype(np.uint16) * 257
    for image in (path, test, uint16_array, test / 255, isp.read_image(path, torch.uint8)):
        assert_close(metric(image, reference), expected, 1e-4)


def test_psnr_scores_raw_planes(raw_pair):
    test, reference = raw_pair
    relabelled = test.replace(camera="p20", exposure=3)
    assert_close(metrics.psnr(relabelled, reference), metrics.psnr(test.packed, reference.packed))


def test_srgb_metric_develops_raw_with_reference_camera(raw_pair):
    test, reference = raw_pair
    relabelled = test.replace(camera="p20", exposure=3)
    expected = metrics.ciede2000(isp.raw2rgb(test), isp.raw2rgb(reference))
    assert_close(metrics.ciede2000(relabelled, reference), expected)
    assert_close(metrics.ciede2000(relabelled, isp.Raw.stack([reference] * 2)), expected.expand(2))


def test_shorter_side_of_raw_refers_to_mosaic(raw_pair):
    assert_close(metrics.psnr(*raw_pair, shorter_side=21), metrics.psnr(*raw_pair, scale=3 / 7))


def test_srgb_metric_backpropagates_to_raw_planes(raw_pair):
    test, reference = raw_pair
    planes = test.planes.requires_grad_()
    metrics.fsimc(reference.replace(planes), reference).backward()
    assert planes.grad.any()


@pytest.mark.parametrize(
    ("call_metric", "error_type", "message"),
    [
        (lambda x: metrics.ssim(x, x[..., 1:]), ValueError, "same size"),
        (lambda x: metrics.ms_ssim(x, x), TooSmallError, "161x161"),
        (lambda x: metrics.ciede2000(x * 255, x), ValueError, "divide by 255"),
        (lambda x: metrics.psnr(x.int(), x), TypeError, "int32"),
        (lambda x: metrics.psnr(isp.rgb2raw(x), x), TypeError, "cannot compare RAW"),
        (lambda x: metrics.psnr(isp.rgb2raw(x), isp.rgb2raw(x).flip()), ValueError, "pattern"),
        (lambda x: metrics.psnr(x, x, scale=1, shorter_side=8), ValueError, "not both"),
        (lambda x: metrics.fsim(*[isp.rgb2raw(x).packed] * 2), ValueError, "takes sRGB"),
        (lambda x: metrics.psnr(x * 255, x * 255), ValueError, "divide by 255"),
        (lambda x: metrics.psnr(*[x.movedim(0, -1)] * 2), ValueError, "expected a tensor"),
        (lambda _: metrics.psnr(*np.full((2, 8, 8, 4), 0.5)), ValueError, "RGBA or packed RAW"),
        (lambda x: metrics.psnr(x, x, 0.5), ValueError, "mask must end in"),
        (lambda x: metrics.lpips(x, x, net="squeeze"), ValueError, "choose from vgg, alex"),
    ],
)
def test_metric_rejects_invalid_input(call_metric, error_type, message):
    with pytest.raises(error_type, match=message):
        call_metric(create_scene(0, (48, 64)))
