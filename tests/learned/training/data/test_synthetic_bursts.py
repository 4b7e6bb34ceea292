"""The synthetic bursts on which upscalers train."""

import numpy as np
import pytest

import isp
import learned
from learned.training.data.synthetic_bursts import SyntheticBurstDataset
from tests.helpers import assert_close, create_scene


def crop_border(images):
    return images[..., 4:-4, 4:-4]


@pytest.mark.parametrize("scale", [2, 4, 6])
def test_synthetic_burst_is_consistent_with_targets_and_motion(tmp_path, scale):
    path = tmp_path / "photo.npy"
    np.save(path, (255 * create_scene(0, (300, 300))).byte().permute(1, 2, 0))
    model = learned.build("mgbp-3d", scale, crop=20 * scale)
    frames, motion, targets = SyntheticBurstDataset([path], model, None, 2, [0])[0]
    assert_close(crop_border(frames), crop_border(isp.imresize(targets, 1 / scale)), 0.012)

    frame, reference = frames[:, 0], frames[:, 1]
    aligned = learned.flow.warp(frame, motion[:, 0], mode="bicubic")
    aligned_error = crop_border(aligned - reference).abs().mean()
    unaligned_error = crop_border(frame - reference).abs().mean()
    assert aligned_error < unaligned_error / 2
