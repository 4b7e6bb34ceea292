"""AIM 2022 submissions, and `evaluate` against an independent implementation of their scorer."""

import zipfile

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import isp
from isp.evaluation import write_submission
from isp.io.image_input import as_array
from tests.helpers import assert_close
from tests.isp.evaluation.helpers import run_command
from tests.layouts import write_aim_tiles


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("aim") / "data-p20" / "train"
    write_aim_tiles(directory, [0, 11])
    return directory


@pytest.fixture(scope="module")
def submission_directory(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("submission")
    write_submission(data_directory, "p20", directory / "entry.zip")
    with zipfile.ZipFile(directory / "entry.zip") as archive:
        archive.extractall(directory / "extracted")
    (archive_root,) = (directory / "extracted").iterdir()
    return archive_root


def load_tiles(directory):
    return [np.load(path) for path in sorted(directory.glob("*.npy"))]


def compute_challenge_scores(first_counts, second_counts):
    """Return PSNR and SSIM of two tiles of counts (h, w, 4), as the protocol describes them."""
    a = first_counts / 1024
    b = second_counts / 1024
    mean_a, mean_b, mean_aa, mean_bb, mean_ab = (
        gaussian_filter(x, (1.5, 1.5, 0)) for x in (a, b, a * a, b * b, a * b)
    )
    luminance = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    covariance = mean_ab - mean_a * mean_b
    variance_sum = mean_aa - mean_a**2 + mean_bb - mean_b**2
    structure = (2 * covariance + 0.03**2) / (variance_sum + 0.03**2)
    return -10 * np.log10(np.mean((a - b) ** 2)), (luminance * structure)[5:-5, 5:-5].mean()


def test_evaluate_matches_challenge_scores_of_submission(data_directory, submission_directory):
    tile_pairs = zip(load_tiles(data_directory), load_tiles(submission_directory), strict=True)
    psnrs, ssims = np.array([compute_challenge_scores(*pair) for pair in tile_pairs]).T
    result = isp.evaluate(data_directory, "p20")
    assert len(result.scores) == 96
    assert_close(result.mean["psnr"], psnrs.mean())
    assert_close(result.mean["ssim"], ssims.mean())
    assert_close(result.worst_quartile["psnr"], np.sort(psnrs)[:24].mean())


def test_write_submission_follows_challenge_format(submission_directory):
    tile_formats = {(tile.dtype.name, tile.shape) for tile in load_tiles(submission_directory)}
    assert tile_formats == {("uint16", (16, 16, 4))}
    readme_lines = (submission_directory / "readme.txt").read_text().splitlines()
    assert len(readme_lines) == 4
    assert all(float(line.split(":")[1]) >= 0 for line in readme_lines[:3])


def test_write_submission_converts_assembled_frame(data_directory, submission_directory):
    """Converting a tile alone would apply the wrong lens shading."""
    rows = [
        np.hstack([as_array(data_directory / f"0_{8 * row + column}.jpg") for column in range(8)])
        for row in range(6)
    ]
    frame_counts = isp.rgb2raw(np.vstack(rows), "p20").packed * 960 + 60
    expected = frame_counts[:, 16:32, 16:32].permute(1, 2, 0)
    assert_close(np.load(submission_directory / "0_9.npy").astype(float), expected, 0.501)


def test_write_submission_is_atomic(tmp_path):
    tile_directory = tmp_path / "data-s7" / "val_rgb"
    write_aim_tiles(tile_directory, [0], with_raw=False)
    arguments = ["evaluate", tmp_path / "data-s7", "--camera", "s7", "--submission"]
    assert "48 tiles" in run_command(*arguments, tmp_path / "a.zip").stdout
    (tile_directory / "0_7.jpg").write_bytes(b"")
    assert "0_7.jpg" in run_command(*arguments, tmp_path / "b.zip", exit_code=1).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zip", "data-s7"]
