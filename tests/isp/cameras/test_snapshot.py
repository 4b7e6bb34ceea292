"""A result keeps the camera, shot and noise that made it, and gradients reach the originals."""

import copy
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch

import isp
from isp.cameras.serialization import serialise_camera, serialise_settings
from isp.stages import Gamma
from tests.helpers import assert_close, create_asymmetric_camera, create_scene

RGB = create_scene(0, (12, 16))
PLANES = isp.rgb2raw(RGB).packed
CONSTRUCTORS = {
    "rgb2raw": lambda camera, shot: isp.rgb2raw(RGB, camera, shot=shot),
    "Raw": lambda camera, shot: isp.Raw(PLANES, camera, shot),
    "replace": lambda camera, shot: isp.Raw(PLANES).replace(camera=camera, exposure=shot.exposure),
    "read_raw": lambda camera, shot: isp.read_raw(PLANES, camera=camera).replace(
        exposure=shot.exposure
    ),
}
parametrize_constructors = pytest.mark.parametrize(
    "create_raw", CONSTRUCTORS.values(), ids=CONSTRUCTORS
)


def serialise_state(raw):
    return serialise_camera(raw.camera_state.camera), serialise_settings(raw.camera_state.shot)


def edit_in_place(camera, shot):
    for tensor in (*camera.list_tensors(), *shot.list_tensors()):
        tensor.data.mul_(1.1)  # This does not increment the version counter.
    camera.highlights.white = 0.5
    camera["gamma"] = Gamma(1.5)
    camera.name = "edited"


def test_each_result_of_a_loop_keeps_its_gamma(tmp_path):
    camera, raws = isp.load_camera(), []
    for power in (1.8, 2.2, 2.6):
        camera["gamma"] = Gamma(power)
        raws.append(isp.rgb2raw(RGB, camera, mosaic=False, clip=False))
    for raw in raws:
        assert_close(isp.raw2rgb(raw), RGB, 1e-3)
    raws[0].save(tmp_path / "first.npy")
    assert_close(isp.read_raw(tmp_path / "first.npy").camera.gamma.power, 1.8)


@parametrize_constructors
@pytest.mark.parametrize("requires_grad", [False, True])
def test_raw_is_unaffected_by_later_edits(create_raw, requires_grad):
    camera = create_asymmetric_camera().requires_grad_(requires_grad)
    shot = isp.Shot(exposure=torch.tensor(1.5, requires_grad=requires_grad))
    raw = create_raw(camera, shot)
    expected = serialise_state(raw)
    edit_in_place(camera, shot)
    assert serialise_state(raw) == expected
    assert serialise_state(create_raw(camera, shot)) == serialise_state(
        create_raw(camera.copy(), shot)
    )


@parametrize_constructors
def test_gradients_reach_camera_and_shot_in_every_step(create_raw):
    camera = isp.load_camera()
    slopes = camera.tone.log_slopes.requires_grad_()
    shot = isp.Shot(exposure=torch.tensor(1.5, requires_grad=True))
    with torch.inference_mode():
        create_raw(camera, shot)
    for _ in range(2):
        raw = create_raw(camera, shot).replace(PLANES)
        with torch.no_grad():
            isp.raw2rgb(raw)
            assert raw.camera.name == "generic"
        actual = torch.autograd.grad(isp.raw2rgb(raw, clip=False).sum(), [slopes, shot.exposure])
        direct_output = camera["shading":](raw.mosaic, shot)
        expected = torch.autograd.grad(direct_output.sum(), [slopes, shot.exposure])
        torch.testing.assert_close(actual, expected)


def test_plan_from_no_grad_mode_does_not_discard_gradients():
    camera = isp.load_camera().requires_grad_()
    raw = isp.Raw(PLANES, camera)
    with torch.no_grad():
        isp.raw2rgb(raw)
    assert isp.raw2rgb(raw).requires_grad


def test_snapshot_from_inference_mode_supports_backward():
    camera = isp.load_camera()
    with torch.inference_mode():
        isp.rgb2raw(RGB, camera)
    rgb = RGB.clone().requires_grad_()
    isp.rgb2raw(rgb, camera).packed.sum().backward()
    assert rgb.grad.any()


