"""RAW sequences from `video2raw` and `NoisyClips`."""

from itertools import count, islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import isp
from tests.helpers import assert_close, create_scene
from tests.isp.io.video_helpers import COLOUR, write_flat_video


@pytest.mark.parametrize("camera", ["random", "canon-s40"])
def test_video2raw_gives_constant_raw_for_static_region(panning_frames, camera):
    for frame in panning_frames:
        frame[:, 16:32, 16:48] = 140
    noisy_frames, clean_frames = zip(*isp.video2raw(panning_frames, camera, seed=0), strict=True)
    noisy = isp.Raw.stack(noisy_frames)
    clean = isp.Raw.stack(clean_frames)
    region = (..., slice(9, 15), slice(9, 23))
    assert_close(clean.packed[region], clean.packed[0][region], 1e-6)
    assert_close(noisy.camera.noise.shot, noisy.camera.noise.shot.reshape(-1, 3)[0])
    residuals = (noisy.packed - clean.packed)[region].flatten(1)
    assert_close(torch.corrcoef(residuals), torch.eye(12), 0.25)
    if camera != "random":  # Control: predicting a shot for each frame does cause flicker.
        assert isp.rgb2raw(torch.stack(panning_frames), camera).packed[region].std(0).max() > 1e-4


def test_video2raw_reads_directory_in_numerical_order(frame_directory, panning_frames):
    sequence = list(isp.video2raw(frame_directory, "generic", isp.Noise(0, 0), scale=2))
    assert len(sequence) == 12
    for (noisy, clean), frame in zip(sequence, panning_frames, strict=True):
        assert_close(isp.raw2rgb(clean), frame / 255, 2e-3)
        red, _, _, blue = noisy.packed[:, 0, 0]
        assert_close(red, clean.pixels[0, :2, :2].mean())
        assert_close(blue, clean.pixels[2, 2:4, 2:4].mean())


def test_video2raw_consumes_frames_lazily():
    counter = count()
    infinite_frames = (np.full((8, 8, 3), index % 256, np.uint8) for index in counter)
    assert len(list(islice(isp.video2raw(infinite_frames), 5))) == 5
    assert next(counter) == 5


def test_video2raw_rejects_frames_of_different_sizes():
    with pytest.raises(ValueError, match="frame 1 has shape"):
        list(isp.video2raw([torch.rand(3, 8, 8), torch.rand(3, 8, 10)]))


def test_video2raw_rejects_single_image():
    with pytest.raises(ValueError, match="one image"):
        isp.video2raw(create_scene(0))


def test_noisy_clips_partitions_videos_between_workers(frame_directory):
    write_flat_video(frame_directory.with_name("other.mp4"), frame_count=5, colorspace=1)
    transform = isp.NoisyPairs(crop=32)
    dataset = isp.NoisyClips(frame_directory.parent, transform, frames=5, scale=2, seed=0)
    serial = list(DataLoader(dataset, batch_size=None))
    parallel = list(DataLoader(dataset, batch_size=None, num_workers=2))
    assert len({float(sample["noisy"].sum()) for sample in serial + parallel}) == len(parallel) == 3
    flat_sample = serial[2]
    assert flat_sample["noisy"].shape == (5, 4, 8, 8)
    assert flat_sample["clean"].shape == (5, 3, 32, 32)
    assert_close(isp.raw2rgb(flat_sample["clean"], flat_sample).movedim(1, -1), COLOUR, 0.01)
