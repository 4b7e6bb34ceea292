"""The manifest: resuming only with the same settings, and reading the records."""

import shutil

import numpy as np
import pytest

import isp
from tests.helpers import STORED_DIRECTORY, assert_close
from tests.isp.synthesis.export.helpers import read_directory, run_export

OPTIONS = {"count": 3, "file_format": "npy"}


@pytest.fixture
def completed_run(input_directory):
    """The output directory of a completed run, nested in the input directory."""
    run_export(input_directory, input_directory / "nested", **OPTIONS)
    return input_directory / "nested"


def test_synthesize_resume_does_not_rewrite_complete_samples(input_directory, completed_run):
    def get_modified_times():
        return {path: path.stat().st_mtime_ns for path in completed_run.glob("noisy/*")}

    expected_files = read_directory(completed_run)
    expected_times = get_modified_times()
    assert run_export(input_directory, completed_run, **OPTIONS).written == 3
    assert get_modified_times() == expected_times
    assert read_directory(completed_run) == expected_files


def test_synthesize_resume_rejects_changed_settings(input_directory, completed_run):
    expected_files = read_directory(completed_run)
    for name, value, differences in [
        ("seed", 1, "seed=0, got seed=1"),
        ("count", 4, "count=3, got count=4"),
        ("camera", "s7", "camera=[^;]*, got camera=[^;]*"),
    ]:
        with pytest.raises(ValueError, match=rf"manifest\.json has {differences}\. Repeat"):
            run_export(input_directory, completed_run, **OPTIONS | {name: value})
    assert read_directory(completed_run) == expected_files


def test_synthesize_resume_rejects_added_input(input_directory, completed_run):
    expected_files = read_directory(completed_run)
    shutil.copy(input_directory / "a.jpg", input_directory / "new.jpg")
    with pytest.raises(ValueError, match="other input files"):
        run_export(input_directory, completed_run, **OPTIONS)
    assert read_directory(completed_run) == expected_files


def test_synthesize_accepts_changed_settings_after_run_without_samples(input_directory, tmp_path):
    for crop, expected_count in ((1024, 0), (32, 3)):
        result = isp.synthesize(
            input_directory, tmp_path / "out", isp.NoisyPairs(crop=crop), workers=1
        )
        assert result.written == expected_count


def test_read_samples_reads_version_1_directory():
    directory = STORED_DIRECTORY / "samples-v1"
    (record,) = isp.read_samples(directory)
    black, white = record["levels"]
    clean = isp.read_raw(np.load(directory / record["files"]["clean"]), black=black, white=white)
    assert_close(isp.raw2rgb(clean.packed, record["metadata"])[:, 2, 2], (0.7, 0.45, 0.2), 0.01)
