"""`learned.train` and `isp train`, on simulated pairs whose sRGB is sharpened."""

import csv
import json
import logging
import math
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest
import torch
from typer.testing import CliRunner

import isp
import learned
from isp.cli import app
from isp.utils import run_directory
from learned.training import losses
from learned.training.data import paired
from tests.helpers import assert_close, create_scene
from tests.learned.training.helpers import create_sharpened_pair

FAST_SETTINGS = {"flow": None, "crop": 32, "frames": 2, "crops": 2}
FAST_OPTIONS = ["--align", "none", "--crop", "32", "--frames", "2", "--json"]


@pytest.fixture(scope="module")
def pair_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pairs")
    for seed in range(3):
        raw, rgb = create_sharpened_pair(seed)
        raw.save(directory / f"{seed}.dng")
        isp.write_image(directory / f"{seed}.png", rgb)
    return directory


@pytest.fixture(scope="module")
def calibration(pair_directory):
    return isp.calibrate(pair_directory, flow=None)


@pytest.fixture
def _cached_calibration(calibration, monkeypatch):
    monkeypatch.setattr(paired, "calibrate", lambda *_, **__: calibration)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "m.safetensors"


def compute_test_psnr(camera):
    pairs = [create_sharpened_pair(8), create_sharpened_pair(9)]
    return isp.evaluate(pairs, camera, flow=None).mean["psnr"]


def flatten_weights(model):
    return torch.cat([weight.flatten() for weight in model.parameters()])


def test_train_command_improves_on_calibrated_camera(pair_directory, model_path, tmp_path):
    arguments = ["train", str(pair_directory), "-o", str(model_path), "--steps", "100"]
    result = CliRunner().invoke(app, [*arguments, *FAST_OPTIONS])
    assert result.exit_code == 0, result.output
    assert {path.name for path in tmp_path.iterdir()} == {"m.safetensors", "m.csv", "m.png"}
    model = learned.load(model_path)
    assert compute_test_psnr(model) > compute_test_psnr(model.camera) + 2

    report = json.loads(result.stdout)
    rows = list(csv.DictReader(model_path.with_suffix(".csv").read_text().splitlines()))
    assert (rows[0]["step"], rows[-1]["step"], len(report["validation"])) == ("0", "100", 1)
    assert report["best"]["validation_psnr"] == max(float(row["validation_psnr"]) for row in rows)
    assert "only fine detail" in report["notes"][0]

    load_without_lightning = (
        "import sys; sys.modules['lightning'] = None; import learned; learned.load(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", load_without_lightning, model_path], check=True)


@pytest.mark.usefixtures("_cached_calibration")
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "unet", "alone": True, "loss": "charbonnier"},
        {"model": "nafnet", "direction": "forward", "loss": "l1+0.1*ssim"},
        {"model": "localnet", "loss": "l1+0.01*ciede2000"},
    ],
    ids=lambda settings: settings["model"],
)
def test_train_improves_validation_psnr(pair_directory, model_path, settings):
    result = learned.train(
        pair_directory, model_path, steps=36, width=8, **FAST_SETTINGS, **settings
    )
    assert result.best.validation_psnr > result.curve[0].validation_psnr + 0.3


@pytest.mark.usefixtures("_cached_calibration")
def test_train_stops_at_time_budget(pair_directory, model_path):
    last = learned.train(pair_directory, model_path, minutes=0.01, **FAST_SETTINGS).curve[-1]
    assert last.seconds >= 0.6
    assert last.learning_rate == 0


@pytest.mark.usefixtures("_cached_calibration")
def test_train_restores_lightning_log_level(pair_directory, model_path, caplog):
    import lightning  # noqa: F401  # Its first import sets these levels.

    names = ["lightning.pytorch", "lightning.fabric"]
    for name in names:
        caplog.set_level(logging.WARNING, name)
    learned.train(pair_directory, model_path, steps=1, **FAST_SETTINGS)
    assert {logging.getLogger(name).level for name in names} == {logging.WARNING}


@pytest.mark.usefixtures("_cached_calibration")
def test_train_saves_best_weights_on_nan_loss(pair_directory, model_path, monkeypatch):
    factors = iter([1] * 40 + [math.nan])

    def compute_diverging_loss(*arguments):
        return losses.compute_log_mse_loss(*arguments) * next(factors)

    monkeypatch.setitem(losses.LOSS_FUNCTIONS, "log-mse", compute_diverging_loss)
    with pytest.raises(FloatingPointError, match=r"became nan at step 41\. .* last good weights"):
        learned.train(pair_directory, model_path, steps=120, **FAST_SETTINGS)
    model = learned.load(model_path)
    assert compute_test_psnr(model) > compute_test_psnr(model.camera)


@pytest.mark.usefixtures("_cached_calibration")
def test_train_saves_initial_weights_without_improvement(
    pair_directory, model_path, calibration, monkeypatch
):
    def compute_negated_loss(*arguments):
        return -losses.compute_log_mse_loss(*arguments)

    monkeypatch.setitem(losses.LOSS_FUNCTIONS, "log-mse", compute_negated_loss)
    result = learned.train(pair_directory, model_path, steps=3, **FAST_SETTINGS)
    assert result.best.step == 0
    image = create_scene(5)
    expected = isp.rgb2raw(image, calibration.camera).packed
    assert_close(isp.rgb2raw(image, result.model).packed, expected, 1e-4)


