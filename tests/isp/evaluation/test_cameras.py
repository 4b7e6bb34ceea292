"""`evaluate`."""

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio

import isp
from tests.helpers import create_scene
from tests.isp.evaluation.helpers import run_command, run_json_command


def test_evaluate_uses_metadata_only_on_request(tmp_path):
    image = create_scene(0)
    raw = isp.rgb2raw(image, shot=isp.Shot((2.6, 1, 1.3)), pattern="BGGR")
    raw.save(tmp_path / "a.dng")
    isp.write_image(tmp_path / "a.png", image.flip(1, 2))
    arguments = ["evaluate", tmp_path, "--camera", "generic"]

    without_metadata = run_json_command(*arguments)
    prediction = isp.rgb2raw(image, pattern="BGGR")
    expected = peak_signal_noise_ratio(raw.packed.numpy(), prediction.packed.numpy())
    assert without_metadata["used_metadata"] is False
    assert without_metadata["mean"]["psnr"] == pytest.approx(expected, abs=0.1)
    assert "No metadata was used" in run_command(*arguments).stdout

    with_metadata = run_json_command(*arguments, "--metadata")
    assert with_metadata["used_metadata"] is True
    assert with_metadata["mean"]["psnr"] > 50


def test_evaluate_scores_only_covered_region():
    image = create_scene(0, (240, 320))
    mean = isp.evaluate([(isp.rgb2raw(image), image[:, 30:210, 40:260])], "generic").mean
    assert mean["psnr"] > 48
    assert mean["ssim"] > 0.998


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_evaluate_scores_clipped_blank_pair(level):
    image = torch.full((3, 64, 64), level)
    raw = isp.rgb2raw(image)
    evaluation = isp.evaluate([(raw.replace(raw.planes + 0.01), image)], "generic")
    assert evaluation.mean["psnr"] == pytest.approx(40, abs=0.01)
