"""`isp demo`."""

import json

import numpy as np
from PIL import Image

import isp
from tests.isp.cli.helpers import list_files, run_cli, write_grey_image


def test_demo_writes_outputs_and_replaces_them_only_with_overwrite():
    assert json.loads(run_cli("demo", "--json").stdout)["round_trip_psnr"] > 34
    assert isp.read_raw("isp-demo/raw.dng").size == (600, 512)
    assert len(list_files("isp-demo/stages")) == len(isp.load_camera()) + 2
    assert "already exists" in run_cli("demo", exit_code=1).stderr
    write_grey_image("custom.png", 99)
    run_cli("demo", "custom.png", "--overwrite")
    assert (np.array(Image.open("isp-demo/developed.png")) == 99).all()


def test_demo_does_not_overwrite_input():
    write_grey_image("isp-demo/developed.png", 99)
    result = run_cli("demo", "isp-demo/developed.png", "--overwrite", exit_code=1)
    assert "replaced" in result.stderr
