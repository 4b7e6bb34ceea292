"""The commands that train, evaluate and run an upscaler."""

import json
from pathlib import Path

from typer.testing import CliRunner

import isp
import learned
from isp.cli import app
from tests.helpers import assert_close


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_commands_train_evaluate_and_run_upscaler(tmp_path, photo):
    """The steps share one test, because they all need the trained model."""
    photo_directory = tmp_path / "photos"
    clip_directory = tmp_path / "clip"
    model_path = tmp_path / "m.safetensors"
    for index in range(3):
        isp.write_image(photo_directory / f"{index}.png", photo[150 * index : 150 * (index + 1)])
        isp.write_image(clip_directory / f"{index}.png", photo[450:515, 200 + index : 299 + index])
    (photo_directory / "broken.png").write_text("not an image")

    options = "--model cet-cvlab --scale 2 --steps 96 --crop 32 --json --loss l1+0.001*ragan"
    training = run_command("train", photo_directory, "-o", model_path, *options.split())
    assert [Path(name).name for name in json.loads(training.stdout)["skipped"]] == ["broken.png"]

    evaluation = run_command(
        "evaluate-upscaling", clip_directory, "--model", model_path, "--metric", "psnr", "--json"
    )
    means = json.loads(evaluation.stdout)["mean"]
    assert means[str(model_path)]["psnr"] > means["bicubic"]["psnr"] + 0.3

    def run_upscale(output_name, *options):
        return run_command(
            "upscale", clip_directory, "--model", model_path, "-o", tmp_path / output_name, *options
        )

    expected = learned.load(model_path)(isp.read_image(clip_directory / "2.png")[None]).clamp(0, 1)
    assert run_upscale("one.png", "--reference", 2).exit_code == 0
    assert run_upscale("all").exit_code == 0
    assert run_upscale("all.mp4").exit_code == 0
    for name in ("one.png", "all/00000002.png"):
        assert_close(isp.read_image(tmp_path / name), expected, 0.6 / 255)
    assert isp.metrics.psnr(list(isp.read_frames(tmp_path / "all.mp4"))[2], expected) > 33

    expected_errors = {
        "all": "exists",
        "photos": "other images",
        "a.dng": "gives sRGB",
        "a.gif": "no image",
    }
    for output_name, message in expected_errors.items():
        assert message in run_upscale(output_name).stderr

    # A failed overwrite keeps the previous frames; a successful one removes stale frames.
    isp.write_image(clip_directory / "3.png", photo[:20, :20])
    assert "of one size" in run_upscale("all", "--overwrite").stderr
    assert len(list((tmp_path / "all").iterdir())) == 3
    for name in ("2.png", "3.png"):
        (clip_directory / name).unlink()
    assert run_upscale("all", "--overwrite").exit_code == 0
    assert len(list((tmp_path / "all").iterdir())) == 2


def test_upscale_command_scores_higher_on_raw_burst_than_on_single_frame(tmp_path, photo):
    frames, target, _ = isp.rgb2burst(photo, 4, 2, crop=128, noise=isp.Noise(0.01, 1e-4), seed=0)
    for index, frame in enumerate(frames):
        frame.save(tmp_path / "burst" / f"{index}.dng")
    model_path = tmp_path / "m.safetensors"
    output_path = tmp_path / "x.dng"
    learned.build("wvu", 2, raw=True, burst=4).save(model_path)

    def measure_psnr(source):
        result = run_command(
            "upscale", source, "--model", model_path, "-o", output_path, "--overwrite"
        )
        assert result.exit_code == 0, result.output
        return isp.metrics.psnr(isp.raw2rgb(output_path), isp.raw2rgb(target))

    assert measure_psnr(tmp_path / "burst") > measure_psnr(tmp_path / "burst/0.dng") + 3