def test_editing_raw_camera_affects_only_that_raw():
    camera = create_asymmetric_camera()
    raw, sibling = isp.rgb2raw(RGB, camera), isp.rgb2raw(RGB, camera)
    editable_camera, developed = raw.camera, isp.raw2rgb(raw)
    others = [sibling, raw.flip(), raw.replace(), raw.to("cpu"), raw.detach(), isp.add_noise(raw)]
    others += [isp.Raw.stack([raw, raw]), isp.Raw.stack([raw, sibling])]
    expected = list(map(serialise_state, others))
    edit_in_place(editable_camera, raw.shot)
    assert (isp.raw2rgb(raw) - developed).abs().max() > 0.05
    assert list(map(serialise_state, others)) == expected
    assert serialise_camera(camera) == serialise_camera(create_asymmetric_camera())


@pytest.mark.parametrize("camera", ["generic", "random"])
def test_noisy_raw_is_unaffected_by_later_noise_edit(camera):
    noise = isp.Noise(1e-3, 1e-6)
    raw = isp.add_noise(isp.rgb2raw(RGB, camera), noise)
    noise.shot.mul_(2)
    assert_close(raw.camera.noise.shot, 1e-3, 1e-9)


def test_copy_of_differentiable_snapshot_is_trainable_and_independent():
    camera = isp.load_camera().requires_grad_()
    clone = isp.load_camera(isp.rgb2raw(RGB, camera).camera).requires_grad_()
    isp.rgb2raw(RGB, clone).packed.sum().backward()
    assert clone.tone.log_slopes.grad.any()
    assert camera.tone.log_slopes.grad is None


def test_unedited_camera_reuses_its_snapshot():
    camera = isp.load_camera("canon-s40")
    first, second = (isp.rgb2raw(RGB, camera).camera_state.camera for _ in range(2))
    assert first is second


class NestedScale(isp.stages.Stage):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.activation = torch.nn.PReLU(init=1)

    def forward(self, x, shot):
        factor = self.options[0] if isinstance(self.options, list) else self.options.factor
        return -self.activation(-x) * factor


@pytest.mark.parametrize(
    ("options", "edit"),
    [
        ([1.0], lambda stage: stage.options.insert(0, 0.5)),
        ([1.0], lambda stage: stage.activation.weight.data.fill_(0.5)),
        ([1.0], lambda stage: stage.register_forward_hook(lambda _, inputs, output: output / 2)),
        (SimpleNamespace(factor=1), lambda stage: setattr(stage.options, "factor", 0.5)),
    ],
)
def test_snapshot_covers_nested_state_of_custom_stage(options, edit):
    camera = isp.load_camera()
    camera.insert("scale", NestedScale(copy.copy(options)))
    raw = isp.Raw(PLANES, camera)
    expected = isp.raw2rgb(raw, clip=False)
    edit(camera.scale)
    assert torch.equal(isp.raw2rgb(raw, clip=False), expected)
    assert_close(isp.raw2rgb(isp.Raw(PLANES, camera), clip=False), expected / 2)


@pytest.mark.parametrize("max_cached_pixels", [1, 2**20])
@pytest.mark.parametrize("is_raw", [False, True])
def test_trace_is_unaffected_by_later_edits(monkeypatch, is_raw, max_cached_pixels):
    monkeypatch.setattr("isp.trace.MAX_CACHED_PIXELS", max_cached_pixels)
    camera, shot = create_asymmetric_camera(), isp.Shot(exposure=1.5)
    pixels = (PLANES if is_raw else RGB).clone()
    trace = camera.trace(isp.Raw(pixels) if is_raw else pixels, shot)

    def copy_outputs():
        return [output.clone() for output in (*trace.values(), *trace.reduced(8).values())]

    expected = copy_outputs()
    pixels.zero_()
    edit_in_place(camera, shot)
    torch.testing.assert_close(copy_outputs(), expected, rtol=0, atol=0)


def test_deepcopy_detaches_raw_and_camera_from_trainable_camera():
    camera = isp.load_camera("generic").requires_grad_()
    raw = isp.rgb2raw(torch.full((3, 8, 8), 0.5), camera)
    expected = isp.raw2rgb(raw).detach()
    for clone in (deepcopy(raw), deepcopy(raw.detach()).replace(camera=deepcopy(raw.camera))):
        assert torch.equal(isp.raw2rgb(clone, fast=False), isp.raw2rgb(raw.detach(), fast=False))
        clone.planes.zero_()
        clone.camera.tone.log_slopes.data.add_(torch.rand_like(clone.camera.tone.log_slopes))
    assert not deepcopy(raw).planes.requires_grad
    assert torch.equal(isp.raw2rgb(raw), expected)
    isp.raw2rgb(raw).sum().backward()
    assert camera.tone.log_slopes.grad is not None
