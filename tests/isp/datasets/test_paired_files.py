"""Pairing files by stem, embedded JPEGs, and explicit lists."""

import shutil
import time
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import isp
from isp.datasets.paired_files import match_stems
from isp.io.image_input import as_array
from tests.isp.datasets.helpers import IMAGE_SIZE, is_consistent, list_readable_names, write_pair
from tests.isp.io.helpers import pack_mipi
from tests.layouts import simulate_capture


def test_read_pairs_matches_stems_case_insensitively(tmp_path):
    write_pair(tmp_path / "IMG_1.DNG", tmp_path / "img_1.Jpeg", 1)
    write_pair(tmp_path / "day 2" / "IMG_1.dng", tmp_path / "day 2" / "IMG_1.JPG", 2)
    write_pair(tmp_path / "raw" / "v1.2.dng", tmp_path / "srgb" / "v1.2.png", 3)
    pairs = isp.read_pairs(tmp_path)
    results, skipped = pairs.map(lambda pair, _: (pair.name, is_consistent(pair)), "Reading")
    assert dict(results) == dict.fromkeys(["IMG_1.DNG", "day 2/IMG_1.dng", "raw/v1.2.dng"], True)
    assert not skipped


def test_read_pairs_skips_unpaired_or_truncated_files(tmp_path):
    write_pair(tmp_path / "valid.dng", tmp_path / "valid.jpg")
    write_pair(tmp_path / "no_image.dng", None)
    write_pair(tmp_path / "bad_raw.dng", tmp_path / "bad_raw.jpg")
    write_pair(tmp_path / "bad_image.dng", tmp_path / "bad_image.jpg")
    for name in ("bad_raw.dng", "bad_image.jpg"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:900])
    shutil.copy(tmp_path / "valid.jpg", tmp_path / "no_raw.jpg")
    (tmp_path / "._valid.dng").write_bytes(b"Finder")
    names, skipped = isp.read_pairs(tmp_path).map(lambda pair, _: pair.name, "Reading")
    assert names == ["valid.dng"]
    assert skipped.keys() == {"no_image.dng", "bad_raw.dng", "bad_image.dng", "no_raw.jpg"}
    assert "none is embedded" in skipped["no_image.dng"]
    assert "bad_image.jpg" in skipped["bad_image.dng"]


def test_read_pairs_reserves_image_for_raw_in_same_directory(tmp_path):
    write_pair(tmp_path / "a" / "1.dng", tmp_path / "a" / "1.jpg")
    write_pair(tmp_path / "b" / "1.dng", None)
    assert list_readable_names(isp.read_pairs(tmp_path)) == ["a/1.dng"]


def test_read_pairs_falls_back_to_embedded_jpeg(data):
    pairs = isp.read_pairs(data / "canon-s40")
    assert len(pairs) == 6
    assert as_array(next(iter(pairs)).rgb).shape == (480, 640, 3)


def test_read_pairs_accepts_list_of_mixed_item_types(tmp_path):
    write_pair(tmp_path / "x.dng", tmp_path / "y.jpg")
    rgb, mosaic, planes = simulate_capture(0, IMAGE_SIZE, 16, 255, "GBRG")
    items = [
        (tmp_path / "x.dng", tmp_path / "y.jpg"),
        (mosaic, rgb),
        (planes, Image.fromarray(rgb)),
        (isp.rgb2raw(rgb), rgb),
        isp.Pair(isp.rgb2raw(rgb), rgb, "x.dng"),
    ]
    pairs = isp.read_pairs(items, pattern="GBRG", black=16, white=255)
    assert all(map(is_consistent, pairs))
    assert len(set(pairs.names)) == 5


def test_read_pairs_takes_arguments_of_read_raw(tmp_path):
    assert signature(isp.read_raw).parameters.keys() <= signature(isp.read_pairs).parameters.keys()
    rgb, mosaic, _ = simulate_capture(0, IMAGE_SIZE, 64, 1023, "GBRG")
    rows = np.pad(pack_mipi(mosaic, 10), ((0, 0), (0, 16)))
    for name in ("a.raw", "b.bin", "no_image.raw"):
        rows.tofile(tmp_path / name)
    (tmp_path / "c.pgm").write_bytes(b"P5 64 48 1023\n" + mosaic.astype(">u2").tobytes())
    for stem in "abc":
        Image.fromarray(rgb).save(tmp_path / f"{stem}.png")
    options = {"size": IMAGE_SIZE, "packing": "raw10", "stride": 96, "pattern": "GBRG"}
    assert not isp.read_pairs(tmp_path, white=1023, **options).is_black_known
    write_pair(tmp_path / "d.dng", tmp_path / "d.png")
    pairs = isp.read_pairs(tmp_path, black=64, white=1023, white_balance=(3, 1, 2), **options)
    assert pairs.names == ["a.raw", "b.bin", "c.pgm", "d.dng"]
    assert pairs.skipped == {"no_image.raw": "no image has the same stem"}
    assert all(map(is_consistent, pairs))
    assert [pair.white_balance[0].item() for pair in pairs] == [3, 3, 3, 2]


@pytest.mark.parametrize("template", ["{scene}/{kind}/a.{kind}", "{kind}/{scene}/a.{kind}"])
def test_match_stems_is_linear_when_stems_repeat(template):
    raws, images = (
        [Path(template.format(scene=scene, kind=kind)) for scene in range(3000)]
        for kind in ("dng", "jpg")
    )
    start_time = time.process_time()
    matches, skipped = match_stems(Path(), raws + images)
    assert time.process_time() - start_time < 5  # Comparing every two files takes minutes.
    assert [match[1:] for match in matches] == list(zip(raws, images, strict=True))
    assert not skipped


def test_match_stems_does_not_use_image_of_another_scene():
    files = [Path(name) for name in ("1/dng/a.dng", "1/jpg/a.jpg", "2/dng/a.dng")]
    matches, _ = match_stems(Path(), files)
    assert [match.rgb_path for match in matches] == [files[1], None]


def test_match_stems_skips_ambiguous_images():
    matches, skipped = match_stems(Path(), [Path("r/a.dng"), Path("x/a.jpg"), Path("y/a.jpg")])
    assert not matches
    assert "x/a.jpg, y/a.jpg" in skipped["r/a.dng"]
