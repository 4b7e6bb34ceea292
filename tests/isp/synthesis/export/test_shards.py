"""Planning of shards, and handling of invalid or modified input images."""

import json
import shutil
import tracemalloc

from typer.testing import CliRunner

import isp
from isp.cli import app
from isp.synthesis.export.shards import plan_shards
from tests.helpers import assert_close, create_scene
from tests.isp.synthesis.export.helpers import read_directory, run_export, write_truncated_jpeg


def test_plan_shards_uses_constant_memory():
    def measure_peak_memory(image_count):
        tracemalloc.start()
        names = (f"{index}.jpg" for index in range(image_count))
        shards = plan_shards(names, image_count, sample_count=3 * image_count, shard_size=16)
        assert sum(shard.sample_count for shard in shards) == 3 * image_count
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(30_000) < 2 * measure_peak_memory(300) + 10_000


def test_synthesize_command_skips_invalid_images(input_directory, tmp_path):
    write_truncated_jpeg(input_directory)
    (input_directory / "dangling.jpg").symlink_to(tmp_path / "missing")
    isp.write_image(input_directory / "small.png", create_scene(0, (20, 40)))
    options = ["--crop", "32", "--json", "--noise", "sony-a7s2", "--iso", "800", "800"]
    arguments = ["synthesize", str(input_directory), "-o", str(tmp_path / "out"), *options]
    result = CliRunner().invoke(app, arguments)
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["written"]) == (1, 3)
    assert summary["skipped"].keys() == {"truncated.jpg", "dangling.jpg", "small.png"}
    assert "small.png: the image is 40x20" in result.stderr
    for record in isp.read_samples(tmp_path / "out"):
        assert_close(record["metadata"]["noise_shot"], 8 * 0.0939 / 15583, 1e-7)


def test_synthesize_resume_regenerates_samples_for_modified_inputs(input_directory, tmp_path):
    write_truncated_jpeg(input_directory)
    options = {"count": 40, "file_format": "npy"}
    assert run_export(input_directory, tmp_path / "resumed", **options).written == 30
    shutil.copy(input_directory / "a.jpg", input_directory / "truncated.jpg")
    isp.write_image(input_directory / "deep/b.png", create_scene(9), overwrite=True)
    for name in ("resumed", "new"):
        assert run_export(input_directory, tmp_path / name, **options).written == 40
    assert read_directory(tmp_path / "resumed") == read_directory(tmp_path / "new")
