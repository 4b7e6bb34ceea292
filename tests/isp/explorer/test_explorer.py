"""The stage explorer."""

from itertools import product

import imagecodecs
import pytest
import torch

import isp
import learned
from tests.helpers import (
    assert_close,
    create_asymmetric_camera,
    create_scene,
    randomise_zero_weights,
)


def decode_widget(widget):
    return imagecodecs.png_decode(bytes(widget.value))


def test_every_control_changes_preview():
    image = create_scene(0, (30, 40), span=(0, 1))
    image[:, :6] = torch.linspace(0.9, 1, 40)
    explorer = isp.explore(image, create_asymmetric_camera())
    assert all(explorer.controls.values())
    initial_pixels = decode_widget(explorer.image)
    for controls in explorer.controls.values():
        for label, control in controls.items():
            initial_value = control.value
            if label == "Method":
                control.value = "bilinear"
            else:
                control.value = 0.05 * control.max + 0.95 * control.min
            assert "dB" in explorer.status.value, label
            assert (decode_widget(explorer.image) != initial_pixels).any(), label
            control.value = initial_value
    assert (decode_widget(explorer.image) == initial_pixels).all()


@pytest.mark.parametrize("suffix", [".dng", ".npy", ".png"])
def test_explorer_raw_matches_preview(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    isp.rgb2raw(create_scene(0, (240, 320)), "p20").save(path)
    explorer = isp.explore(path)
    explorer.controls["levels"]["Black"].value += 20
    explorer.controls["white_balance"]["Red gain"].value += 1
    assert_close(
        isp.raw2rgb(explorer.raw).permute(1, 2, 0), decode_widget(explorer.image) / 255, 0.003
    )
    assert torch.equal(explorer.raw.counts, isp.read_raw(path).counts)


def test_explorer_uses_model_shot_without_residual():
    model = randomise_zero_weights(learned.build("adaptive", "p20"))
    image = create_scene(0)
    explorer = isp.explore(image, model)
    assert_close(explorer.shot.local_tone, model.predict(image).local_tone.detach())
    assert "residual is left out" in explorer.status.value


def test_explorer_accepts_extreme_aspect_ratios():
    for source in (torch.rand(3, 5, 700), isp.rgb2raw(torch.rand(3, 8, 4000))):
        assert "dB" in isp.explore(source).status.value


@pytest.mark.parametrize("name", ["generic", "canon-s40"])
def test_explorer_camera_matches_preview(name, tmp_path):
    image, camera = create_scene(0, (240, 320)), isp.load_camera(name)
    raw, explorer = isp.rgb2raw(image, camera), isp.explore(image, camera)
    explorer.controls["white_balance"]["Exposure, stops"].value += 1
    explorer.controls["tone"]["Shadow slope"].value = 0.5
    explorer.camera.save(tmp_path / "edited.json")
    edited = isp.load_camera(tmp_path / "edited.json")
    assert_close(edited.predict(image).gains, 2 * raw.shot.gains)
    expected = isp.raw2rgb(raw.replace(camera=edited, exposure=2 * raw.shot.exposure))
    assert_close(
        torch.tensor(decode_widget(explorer.image)).permute(2, 0, 1) / 255, expected, 0.003
    )
    assert torch.equal(camera.tone.log_slopes, isp.load_camera(name).tone.log_slopes)


@pytest.mark.parametrize("source", ["rgb", "raw", "linear", "file"])
@pytest.mark.parametrize("camera", ["upi", "s7"])
def test_explorer_renders_every_stage_view_and_direction(source, camera, tmp_path):
    image = create_scene(0, (45, 901))
    raw = isp.rgb2raw(image, camera, mosaic=source != "linear")
    path = tmp_path / "a.dng"
    raw.save(path)
    explorer = isp.explore({"rgb": image, "file": path}.get(source, raw), camera)
    explorer.view.value = "Detail"
    assert decode_widget(explorer.image).shape == (180, 400, 3)
    explorer.view.value = "Whole"
    for direction, stage in product(explorer.direction.options, explorer.stage.options):
        explorer.direction.value, explorer.stage.value = direction, stage
        assert (
            decode_widget(explorer.image).shape
            == decode_widget(explorer.error).shape
            == (20, 400, 3)
        )
        assert f"after {stage}" in explorer.status.value


def test_explorer_psnr_matches_noise_level():
    explorer = isp.explore(create_scene(0, span=(0.2, 0.7)))
    explorer.direction.value = "sRGB to RAW"
    assert explorer.stage.value == "levels"
    assert decode_widget(explorer.error).max() < 10
    explorer.read_noise.value = 10
    assert explorer.status.value.endswith(("39.9 dB.", "40.0 dB.", "40.1 dB."))
    assert_close(explorer.camera.noise.read, 1e-4)


def test_invalid_edit_keeps_previous_camera():
    explorer = isp.explore(create_scene(0), isp.standard_camera())
    explorer.controls["matrix"]["R from R"].value = 0
    assert "singular" in explorer.status.value
    assert_close(explorer.camera.matrix.srgb_to_camera, torch.eye(3))


def test_explorer_rejects_batch():
    with pytest.raises(ValueError, match="single image"):
        isp.explore(torch.rand(2, 3, 8, 8))
