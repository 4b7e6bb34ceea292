"""The NTIRE 2025 layout."""

import pytest

import isp
from tests.isp.datasets.helpers import IMAGE_SIZE, is_consistent
from tests.layouts import save_array, simulate_capture


def test_read_pairs_requires_phone_for_ntire_with_several_cameras(tmp_path):
    for seed, phone in enumerate(("iphone-x", "samsung-s9")):
        rgb, _, planes = simulate_capture(seed, IMAGE_SIZE, 0, 4095)
        save_array(tmp_path / "train" / phone / "0.png", rgb)
        save_array(tmp_path / "train" / phone / "0.npy", planes)
    with pytest.raises(ValueError, match=r"several cameras \(iphone-x, samsung-s9\)"):
        isp.read_pairs(tmp_path)
    (pair,) = isp.read_pairs(tmp_path, phone="samsung-s9")
    assert is_consistent(pair)
