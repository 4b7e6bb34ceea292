"""The files that `synthesize` writes in each format."""

import json

import numpy as np
import pytest
import torch
import webdataset
from typer.testing import CliRunner

import isp
from isp.cli import app
from tests.helpers import assert_close, create_scene
from tests.isp.synthesis.export.helpers import FILE_FORMATS, read_directory, run_export


@pytest.mark.parametrize("file_format", FILE_FORMATS)
@pytest.mark.parametrize("camera", ["random", "p20"])
def test_synthesize_writes_samples_of_transform(input_directory, tmp_path, file_format, camera):
    output_directory = tmp_path / "out"
    result = run_export(
        input_directory, output_directory, camera, count=7, seed=4, file_format=file_format
    )
    assert result.written == 7
    records = list(isp.read_samples(output_directory))
    expected_sources = 3 * ["a.jpg"] + 2 * ["a.png"] + 2 * ["deep/b.png"]
    assert [record["photo"] for record in records] == expected_sources
    if file_format == "webdataset":
        tar_paths = [str(path) for path in sorted(output_directory.glob("*.tar"))]
        tar_samples = list(webdataset.WebDataset(tar_paths, shardshuffle=False).decode())
    transform = isp.NoisyPairs(camera, "eld", crop=32)
    for index, record in enumerate(records):
        expected = transform.make(input_directory / record["photo"], seed=(4, index))
        paths = {key: output_directory / name for key, name in record["files"].items()}
        metadata = record["metadata"]
        if file_format == "dng":
            raw = isp.read_raw(paths["noisy"])
            noisy = raw.packed
            assert_close(isp.raw2rgb(raw), isp.raw2rgb(noisy, metadata), 2e-4)
        elif file_format == "npy":
            black, white = record["levels"]
            noisy = isp.read_raw(np.load(paths["noisy"]), black=black, white=white).packed
            assert np.array_equal(isp.read_image(paths["srgb"], torch.uint8), expected.rgb)
        else:
            noisy = torch.tensor(tar_samples[index]["noisy.npy"])
            metadata = tar_samples[index]["json"]
        assert_close(noisy, expected.noisy.packed, 0.51 / 16383)
        assert_close(
            isp.raw2rgb(expected.clean.packed, metadata), isp.raw2rgb(expected.clean), 2e-4
        )


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_synthesize_command_writes_bursts(tmp_path, file_format):
    image_path = tmp_path / "a.png"
    output_directory = tmp_path / "out"
    isp.write_image(image_path, create_scene(0))
    options = f"--burst 3 --scale 2 --crop 64 --blur 2 --workers 1 --json --format {file_format}"
    arguments = ["synthesize", str(image_path), "-o", str(output_directory), *options.split()]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["written"] == 1
    expected = isp.NoisyBursts(crop=64, frames=3, scale=2, blur=2).make(image_path, seed=(0, 0))
    (record,) = isp.read_samples(output_directory)
    developed = isp.raw2rgb(expected.noisy.packed, record["metadata"])
    assert_close(developed, isp.raw2rgb(expected.noisy), 1e-3)
    if file_format == "webdataset":
        return
    paths = {key: output_directory / name for key, name in record["files"].items()}
    assert_close(np.load(paths["flow"]), expected.flow)
    if file_format == "dng":
        assert_close(isp.read_raw(paths["noisy-2"]).packed, expected.noisy.packed[2], 1e-4)
        assert_close(isp.read_raw(paths["clean"]).pixels, expected.clean.pixels, 1e-4)
    else:
        normalised = (np.load(paths["noisy"]).astype(float) - 16384) / 16383
        assert_close(normalised, expected.noisy.packed.movedim(1, -1), 1e-4)


def test_synthesize_counts_clipped_values(input_directory, tmp_path):
    transform = isp.NoisyPairs(noise=isp.Noise(0, 0.01), crop=32)
    assert isp.synthesize(input_directory, tmp_path / "a", transform, workers=1).clipped == 0
    result = isp.synthesize(input_directory, tmp_path / "b", transform, levels=(0, 1023), workers=1)
    assert result.clipped > 100


def create_hot_dark_frames():
    planes = torch.zeros(4, 16, 16)
    planes[0, 3, 3] = 0.04
    return isp.DarkFrames([isp.Raw(planes)], 1e-6, ratio=100)


@pytest.mark.parametrize(
    ("file_format", "noise"),
    [
        ("dng", isp.EldNoise("canon-700d", iso=6400, ratio=300)),
        ("npy", "eld-dark"),
        ("npy", isp.Noise(4, 0, poisson=True)),
        ("npy", create_hot_dark_frames()),
    ],
)
def test_synthesize_default_levels_hold_strong_noise(input_directory, tmp_path, file_format, noise):
    transform = isp.NoisyPairs(noise=noise, crop=32)
    options = {"count": 8, "file_format": file_format, "workers": 1}
    assert isp.synthesize(input_directory, tmp_path / "out", transform, **options).clipped == 0
    level_ranges = []
    for record in isp.read_samples(tmp_path / "out"):
        expected = transform.make(input_directory / record["photo"], seed=(0, record["index"]))
        black, white = record["levels"]
        level_ranges.append(white - black)
        for key in ("clean", "noisy"):
            path = tmp_path / "out" / record["files"][key]
            if file_format == "dng":
                actual = isp.read_raw(path).packed
            else:
                actual = np.moveaxis(np.load(path).astype(float) - black, -1, 0) / (white - black)
            assert_close(actual, getattr(expected, key).packed, 0.51 / (white - black))
        # Levels with one more bit would hold values up to at least this magnitude.
        assert white - black == 16383 or expected.noisy.packed.abs().max() > 8192 / (white - black)
    assert min(level_ranges) < 16383


@pytest.mark.parametrize("noise", ["random", "eld"])
def test_synthesize_has_common_levels_for_ordinary_noise(input_directory, tmp_path, noise):
    transform = isp.NoisyPairs(noise=noise, crop=32)
    isp.synthesize(input_directory, tmp_path / "out", transform, count=1, workers=1)
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_bytes())
    assert manifest["settings"]["levels"] == [16384, 32767]


@pytest.mark.parametrize("levels", [None, (16384, 32767)], ids=["per-sample", "release-0.1.0"])
def test_synthesize_resumes_strong_noise_with_stored_levels(input_directory, tmp_path, levels):
    arguments = (input_directory, tmp_path / "out", isp.NoisyPairs(noise="eld-dark", crop=32))
    options = {"count": 4, "file_format": "npy", "workers": 1}
    isp.synthesize(*arguments, levels=levels, **options)
    expected_files = read_directory(tmp_path / "out")
    (tmp_path / "out" / "noisy" / "00000001.npy").unlink()
    isp.synthesize(*arguments, **options)
    assert read_directory(tmp_path / "out") == expected_files
