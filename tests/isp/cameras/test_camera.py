"""Gradients through a camera, and `Camera.trace`."""

import pytest
import torch
from PIL import Image

import isp
from isp.stages import Gamma
from tests.helpers import assert_close, create_asymmetric_camera, create_scene
from tests.isp.cameras.helpers import STAGE_NAMES


def test_requires_grad_is_set_per_stage():
    camera = isp.load_camera()
    camera.insert("extra", Gamma(1.1), before="tone")
    camera.requires_grad_().tone.requires_grad_(False)
    isp.rgb2raw(torch.rand(3, 4, 4), camera).packed.sum().backward()
    assert camera.tone.log_slopes.grad is None
    assert camera.extra.power.grad != 0


def test_gradient_descent_recovers_gamma():
    rgb = torch.rand(3, 16, 16)
    target = isp.rgb2raw(rgb, isp.standard_camera(gamma=Gamma(2.4))).packed
    camera = isp.standard_camera(gamma=Gamma(1.8).requires_grad_())
    optimiser = torch.optim.Adam(camera.gamma.parameters(), 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        (isp.rgb2raw(rgb, camera).packed - target).square().mean().backward()
        optimiser.step()
    assert_close(camera.gamma.power, 2.4, 0.01)


@pytest.mark.parametrize("towards_raw", [False, True])
def test_deferred_trace_matches_eager_trace_after_camera_edit(monkeypatch, towards_raw):
    camera = create_asymmetric_camera()
    image = create_scene(0, (101, 67))
    source = image if towards_raw else isp.rgb2raw(image, camera)
    eager = camera.trace(source)
    monkeypatch.setattr("isp.trace.MAX_CACHED_PIXELS", 100)
    monkeypatch.setattr("isp.stages.chunking.CHUNK_PIXELS", 100)
    deferred = camera.trace(source)
    camera.tone.log_slopes.mul_(2)
    assert list(deferred) == list(eager)
    for name, output in eager.items():
        assert_close(deferred[name] / output.max(), output / output.max())
        reduced = deferred.reduced(50)[name]
        assert reduced.shape[-2:] == (50, 32)
        assert_close(reduced.mean() / output.mean(), 1, 0.03)


def test_trace_matches_conversion_in_both_directions(photo, tmp_path):
    camera = create_asymmetric_camera()
    inverse_trace = camera.trace(photo[:64, :96])
    raw = isp.rgb2raw(photo[:64, :96], camera, clip=False)
    assert list(inverse_trace) == ["input", *reversed(STAGE_NAMES)]
    assert_close(inverse_trace["shading"], raw.mosaic)
    forward_trace = camera.trace(raw)
    assert list(forward_trace) == ["input", *STAGE_NAMES]
    assert_close(forward_trace["input"], raw.counts, 0.51)
    assert_close(forward_trace["gamma"].clamp(0, 1), isp.raw2rgb(raw), 1e-4)
    cell = forward_trace.preview("levels")[:, :2, :2] > 0
    assert cell.int().argmax(0).tolist() == [[1, 0], [2, 1]]
    paths = forward_trace.save(tmp_path)
    assert [Image.open(path).size for path in paths[:-1]] == [(96, 64)] * 11
    assert paths[-1].read_bytes() == forward_trace._repr_png_()
