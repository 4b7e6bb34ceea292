"""Properties of the opcode parser, on generated and on corrupted lists."""

import io
import struct

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from isp.io.raw.camera_file import read_camera_file
from isp.io.raw.dng.opcodes import parse_opcodes
from tests.helpers import write_foreign_dng
from tests.isp.io.raw.dng.helpers import (
    SIZE,
    UNDEFINED,
    encode_area_opcode,
    encode_bad_pixel_list,
    encode_gain_map,
    encode_list,
    encode_vignette,
)

VALID_OPCODES = [
    encode_vignette((1, 0, 0, 0, 0), 0.5, 0.5),
    (4, bytes(8)),
    encode_bad_pixel_list([(3, 4)], [(5, 6, 7, 8)]),
    (6, struct.pack(">4i", 0, 0, *SIZE)),
    encode_area_opcode(7, (0, 9, 99)),
    encode_area_opcode(8, (0, 1, 1)),
    encode_gain_map(np.ones((2, 2, 1))),
    *(encode_area_opcode(number, (1, 1), (0, 0, 2, 2, 0, 1, 1, 1)) for number in range(10, 14)),
]
# As 32-bit fields: small and extreme integers, the high words of doubles, infinity and NaN.
EXTREME_WORDS = [0, 1, 2, 3, 2**31 - 1, 2**31, 2**32 - 1, 0x7FE00000, 0x7F800000, 0xBFF00000]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(VALID_OPCODES), max_size=5), st.integers(0, 3), st.integers(1, 200))
def test_truncated_list_never_loses_an_opcode_silently(opcodes, flags, cut_length):
    _, data = encode_list(*opcodes, flags=flags)
    parsed = list(parse_opcodes(data))
    assert [(item.is_optional, item.operation is not None) for item in parsed] == [
        (flags % 2 == 1, True)
    ] * len(opcodes)
    if len(data) - cut_length >= 4:
        try:
            *_, last = parse_opcodes(data[:-cut_length])
        except ValueError:
            assert flags % 2 == 0
        else:
            assert last.operation is None


@settings(max_examples=50)
@given(
    opcode=st.sampled_from(VALID_OPCODES),
    edits=st.lists(st.tuples(st.integers(0, 22), st.sampled_from(EXTREME_WORDS)), max_size=2),
    tag=st.sampled_from(["OpcodeList1", "OpcodeList2", "OpcodeList3"]),
    pattern=st.sampled_from(["GBRG", ""]),
    is_optional=st.booleans(),
)
def test_corrupt_parameters_give_finite_pixels_or_named_error(
    opcode, edits, tag, pattern, is_optional
):
    opcode_id, body = opcode[0], bytearray(opcode[1])
    for index, word in edits:
        struct.pack_into(">I", body, index % (len(body) // 4) * 4, word)
    _, data = encode_list((opcode_id, bytes(body)), flags=int(is_optional))
    counts = np.full(SIZE if pattern else (*SIZE, 3), 300)
    file = write_foreign_dng(io.BytesIO(), counts, pattern, **{tag: (UNDEFINED, data)})
    message = ""
    try:
        raw = read_camera_file(file)
    except ValueError as error:
        message = str(error)
    else:
        assert raw.camera["shading"](raw.pixels, raw.shot).isfinite().all()
    assert not message or (not is_optional and message.startswith("cannot apply"))
