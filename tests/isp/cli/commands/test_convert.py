"""`isp rgb2raw` and `isp raw2rgb`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import isp
from tests.helpers import assert_close, write_foreign_dng
from tests.isp.cli.helpers import list_files, run_cli, write_grey_image


@pytest.mark.parametrize("raw_format", ["dng", "npy", "png"])
def test_convert_round_trips_directory(raw_format):
    write_grey_image("in/a.b.PNG", 50)
    write_grey_image("in/東京 [red]/b.jpg", 200)
    Path("in/notes.txt").write_text("skipped")
    Path("in/._a.png").write_text("a macOS resource fork")
    run_cli("rgb2raw", "in", "-o", "raw", "--format", raw_format, "--camera", "random")
    run_cli("raw2rgb", "raw", "-o", "out")
    assert list_files("out") == ["a.b.png", "東京 [red]/b.png"]
    assert (np.array(Image.open("out/東京 [red]/b.png")) == 200).all()


def test_rgb2raw_derives_seed_from_file_name():
    write_grey_image("a.png", 100)
    write_grey_image("b.png", 100)
    run_cli("rgb2raw", "a.png", "b.png", "-o", "both", "--camera", "random", "--seed", "3")
    run_cli("rgb2raw", "b.png", "-o", "one", "--camera", "random", "--seed", "3")
    assert Path("both/b.dng").read_bytes() == Path("one/b.dng").read_bytes()
    assert Path("both/b.dng").read_bytes() != Path("both/a.dng").read_bytes()


def test_raw2rgb_writes_upright_16_bit_image_with_square_pixels():
    write_foreign_dng(
        "shot.dng", np.full((24, 32), 300), Orientation=("H", 6), DefaultScale=("2I", (2, 1))
    )
    run_cli("raw2rgb", "shot.dng", "-o", "shot.tif", "--bits", "16")
    image = tifffile.imread("shot.tif")
    assert image.shape == (64, 24, 3)
    assert_close(image / 65535, isp.raw2rgb("shot.dng")[:, 0, 0], 1e-4)


def test_raw2rgb_reads_headerless_dump():
    np.tile(np.array([[164, 264], [264, 114]], "<u2"), (3, 4)).tofile("dump.raw")
    metadata_options = "--size 6 8 --pattern RGGB --black 64 --white 1064 --white-balance 2 1 4"
    run_cli("raw2rgb", "dump.raw", "-o", "dump.png", *metadata_options.split())
    assert np.array_equal(Image.open("dump.png"), np.full((6, 8, 3), 124))  # Linear 0.2.


def test_raw2rgb_applies_metadata_options_only_to_files_without_metadata():
    write_grey_image("grey.png", 120)
    run_cli("rgb2raw", "grey.png", "-o", "raws/tagged.dng")
    tifffile.imwrite("raws/untagged.tif", np.full((24, 32), 271, np.uint16))
    run_cli("raw2rgb", "raws", "-o", "out", "--pattern", "BGGR", "--black", "64", "--white", "1023")
    assert (np.array(Image.open("out/tagged.png")) == 120).all()
    assert (np.array(Image.open("out/untagged.png")) == 128).all()
