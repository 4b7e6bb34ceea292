"""Headerless dumps and byte buffers: MIPI packing, row stride and invalid layouts."""

from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import isp
from isp.io.raw.dump import DumpLayout
from tests.isp.io.helpers import pack_mipi

METADATA = {"pattern": "RGGB", "black": 64, "white": 1023}
ENCODINGS = st.sampled_from(["raw10", "raw12", "raw14", "u1", "<u2", ">u2", "<f4"])
SIZES = st.tuples(st.integers(2, 6), st.integers(2, 13))
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def build_layout(encoding, size, offset, stride):
    if encoding.startswith("raw"):
        return DumpLayout.from_arguments(size, "<u2", offset, encoding, stride)
    return DumpLayout.from_arguments(size, encoding, offset, None, stride)


# The bytes follow the tables of the V4L2 formats SRGGB10P, SRGGB12P and SRGGB14P.
@pytest.mark.parametrize(
    ("packing", "row", "expected"),
    [
        ("raw10", [0xFF, 0x00, 0x80, 0x01, 0b00_01_10_11], [1023, 2, 513, 4]),
        ("raw12", [0xAB, 0x12, 0x3C, 0xFF, 0x00, 0x1E], [0xABC, 0x123, 0xFFE, 0x001]),
        ("raw14", [1, 2, 3, 4, 0b10_000001, 0b0011_1000, 0b111100_01], [65, 162, 211, 316]),
    ],
)
def test_read_raw_unpacks_mipi_bytes(packing, row, expected):
    options = METADATA | {"white": 16383, "size": (2, 4), "packing": packing}
    assert isp.read_raw(BytesIO(bytes(row * 2)), **options).counts.tolist() == [[expected] * 2]


@seeded
@given(ENCODINGS, SIZES, st.integers(0, 3), st.integers(0, 5), st.booleans(), st.integers(0, 99))
def test_dump_round_trips(encoding, size, offset, padding, is_last_row_padded, seed):
    rng = np.random.default_rng(seed)
    if encoding.startswith("raw"):
        counts = rng.integers(2 ** int(encoding[3:]), size=size)
        rows = pack_mipi(counts, int(encoding[3:]))
    else:
        counts = rng.integers(65536, size=size).astype(encoding)
        rows = counts.view(np.uint8)
    padded = np.hstack([rows, rng.integers(256, size=(size[0], padding), dtype=np.uint8)])
    contents = bytes(offset) + padded.tobytes()
    if not is_last_row_padded:
        contents = contents[: len(contents) - padding]
    layout = build_layout(encoding, size, offset, padded.shape[1])
    assert np.array_equal(layout.read_file(BytesIO(contents)), counts)
    assert np.array_equal(layout.decode_buffer(np.frombuffer(contents, np.uint8)), counts)
    assert np.array_equal(build_layout(encoding, size, 0, None).decode_buffer(padded), counts)


@seeded
@given(ENCODINGS, SIZES, st.integers(-2, 9), st.none() | st.integers(-2, 40), st.integers(0, 200))
def test_dump_of_any_length_decodes_or_raises_value_error(encoding, size, offset, stride, length):
    try:
        counts = build_layout(encoding, size, offset, stride).read_file(BytesIO(bytes(length)))
    except ValueError as error:
        message = str(error)
    else:
        assert counts.shape == size
        return
    assert "stride" in message or "offset" in message


def test_read_raw_decodes_picamera2_buffers(rng, tmp_path):
    counts = rng.integers(1024, size=(4, 8), dtype=np.uint16)
    padded = np.pad(counts, ((0, 0), (0, 8)))
    np.save(tmp_path / "buffer.npy", padded.view(np.uint8))
    packed = np.pad(pack_mipi(counts, 10), ((0, 0), (0, 22)))
    for source, options in [
        (tmp_path / "buffer.npy", {}),
        (padded, {}),
        (counts, {}),
        (torch.from_numpy(packed), {"packing": "raw10"}),
        (packed.ravel(), {"packing": "raw10", "stride": 32}),
    ]:
        raw = isp.read_raw(source, size=(4, 8), **options, **METADATA)
        assert np.array_equal(raw.counts[0], counts)
    with pytest.raises(ValueError, match="uint8 counts cannot reach the white level 1023"):
        isp.read_raw(tmp_path / "buffer.npy", **METADATA)


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (40, {}, "require 64 bytes, but the file has 40; packing='raw10' has that length"),
        (80, {}, "specify stride=20"),
        (32, {}, "dtype='uint8' has that length"),
        (64, {"stride": 8}, "the stride is in bytes"),
        (64, {"packing": "pisp_comp1"}, "unknown packing 'pisp_comp1'"),
        (64, {"dtype": "raw10"}, "dtype must be a NumPy type"),
        (64, {"size": None, "stride": 16}, "require size"),
    ],
)
def test_read_raw_explains_wrong_layout(length, options, message):
    with pytest.raises(ValueError, match=message):
        isp.read_raw(BytesIO(bytes(length)), **METADATA | {"size": (4, 8)} | options)
