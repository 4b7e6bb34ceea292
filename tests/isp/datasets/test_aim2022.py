"""The AIM 2022 layout."""

import numpy as np
import pytest

import isp
from isp.datasets.aim2022 import assemble_frames
from isp.io.image_input import as_array
from tests.helpers import assert_close
from tests.isp.datasets.helpers import is_consistent
from tests.layouts import save_array, simulate_capture, write_aim_tiles


@pytest.mark.parametrize(("track", "black", "white"), [("s7", 0, 1023), ("p20", 60, 1020)])
def test_read_pairs_assembles_aim_tiles_into_frames(tmp_path, track, black, white):
    frames = write_aim_tiles(tmp_path / f"data-{track}" / "train", [0, 10], levels=(black, white))
    write_aim_tiles(tmp_path / f"data-{track}" / "val_rgb", [0], with_raw=False)
    pairs = isp.read_pairs(tmp_path)
    assert not pairs.skipped
    for pair, (_, planes) in zip(pairs, frames, strict=True):
        assert_close(pair.raw.packed.permute(1, 2, 0), (planes - float(black)) / (white - black))
        assert is_consistent(pair)
    training, held_out = pairs.split(0.5)
    assert [len(pair.tiles) for pair in (*training, *held_out)] == [48, 48]
    assert training.names != held_out.names


def test_read_pairs_infers_track_and_position_of_single_aim_tile(tmp_path):
    rgb, _, planes = simulate_capture(0, (496, 496), 60, 1020)
    save_array(tmp_path / "3_10.jpg", rgb)
    save_array(tmp_path / "3_10.npy", planes)
    (pair,) = isp.read_pairs(tmp_path)
    assert is_consistent(pair)
    assert pair.raw.shot.origin.tolist() == [496, 992]
    assert pair.raw.shot.frame.tolist() == [2976, 3968]


def test_read_pairs_masks_corrupt_or_missing_aim_tile(tmp_path):
    directory = tmp_path / "p20"
    write_aim_tiles(directory, [1])
    (directory / "1_9.npy").write_bytes(b"\x93NUMPY")
    (directory / "1_20.jpg").unlink()
    (mask,), skipped = isp.read_pairs(directory).map(lambda pair, _: pair.mask, "Reading")
    assert skipped.keys() == {"1_9", "1_20.npy"}
    is_tile_masked = ~mask[::32, ::32].flatten()
    assert is_tile_masked.nonzero().flatten().tolist() == [9, 20]


def test_assemble_frames_joins_real_tiles_only_if_seamless(data, rng):
    tiles = {file.stem: as_array(file) for file in (data / "phones" / "p20-tiles").iterdir()}
    (frame,) = assemble_frames(tiles)
    assert frame.rgb.shape == (2976, 3968, 3)
    assert np.array_equal(frame.rgb[496:992, 992:1488], tiles["12_10"])
    rescaled = {name: (tile * rng.uniform(0.75, 1)).astype("u1") for name, tile in tiles.items()}
    shuffled = dict(zip(rng.permutation(list(tiles)), tiles.values(), strict=True))
    assert len(assemble_frames(rescaled)) == 48
    assert len(assemble_frames(shuffled)) == 48
