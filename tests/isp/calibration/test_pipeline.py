"""`isp.calibrate` and its command: held-out scores, skipped pairs, warnings and output files."""

import json
import os
from html.parser import HTMLParser

import pytest
import torch
from typer.testing import CliRunner

import isp
from isp.calibration import pipeline
from isp.cli import app
from tests.helpers import assert_close, create_scene
from tests.isp.calibration.helpers import TRUE_CAMERA, compute_raw_psnr, simulate_pair, simulate_raw
from tests.layouts import write_aim_tiles


class ParsedHtml(HTMLParser):
    """The tag names, referenced URLs and text of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_calibrate_warns_of_insufficient_colours_in_grey_ramp():
    ramp = torch.linspace(0, 1, 160).expand(3, 120, 160)
    noisy_ramp = (ramp + 0.004 * torch.randn(3, 120, 160)).clamp(0, 1)
    result = isp.calibrate([(simulate_raw(ramp), noisy_ramp)])
    assert "insufficient (rank 1 of 3)" in str(result.report)
    assert_close(result.camera.matrix.to_camera(), isp.load_camera().matrix.to_camera())
    assert compute_raw_psnr(result.camera, TRUE_CAMERA, ramp) > 42


def test_calibrate_excludes_scored_scene_from_held_out_fit():
    # The scenes differ in exposure, so only a fit that included a scene would score well on it.
    true_shots = [isp.Shot(exposure=exposure) for exposure in (1.2, 2.4)]
    pairs = [simulate_pair(create_scene(seed), shot) for seed, shot in enumerate(true_shots)]
    result = isp.calibrate(pairs, flow=None)
    assert result.report.means["psnr"] < 25
    fitted_shots = result.shots.values()
    for (_, rgb), true_shot, fitted_shot in zip(pairs, true_shots, fitted_shots, strict=True):
        assert compute_raw_psnr(result.camera, TRUE_CAMERA, rgb, true_shot, fitted_shot) > 45


def test_calibrate_rejects_fully_masked_pair():
    raw, rgb = simulate_pair(create_scene(0))
    with pytest.raises(ValueError, match="too little"):
        isp.calibrate([isp.Pair(raw, rgb, mask=torch.zeros(raw.size, dtype=torch.bool))])


def test_calibrate_reports_clipped_and_mismatched_pairs():
    mismatched_pair = (simulate_raw(create_scene(0)), create_scene(1))
    clipped_pair = simulate_pair(torch.ones(3, 120, 160))
    report = isp.calibrate([mismatched_pair, clipped_pair], flow=None).report
    assert report.skipped == {"pair 1": "the sRGB image is clipped nearly everywhere"}
    assert "do not seem to match: pair 0" in str(report)


def test_calibrate_warns_when_separate_tiles_exceed_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "TOTAL_SAMPLE_COUNT", 400)
    write_aim_tiles(tmp_path / "p20", [1])
    for path in (tmp_path / "p20").iterdir():
        if path.stem not in ("1_0", "1_9", "1_20"):  # Too few tiles to assemble a frame.
            path.unlink()
    report = isp.calibrate(tmp_path / "p20", flow=None, limit=1).report
    assert len(report.pairs) == 1
    assert "Only 1 of the 3 tiles" in str(report)


def test_calibrate_command_writes_profile_and_report(tmp_path):
    markup_names = ["<script>alert(1)", "b & [red]c"]
    non_utf8_name = os.fsdecode(b"caf\xe9")
    mismatched_name = "wrong<i>"
    other_camera_name = "other"
    pair_directory = tmp_path / "pairs"
    for seed, name in enumerate([*markup_names, non_utf8_name, mismatched_name, other_camera_name]):
        raw, rgb = simulate_pair(create_scene(seed))
        camera_name = "B" if name == other_camera_name else "A"
        if name == mismatched_name:
            rgb = create_scene(99)
        raw = raw.replace(camera=raw.camera.replace(name=camera_name))
        raw.save(pair_directory / f"{name}.dng")
        isp.write_image(pair_directory / f"{name}.png", rgb)

    arguments = ["calibrate", str(pair_directory), "-o", str(tmp_path / "camera.json"), "--json"]
    report = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert "do not match" in report["skipped"][f"{mismatched_name}.dng"]
    assert "another camera" in report["skipped"][f"{other_camera_name}.dng"]
    assert report["held_out"]["psnr"] > 45
    assert report["held_out"]["upi_psnr"] < 30
    assert list(report["strengths"]) == ["look", "local", "lopsided", "radial"]

    camera = isp.load_camera(tmp_path / "camera.json")
    assert compute_raw_psnr(camera, TRUE_CAMERA, create_scene(9)) > 45
    assert "3 pair(s)" in camera.description
    assert len(isp.evaluate(pair_directory, camera, flow=None).seen) == 3

    html = ParsedHtml((tmp_path / "camera.html").read_text("utf-8"))
    assert not html.tags & {"script", "i", "link"}
    assert all(f"{name}.dng" in html.text for name in (*markup_names, mismatched_name))
    assert len(html.urls) == 5
    assert all(url.startswith("data:image/png") for url in html.urls)

    second_run = CliRunner().invoke(app, arguments)
    assert second_run.exit_code == 1
    assert "already exists" in second_run.stderr
