"""Decoding each encoding of a DNG's samples."""

import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile

import isp
from isp.io.raw.camera_file import read_preview
from tests.helpers import assert_close

JPEG_XL = {"compression": 52546, "compressionargs": {"lossless": True}}
ENCODINGS = {
    "big-endian-strips": {"byteorder": ">", "rowsperstrip": 5},
    "bigtiff": {"bigtiff": True},
    "packed": {"bitspersample": 12},
    "deflate": {"compression": "zlib", "predictor": True, "byteorder": ">", "tile": (16, 16)},
    "jpeg-xl": JPEG_XL,
    "jpeg-xl-tiles": JPEG_XL | {"tile": (16, 16)},
    "lossless-jpeg": {"compression": 7, "bitspersample": 16, "compressionargs": {"lossless": True}},
}


def get_pixels(raw):
    return raw.pixels.permute(1, 2, 0).squeeze(-1)


@pytest.mark.parametrize("options", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("pattern", ["BGGR", ""])
def test_integer_encodings_are_lossless(options, pattern, write_dng, rng):
    counts = rng.integers(1024, size=(21, 18) if pattern else (21, 18, 3))
    assert_close(get_pixels(isp.read_raw(write_dng(counts, pattern, options))), (counts - 64) / 959)


def test_planar_samples_are_read(write_dng, rng):
    planes = rng.integers(1024, size=(3, 6, 8), dtype=np.uint16)
    options = {"data": planes, "planarconfig": "separate"}
    raw = isp.read_raw(write_dng(np.moveaxis(planes, 0, -1), "", options))
    assert np.array_equal(raw.counts, planes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "options", [{"byteorder": ">"}, {"compression": "zlib", "predictor": 34894}, JPEG_XL]
)
def test_floats_keep_range_and_fractional_black(dtype, options, write_dng, tmp_path):
    values = np.resize(np.array([0.25, 8, 0.0626, 0.05, 1], dtype), (6, 8))
    raw = isp.read_raw(
        write_dng(values, "RGGB", options, BlackLevel=("2I", 0.0625), WhiteLevel=None)
    )
    expected = (values.astype(float) - 0.0625) / 0.9375
    assert_close(raw.mosaic[0], expected, 2e-6)
    raw.save(tmp_path / "saved.npy")
    assert_close(isp.read_raw(tmp_path / "saved.npy").mosaic[0], expected, 5e-4)


def test_non_finite_floats_are_replaced(write_dng):
    path = write_dng(np.float32([[np.nan, np.inf], [3, 0.5]]), BlackLevel=None, WhiteLevel=None)
    assert_close(isp.read_raw(path).mosaic[0], [[0, 3], [3, 0.5]])


def test_32_bit_integers_default_to_full_range(write_dng):
    path = write_dng(np.full((4, 4), 2**30, np.uint32), BlackLevel=None, WhiteLevel=None)
    assert isp.read_raw(path).counts.unique().tolist() == [16384]


@pytest.mark.parametrize(("predictor", "distance"), [(34892, 2), (34893, 4), (3, 1), (34895, 4)])
def test_predictors_that_tifffile_lacks_are_decoded(predictor, distance, write_dng, rng):
    counts = rng.integers(1024, size=(32, 32, 3))
    is_float24 = predictor in (3, 34895)

    def encode_tile(tile):
        rows = tile.reshape(16, -1).astype(np.uint16)
        if is_float24:  # One sign bit, 7 exponent bits and 16 mantissa bits.
            encoded = imagecodecs.float24_encode(np.float32(rows), byteorder=">")
            rows = (
                np.frombuffer(encoded, np.uint8).reshape(16, -1, 3).swapaxes(1, 2).reshape(16, -1)
            )
        differences = rows.copy()
        differences[:, 3 * distance :] -= rows[:, : -3 * distance]
        return zlib.compress(differences.tobytes())

    tiles = (encode_tile(counts[y : y + 16, x : x + 16]) for y in (0, 16) for x in (0, 16))
    options = {"data": tiles, "shape": (20, 27, 3), "dtype": "f4" if is_float24 else "u2"}
    options |= {"tile": (16, 16), "compression": "zlib", "predictor": True}
    with tifffile.TiffFile(path := write_dng(counts, "", options), mode="r+") as tiff:
        tiff.pages[0].tags["Predictor"].overwrite(predictor)
        tiff.pages[0].tags["BitsPerSample"].overwrite([24 if is_float24 else 16] * 3)
    assert_close(get_pixels(isp.read_raw(path)), (counts[:20, :27] - 64) / 959)


def test_interleaved_rows_and_columns_are_restored(write_dng, rng):
    counts = rng.integers(1024, size=(7, 10))
    stored = np.block([[counts[y::3, x::2] for x in range(2)] for y in range(3)])
    path = write_dng(stored, RowInterleaveFactor=("H", 3), ColumnInterleaveFactor=("H", 2))
    assert np.array_equal(isp.read_raw(path).counts[0], counts)


@pytest.mark.parametrize(("table_length", "expected"), [(1024, 341), (65536, 21845)])
def test_10_bit_jpeg_xl_spans_linearisation_table(table_length, expected, write_dng):
    options = JPEG_XL | {"bitspersample": 10}
    tags = {"LinearizationTable": ("H", np.arange(table_length)), "WhiteLevel": None}
    raw = isp.read_raw(write_dng(np.full((4, 4, 3), 341), "", options, **tags))
    assert raw.counts.unique().tolist() == [expected]


def test_preview_of_jpeg_xl_dng_is_read(photo, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "shot.dng") as tiff:
        version = (50706, "B", 4, (1, 7, 0, 0), True)
        tiff.write(photo[:8, :8], subifds=1, subfiletype=1, extratags=[version], **JPEG_XL)
        tiff.write(np.ones((8, 8, 3), "u2"), photometric=34892, planarconfig="contig", **JPEG_XL)
    assert np.array_equal(read_preview(path), photo[:8, :8])
    assert isp.read_raw(path).size == (8, 8)


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        ("Compression", 9, r"VC-5 \(GoPro\) is not supported"),
        ("DNGBackwardVersion", (1, 8, 0, 0), "DNG 1.8.0.0 is not supported"),
        ("SubTileBlockSize", (2, 2), "SubTileBlockSize .* not supported"),
        ("ImageLength", 9, "truncated"),
    ],
)
def test_unreadable_samples_are_refused_by_cause(tag, value, message, write_dng):
    tags = {"DNGBackwardVersion": ("B", (1, 4, 0, 0)), "SubTileBlockSize": ("H", (1, 1))}
    with tifffile.TiffFile(path := write_dng(np.ones((8, 8)), **tags), mode="r+") as tiff:
        tiff.pages[0].tags[tag].overwrite(value)
    with pytest.raises(ValueError, match=message) as error:
        isp.read_raw(path)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize("predictor", [1, 2, 34892])
def test_deflate_with_fewer_rows_than_declared_is_refused(predictor, write_dng):
    path = write_dng(np.ones((8, 8)), options={"compression": "zlib", "predictor": True})
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag, value in {"ImageLength": 10, "RowsPerStrip": 10, "Predictor": predictor}.items():
            tiff.pages[0].tags[tag].overwrite(value)
    with pytest.raises(ValueError, match="truncated: strip or tile 0"):
        isp.read_raw(path)
