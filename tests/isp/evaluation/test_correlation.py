"""`study` and its statistics. The opinions are synthetic, so that the results are known."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import isp
from isp.evaluation.correlation import compute_agreement, compute_correlations
from tests.helpers import assert_close
from tests.isp.evaluation.helpers import (
    compute_expected_psnr,
    run_command,
    run_json_command,
    write_grey_image,
)

# (offset, checkerboard amplitude). The opinion score falls as the offset rises, while the
# checkerboard, which dominates the error at full scale, gets weaker.
DISTORTIONS = [(2, 50), (4, 40), (6, 30), (8, 20), (10, 10)]
SCORE_ROWS = [f"r é.png,d/{index}.png,{5.5 - index}" for index in range(5)]


@pytest.fixture
def image_directory(tmp_path):
    write_grey_image(tmp_path / "r é.png")
    for index, distortion in enumerate(DISTORTIONS):
        write_grey_image(tmp_path / "d" / f"{index}.png", *distortion)
    return tmp_path


def write_csv(directory, header, rows):
    path = directory / "list.csv"
    path.write_text("\n".join([header, *rows]), "utf-8")
    return path


def evaluate_logistic(x, top, bottom, midpoint, width):
    return bottom + (top - bottom) * special.expit((x - midpoint) / width)


def test_compute_correlations_matches_closed_form():
    # One swap among five: Spearman's is 1 - 6 * 2 / 120, and Kendall's is (9 - 1) / 10.
    actual = compute_correlations(np.array([1.0, 2, 3, 4, 5]), np.array([1.0, 3, 2, 4, 5]))
    assert_close(actual[:3], [0.9, 0.8, 0.9])


@pytest.mark.parametrize("sign", [1, -1])
def test_compute_correlations_is_perfect_for_logistic_relation(rng, sign):
    scores = rng.normal(30, 5, 200)
    opinions = evaluate_logistic(scores, 5, 1, 32, 2)
    spearman, kendall, _, pearson_logistic = compute_correlations(sign * scores, opinions)
    assert_close([spearman, kendall, pearson_logistic], sign)


def test_compute_correlations_matches_scipy(rng):
    scores = rng.normal(30, 5, 200)
    opinions = (evaluate_logistic(scores, 5, 1, 32, 2) + rng.normal(0, 0.7, 200)).round()
    parameters, _ = optimize.curve_fit(evaluate_logistic, scores, opinions, [5, 1, 30, 2])
    expected = [
        stats.spearmanr(scores, opinions).statistic,
        stats.kendalltau(scores, opinions).statistic,
        stats.pearsonr(scores, opinions).statistic,
        stats.pearsonr(evaluate_logistic(scores, *parameters), opinions).statistic,
    ]
    assert_close(compute_correlations(scores, opinions), expected)


def test_compute_correlations_is_nan_for_constant_scores():
    assert np.isnan(compute_correlations(np.ones(5), np.arange(5.0))).all()


def test_compute_agreement_counts_tie_as_half():
    scores_a = np.array([2.0, 1, 1])
    scores_b = np.array([1.0, 2, 1])
    assert_close(compute_agreement(scores_a, scores_b, np.array([0.9, 0.7, 1])), 1.7 / 3)


def test_study_finds_best_scale(image_directory):
    csv_path = write_csv(image_directory, "reference,distorted,mos", SCORE_ROWS)
    plot_path = image_directory / "study.svg"
    options = ["--metric", "psnr", "--metric", "ciede2000", "--scale", 1, "--scale", 0.125]
    output = run_json_command("study", csv_path, *options, "--plot", plot_path)
    for name in ("psnr", "ciede2000"):
        assert output["srcc"][name] == pytest.approx({"1x": -1, "0.125x": 1})
        assert output["best_scale"][name] == "0.125x"
        assert output["spread"][name] == pytest.approx(2)
    psnrs = [compute_expected_psnr(*distortion) for distortion in DISTORTIONS]
    assert_close(output["plcc"]["psnr"]["1x"], stats.pearsonr(psnrs, -np.arange(5)).statistic, 1e-4)
    assert "<svg" in plot_path.read_text()
    assert "higher is better" in run_command("study", csv_path, *options).stdout


def test_study_treats_lower_dmos_as_better(image_directory):
    csv_path = write_csv(image_directory, "reference,distorted,dmos", SCORE_ROWS)
    assert isp.study(csv_path, "psnr", scales=[1, 0.125]).best_scales == {"psnr": "1x"}


def test_study_spread_is_nan_if_scale_is_too_small(image_directory):
    csv_path = write_csv(image_directory, "reference,distorted,dmos", SCORE_ROWS)
    assert np.isnan(isp.study(csv_path, "ssim", scales=[1, 0.125]).spreads["ssim"])


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("choice", ["A", "d/2.png", "tie"], [0.5 / 3, 2.5 / 3]),
        ("share a", [0.9, "20%", 1], [0.1, 0.9]),
    ],
)
def test_study_computes_agreement_with_pairwise_choices(image_directory, column, values, expected):
    pairs = ["d/0.png,d/1.png", "d/4.png,d/2.png", "d/1.png,d/3.png"]
    rows = [f"r é.png,{pair},{value}" for pair, value in zip(pairs, values, strict=True)]
    csv_path = write_csv(image_directory, f"reference,a,b,{column}", rows)
    result = isp.study(csv_path, "psnr", scales=[1, 0.125])
    assert_close(result.statistics["agreement"][0], expected)


def test_study_reads_tid2013_layout(tmp_path):
    write_grey_image(tmp_path / "reference_images" / "I01.BMP")
    lines = []
    for level in range(1, 5):
        write_grey_image(tmp_path / "distorted_images" / f"I01_01_{level}.bmp", level)
        lines.append(f"{6 - level}.00000 i01_01_{level}.bmp")
    (tmp_path / "mos_with_names.txt").write_text("\r\n".join(lines))
    assert_close(isp.study(tmp_path, "psnr").statistics["srcc"], np.ones((1, 5)))


def test_study_reads_kadid10k_layout(tmp_path):
    write_grey_image(tmp_path / "images" / "I01.png")
    lines = ["dist_img,ref_img,dmos,var"]
    for level in range(1, 5):
        name = f"I01_01_0{level}.png"
        write_grey_image(tmp_path / "images" / name, level)
        lines.append(f"{name},I01.png,{6 - level},0.5")
    (tmp_path / "dmos.csv").write_text("\r\n".join(lines))
    assert_close(isp.study(tmp_path, "psnr").statistics["srcc"], np.ones((1, 5)))
