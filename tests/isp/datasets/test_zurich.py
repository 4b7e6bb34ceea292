"""The Zurich RAW to RGB layout."""

import isp
from tests.isp.datasets.helpers import IMAGE_SIZE, is_consistent
from tests.layouts import save_array, simulate_capture


def test_read_pairs_reserves_zurich_test_split(tmp_path):
    for seed, split in enumerate(("train", "test")):
        rgb, mosaic, _ = simulate_capture(seed, IMAGE_SIZE, 63, 1020)
        save_array(tmp_path / split / "huawei_raw" / "0.png", mosaic)
        save_array(tmp_path / split / "canon" / "0.jpg", rgb)
        save_array(tmp_path / split / "huawei_visualized" / "0.jpg", 255 - rgb)
    pairs = isp.read_pairs(tmp_path)
    test_pairs = isp.read_pairs(tmp_path / "test")
    assert pairs.names == ["train/huawei_raw/0.png"]
    assert list(pairs.skipped) == ["test"]
    assert all(map(is_consistent, [*pairs, *test_pairs]))
    assert not pairs.are_frames
    assert isp.evaluate(tmp_path, "generic").scores[0].name == "test/huawei_raw/0.png"
