"""Ownership, locking, records and settings of a `RunDirectory`."""

from dataclasses import replace

import pytest

from isp.utils import run_directory as run_directory_module
from isp.utils.run_directory import RunDirectory, find_changed_settings


@pytest.fixture
def run_directory(tmp_path):
    return RunDirectory(tmp_path / "parent" / "run", "record.json", "test run", version=2)


@pytest.fixture
def _short_lock_timeout(monkeypatch):
    monkeypatch.setattr(run_directory_module, "LOCK_TIMEOUT_SECONDS", 0.01)


def create_files(run_directory, *names):
    run_directory.path.mkdir(parents=True, exist_ok=True)
    for name in names:
        (run_directory.path / name).touch()


def test_check_ownership_accepts_missing_directory_without_creating_it(run_directory):
    run_directory.check_ownership()
    assert not run_directory.path.exists()


@pytest.mark.parametrize("names", [[], [".lock", ".DS_Store"]])
def test_check_ownership_accepts_empty_directory(run_directory, names):
    create_files(run_directory, *names)
    run_directory.check_ownership()


def test_check_ownership_accepts_directory_with_record(run_directory):
    run_directory.write_record({})
    create_files(run_directory, "sample.npy")
    run_directory.check_ownership()


@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", b"\xff", b'{"format": "other run"}'])
@pytest.mark.parametrize("marker_name", [None, ".marker"])
def test_acquire_lock_rejects_record_in_other_format(run_directory, content, marker_name):
    create_files(run_directory, ".marker")
    run_directory.record_path.write_bytes(content)
    with (
        pytest.raises(FileExistsError, match=r'record\.json lacks "format": "test run"'),
        replace(run_directory, marker_name=marker_name).acquire_lock(),
    ):
        pass
    assert {path.name for path in run_directory.path.iterdir()} == {".marker", "record.json"}


def test_check_ownership_rejects_newer_version(run_directory):
    replace(run_directory, version=3).write_record({})
    with pytest.raises(ValueError, match=r"record\.json: .*version 3"):
        run_directory.check_ownership()


def test_check_ownership_rejects_other_files(run_directory):
    create_files(run_directory, "notes.txt")
    with pytest.raises(FileExistsError, match="run contains other files"):
        run_directory.check_ownership()


@pytest.mark.parametrize("name", ["notes.txt", ".hidden"])
def test_check_ownership_with_marker_name_requires_marker(run_directory, name):
    run_directory = replace(run_directory, marker_name=".marker")
    create_files(run_directory, name)
    with pytest.raises(FileExistsError):
        run_directory.check_ownership()
    create_files(run_directory, ".marker")
    run_directory.check_ownership()


@pytest.mark.usefixtures("_short_lock_timeout")
def test_acquire_lock_excludes_second_run_until_released(run_directory):
    with run_directory.acquire_lock():
        assert (run_directory.path / ".lock").exists()
        with (
            pytest.raises(ValueError, match="another run is writing"),
            run_directory.acquire_lock(),
        ):
            pass
    with run_directory.acquire_lock():
        run_directory.check_ownership()  # The lock file does not count as another file.


@pytest.mark.usefixtures("_short_lock_timeout")
def test_acquire_lock_releases_after_exception(run_directory):
    with pytest.raises(KeyError), run_directory.acquire_lock():
        raise KeyError
    with run_directory.acquire_lock():
        pass


def test_write_record_writes_indented_json_with_header(run_directory):
    run_directory.write_record({"seed": 1})
    expected = b'{\n  "format": "test run",\n  "version": 2,\n  "seed": 1\n}\n'
    assert run_directory.record_path.read_bytes() == expected


def test_read_record_returns_latest_fields_of_each_file(run_directory):
    run_directory.write_record({"seed": 1})
    run_directory.write_record({"seed": 2})
    run_directory.write_record({"step": 3}, "state/progress.json")
    assert run_directory.read_record() == {"seed": 2}
    assert run_directory.read_record("state/progress.json") == {"step": 3}


def test_read_record_accepts_older_version(run_directory):
    create_files(run_directory)
    run_directory.record_path.write_text('{"format": "test run", "version": 1, "seed": 1}')
    assert run_directory.read_record() == {"seed": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": "other run", "version": 1}', "test run"),
        ('{"format": "test run", "version": 3}', "version 3"),
        ("{", "line 1"),
    ],
)
def test_read_record_rejects_invalid_file(run_directory, content, message):
    create_files(run_directory)
    run_directory.record_path.write_text(content)
    with pytest.raises(ValueError, match=rf"record\.json: .*{message}"):
        run_directory.read_record()


def test_check_settings_accepts_values_with_equal_json(run_directory):
    run_directory.check_settings({"crop": [32, 48], "unused": 1}, {"crop": (32, 48), "count": None})


def test_check_settings_reports_both_values_of_each_difference(run_directory):
    stored = {"crop": [32, 32], "seed": 0, "flip": True}
    requested = {"crop": (16, 16), "seed": 1, "flip": True}
    with pytest.raises(ValueError, match="cannot resume") as raised:
        run_directory.check_settings(stored, requested, remedy="pass overwrite=True")
    assert str(raised.value) == (
        f"cannot resume in {run_directory.path}: record.json has crop=[32, 32], got crop=[16, 16]; "
        "seed=0, got seed=1. Repeat the stored settings, or pass overwrite=True"
    )


def test_check_settings_abbreviates_long_values(run_directory):
    with pytest.raises(ValueError, match=r'camera="a{59}\.\.\., got camera="b"'):
        run_directory.check_settings({"camera": "a" * 1000}, {"camera": "b"})


def test_find_changed_settings_includes_missing_and_nested_changes():
    stored = {"noise": {"ratio": [1, 2]}, "seed": 0}
    requested = {"seed": 0, "count": 4, "noise": {"ratio": (1, 3)}}
    assert find_changed_settings(stored, requested) == ["count", "noise"]
