"""Bare counts, metadata arguments and invalid input of `read_raw`."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import isp
from tests.helpers import assert_close
from tests.isp.io.helpers import create_flat_counts


def test_read_raw_accepts_bare_counts_in_every_container(rng, tmp_path):
    counts = rng.integers(1024, size=(4, 8), dtype=np.uint16)
    np.save(tmp_path / "a.npy", counts)
    Image.fromarray(counts).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", counts)
    (tmp_path / "a.raw").write_bytes(counts.tobytes())
    (tmp_path / "b.raw").write_bytes(b"head" + counts.astype(">u2").tobytes())
    planes = np.stack(
        [counts[::2, 1::2], counts[::2, ::2], counts[1::2, 1::2], counts[1::2, ::2]], -1
    )
    metadata = {"pattern": "GRBG", "black": 64, "white": 1023, "white_balance": [2, 1, 1.6, 0]}
    raws = [
        isp.read_raw(source, **metadata) for source in (counts, planes, torch.tensor(counts)[None])
    ]
    raws += [isp.read_raw(tmp_path / name, **metadata) for name in ("a.npy", "a.png", "a.tif")]
    raws += [isp.read_raw(tmp_path / "a.raw", size=(4, 8), **metadata)]
    raws += [isp.read_raw(tmp_path / "b.raw", size=(4, 8), dtype=">u2", offset=4, **metadata)]
    for raw in raws:
        assert raw.pattern == "GRBG"
        assert_close(raw.mosaic, (counts - 64.0) / 959, 1e-6)
        assert_close(raw.shot.white_balance, [2, 1, 1.6])


def test_read_raw_takes_missing_metadata_from_camera(photo):
    raw = isp.rgb2raw(photo)
    for bare in (raw.counts, raw.mosaic):
        assert (
            isp.raw2rgb(isp.read_raw(bare, camera="generic")) - isp.raw2rgb(raw)
        ).abs().mean() < 1e-3


def test_read_raw_arguments_override_file_metadata(write_dng):
    path = write_dng(counts := create_flat_counts("RGGB"))
    raw = isp.read_raw(path, pattern="BGGR", black=0, xyz_to_camera=np.eye(3))
    assert raw.pattern == "BGGR"
    assert_close(raw.mosaic, counts / 1023)
    assert_close(raw.camera.matrix.to_camera()[1], [0.2127, 0.7152, 0.0722], 1e-4)
    with_camera = isp.read_raw(path, camera="generic")
    assert_close(with_camera.mosaic, (counts - 64) / 959)
    assert_close(with_camera.shot.white_balance, [2, 1, 1.6])
    assert with_camera.camera.tone.log_slopes.any()


def test_read_raw_rejects_invalid_input(photo, write_dng, tmp_path):
    counts = np.full((6, 8), 4000, np.uint16)
    metadata = {"pattern": "RGGB", "black": 0, "white": 1023}
    np.save(tmp_path / "bare.npy", counts)
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "dump.raw").write_bytes(bytes(90))
    (tmp_path / "empty.dng").touch()
    Image.fromarray(photo).save(tmp_path / "photo.jpg")
    Image.fromarray(photo).save(tmp_path / "photo.png")
    with tifffile.TiffFile(write_dng(create_flat_counts("RGGB")), mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(20_000_000)
    for source, options, message in [
        (tmp_path / "bare.npy", {}, "bare.npy: .*specify black, white, pattern"),
        (tmp_path / "objects.npy", metadata, "objects.npy: Object arrays"),
        (tmp_path / "dump.raw", {}, "dump.raw: .*not RAW|headerless"),
        (
            tmp_path / "dump.raw",
            {"size": (6, 8), **metadata},
            "require 96 bytes, but the file has 90",
        ),
        (tmp_path / "empty.dng", {}, "empty.dng: the file is empty"),
        (tmp_path / "photo.jpg", {}, "photo.jpg: not a RAW file"),
        (tmp_path / "photo.png", {}, "photo.png: .*no metadata"),
        (tmp_path / "shot.dng", {}, "250 megapixels"),
        (counts, metadata, "far above the white level"),
        (counts.astype(float), {"pattern": "RGGB"}, "specify the black and white"),
        (counts * np.nan, metadata, "NaN"),
        (counts, {**metadata, "white_balance": [0, 1, 0, 0]}, "positive gains"),
    ]:
        with pytest.raises(ValueError, match=message):
            isp.read_raw(source, **options)
    with pytest.raises(FileNotFoundError, match=r"missing\.CRW"):
        isp.read_raw(tmp_path / "missing.CRW")
