"""The S7-ISP layout."""

import isp
from tests.isp.datasets.helpers import is_consistent, write_pair

RAW_AND_RGB_STEMS = [("medium_exposure", "medium_exposure"), ("short_exposure1", "short_exposure")]


def test_read_pairs_groups_s7_isp_exposures_by_scene(tmp_path):
    for index, scene in enumerate(("20161107_232916", "20161108_101010")):
        for raw_stem, rgb_stem in RAW_AND_RGB_STEMS:
            raw_path = tmp_path / scene / f"{raw_stem}.dng"
            rgb_path = tmp_path / scene / f"{rgb_stem}.jpg"
            write_pair(raw_path, rgb_path, seed=index + len(raw_stem), pattern="GRBG", black=0)
    pairs = isp.read_pairs(tmp_path)
    assert pairs.layout == "S7-ISP"
    assert len(pairs) == 4
    assert pairs.skipped == {}
    assert all(map(is_consistent, pairs))
    _, held_out = pairs.split(0.5)
    assert len({name.split("/")[0] for name in held_out.names}) == 1
