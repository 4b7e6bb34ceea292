"""Layout detection and input validation in `read_pairs`."""

import numpy as np
import pytest

import isp
from tests.isp.datasets.helpers import IMAGE_SIZE, is_consistent, list_readable_names, write_pair
from tests.layouts import save_array, simulate_capture


def test_read_pairs_follows_symlink_cycle_once(tmp_path):
    write_pair(tmp_path / "store" / "1.dng", tmp_path / "store" / "1.jpg")
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "linked").symlink_to(tmp_path / "store")
    (tmp_path / "store" / "loop").symlink_to(tmp_path / "set")
    assert isp.read_pairs(tmp_path / "set").names == ["linked/1.dng"]


def test_read_pairs_loads_files_lazily(tmp_path):
    for name in ("a.dng", "a.jpg"):
        (tmp_path / name).write_bytes(b"not yet copied")
    pairs = isp.read_pairs(tmp_path)
    write_pair(tmp_path / "a.dng", tmp_path / "a.jpg")
    assert all(map(is_consistent, pairs))


def test_read_pairs_rejects_invalid_source(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        isp.read_pairs(tmp_path / "missing")
    rgb, mosaic, _ = simulate_capture(0, IMAGE_SIZE, 0, 255)
    save_array(tmp_path / "a.jpg", rgb)
    with pytest.raises(ValueError, match=r"no RAW and sRGB pair\s+a.jpg: no RAW"):
        isp.read_pairs(tmp_path)
    save_array(tmp_path / "a.npy", mosaic)
    with pytest.raises(ValueError, match=r"no pair can be used\s+a.npy: .*white, pattern"):
        list_readable_names(isp.read_pairs(tmp_path))
    with pytest.raises(TypeError, match="item 0 must be"):
        isp.read_pairs([rgb])


@pytest.mark.parametrize(("name", "stem"), [("galaxy-s7", "20240101_120000"), ("custom", "0")])
def test_read_pairs_does_not_detect_published_layout_in_plain_directory(tmp_path, name, stem):
    directory = tmp_path / name
    save_array(directory / f"{stem}.npy", np.zeros((512, 512, 4), np.uint16))
    save_array(directory / f"{stem}.png", np.zeros((8, 8, 3), np.uint8))
    assert isp.read_pairs(directory, white=1023).layout == "RAW and image files"
