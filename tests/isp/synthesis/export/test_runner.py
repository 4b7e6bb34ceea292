"""`synthesize`: its arguments, its output directory, and resuming after an error."""

import errno
from itertools import count
from pathlib import Path

import pytest

import isp
from tests.isp.synthesis.export.helpers import FILE_FORMATS, read_directory, run_export


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_synthesize_resumes_after_disk_is_full(input_directory, tmp_path, file_format, monkeypatch):
    original_open = Path.open
    max_write_count = 4 if file_format == "webdataset" else 36
    write_counter = count(1)

    def open_until_disk_full(path, mode="r", **options):
        if mode == "wb" and next(write_counter) > max_write_count:
            path.touch()
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return original_open(path, mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_disk_full)
        with pytest.raises(OSError, match="No space"):
            run_export(input_directory, tmp_path / "resumed", file_format=file_format)
    assert not run_export(input_directory, tmp_path / "resumed", file_format=file_format).skipped
    run_export(input_directory, tmp_path / "new", file_format=file_format)
    assert read_directory(tmp_path / "resumed") == read_directory(tmp_path / "new")


def test_synthesize_seed_defaults_to_transform_seed(input_directory, tmp_path):
    def export_files(name, transform_seed, **options):
        transform = isp.NoisyPairs(crop=32, seed=transform_seed)
        options |= {"workers": 1, "file_format": "npy"}
        isp.synthesize(input_directory, tmp_path / name, transform, **options)
        return read_directory(tmp_path / name)

    assert export_files("a", 1) == export_files("b", None, seed=1) != export_files("c", 2)


@pytest.mark.filterwarnings("error:skipped .*json")
def test_synthesize_output_is_excluded_from_image_search(input_directory):
    for name in ("first", "second"):
        result = run_export(input_directory, input_directory / name, count=None, file_format="npy")
        assert result.written == 3
    assert len(isp.NoisyPhotos(input_directory)) == 3


def test_synthesize_rejects_input_as_output_directory(input_directory):
    with pytest.raises(ValueError, match="use a separate output directory"):
        run_export(input_directory, input_directory)


def test_synthesize_rejects_output_directory_with_other_files(input_directory):
    with pytest.raises(FileExistsError, match="contains other files"):
        run_export(input_directory, input_directory / "deep")


def test_synthesize_preserves_directory_with_other_manifest(input_directory, tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    contents = {
        Path("manifest.json"): b'{"name": "another data set"}',
        Path("samples.jsonl"): b'{"id":1,"skipped":false}\n',
        Path("shard-000001.tar"): b"user data",
    }
    for name, content in contents.items():
        (output_directory / name).write_bytes(content)
    with pytest.raises(FileExistsError, match="contains other files"):
        run_export(input_directory, output_directory)
    assert read_directory(output_directory) == contents
    assert not (output_directory / ".lock").exists()


def test_synthesize_removes_only_own_files_of_run_without_samples(input_directory, tmp_path):
    output_directory = tmp_path / "out"
    options = {"file_format": "webdataset", "shard_size": 1, "workers": 1}
    isp.synthesize(input_directory, output_directory, isp.NoisyPairs(crop=1024), **options)
    user_names = {"shard-backup.tar", "shard-000007.tar", ".download.partial"}
    for name in (*user_names, ".0123456789abcdef.partial"):
        (output_directory / name).touch()
    run_export(input_directory, output_directory, count=1, **options)
    names = {path.name for path in output_directory.iterdir()} - {".lock", ".parts"}
    assert names == user_names | {"manifest.json", "samples.jsonl", "shard-000000.tar"}
