"""`compare_raw_statistics` and `isp compare-raw`, on frames that NumPy generates."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

import isp
from isp.evaluation.raw_statistics.classifier import _compute_fold_auc
from tests.isp.cli.helpers import run_cli

BLACK, WHITE = 64, 1023
SHAPE = (192, 256)


def create_frame(seed, defect=None, level=200, iso=None, shape=SHAPE):
    """Return a ramp with noise of variance `counts / 4 + 4`, rounded unless `defect` says not."""
    rng = np.random.default_rng(seed)
    signal = level * np.linspace(0.7, 1.3, shape[1]) * np.ones(shape)
    noise = rng.normal(size=shape)
    match defect:
        case "variance":
            noise *= 1.15
        case "tails":
            noise = rng.standard_t(6, shape) / 1.5**0.5
        case "row noise":
            noise += 0.4 * rng.normal(size=(shape[0], 1))
        case "column noise":
            noise += 0.4 * rng.normal(size=shape[1])
        case "spatial correlation":
            noise = (noise + 0.3 * np.roll(noise, 1, 1)) / 1.09**0.5
        case "blur":
            noise = (noise + np.roll(noise, 2, 0) + np.roll(noise, 2, 1)) / 3**0.5
        case "edges":
            signal += 60 * ((np.arange(shape[0])[:, None] + 20) // 64 % 2)
            signal[:, :80] *= 1 + 0.5 * np.sin(np.add.outer(range(shape[0]), range(80)) / 4) ** 2
        case "no noise":
            noise *= 0
    counts = signal + noise * np.sqrt(signal / 4 + 4)
    if defect != "quantisation":
        counts = 2 * (counts / 2).round() if defect == "even counts" else counts.round()
    camera = isp.load_camera().replace(levels=isp.stages.Levels(BLACK, WHITE))
    pixels = torch.tensor(counts / (WHITE - BLACK), dtype=torch.float32)[None]
    return isp.Raw(pixels, camera, isp.Shot(iso=iso))


def create_frames(first_seed, *args, count=4, **options):
    return [create_frame(first_seed + index, *args, **options) for index in range(count)]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def real():
    return create_frames(0)


@pytest.mark.parametrize(
    ("defect", "expected_feature"),
    [
        ("quantisation", "quantisation"),
        ("even counts", "quantisation"),
        ("variance", "variance"),
        ("tails", "tails"),
        ("row noise", "row noise"),
        ("column noise", "column noise"),
        ("spatial correlation", "spatial correlation"),
    ],
)
def test_defect_is_detected_and_named(real, defect, expected_feature):
    comparison = isp.compare_raw_statistics(real, create_frames(10, defect))
    assert comparison.verdict == "different"
    assert comparison.auc.value > 0.85
    assert next(iter(comparison.feature_aucs)) == expected_feature
    assert f"most in {expected_feature}" in comparison.description


@pytest.mark.parametrize("options", [{"level": 260}, {"defect": "edges"}])
def test_same_noise_is_at_chance_whatever_the_scene(real, options):
    comparison = isp.compare_raw_statistics(real, create_frames(10, **options))
    assert comparison.auc.low < 0.5 < comparison.auc.high
    assert comparison.auc.value == pytest.approx(0.5, abs=0.06)
    assert comparison.verdict != "different"


def test_same_noise_is_similar_given_enough_files():
    comparison = isp.compare_raw_statistics(create_frames(0, count=6), create_frames(10, count=6))
    assert comparison.verdict == "similar"
    assert not comparison.warnings


@pytest.mark.parametrize("defect", ["blur", "no noise"])
def test_set_without_white_noise_is_never_similar(real, defect):
    comparison = isp.compare_raw_statistics(real, create_frames(10, defect))
    assert comparison.verdict != "similar"


def test_patches_are_matched_in_iso():
    def create_set(seed, low_count, high_count):
        low_iso_frames = create_frames(seed, iso=100, count=low_count)
        return low_iso_frames + create_frames(seed + 10, "variance", iso=400, count=high_count)

    comparison = isp.compare_raw_statistics(create_set(0, 4, 1), create_set(20, 1, 4))
    assert comparison.auc.value == pytest.approx(0.5, abs=0.12)
    unmatched = isp.compare_raw_statistics(create_set(0, 1, 0), create_set(20, 0, 1))
    assert "not matched in ISO" in unmatched.warnings[0]
    assert "fewer than 3 scenes" in unmatched.warnings[1]
    assert unmatched.auc.value > 0.85


def test_fold_auc_equals_mann_whitney_statistic():
    scores, labels = np.random.default_rng(0).integers(5, size=40), np.arange(40) < 15
    expected = mannwhitneyu(scores[labels], scores[~labels]).statistic / (15 * 25)
    assert _compute_fold_auc(scores, labels) == pytest.approx(expected)


def test_statistics_have_true_values(real):
    saturated = [raw.replace(raw.mosaic.index_fill(1, torch.arange(48), 1.2)) for raw in real]
    document = isp.compare_raw_statistics(real, isp.Raw.stack(saturated)).as_json()
    assert document["real"]["fractions"]["clipped"] == 0
    assert document["synthetic"]["fractions"]["clipped"] == pytest.approx(0.25)
    assert "exceed the white level" in document["warnings"][-1]
    assert document["real"]["green_percentiles"]["50"] == pytest.approx(200 / 959, rel=0.01)
    levels, variances = np.transpose(document["real"]["noise_curves"]["G"])
    assert variances * 959**2 == pytest.approx(levels * 959 / 4 + 4, rel=0.05)


def test_disjoint_exposures_are_inconclusive(real):
    comparison = isp.compare_raw_statistics(real, create_frames(10, level=20))
    assert (comparison.verdict, comparison.auc) == ("inconclusive", None)
    assert "exposure differs" in comparison.warnings[-1]
    assert json.loads(json.dumps(comparison.as_json(), allow_nan=False))["auc"] is None


def test_saturated_set_is_inconclusive(real):
    comparison = isp.compare_raw_statistics(real, isp.Raw(torch.ones(1, 32, 32)))
    assert "only 0 flat patches" in repr(comparison)


@pytest.mark.parametrize(
    ("synthetic", "error", "message"),
    [
        ([], ValueError, "no RAW images in `synthetic`"),
        (torch.zeros(4, 32, 32), TypeError, "got Tensor"),
        (isp.Raw(torch.zeros(3, 32, 32)), ValueError, "Raw 0: expected Bayer"),
        (isp.Raw(torch.zeros(1, 16, 64)), ValueError, "at least 32 pixels"),
        ("missing.dng", FileNotFoundError, "missing.dng"),
    ],
)
def test_invalid_set_is_rejected(real, synthetic, error, message):
    with pytest.raises(error, match=message):
        isp.compare_raw_statistics(real[0], synthetic)


@pytest.mark.parametrize("file_format", ["dng", "npy", "webdataset"])
def test_export_gives_its_noisy_samples(real, file_format):
    isp.write_image("photos/grey.png", torch.full((3, 64, 64), 0.5))
    transform = isp.NoisyPairs("generic", isp.Noise(0, 1e-4), crop=64)
    isp.synthesize("photos", "runs/a", transform, count=3, file_format=file_format, workers=1)
    summary = isp.compare_raw_statistics(real[0], "runs", limit=2).synthetic
    assert len(summary.names) == 2
    assert summary.tiles.pixels.std((2, 3)).mean() == pytest.approx(0.01, rel=0.05)
    assert set(summary.tiles.scene_indices) == {0}


def test_command_writes_page_and_protects_inputs(real):
    name = "<b onclick=x>$a^$ &"
    for index, raw in enumerate(real):
        raw.save(f"{'real' if index % 2 else 'synthetic'}/{name}{index}.dng")
    arguments = ["compare-raw", "real", "synthetic", "-o"]
    document = json.loads(run_cli(*arguments, "page.html", "--json").stdout)
    page = Path("page.html").read_text()
    assert document["description"] in page
    assert "&lt;b onclick=x&gt;$a^$ &amp;1.dng" in page
    assert name not in page
    assert re.findall('src="(.{10})', page) == ["data:image"] * 4
    assert "already exists" in run_cli(*arguments, "page.html", exit_code=1).stderr
    Path("link.html").hardlink_to(f"real/{name}1.dng")
    result = run_cli(*arguments, "link.html", "--overwrite", exit_code=1)
    assert "would be replaced" in result.stderr
