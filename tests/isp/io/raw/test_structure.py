"""Refusing a camera's file that is shorter than its container declares."""

import io
import struct

import numpy as np
import pytest

import isp
from isp.io.raw.camera_file import read_camera_file
from isp.io.raw.structure import read_checked_structure
from tests.isp.io.raw.vendor_files import LONG, SHORT, encode_cr2, encode_ifd, encode_rw2

FLAT_COUNTS = np.full((32, 48), 3000)


@pytest.mark.parametrize("suffix", [".rw2", ".cr2"])
def test_truncated_file_is_refused(suffix, tmp_path):
    content = encode_rw2() if suffix == ".rw2" else encode_cr2(FLAT_COUNTS, 14888)
    assert read_camera_file(io.BytesIO(content)).pattern
    for length in (40, len(content) // 3, len(content) - 20):
        (path := tmp_path / f"cut{suffix}").write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"truncated: it has {length} of at least"):
            isp.read_raw(path)


CONTAINERS = {
    "orf": b"IIRO\x08\0\0\0" + encode_ifd(8, {273: (LONG, (60, 130)), 279: (LONG, (70, 70))}),
    "raf": b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">6I", 110, 10, 120, 10, 130, 70),
    "cr3": b"\0\0\0\x0cftypcrx " + struct.pack(">I4sQ", 1, b"mdat", 188),
    "dng-opcodes": b"II*\0\x08\0\0\0" + encode_ifd(8, {51009: bytes(174)}),
}


@pytest.mark.parametrize("header", CONTAINERS.values(), ids=CONTAINERS)
def test_declared_length_is_checked_exactly(header):
    content = header.ljust(200, b"\0")
    read_checked_structure(io.BytesIO(content))
    with pytest.raises(ValueError, match="199 of at least 200 bytes"):
        read_camera_file(io.BytesIO(content[:-1]))


@pytest.mark.parametrize(("tag", "orientation"), [(6, 6), (0, 1)])
def test_first_ifd_sets_orientation_and_iso(tag, orientation):
    content = encode_cr2(FLAT_COUNTS, 14888, {274: (SHORT, tag), 34855: (SHORT, 400)})
    shot = read_camera_file(io.BytesIO(content)).shot
    assert (shot.orientation, shot.iso, shot.shutter) == (orientation, 400, None)


def test_high_efficiency_nef_is_refused_by_name(tmp_path):
    ifd = encode_ifd(8, {259: (SHORT, 34713), 273: (LONG, 100), 279: (LONG, 100)})
    strip = b"\xff\x10\xff\x50\0\x22CONTACT_INTOPIX".ljust(100, b"\0")
    (tmp_path / "shot.nef").write_bytes((b"II*\0\x08\0\0\0" + ifd).ljust(100, b"\0") + strip)
    with pytest.raises(ValueError, match="High Efficiency compression is not supported"):
        isp.read_raw(tmp_path / "shot.nef")
