"""The shipped flow network."""

import pytest
import torch

import isp
from benchmarks.flow import measure_rubber_whale_error
from learned.loading import SHIPPED_MODEL_PATHS


@pytest.mark.parametrize("size", [(1, 1), (7, 40), (65, 33)])
def test_pwc_small_is_finite_on_random_and_black_images_of_any_size(pwc_small, size):
    for images in (torch.rand(2, 3, *size), torch.zeros(2, 3, *size)):
        flow = pwc_small(images, images)
        assert flow.shape == (2, 2, *size)
        assert flow.isfinite().all()


@pytest.mark.parametrize("size", [(1, 1), (7, 40), (65, 33)])
def test_pwc_small_rejects_mismatched_shapes(pwc_small, size):
    images = torch.zeros(2, 3, *size)
    with pytest.raises(ValueError, match="must have the same shape"):
        pwc_small(images, images[0])


def test_pwc_small_estimates_flow_between_linear_raw_and_srgb(pwc_small, warped_pair):
    image, warped, expected_flow = warped_pair
    raw = isp.add_noise(isp.rgb2raw(warped, mosaic=False), isp.Noise(1e-4, 1e-7), seed=0)
    flow = pwc_small(raw.planes[None], torch.tensor(image).permute(2, 0, 1)[None] / 255)
    endpoint_errors = (flow[0] - expected_flow).norm(dim=0)
    assert endpoint_errors[24:, :-24].mean() < 0.5


def test_pwc_small_weights_file_within_size_limit():
    assert SHIPPED_MODEL_PATHS["pwc-small"].stat().st_size < 3e6


def test_pwc_small_error_on_rubber_whale_within_limit(pwc_small, data):
    assert measure_rubber_whale_error(data, pwc_small) < 0.3
