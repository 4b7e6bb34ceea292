"""`synthesize` in one process, in a process pool and on a Dask cluster."""

import sys
import time

import psutil
import pytest
from distributed import LocalCluster
from typer.testing import CliRunner

import isp
from isp.cli import app
from tests.isp.synthesis.export.helpers import FILE_FORMATS, read_directory, run_export


@pytest.mark.usefixtures("_two_threads")
def test_synthesize_output_does_not_depend_on_executor(input_directory, tmp_path):
    with LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        executor_options = {
            "serial": {},
            "pool": {"workers": 2},
            "dask": {"scheduler": cluster.scheduler_address},
        }
        for file_format in FILE_FORMATS:
            outputs = {}
            for name, options in executor_options.items():
                output_directory = tmp_path / file_format / name
                run_export(input_directory, output_directory, file_format=file_format, **options)
                outputs[name] = read_directory(output_directory)
            assert outputs["serial"] == outputs["pool"] == outputs["dask"]


def test_synthesize_resumes_after_process_is_killed(input_directory, tmp_path):
    options = ["--count", "400", "--crop", "32", "--format", "npy", "--workers", "2"]
    arguments = ["synthesize", str(input_directory), *options, "-o"]
    interrupted = tmp_path / "interrupted"
    uninterrupted = tmp_path / "uninterrupted"
    code = "from isp.cli import app; app()"
    process = psutil.Popen([sys.executable, "-c", code, *arguments, str(interrupted)])
    while len(list(interrupted.glob(".parts/*.jsonl"))) < 2:
        assert process.poll() is None
        time.sleep(0.01)
    children = process.children()
    process.kill()
    deadline = time.monotonic() + 20
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with pytest.raises(ValueError, match="not finished"):
        list(isp.read_samples(interrupted))
    (interrupted / "noisy" / ".0123456789abcdef.partial").touch()
    (interrupted / "noisy" / "00000020.npy").unlink(missing_ok=True)
    for output_directory in (interrupted, uninterrupted):
        assert CliRunner().invoke(app, [*arguments, str(output_directory)]).exit_code == 0
    assert read_directory(interrupted) == read_directory(uninterrupted)


def test_synthesize_without_dask_fails_before_writing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'reverse-isp\[dask\]'"):
        isp.synthesize(tmp_path, tmp_path / "out", scheduler="127.0.0.1:1")
    assert not list(tmp_path.iterdir())
