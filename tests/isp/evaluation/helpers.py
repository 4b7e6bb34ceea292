"""Command runners, and synthetic images whose PSNR is known."""

import json

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from isp.cli import app

GREY_IMAGE = np.full((48, 64, 3), 100)
CHECKERBOARD = (np.indices((48, 64)).sum(0) % 2 * 2 - 1)[..., None]


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    assert result.exit_code == exit_code, result.output
    return result


def run_json_command(*arguments, exit_code=0):
    return json.loads(run_command(*arguments, "--json", exit_code=exit_code).stdout)


def write_grey_image(path, offset=0, checker_amplitude=0):
    """Write grey plus an offset, which survives downscaling, and a checkerboard, which does not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = GREY_IMAGE + offset + checker_amplitude * CHECKERBOARD
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


def compute_expected_psnr(offset, checker_amplitude=0):
    return 10 * np.log10(255**2 / (offset**2 + checker_amplitude**2))
