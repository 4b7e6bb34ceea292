"""Upscaling of clips, tiles and RAW bursts."""

import numpy as np
import pytest
import torch

import isp
import learned
from learned.models import upscaler
from tests.helpers import PATTERNS, assert_close, create_asymmetric_camera, randomise_zero_weights


@pytest.mark.parametrize("name", ["wvu", "mgbp-3d", "lyl"])
@pytest.mark.parametrize("frame_count", [1, 2, 8, 9])
def test_clip_yields_every_frame_in_order(name, frame_count):
    frames = [torch.rand(3, 6, 8) for _ in range(frame_count)]
    upscaled = list(learned.build(name, 2).clip(frames))
    assert_close(torch.stack(upscaled), isp.imresize(torch.stack(frames), 2), 1e-4)


def test_clip_matches_per_frame_calls():
    model = randomise_zero_weights(learned.build("wvu", 2, burst=4))
    frames = torch.rand(7, 3, 10, 12)
    for index, upscaled in enumerate(model.clip(frames)):
        assert_close(upscaled, model(frames, index))


def test_clip_consumes_input_lazily():
    frame_iterator = iter(torch.rand(7, 3, 10, 12))
    next(learned.build("wvu", 2, burst=4).clip(frame_iterator))
    assert len(list(frame_iterator)) == 3


def test_tiled_upscaling_matches_untiled(monkeypatch, photo):
    model = randomise_zero_weights(learned.build("starnet", 2))
    frames = np.stack([photo[100:140, 100 + shift : 400 + shift] for shift in (0, 3, 7)])
    expected = model(frames)
    assert (expected - isp.imresize(frames[0], 2)).abs().mean() > 1e-3
    monkeypatch.setattr(upscaler, "OUTPUT_TILE_SIZE", 1)
    assert_close(model(frames), expected, 1e-3)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_raw_upscaling_preserves_colours_and_sensor_position(pattern):
    camera = create_asymmetric_camera().replace(shading=isp.stages.LensShading.radial(3))
    colour = torch.tensor([0.6, 0.4, 0.3])[:, None, None]
    frames = isp.rgb2raw(colour.expand(3, 3, 60, 80), camera, pattern=pattern).crop(2, 3, 41, 45)
    with torch.no_grad():
        upscaled = learned.build("wvu", 3, raw=True, burst=3)(frames)
    assert (upscaled.size, upscaled.pattern) == ((123, 135), None)
    assert_close(isp.raw2rgb(upscaled)[:, 9:-9, 9:-9], colour, 4e-3)
