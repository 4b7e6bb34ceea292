"""The AIM 2020 evaluation protocol for upscaling."""

import math
from itertools import product

import cv2
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio

import isp
import learned
from tests.helpers import assert_close


@pytest.fixture
def frames(photo):
    return [photo[top : top + 70, 200:300] for top in (100, 103)]


def upscale_nearest(frame):
    return frame.repeat_interleave(16, 1).repeat_interleave(16, 2)


def test_evaluate_upscaling_matches_clips_by_name(tmp_path):
    targets = tmp_path / "targets"
    predictions = tmp_path / "predictions"
    for (name, value), index in product([("a", 60), ("b", 160)], range(2)):
        target = torch.full((3, 16, 16), value, dtype=torch.uint8)
        isp.write_image(targets / name / f"{index}.png", target)
        isp.write_image(predictions / name / f"{index}.png", target + 1)
    result = isp.evaluate_upscaling(targets, {"x": predictions}, 2, ["psnr"])
    assert_close(result.frames["x"]["psnr"], [20 * math.log10(255)] * 4, 1e-3)
    with pytest.raises(ValueError, match="one clip named b"):
        isp.evaluate_upscaling(targets, {"x": predictions / "a"}, 2, ["psnr"])


def test_evaluate_upscaling_crops_downsamples_and_scores(frames):
    inputs = []

    def record_and_upscale(low_resolution_frames):
        for frame in low_resolution_frames:
            inputs.append(frame)
            yield upscale_nearest(frame)

    result = isp.evaluate_upscaling(frames, {"nearest": record_and_upscale}, metrics=["psnr"])
    target = frames[1][:64, :96]
    assert torch.equal(inputs[1], isp.imresize(target, 1 / 16, dtype=torch.uint8))
    upscaled = cv2.resize(
        inputs[1].permute(1, 2, 0).numpy(), (96, 64), interpolation=cv2.INTER_NEAREST
    )
    expected_psnr = peak_signal_noise_ratio(target, upscaled)
    assert_close(result.frames["nearest"]["psnr"][1], expected_psnr, 1e-3)
    assert result.means["bicubic"]["psnr"] > result.means["nearest"]["psnr"]


def test_evaluate_upscaling_rejects_wrong_frame_count(frames):
    def upscale_first_frame(low_resolution_frames):
        return [upscale_nearest(frame) for frame in low_resolution_frames][:1]

    with pytest.raises(ValueError, match="another number of frames"):
        isp.evaluate_upscaling(frames, {"short": upscale_first_frame}, metrics=["psnr"])


def test_evaluate_upscaling_rejects_model_with_different_scale(frames):
    with pytest.raises(ValueError, match="one scale"):
        isp.evaluate_upscaling(frames, {"model": learned.build("lyl", 4)}, 16)


def test_flicker_measures_only_temporally_varying_error(photo):
    def create_panning_clip(image):
        return [image[200:296, 150 + shift : 278 + shift] for shift in range(0, 12, 3)]

    scene = photo // 2 + 60
    targets = create_panning_clip(scene)
    blurred = create_panning_clip(cv2.blur(scene, (5, 5)))
    flickering = [frame + 6 * (index % 2) for index, frame in enumerate(targets)]
    methods = {"blurred": lambda _: blurred, "flickering": lambda _: flickering}
    means = isp.evaluate_upscaling(targets, methods, 4, ["psnr"]).means
    assert means["blurred"]["psnr"] < means["flickering"]["psnr"]
    assert means["blurred"]["flicker"] < 0.6
    assert_close(means["flickering"]["flicker"], 6, 0.01)


def test_evaluate_upscaling_caps_only_psnr():
    def compute_max_error(test, reference, **_):
        return (test.float() - reference.float()).abs().max()

    black = torch.zeros(3, 16, 16, dtype=torch.uint8)
    metrics = ["psnr", isp.metrics.Metric("max-error", compute_max_error, False)]
    means = isp.evaluate_upscaling([black], {"bright": lambda _: [black + 200]}, 2, metrics).means
    assert means["bright"]["max-error"] == 200
    assert means["bicubic"]["psnr"] == 107


def test_evaluate_upscaling_reports_frames_without_flicker():
    dark, bright = (torch.full((3, 16, 16), value, dtype=torch.uint8) for value in (20, 200))
    result = isp.evaluate_upscaling([dark, bright], {}, 2, ["psnr"])
    assert result.as_json()["mean"]["bicubic"] == {"psnr": 107, "flicker": None}
    assert "No flicker for 1 frame(s)" in str(result)
    result = isp.evaluate_upscaling([dark, bright, bright], {}, 2, ["psnr"])
    assert result.as_json()["frames"]["bicubic"]["flicker"] == [None, 0]
    assert result.means["bicubic"]["flicker"] == 0


def test_evaluate_upscaling_rejects_nan_output():
    frame = torch.zeros(3, 16, 16)
    with pytest.raises(ValueError, match="diverged returned a frame that contains NaN"):
        isp.evaluate_upscaling([frame], {"diverged": lambda _: [frame + math.nan]}, 2, ["psnr"])
