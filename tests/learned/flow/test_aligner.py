"""Alignment and calibration with a flow network."""

import pytest
from typer.testing import CliRunner

import isp
import learned
from isp.cli import app
from learned.flow.ops import create_pixel_grid


@pytest.mark.parametrize("match_colours", [False, True])
def test_aligner_recovers_warp(pwc_small, warped_pair, match_colours):
    image, warped, expected_flow = warped_pair
    aligner = learned.Aligner(pwc_small, match_colours)
    alignment = isp.align(isp.rgb2raw(warped), image, flow=aligner)
    flow = alignment.warp - create_pixel_grid(expected_flow)
    assert (flow - expected_flow).norm(dim=0)[alignment.mask].mean() < 0.25
    assert not alignment.mask[:, -8:].any()


def test_calibrate_command_selects_aligner_by_name(tmp_path, warped_pair):
    image, warped, _ = warped_pair
    isp.rgb2raw(warped).save(tmp_path / "a.dng")
    isp.write_image(tmp_path / "a.png", image)
    command = ["calibrate", str(tmp_path), "-o", str(tmp_path / "a.json"), "--align"]
    assert "choose from dis, pwc, none" in CliRunner().invoke(app, [*command, "raft"]).output
    assert CliRunner().invoke(app, [*command, "pwc"]).exit_code == 0
    predicted = isp.rgb2raw(warped, tmp_path / "a.json").packed
    assert isp.metrics.psnr(predicted, isp.rgb2raw(warped).packed) > 35
