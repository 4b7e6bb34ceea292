"""RAW counts in .npy, PNG, TIFF, Netpbm and MATLAB files, and in file objects."""

from io import BytesIO, StringIO

import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile

import isp
from tests.helpers import assert_close
from tests.isp.io.helpers import create_flat_counts

METADATA = {"pattern": "GBRG", "black": 0, "white": 1023}
MAKE_TAG = [(271, "s", 0, "Example", True)]


@pytest.fixture
def counts(rng):
    return rng.integers(1024, size=(32, 48), dtype=np.uint16)


def read_counts(source):
    return isp.read_raw(source, **METADATA).counts.numpy()


def test_read_raw_keeps_netpbm_samples_unscaled(counts):
    binary = b"P5\n# 2 2\n48 32\n1023\n" + counts.astype(">u2").tobytes()
    plain = b"P2 48 32 1023\n" + " ".join(map(str, counts.ravel())).encode()
    for contents in (binary, plain):
        assert np.array_equal(read_counts(BytesIO(contents))[0], counts)
    one_byte = BytesIO(b"P5 2 2 100\n\n\x20\x00\x64")  # The first samples are whitespace codes.
    assert isp.read_raw(one_byte, **METADATA | {"white": 100}).counts.tolist() == [
        [[10, 32], [0, 100]]
    ]
    for contents, message in ((binary[:-3], "1534 of 1536 samples"), (binary * 2, "found 2")):
        with pytest.raises(ValueError, match=message):
            read_counts(BytesIO(contents))


def test_read_raw_reads_matlab_files(counts, tmp_path):
    h5py = pytest.importorskip("h5py")
    mosaic = counts / 1023
    with h5py.File(tmp_path / "new.MAT", "w", userblock_size=512) as file:
        file["x"] = mosaic.T
    with (tmp_path / "new.MAT").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    scipy.io.savemat(tmp_path / "old.mat", {"iso": 100, "x": mosaic})
    for name in ("new.MAT", "old.mat"):
        assert_close(isp.read_raw(tmp_path / name, pattern="BGGR").mosaic[0], mosaic, 1e-6)
    scipy.io.savemat(tmp_path / "two.mat", {"x": mosaic, "y": mosaic})
    with pytest.raises(ValueError, match="one image among the MATLAB variables, found 2"):
        isp.read_raw(tmp_path / "two.mat", pattern="BGGR")


def test_read_raw_reads_file_objects(write_dng, tmp_path):
    path = write_dng(create_flat_counts("RGGB"))
    expected = isp.read_raw(path)
    for suffix in (".dng", ".npy", ".png"):
        expected.save(tmp_path / f"saved{suffix}")
    for source in (path, *tmp_path.glob("saved.*")):
        file = BytesIO(b"prefix" + source.read_bytes())
        file.seek(6)
        assert_close(isp.read_raw(file).mosaic, expected.mosaic, 1e-6)
    with pytest.raises(ValueError, match="no bytes after the file's position"):
        isp.read_raw(file)
    with pytest.raises(TypeError, match="binary mode"):
        isp.read_raw(StringIO("text"))


def test_size_does_not_apply_to_file_with_metadata(write_dng):
    path = write_dng(counts := create_flat_counts("RGGB"))
    assert np.array_equal(isp.read_raw(path, size=(4, 8), bare_only=True).counts[0], counts)
    with pytest.raises(ValueError, match="has its own metadata"):
        isp.read_raw(path, size=(4, 8))


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"tile": (16, 16), "byteorder": ">"}], ids=str
)
def test_read_raw_reads_plain_tiff_with_make_tag(counts, tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", counts, extratags=MAKE_TAG, **options)
    assert np.array_equal(read_counts(tmp_path / "a.tif")[0], counts)
    with pytest.raises(ValueError, match="no metadata"):
        isp.read_raw(tmp_path / "a.tif")


def test_read_raw_does_not_take_alpha_for_bayer_plane(counts, tmp_path):
    rgb = np.stack([counts, counts // 2, counts // 3])
    rgba = np.dstack([*rgb, np.full_like(counts, 65535)])
    tifffile.imwrite(tmp_path / "rgba.tif", rgba, photometric="rgb")
    tifffile.imwrite(tmp_path / "planar.tif", rgb, photometric="rgb", planarconfig="separate")
    for source in (BytesIO(imagecodecs.png_encode(rgba)), *tmp_path.iterdir()):
        assert np.array_equal(read_counts(source), rgb)
    planes = np.dstack([*rgb, counts])
    with pytest.raises(ValueError, match="ambiguous"):
        read_counts(BytesIO(imagecodecs.png_encode(planes)))
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack", planarconfig="contig")
    assert read_counts(tmp_path / "a.tif").shape == (1, 64, 96)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}], ids=str)
@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        ("SamplesPerPixel", 60000, "SamplesPerPixel"),
        ("ImageLength", 64, "truncated.* rows of 48 pixels"),
        ("ImageLength", 34, "truncated.* rows of 48 pixels"),
    ],
)
def test_read_raw_rejects_impossible_tiff(counts, tmp_path, options, tag, value, message):
    tifffile.imwrite(tmp_path / "a.tif", counts, rowsperstrip=12, **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags[tag].overwrite(value)
    with pytest.raises(ValueError, match=message):
        read_counts(tmp_path / "a.tif")


def test_read_raw_rejects_multi_page_tiff(counts, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([counts, counts]))
    with pytest.raises(ValueError, match="multi-page"):
        read_counts(tmp_path / "a.tif")


def test_read_raw_rejects_impossible_npy_shape():
    file = BytesIO()
    header = {"descr": "<u2", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match=r"shape \(10000000, 10000000\) of uint16 requires"):
        read_counts(BytesIO(file.getvalue() + bytes(8)))
