"""The `contest` command, end to end."""

import csv
import json
import shutil

import pytest
from typer.testing import CliRunner

import isp
import learned
from isp.cli import app
from tests.helpers import create_scene


def test_contest_trains_scores_and_resumes(tmp_path, monkeypatch):
    """The steps share one test, because each resumes the output directory of the previous one."""
    calibrations = []

    def calibrate_once(*args, **kwargs):
        # Every run below has the same training pairs.
        if not calibrations:
            calibrations.append(isp.calibrate(*args, **kwargs))
        return calibrations[0]

    monkeypatch.setattr("learned.training.data.paired.calibrate", calibrate_once)
    train_directory = tmp_path / "pairs"
    test_directory = tmp_path / "test"
    output_directory = tmp_path / "out"
    style_path = output_directory / "style.safetensors"
    for seed in range(5):
        image = create_scene(seed, (48, 64))
        directory = test_directory if seed > 2 else train_directory
        isp.write_image(directory / f"{seed}.png", image)
        isp.rgb2raw(image, "p20").save(directory / f"{seed}.dng")

    def run_contest(*options):
        arguments = ["contest", train_directory, "--test", test_directory, "-o", output_directory]
        arguments += ["--json", "--align", "none", *options]
        return CliRunner().invoke(app, [str(argument) for argument in arguments])

    assert run_contest("--steps", 6, "--model", "style", "--model", "mialgo").exit_code == 0
    initial_mtime = style_path.stat().st_mtime_ns
    assert "has steps=6, got steps=7" in run_contest("--steps", 7).stderr
    assert "did you mean 'risp'" in run_contest("--steps", 6, "--model", "rips").stderr
    report = json.loads(run_contest("--steps", 6, "--model", "style").stdout)
    assert style_path.stat().st_mtime_ns == initial_mtime

    rows = list(csv.DictReader((output_directory / "standings.csv").read_text().splitlines()))
    assert [float(row["psnr"]) for row in rows] == [row["psnr"] for row in report["models"]]
    assert (len(rows), rows[0]["model"]) == (3, "calibrated camera")
    (style_row,) = [row for row in report["models"] if row["model"] == "style"]
    expected = isp.evaluate(test_directory, learned.load(style_path), flow=None)
    assert (style_row["psnr"], style_row["steps"]) == (expected.mean["psnr"], 6)
    assert not any("Not held out" in note for note in report["notes"])
    assert isp.read_image(output_directory / "standings.png").std() > 0.02
    assert json.loads((output_directory / "standings.json").read_text()) == report

    learned.build("cvip").save(style_path, overwrite=True)
    assert "not trained by this contest" in run_contest("--steps", 6, "--model", "style").stderr

    for path in train_directory.glob("0.*"):
        shutil.copy(path, test_directory / f"copy{path.suffix}")
    assert "has test=" in run_contest("--steps", 6, "--model", "mialgo").stderr
    for path in output_directory.glob("*.safetensors"):
        path.unlink()
    notes = json.loads(run_contest("--steps", 1, "--model", "adaptive").stdout)["notes"]
    for fragment in ("1 test image(s) are training", "only fine detail", "never got better"):
        assert any(fragment in note for note in notes)


def test_contest_preserves_record_in_other_format(tmp_path):
    image = create_scene(0, (48, 64))
    pairs = [(isp.rgb2raw(image), image)] * 2
    (tmp_path / "contest.json").write_text('{"teams": 3}')
    with pytest.raises(FileExistsError, match="contains other files"):
        learned.contest(pairs, tmp_path, ["style"], test=pairs, steps=1, flow=None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"teams": 3}']
