"""Noise that is sampled from dark frames."""

import pytest
import torch

import isp
from tests.helpers import assert_close
from tests.isp.noise.helpers import create_flat_raw


@pytest.fixture
def ramp_frame():
    return isp.Raw(torch.arange(4 * 40 * 50).view(4, 40, 50) / 1e6)


def test_dark_frames_add_random_crops_instead_of_read_noise(ramp_frame, fast):
    dark_frames = isp.DarkFrames([ramp_frame], shot=0, ratio=10)
    crops = isp.add_noise(create_flat_raw(0.2, (30, 4, 8, 8)), dark_frames, fast=fast).planes - 0.2
    assert_close(crops - crops[:, :1, :1, :1], 10 * ramp_frame.planes[:, :8, :8], 1e-6)
    assert len(crops[:, 0, 0, 0].unique()) > 20


def test_dark_frames_reject_larger_image(ramp_frame):
    dark_frames = isp.DarkFrames([ramp_frame], shot=0, ratio=10)
    with pytest.raises(ValueError, match="100x80 require Bayer RAW of at most that size"):
        isp.add_noise(create_flat_raw(0), dark_frames)


def test_dark_frames_reject_bright_frame():
    with pytest.raises(ValueError, match="not dark"):
        isp.DarkFrames(create_flat_raw(0.5), 0.01)


def test_dark_frames_reject_mixed_cameras_or_isos(ramp_frame):
    with pytest.raises(ValueError, match="differ in camera"):
        isp.DarkFrames([ramp_frame, ramp_frame.replace(camera="p20")], 0.01)
    with pytest.raises(ValueError, match="differ in ISO"):
        isp.DarkFrames([ramp_frame.replace(iso=iso) for iso in (100, 6400)], 0.01)
