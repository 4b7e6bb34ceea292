"""Output naming and error handling when a command converts several files."""

import json
import pickle
import time
from pathlib import Path

import pytest
from PIL import Image

from isp.cli import scheduler
from isp.cli.batch import plan_batch
from isp.io.extensions import IMAGE_SUFFIXES
from tests.isp.cli.helpers import list_files, read_grey_level, run_cli, write_grey_image


def test_batch_disambiguates_inputs_with_same_stem():
    grey_levels = {"x/a.png": 10, "x/a.tif": 20, "x/b.png": 30, "y/B.png": 40, "y/c.png": 50}
    for path, level in grey_levels.items():
        write_grey_image(path, level)
    result = run_cli("rgb2raw", "x", "y", "x/a.png", "-o", "out", "--overwrite", "--json")
    written = json.loads(result.stdout)["written"]
    assert list_files("out") == ["a.png.dng", "a.tif.dng", "c.dng", "x/b.png.dng", "y/B.png.dng"]
    assert {source: read_grey_level(target) for source, target in written.items()} == grey_levels


def test_batch_continues_after_invalid_file():
    write_grey_image("in/good.png", 80)
    Path("in/[bold]broken.jpg").write_text("not an image")
    Path("in/empty.png").touch()
    result = run_cli("rgb2raw", "missing.jpg", "in", "-o", "out", exit_code=1)
    assert list_files("out") == ["good.dng"]
    reported_paths = [line.split(": ")[1] for line in result.stderr.splitlines()]
    assert reported_paths == ["missing.jpg", "in/[bold]broken.jpg", "in/empty.png"]


def test_batch_replaces_output_only_with_overwrite():
    write_grey_image("a.png", 10)
    write_grey_image("b.png", 20)
    run_cli("rgb2raw", "a.png", "-o", "shot.dng")
    assert "--overwrite" in run_cli("rgb2raw", "b.png", "-o", "shot.dng", exit_code=1).stderr
    assert read_grey_level("shot.dng") == 10
    run_cli("rgb2raw", "b.png", "-o", "shot.dng", "--overwrite")
    assert read_grey_level("shot.dng") == 20


def test_batch_does_not_overwrite_input():
    write_grey_image("a.png", 10)
    run_cli("rgb2raw", "a.png", "-o", ".", "--format", "png", "--overwrite", exit_code=1)
    assert Image.open("a.png").mode == "RGB"


def test_batch_excludes_nested_output_directory_from_inputs():
    write_grey_image("in/a.jpg", 10)
    for _ in range(2):
        run_cli("rgb2raw", "in", "-o", "in/raw", "--format", "png", "--overwrite")
    assert list_files("in") == ["a.jpg", "raw/a.png"]


def test_batch_finds_every_format_and_reports_skipped_files():
    Path("in").mkdir()
    for name in ("a.JFIF", "b.ppm", "c.gif", "d.jp2", "e.tga"):
        Image.new("L", (32, 24), 80).save(f"in/{name}")
    for name in ("a.xmp", "b.xmp", "notes"):
        Path("in", name).touch()
    result = run_cli("rgb2raw", "in", "-o", "out", "--json")
    assert [read_grey_level(f"out/{stem}.dng") for stem in "abcde"] == [80] * 5
    assert result.stderr == "skipped 3 files of other types: .xmp (2), no suffix (1)\n"
    assert json.loads(result.stdout)["skipped"] == ["in/a.xmp", "in/b.xmp", "in/notes"]


def test_image_suffixes_cover_pillow_decoders():
    without_decoder = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
    suffixes = Image.registered_extensions()
    decoded_formats = Image.OPEN.keys() - without_decoder
    assert {suffix for suffix in suffixes if suffixes[suffix] in decoded_formats} <= IMAGE_SUFFIXES


def test_naming_repeated_stems_takes_linear_time():
    inputs = [Path(f"scenes/{index}/a.jpg") for index in range(3000)]
    start = time.process_time()
    plan = plan_batch(inputs, Path("out"), IMAGE_SUFFIXES, [".dng"], None)
    assert time.process_time() - start < 3  # It takes 0.1 s; comparing each pair takes 30 s.
    assert plan.output_paths[inputs[7]] == Path("out/7/a.jpg.dng")


@pytest.fixture
def input_directory():
    for index in range(6):
        write_grey_image(f"in/{index}.png", 30 * index)
    Path("in/2.png").write_text("not an image")


@pytest.mark.usefixtures("input_directory")
def test_batch_outputs_do_not_depend_on_workers():
    def run_commands(workers):
        options = ("--workers", workers, "--overwrite", "--json")
        arguments = ("rgb2raw", "in", "-o", "raw", "--camera", "random", "--seed", "1")
        report = run_cli(*arguments, *options, exit_code=1).stdout
        run_cli("raw2rgb", "raw", "-o", "rgb", *options)
        return report, {path: path.read_bytes() for path in Path().glob("r*/*")}

    report, outputs = run_commands("1")
    assert (list(json.loads(report)["failed"]), len(outputs)) == (["in/2.png"], 10)
    assert run_commands("4") == (report, outputs)


@pytest.mark.usefixtures("input_directory")
def test_batch_tasks_are_picklable(monkeypatch):
    def open_pool(function, worker_count):
        return scheduler._open_thread_pool(pickle.loads(pickle.dumps(function)), worker_count)

    monkeypatch.setattr(scheduler, "MIN_TASKS_FOR_PROCESSES", 2)
    monkeypatch.setattr(scheduler, "get_memory_limit", lambda: 2**35)
    monkeypatch.setattr(scheduler, "open_process_pool", open_pool)
    run_cli("rgb2raw", "in", "-o", "raw", "--workers", "2", exit_code=1)
    run_cli("raw2rgb", "raw", "-o", "rgb", "--camera", "upi", "--workers", "2")
    assert len(list_files("rgb")) == 5
