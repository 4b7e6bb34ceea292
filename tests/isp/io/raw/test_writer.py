"""Saving RAW in each format, and reading it back."""

from unittest import mock

import numpy as np
import pytest
import rawpy
import torch
from PIL import Image

import isp
from tests.helpers import (
    PATTERNS,
    STORED_DIRECTORY,
    assert_close,
    create_asymmetric_camera,
    create_flat_image,
)
from tests.isp.io.helpers import create_flat_raw

SUFFIXES = [".dng", ".npy", ".png"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("size", [(24, 32), (5, 7)])
def test_save_round_trips_counts_and_metadata(suffix, pattern, size, rng, tmp_path):
    counts = rng.integers(16001, size=size, dtype=np.uint16)
    raw = isp.read_raw(counts, camera=create_asymmetric_camera(), pattern=pattern)
    raw = raw.replace(iso=400, shutter=0.01, orientation=6).transpose()
    raw.save(tmp_path / f"shot{suffix}")
    restored = isp.read_raw(tmp_path / f"shot{suffix}")
    assert np.array_equal(restored.counts[0], counts.T)
    assert (repr(restored.camera), repr(restored.shot)) == (repr(raw.camera), repr(raw.shot))
    assert torch.equal(isp.raw2rgb(restored), isp.raw2rgb(raw))


def test_saved_counts_are_readable_by_other_libraries(photo, tmp_path):
    raw = isp.rgb2raw(photo[:101, :75], create_asymmetric_camera())
    for suffix in SUFFIXES:
        raw.save(tmp_path / f"shot{suffix}")
    with rawpy.imread(str(tmp_path / "shot.dng")) as source:
        assert source.black_level_per_channel == [60, 70, 90, 80]
        assert source.white_level == 16000
        for counts in (
            source.raw_image,
            np.load(tmp_path / "shot.npy"),
            Image.open(tmp_path / "shot.png"),
        ):
            assert np.array_equal(counts, raw.counts[0])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_raw_rejects_truncated_saved_file(suffix, photo, tmp_path):
    isp.rgb2raw(photo).save(path := tmp_path / f"cut{suffix}")
    content = path.read_bytes()
    for length in (20, len(content) // 2, len(content) - 500):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"cut{suffix}: "):
            isp.read_raw(path)


def test_save_is_atomic_and_requires_overwrite(tmp_path):
    raw = create_flat_raw()
    path = tmp_path / "shot.npy"
    path.write_text("original")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        raw.save(path)
    with mock.patch("isp.io.raw.writer.encode_metadata", side_effect=OSError("disk full")):
        for target in (path, tmp_path / "new.npy"):
            with pytest.raises(OSError, match="disk full"):
                raw.save(target, overwrite=True)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "original")]
    raw.save(path, overwrite=True)
    assert np.load(path).shape == raw.size


def test_save_rejects_unsupported_input(tmp_path):
    for raw, name, message in [
        (create_flat_raw(), "shot.jpg", "choose from .dng, .npy, .png"),
        (create_flat_raw(mosaic=False), "shot.png", "only Bayer"),
        (isp.Raw(torch.rand(2, 1, 4, 4)), "shot.dng", "single image"),
        (isp.Raw(torch.full((1, 4, 4), torch.nan)), "shot.dng", "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            raw.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "path",
    sorted(STORED_DIRECTORY.glob("v*/*")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_released_formats_remain_readable(path):
    # Each file was generated from this colour, and has these counts in its first cell.
    colour = create_flat_image([0.7, 0.45, 0.2], (24, 32))
    raw = isp.rgb2raw(colour, path) if path.suffix == ".json" else isp.read_raw(path)
    assert raw.counts[0, :2, :2].tolist() == [[1608, 1575], [486, 1593]]
    assert_close(isp.raw2rgb(raw), colour, 1e-3)
    assert_close(raw.camera.noise.shot, (1e-3, 2e-3, 3e-3), 1e-9)


@pytest.mark.parametrize("levels", [(0, 1), (-5, 1023), (0, 2**18 - 1)])
def test_save_rejects_levels_outside_uint16(levels, tmp_path):
    camera = isp.standard_camera(levels=isp.stages.Levels(*levels))
    with pytest.raises(ValueError, match="cannot hold the levels"):
        isp.rgb2raw(create_flat_image([0.5] * 3), camera).save(tmp_path / "a.dng")


def test_save_keeps_precision_of_unit_range_floats(tmp_path, rng):
    mosaic = rng.random((24, 32))
    isp.read_raw(mosaic, pattern="RGGB", black=0, white=1).save(tmp_path / "a.dng")
    assert_close(isp.read_raw(tmp_path / "a.dng").mosaic[0], mosaic)


def test_stored_calibrated_camera_predictions_are_unchanged():
    # A format test: these values were recorded when the file was written, and must never change.
    camera = isp.load_camera(STORED_DIRECTORY / "calibrated-v1.json")
    rgb = torch.linspace(0, 1, 96).expand(3, 64, 96) * torch.tensor([1, 0.9, 0.7])[:, None, None]
    raw = isp.rgb2raw(rgb, camera)
    assert_close(raw.packed[:, 20, 30], [0.14575, 0.1897, 0.1838, 0.09658], 1e-4)
    assert_close(isp.Raw(raw.packed, camera).shot.gains, [1.68361, 1.04459, 1.65266], 1e-4)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("camera", "maximum"), [("generic", 1), ("s7", 1), ("generic", 9)])
def test_save_keeps_values_outside_count_range(tmp_path, suffix, camera, maximum):
    planes = torch.linspace(-0.5, maximum, 4 * 24 * 32).view(4, 24, 32)
    isp.Raw(planes, camera).save(path := tmp_path / f"noisy{suffix}")
    assert_close(isp.read_raw(path).packed, planes, 6e-4)
    if suffix == ".dng":
        with rawpy.imread(str(path)) as raw:
            black = raw.black_level_per_channel[0]
            assert_close((int(raw.raw_image.min()) - black) / (raw.white_level - black), -0.5, 1e-3)


@pytest.mark.parametrize("suffix", [".dng", ".npy"])
def test_save_keeps_saturation_of_lossless_raw(suffix, tmp_path):
    white = create_flat_image([1.0] * 3, (4, 6))
    raw = isp.rgb2raw(white, shot=isp.Shot(exposure=2.5), mosaic=False, clip=False, fast=False)
    raw.save(tmp_path / f"shot{suffix}")
    restored = isp.read_raw(tmp_path / f"shot{suffix}")
    assert restored.shot.saturation == raw.shot.saturation == 0.5
    assert_close(isp.raw2rgb(restored, fast=False), white, 1e-3)
