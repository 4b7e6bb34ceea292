"""Applying opcodes, against the formulas of the DNG specification."""

import struct

import numpy as np
import pytest

import isp
from tests.helpers import PATTERNS, assert_close
from tests.isp.io.helpers import create_flat_counts
from tests.isp.io.raw.dng.helpers import (
    SIZE,
    encode_area_opcode,
    encode_bad_pixel_list,
    encode_gain_map,
    encode_list,
    encode_vignette,
    get_shaded_pixels,
)

Y, X = (np.mgrid[: SIZE[0], : SIZE[1]] + 0.5) / np.reshape(SIZE, (2, 1, 1))
ROWS, COLUMNS = slice(3, 19, 2), slice(2, 30, 3)
ROW_VALUES = np.linspace(0.5, 1.5, 8)
COLUMN_VALUES = np.linspace(0.5, 1.5, 10)
SQUARE = encode_area_opcode(8, (0, 0, 1))
DOUBLE = encode_gain_map([[[2]]])


def normalise_counts(counts):
    return (counts - 64) / 959


def create_area_cases(area, is_stored):
    """Return opcodes, each with the function that it applies to the samples (h, w, C) of `area`."""
    unit = 1000 if is_stored else 1
    table_scale = 1 if is_stored else 65535
    rows, columns = ROW_VALUES[:, None, None], COLUMN_VALUES[:, None]
    gains = (1 + X[ROWS, COLUMNS] + Y[ROWS, COLUMNS] / 2)[..., None]
    table = np.arange(30000) // 2 + 7
    return [
        (encode_gain_map([[[1], [2]], [[1.5], [2.5]]], area), lambda x: x * gains),
        (
            encode_area_opcode(7, table, area),
            lambda x: table[np.rint(x * table_scale).astype(int).clip(max=29999)] / table_scale,
        ),
        (
            encode_area_opcode(8, (0.1 * unit, 0.5, 1 / unit), area),
            lambda x: 0.1 * unit + 0.5 * x + x**2 / unit,
        ),
        (encode_area_opcode(10, ROW_VALUES * unit / 10, area), lambda x: x + rows * unit / 10),
        (encode_area_opcode(11, COLUMN_VALUES * unit / 9, area), lambda x: x + columns * unit / 9),
        (encode_area_opcode(12, ROW_VALUES, area), lambda x: x * rows),
        (encode_area_opcode(13, COLUMN_VALUES, area), lambda x: x * columns),
    ]


@pytest.mark.parametrize("list_number", [1, 2, 3])
@pytest.mark.parametrize("pattern", ["GRBG", ""])
def test_opcodes_change_only_their_area(list_number, pattern, write_dng, rng):
    counts = rng.integers(200, 400, (*SIZE, 1 if pattern else 3))
    is_stored = list_number == 1
    first_plane = 0 if pattern and list_number < 3 else 1
    if not pattern:
        planes = np.broadcast_to(np.arange(3), counts.shape)
    else:  # After demosaicing, each pixel's plane is its colour.
        planes = np.tile([[1, 0], [2, 1]], (12, 16))[..., None] * (list_number == 3)
    area = (ROWS.start, COLUMNS.start, ROWS.stop, COLUMNS.stop, first_plane, 1, 2, 3)
    for opcode, function in create_area_cases(area, is_stored):
        tags = {f"OpcodeList{list_number}": encode_list(opcode)}
        raw = isp.read_raw(write_dng(counts.squeeze(), pattern, **tags))
        expected = counts.astype(float) if is_stored else normalise_counts(counts)
        block = expected[ROWS, COLUMNS]
        np.copyto(block, function(block), where=planes[ROWS, COLUMNS] == first_plane)
        expected = normalise_counts(expected) if is_stored else expected
        assert_close(get_shaded_pixels(raw), expected.squeeze(), 0.51 / 959 if is_stored else 2e-5)


def test_offsets_above_1_are_16_bit_counts(write_dng):
    tag = encode_list(encode_area_opcode(10, [6553.5] * 24))
    assert_close(isp.read_raw(write_dng(np.full(SIZE, 64), OpcodeList2=tag)).mosaic, 0.1)


@pytest.mark.parametrize("list_number", [1, 2, 3])
def test_vignette_gain_is_polynomial_of_radius(list_number, write_dng):
    tags = {
        f"OpcodeList{list_number}": encode_list(encode_vignette((1, -0.5, 0, 0, 0.3), 0.25, 0.6))
    }
    tags |= {"BlackLevel": None, "WhiteLevel": ("I", 40000), "DefaultScale": ("2I", (1.5, 1))}
    raw = isp.read_raw(write_dng(np.full(SIZE, 10000), **tags))
    radius = np.hypot((Y - 0.6) * 24, (X - 0.25) * 48) / np.hypot(0.6 * 24, 0.75 * 48)
    assert_close(
        get_shaded_pixels(raw), (1 + radius**2 - radius**4 / 2 + 0.3 * radius**10) / 4, 2e-4
    )
    assert (raw.counts == 10000).all() == (list_number > 1)  # It is invertible, as lens shading.


