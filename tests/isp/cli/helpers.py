"""Running the `isp` command in the test process, and its input and output files."""

from pathlib import Path

import numpy as np
import torch
from typer.testing import CliRunner

import isp
from isp.cli import app


def run_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def write_grey_image(path, level):
    isp.write_image(path, np.full((24, 32, 3), level, np.uint8))


def read_grey_level(raw_path):
    """Return the 8-bit sRGB value of a RAW file that develops to a uniform grey."""
    return isp.raw2rgb(raw_path, dtype=torch.uint8).unique().item()


def list_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)
