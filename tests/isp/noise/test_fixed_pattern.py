"""Row noise, fixed-pattern noise and hot pixels."""

import numpy as np
import pytest
from scipy import stats

import isp
from tests.helpers import assert_close
from tests.isp.noise.helpers import assert_distribution, create_flat_raw, sample_residuals

FIXED_PATTERN = isp.Noise(
    0, 0, fixed_variance=1e-4, fixed_gain_variance=4e-4, hot_share=0.01, hot_level=0.5
)


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
def test_row_noise_is_constant_along_sensor_rows(pattern, fast):
    noise = isp.Noise(0, 0, row_variance=1e-4)
    raw = create_flat_raw(0, (1, 4001, 6), pattern=pattern)
    mosaic = isp.add_noise(raw, noise, fast=fast).mosaic[0]
    assert_close(mosaic, mosaic[:, :1], 1e-9)
    row_offsets = mosaic[:, 0].numpy()
    assert_distribution(row_offsets, stats.norm(0, 0.01))
    assert abs(np.corrcoef(row_offsets[:-1], row_offsets[1:])[0, 1]) < 0.06
    transposed = isp.add_noise(raw.transpose(), noise, fast=fast).mosaic[0]
    assert_close(transposed, transposed[:1], 1e-9)


def test_fixed_pattern_depends_only_on_sensor_coordinates_and_sensor_seed(fast):
    def transform_geometry(raw):
        return raw.crop(11, 20, 100, 151).flip().transpose()

    raw = create_flat_raw(0.5, (1, 300, 400))
    full_frame = isp.add_noise(raw, FIXED_PATTERN, seed=1, fast=fast)
    cropped = isp.add_noise(transform_geometry(raw), FIXED_PATTERN, seed=2, fast=fast)
    assert_close(cropped.mosaic, transform_geometry(full_frame).mosaic)
    other_sensor = isp.add_noise(raw, FIXED_PATTERN.replace(sensor_seed=1), fast=fast)
    correlation = np.corrcoef(other_sensor.mosaic.flatten(), full_frame.mosaic.flatten())[0, 1]
    assert abs(correlation) < 0.015


def test_fixed_pattern_is_gaussian(fast):
    residuals = sample_residuals(0.5, FIXED_PATTERN.replace(hot_share=0), fast)
    assert_distribution(residuals, stats.norm(0, 2e-4**0.5))


def test_hot_pixels_have_requested_distribution(fast):
    residuals = sample_residuals(0, isp.Noise(0, 0, hot_share=0.01, hot_level=0.5), fast)
    is_hot = residuals > 0.01
    assert is_hot.mean() == pytest.approx(0.01, rel=0.08)
    assert_distribution(residuals[is_hot], stats.uniform(0.05, 0.45))
