"""`isp synthesize` on a video or a directory of frames."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import isp
from isp.cli import app
from isp.io.image_input import as_array
from isp.io.video_writer import open_video_writer
from isp.synthesis.video import SequenceSynthesizer
from tests.helpers import assert_close


def run_synthesize(source, output_directory, *options):
    arguments = ["synthesize", str(source), "-o", str(output_directory), "--json", *options]
    return CliRunner().invoke(app, arguments)


def test_synthesize_command_resumes_sequence(
    frame_directory, panning_frames, tmp_path, monkeypatch
):
    output_directory = tmp_path / "out"
    result = run_synthesize(frame_directory, output_directory, "--sequence")
    assert json.loads(result.stdout)["written"] == 12
    records = list(isp.read_samples(output_directory))
    assert len({json.dumps(record["metadata"]) for record in records}) == 1
    last_path = output_directory / records[11]["files"]["clean"]
    expected_mean = panning_frames[11].float().mean() / 255
    assert_close(isp.raw2rgb(last_path, demosaic="malvar").mean(), expected_mean, 0.01)

    expected_bytes = last_path.read_bytes()
    last_path.unlink()
    generated_indices = []
    generate_sample = SequenceSynthesizer.generate_sample

    def record_index(synthesizer, frame, index):
        generated_indices.append(index)
        return generate_sample(synthesizer, frame, index)

    monkeypatch.setattr(SequenceSynthesizer, "generate_sample", record_index)
    assert run_synthesize(frame_directory, output_directory, "--sequence").exit_code == 0
    assert generated_indices == [11]
    assert last_path.read_bytes() == expected_bytes

    shutil.copy(frame_directory / "frame 1.png", frame_directory / "frame 2.png")
    result = run_synthesize(frame_directory, output_directory, "--sequence")
    assert "other input files" in result.stderr


@pytest.fixture
def video_path(tmp_path, panning_frames):
    with open_video_writer(tmp_path / "clip.mp4", None, False) as write_frame:
        for frame in panning_frames:
            write_frame(as_array(frame))
    return tmp_path / "clip.mp4"


def test_synthesize_command_applies_scale_and_count_to_video(video_path, tmp_path):
    result = run_synthesize(video_path, tmp_path / "out", "--scale", "2", "--count", "5")
    assert json.loads(result.stdout)["written"] == 5
    assert isp.read_raw(tmp_path / "out/noisy/00000004.dng").size == (24, 32)


def test_synthesize_command_rejects_bursts_from_video(video_path, tmp_path):
    result = run_synthesize(video_path, tmp_path / "out", "--burst", "3")
    assert "bursts are not supported for a video" in result.stderr
