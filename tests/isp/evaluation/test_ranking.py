"""`rank`."""

import pytest
import torch

import isp
from isp.stages import Gamma
from tests.helpers import assert_close, create_scene
from tests.isp.evaluation.helpers import run_json_command


class NoiseStage(isp.Stage):
    def forward(self, x, shot=None):
        return x

    def inverse(self, x, shot=None):
        return x + 0.03 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def pairs_without_black_level():
    image = create_scene(0)
    counts = isp.rgb2raw(image, "p20").counts[0].numpy()
    return isp.read_pairs([(counts, image)], pattern="RGGB", white=1023)


def test_rank_reports_scale_dependent_order():
    image = create_scene(0, span=(0.2, 0.7))
    pairs = [(isp.rgb2raw(image), image)]
    noisy_camera = isp.load_camera()
    noisy_camera.insert("grain", NoiseStage(), before="shading")
    dark_camera = isp.load_camera()
    dark_camera.shot = dark_camera.shot.replace(exposure=1.4)
    cameras = {"noisy": noisy_camera, "dark": dark_camera}
    ranking = isp.rank(pairs, cameras, "psnr", scales=[1, 0.125], flow=None)
    assert ranking.orders == {"psnr": {"1x": ["dark", "noisy"], "0.125x": ["noisy", "dark"]}}
    assert "CHANGES at 0.125x" in str(ranking)
    expected_psnr = isp.evaluate(pairs, dark_camera, flow=None).mean["psnr"]
    assert_close(ranking.means["dark"][0, 0], expected_psnr, 1e-3)


def test_nearly_identical_prediction_does_not_outrank_identical():
    image = create_scene(0, (32, 32), span=(0.2, 0.7))
    near_camera = isp.load_camera()
    near_camera.shot = near_camera.shot.replace(exposure=near_camera.shot.exposure * (1 + 4e-6))
    cameras = {"exact": "generic", "near": near_camera}
    ranking = isp.rank([(isp.rgb2raw(image), image)], cameras, "psnr", flow=None)
    assert 107 < ranking.scores["near"].item() < ranking.scores["exact"].item()
    assert ranking.means["near"] == ranking.means["exact"] == 107
    assert ranking.orders["psnr"]["default"] == ["exact", "near"]


def test_rank_rejects_cameras_with_different_assumed_black_levels(pairs_without_black_level):
    with pytest.raises(ValueError, match="pass black="):
        isp.rank(pairs_without_black_level, ["p20", "generic"], flow=None)


def test_rank_ignores_black_level_of_upi(pairs_without_black_level):
    upi_last = isp.rank(pairs_without_black_level, ["p20", "upi"], flow=None)
    upi_first = isp.rank(pairs_without_black_level, ["upi", "p20"], flow=None)
    assert_close(upi_last.means["p20"], upi_first.means["p20"])
    assert upi_last.holds == {"psnr": None, "ssim": None}


def test_evaluate_command_ranks_cameras_on_covered_region(tmp_path):
    image = create_scene(0, (192, 256), span=(0.1, 0.8))
    isp.rgb2raw(image).save(tmp_path / "pairs" / "a.dng")
    isp.write_image(tmp_path / "pairs" / "a.png", image[:, 11:-8, 21:-14])
    camera_path = tmp_path / "$off$.json"  # The plot's legend must not parse "$" as mathtext.
    isp.load_camera().replace(gamma=Gamma(1.8)).save(camera_path)
    options = ["--camera", camera_path, "--camera", "generic"]
    options += ["--metric", "ciede2000", "--metric", "psnr"]
    options += ["--sweep", "--plot", tmp_path / "a.png"]
    output = run_json_command("evaluate", tmp_path / "pairs", *options)
    assert output["order_holds"] == {"ciede2000": True, "psnr": True}
    assert output["order"]["ciede2000"]["0.5x"] == ["generic", str(camera_path)]
    assert output["mean"]["generic"]["psnr"]["1x"] > 45