def test_gain_map_plane_is_image_plane(write_dng):
    tag = encode_list(encode_gain_map([[[5, 2, 3]]], (0, 0, *SIZE, 1, 2, 1, 1)))
    raw = isp.read_raw(write_dng(np.full((*SIZE, 3), 1023), "", OpcodeList2=tag))
    assert_close(get_shaded_pixels(raw), [1, 2, 3])


def test_opcodes_apply_in_order(write_dng):
    counts = np.pad(np.full(SIZE, 50), ((1, 0), (3, 2)))
    path = write_dng(
        counts,
        ActiveArea=("I", (1, 3, 25, 35)),
        OpcodeList1=encode_list(encode_area_opcode(8, (10, 1), (0, 0, 0, 0, 0, 1, 1, 1))),
        LinearizationTable=("H", np.arange(200) * 5),
        OpcodeList2=encode_list(DOUBLE, SQUARE),
        OpcodeList3=encode_list(DOUBLE),
    )
    raw = isp.read_raw(path)
    assert (raw.size, raw.pattern) == (SIZE, "RGGB")
    assert_close(get_shaded_pixels(raw), 2 * (2 * normalise_counts(300)) ** 2)


@pytest.mark.parametrize(("dtype", "expected"), [(np.uint16, 1), (np.float32, 4)])
def test_only_integer_results_are_clipped(dtype, expected, write_dng):
    path = write_dng(np.full(SIZE, 1023, dtype), OpcodeList2=encode_list(DOUBLE, SQUARE))
    assert_close(isp.read_raw(path).mosaic, expected)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_bad_pixels_are_interpolated_from_their_colour(pattern, write_dng):
    expected = create_flat_counts(pattern) + 2 * np.arange(32)
    counts = np.pad(expected, ((1, 0), (0, 0)), constant_values=500)
    counts[[5, 5, 10, 10], [4, 9, 14, 21]] = 0
    counts[14:20, 10] = counts[22, 25] = 999
    opcodes = (4, struct.pack(">2I", 0, 0)), encode_bad_pixel_list([(22, 25)], [(14, 10, 20, 11)])
    path = write_dng(
        counts, pattern, ActiveArea=("I", (1, 0, 25, 32)), OpcodeList1=encode_list(*opcodes)
    )
    assert np.array_equal(isp.read_raw(path).counts[0], expected)


def test_bad_rectangle_is_filled_from_its_edges(write_dng):
    counts = create_flat_counts("RGGB")
    counts[:9, :11] = 0
    tag = encode_list(encode_bad_pixel_list([], [(-2, -2, 9, 11)]))
    raw = isp.read_raw(write_dng(counts, OpcodeList1=tag))
    assert np.array_equal(raw.counts[0], create_flat_counts("RGGB"))


def test_trim_bounds_crops_image(write_dng, rng):
    counts = rng.integers(64, 400, SIZE)
    tag = encode_list((6, struct.pack(">4i", 1, 2, 17, 22)))
    raw = isp.read_raw(write_dng(counts, OpcodeList3=tag))
    assert raw.pattern == "GBRG"
    assert np.array_equal(raw.counts[0], counts[1:17, 2:22])


UNUSABLE_OPCODES = {
    "opcode 99": (99, bytes(4)),
    "GainMap": (9, DOUBLE[1][:-1]),
    "ScalePerRow": encode_area_opcode(12, [2] * 5),
    "MapPolynomial": encode_area_opcode(8, [np.nan]),
}


@pytest.mark.parametrize("name", UNUSABLE_OPCODES)
@pytest.mark.parametrize("tag", ["OpcodeList1", "OpcodeList2", "OpcodeList3"])
def test_unusable_opcode_is_refused_unless_optional(name, tag, write_dng):
    counts = create_flat_counts("RGGB")
    with pytest.raises(ValueError, match=f"shot.dng: cannot apply {name}, "):
        isp.read_raw(write_dng(counts, **{tag: encode_list(UNUSABLE_OPCODES[name])}))
    raw = isp.read_raw(write_dng(counts, **{tag: encode_list(UNUSABLE_OPCODES[name], flags=1)}))
    assert raw.camera.description.endswith(f"Not applied: {name}.")
    assert_close(get_shaded_pixels(raw), normalise_counts(counts))


def test_unapplied_lens_warp_is_recorded_through_saving(write_dng, tmp_path):
    tag = encode_list(DOUBLE, (1, bytes(68)), (2, bytes(52)))
    isp.read_raw(write_dng(np.full(SIZE, 1023), OpcodeList3=tag)).save(tmp_path / "saved.dng")
    raw = isp.read_raw(tmp_path / "saved.dng")
    assert raw.camera.description.endswith("Not applied: WarpRectilinear, WarpFisheye.")
    assert_close(raw.camera.shading.gains, 2)
