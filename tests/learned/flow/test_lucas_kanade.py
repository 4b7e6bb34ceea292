"""Frame registration and motion-compensated merging."""

import torch

import isp
import learned
from learned.architectures.aim2020.base import prepare_raw_frames
from learned.flow.lucas_kanade import merge_aligned_frames, register_frames
from tests.helpers import assert_close


def test_register_frames_recovers_motion_of_noisy_burst(photo):
    frames, _, expected_flow = isp.rgb2burst(photo, crop=320, noise=isp.Noise(1e-3, 1e-6), seed=0)
    centred_mosaics = frames.mosaic.roll(4, 0)  # A clip's reference is its middle frame.
    clip = learned.build("wvu", raw=True).build_clip(
        prepare_raw_frames(centred_mosaics, "RGGB")[None]
    )
    assert (clip.motion[0].roll(-4, 0) - expected_flow).norm(dim=1).mean() < 0.2


def test_register_frames_returns_zero_for_black_frames():
    reference, frame = torch.zeros(2, 1, 3, 20, 20)
    assert_close(register_frames(reference, frame), 0)


def test_merge_aligned_frames_suppresses_ghosting():
    frames = 0.2 + 0.01 * torch.randn(1, 7, 3, 48, 48)
    frames[0, 0, :, 10:20, 10:20] = 0.8
    merged = merge_aligned_frames(frames, torch.zeros(1, 7, 2, 48, 48))
    assert_close(merged, 0.2, 0.025)
    assert merged.std() < 0.005
