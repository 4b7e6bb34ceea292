"""Import behaviour and error reporting of the `isp` command."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from tests.isp.cli.helpers import list_files, run_cli, write_grey_image


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_help_does_not_import_torch_or_numpy():
    run_python(
        "import sys, isp.cli\n"
        "isp.cli.app(['--help'], standalone_mode=False)\n"
        "assert not {'torch', 'numpy'} & sys.modules.keys()"
    )


def test_import_does_not_change_tifffile_log_level():
    run_python("import logging, isp.cli; assert logging.getLogger('tifffile').level == 0")


def test_command_silences_tifffile(caplog):
    with caplog.at_level(logging.NOTSET, "tifffile"):
        run_cli("cameras")
        assert logging.getLogger("tifffile").level == logging.CRITICAL


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rgb2raw a.png -o out --camera generc", "did you mean 'generic'"),
        ("rgb2raw a.png -o out --camera none.json", "none.json: No such file"),
        ("rgb2raw a.png -o out --camera a.png", "a.png: not a JSON camera profile"),
        ("rgb2raw a.png -o out --pattern RGBG", "unknown Bayer pattern"),
        ("rgb2raw a.png -o out --format cr2", "unknown format"),
        ("rgb2raw a.png -o out.jpg", "unknown format"),
        ("rgb2raw a.png a.png -o out.dng", "pass a directory"),
        ("rgb2raw a.png -o a.png/out", "a.png"),
        ("rgb2raw empty -o out", "no file in this directory"),
        ("raw2rgb a.png -o out", "no metadata"),
        ("raw2rgb a.png -o out --demosaic ahd", "unknown demosaic method"),
        ("raw2rgb a.png -o out.jpg --bits 16", "16-bit format"),
        ("demo none.jpg", "none.jpg: No such file"),
    ],
)
def test_command_reports_invalid_input_in_one_line(command, message):
    write_grey_image("a.png", 10)
    Path("empty").mkdir()
    (line,) = run_cli(*command.split(), exit_code=1).stderr.splitlines()
    assert message in line
    assert list_files(".") == ["a.png"]


def test_synthesize_prints_resume_hint_on_interrupt(monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("isp.synthesis.export.runner.write_shard", raise_interrupt)
    write_grey_image("a.png", 10)
    result = run_cli("synthesize", "a.png", "-o", "out", "--workers", "1", exit_code=130)
    assert "Run the same command again to resume" in result.stderr
