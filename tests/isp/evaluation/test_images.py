"""`compare`."""

import numpy as np
import pytest
from PIL import Image

import isp
from tests.helpers import assert_close, create_scene
from tests.isp.evaluation.helpers import (
    compute_expected_psnr,
    run_command,
    run_json_command,
    write_grey_image,
)


@pytest.fixture
def image_paths(tmp_path):
    """A reference and a test image."""
    return write_grey_image(tmp_path / "a.png"), write_grey_image(tmp_path / "b.png", 3, 20)


def test_compare_pairs_directories_by_name_and_lists_skipped_files(tmp_path):
    for name in ("a.png", "日本 語/b.png", "truncated.png", "unpaired_1.png", "unpaired_2.png"):
        write_grey_image(tmp_path / "ref" / name)
    for name, offset in {"A.tif": 5, "日本 語/b.png": 10, "unpaired_3.png": 1}.items():
        write_grey_image(tmp_path / "test" / name, offset)
    (tmp_path / "test" / "truncated.png").write_bytes(b"\x89PNG")
    output = run_json_command("compare", tmp_path / "ref", tmp_path / "test", exit_code=1)
    psnrs = {name: scores["psnr"]["default"] for name, scores in output["files"].items()}
    expected = {"A.tif": compute_expected_psnr(5), "日本 語/b.png": compute_expected_psnr(10)}
    assert psnrs == pytest.approx(expected, abs=1e-3)
    assert output["mean"]["psnr"]["default"] == pytest.approx(np.mean(list(psnrs.values())))
    assert len(output["skipped"]) == 4


def test_compare_caps_mean_psnr_of_identical_images(tmp_path):
    reference = write_grey_image(tmp_path / "a.png")
    output = run_json_command("compare", reference, write_grey_image(tmp_path / "copy.png"))
    assert output["mean"]["psnr"]["default"] == 107
    assert output["files"]["copy.png"]["psnr"]["default"] == "Infinity"


def test_compare_scores_and_plots_each_scale(image_paths, tmp_path):
    plot_path = tmp_path / "sweep.png"
    arguments = ["compare", *image_paths, "--scale", 0.125, "--scale", 1, "--plot", plot_path]
    mean = run_json_command(*arguments)["mean"]
    expected = {"1x": compute_expected_psnr(3, 20), "0.125x": compute_expected_psnr(3)}
    assert mean["psnr"] == pytest.approx(expected, abs=0.05)
    assert mean["ssim"]["0.125x"] is None
    assert Image.open(plot_path).width > 500
    assert "already exists" in run_command(*arguments, exit_code=1).stderr


def test_compare_fails_only_if_image_is_too_small_for_every_metric(image_paths):
    mean = isp.compare(*image_paths, ["psnr", "ms-ssim"]).mean
    assert np.isnan(mean[:, 0]).tolist() == [False, True]
    result = run_command("compare", *image_paths, "--metric", "ms-ssim", exit_code=1)
    assert "161x161" in result.stderr


def test_compare_scores_raw_files_on_planes(tmp_path):
    raw = isp.rgb2raw(create_scene(0, span=(0.1, 0.7)))
    raw.save(tmp_path / "a.dng")
    for name in ("b.npy", "b.png"):
        raw.replace(raw.planes + 0.01).save(tmp_path / name)
        assert_close(isp.compare(tmp_path / "a.dng", tmp_path / name, "psnr").mean, 40, 0.05)


def test_compare_applies_levels_to_counts_without_metadata(tmp_path):
    paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path, blue in zip(paths, (500, 520), strict=True):
        np.save(path, np.full((16, 16, 4), [500, 500, 500, blue], np.uint16))
    assert "40.00" in run_command("compare", *paths, "--black", 0, "--white", 1000).stdout


def test_compare_pairs_names_in_different_unicode_normalisation_forms(tmp_path):
    write_grey_image(tmp_path / "ref" / "caf\xe9.png")
    write_grey_image(tmp_path / "test" / "cafe\u0301.png", 5)
    comparison = isp.compare(tmp_path / "ref", tmp_path / "test", "psnr")
    assert_close(comparison.mean, compute_expected_psnr(5), 1e-3)