@pytest.mark.usefixtures("_cached_calibration")
def test_validation_psnr_is_constant_for_constant_weights(pair_directory, model_path):
    result = learned.train(
        pair_directory, model_path, steps=3, learning_rate=1e-12, **FAST_SETTINGS
    )
    scores = [record.validation_psnr for record in result.curve]
    assert_close(scores, scores[0], 1e-3)


@pytest.mark.usefixtures("_cached_calibration")
def test_train_rejects_adaptive_lite_with_few_scenes(pair_directory, model_path, tmp_path):
    with pytest.raises(ValueError, match="at least 10 scenes"):
        learned.train(pair_directory, model_path, "adaptive-lite", flow=None)
    assert not list(tmp_path.iterdir())


def test_train_resumes_after_kill(pair_directory, model_path, tmp_path, calibration, monkeypatch):
    settings = {"steps": 96, **FAST_SETTINGS}
    script = (
        f"import learned; learned.train({str(pair_directory)!r}, {str(model_path)!r}, **{settings})"
    )
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    process = psutil.Popen([sys.executable, "-c", script], env=environment)
    csv_path = model_path.with_suffix(".csv")
    while not (csv_path.exists() and len(csv_path.read_text().splitlines()) > 4):
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not model_path.exists()

    edited_directory = shutil.copytree(pair_directory, tmp_path / "edited")
    _, rgb = create_sharpened_pair(2)
    isp.write_image(edited_directory / "2.png", rgb // 2, overwrite=True)
    monkeypatch.setattr(paired, "calibrate", None)  # Resuming must not calibrate.
    with pytest.raises(ValueError, match=r"cannot resume .* has seed=0, got seed=1\..*overwrite"):
        learned.train(pair_directory, model_path, seed=1, **settings)
    with pytest.raises(ValueError, match=r"cannot resume .* has pairs="):
        learned.train(edited_directory, model_path, **settings)

    stages = []
    resumed = learned.train(
        pair_directory, model_path, progress=lambda stage, *_: stages.append(stage), **settings
    )
    assert 0 < stages.count("Training") <= 96 - 16
    monkeypatch.setattr(paired, "calibrate", lambda *_, **__: calibration)
    expected = learned.train(pair_directory, tmp_path / "uninterrupted.safetensors", **settings)
    assert [record.step for record in resumed.curve] == [record.step for record in expected.curve]
    assert_close(flatten_weights(resumed.model), flatten_weights(expected.model), 1e-6)


def test_train_command_runs_under_torchrun(pair_directory, model_path, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = ["-m", "isp", "train", pair_directory, "-o", model_path.name, "--steps", "60"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run(
        [*torchrun, *arguments, *FAST_OPTIONS],
        cwd=tmp_path,
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["curve"][-1]["step"] == 60
    assert {path.name for path in tmp_path.iterdir()} == {"m.safetensors", "m.csv", "m.png"}
    model = learned.load(model_path)
    assert compute_test_psnr(model) > compute_test_psnr(model.camera) + 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "l2"}, "unknown loss 'l2'"),
        ({"loss": "x*l1"}, "weight of l1"),
        ({"loss": "ms-ssim"}, "crop=64 is too small for this loss"),
        ({"minutes": 0}, "minutes must be positive"),
        ({"crop": 33}, "crop must be even"),
        ({"model": "pwc"}, "unknown model 'pwc'"),
        ({"size": "published"}, "adaptive has no published size"),
        ({"model": "risp", "direction": "forward"}, "choose from reverse"),
        ({"optimiser": "sgd"}, "choose from adam, adamw"),
        ({"widht": 8}, "did you mean 'width'"),
        ({"validation": 1}, "validation must be a fraction"),
    ],
)
def test_train_rejects_invalid_settings_before_writing(
    pair_directory, model_path, tmp_path, settings, message
):
    with pytest.raises(ValueError, match=message):
        learned.train(pair_directory, model_path, **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["m.safetensors", "m.csv", "m.png", "m.training/data/a.dng", "m.training/.hidden"]
)
def test_train_preserves_existing_files(pair_directory, model_path, tmp_path, name):
    existing_path = tmp_path / name
    existing_path.parent.mkdir(parents=True, exist_ok=True)
    existing_path.write_text("user data")
    with pytest.raises(FileExistsError):
        learned.train(pair_directory, model_path, steps=1)
    assert existing_path.read_text() == "user data"


def test_train_rejects_single_scene(model_path, tmp_path):
    with pytest.raises(ValueError, match="at least 2 scenes"):
        learned.train([create_sharpened_pair(0)], model_path, flow=None)
    assert not list(tmp_path.iterdir())


def test_contest_rejects_locked_directory(pair_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(run_directory, "LOCK_TIMEOUT_SECONDS", 0)
    with (
        run_directory.RunDirectory(tmp_path, "contest.json", "", 1).acquire_lock(),
        pytest.raises(ValueError, match="another run is writing"),
    ):
        learned.contest(pair_directory, tmp_path, ["tiny"], test=pair_directory, steps=1, flow=None)
    assert not list(tmp_path.glob("[!.]*"))
