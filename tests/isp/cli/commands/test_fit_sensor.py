"""`isp fit-sensor`."""

import json
from pathlib import Path

import numpy as np

import isp
from tests.isp.cli.helpers import run_cli
from tests.isp.sensor_fitting.helpers import (
    SENSOR,
    capture_scenes,
    capture_uniform_frames,
    create_scene,
)


def test_profile_is_written_with_dark_frames_and_not_replaced():
    capture_scenes(Path("raw"), [800])
    capture_uniform_frames(Path("dark"), [800] * 2)
    arguments = ["fit-sensor", "raw", "--dark", "dark", "-o", "sensor.json"]
    assert "Not determined by the files:" in run_cli(*arguments).stdout
    assert isp.load_sensor("sensor.json").isos[0].dark_frames is not None
    assert "exists" in run_cli(*arguments, exit_code=1).stderr


def test_dumps_are_fitted_and_protected():
    rng = np.random.default_rng(0)
    Path("dumps").mkdir()
    SENSOR.expose_scene(0.6 * create_scene(rng), 800, rng).tofile("dumps/a.bin")
    command = "fit-sensor dumps --size 192 256 --pattern GRBG --black 256 --white 3900 --iso 800"
    document = json.loads(run_cli(*command.split(), "-o", "sensor.json", "--json").stdout)
    assert (document["profile"], document["isos"][0]["iso"]) == ("sensor.json", 800)

    Path("link.json").symlink_to("dumps/a.bin")
    result = run_cli(*command.split(), "-o", "link.json", "--overwrite", exit_code=1)
    assert "would be replaced" in result.stderr
