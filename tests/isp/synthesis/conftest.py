"""A short clip, for the tests of sequences."""

import pytest
import torch

import isp
from tests.helpers import create_scene


@pytest.fixture
def panning_frames():
    """12 uint8 frames (3, 48, 64) that pan from a dark region of a scene to a bright one."""
    scene = create_scene(0, (48, 160)) * torch.linspace(0.3, 1, 160)
    return [(255 * scene[..., left : left + 64]).round().byte() for left in range(0, 96, 8)]


@pytest.fixture
def frame_directory(tmp_path, panning_frames):
    """`panning_frames` as files, whose numerical order differs from their alphabetical order."""
    for number, frame in enumerate(panning_frames, 1):
        isp.write_image(tmp_path / "clip" / f"frame {number}.png", frame)
    return tmp_path / "clip"
