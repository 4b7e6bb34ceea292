"""The containers of camera RAW files, as far as they declare the file's length.

LibRaw decodes several truncated formats without an error, and tifffile rejects or logs errors for
the vendors' variants of TIFF.
"""

import os
import struct
from typing import BinaryIO

import numpy as np
from tifffile import TIFF

type Ifd = dict[str, list[int]]  # The integer tags of an image file directory, by name.

_RW2_SIGNATURE = b"IIU\0"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", _RW2_SIGNATURE, b"IIRO", b"IIRS", b"MMOR")  # Last: Olympus.
_RAF_SIGNATURE = b"FUJIFILMCCD-RAW"
_RAF_DIRECTORY_OFFSET = 84
_JPEG_XS_SIGNATURE = b"\xff\x10\xff\x50"
_INTEGER_DTYPES = {3: "u2", 4: "u4", 13: "u4"}  # By TIFF's type code.
_MAX_IFD_COUNT = 64
_TAG_NAMES = {
    2: "SensorWidth",  # This and the next three are Panasonic's.
    3: "SensorHeight",
    45: "RawFormat",
    280: "RawDataOffset",
    273: "StripOffsets",
    274: "Orientation",
    279: "StripByteCounts",
    324: "TileOffsets",
    325: "TileByteCounts",
    330: "SubIFDs",
    34855: "ISOSpeedRatings",
}
# The pixels cannot be located or interpreted if the value of one of these tags is cut off.
_ESSENTIAL_TAG_CODES = {
    *(273, 279, 324, 325, 330),
    *range(50712, 50718),  # LinearizationTable, and the black and white levels.
    *(50721, 50728, 50829),  # ColorMatrix1, AsShotNeutral, ActiveArea.
    *(51008, 51009, 51022),  # The opcode lists.
}
# By RawFormat, the most pixels that a 16-byte block holds. Later formats have a variable rate.
_RW2_PIXELS_PER_BLOCK = {2: 14, 3: 14, 4: 14, 5: 10, 6: 14, 7: 10}


def is_canon(file: BinaryIO) -> bool:
    """Return whether `file` is a CR2 or a CR3."""
    header = _read_at(file, 0, 12)
    return (header[:4] in _TIFF_SIGNATURES and header[8:10] == b"CR") or _is_cr3(header)


def has_jpeg_xs_data(file: BinaryIO) -> bool:
    """Return whether a strip is JPEG XS, as in Nikon's High Efficiency NEF."""
    if _read_at(file, 0, 4) not in _TIFF_SIGNATURES:
        return False
    offsets = [ifd["StripOffsets"][0] for ifd in _read_ifds(file) if "StripOffsets" in ifd]
    return any(_read_at(file, offset, 4) == _JPEG_XS_SIGNATURE for offset in offsets)


def read_checked_structure(file: BinaryIO) -> Ifd:
    """Return some tags of the first IFD, or nothing if the container is not like TIFF.

    Raises:
        ValueError: If the file is shorter than its container declares.
    """
    header = _read_at(file, 0, 16)
    if header.startswith(_RAF_SIGNATURE):
        # An offset and a byte count for each of the preview, the metadata and the sensor data.
        directory = struct.unpack(">6I", _read_exactly(file, _RAF_DIRECTORY_OFFSET, 24))
        _check_length(file, directory[4] + directory[5])
    elif _is_cr3(header):
        _check_boxes(file)
    elif header[:4] in _TIFF_SIGNATURES:
        ifds = _read_ifds(file)
        if header.startswith(_RW2_SIGNATURE):
            _check_length(file, _compute_min_rw2_length(ifds[0]))
        else:
            _check_length(file, max(map(_compute_data_end, ifds)))
        return ifds[0]
    return {}


def _is_cr3(header: bytes) -> bool:
    return header[4:12] == b"ftypcrx "


def _read_at(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _read_exactly(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    _check_length(file, offset + byte_count)
    return _read_at(file, offset, byte_count)


def _check_length(file: BinaryIO, min_length: int) -> None:
    length = file.seek(0, os.SEEK_END)
    if length < min_length:
        raise ValueError(f"the file is truncated: it has {length} of at least {min_length} bytes")


def _check_boxes(file: BinaryIO) -> None:
    """Check the top-level boxes of an ISO base media file, up to the one that holds the images."""
    offset = 0
    while True:
        byte_count, box_type = struct.unpack(">I4s", _read_exactly(file, offset, 8))
        if byte_count == 1:
            byte_count = int.from_bytes(_read_exactly(file, offset + 8, 8))
        offset += byte_count
        _check_length(file, offset)
        if box_type == b"mdat" or byte_count < 8:  # 0 stands for the rest of the file.
            return


def _read_ifds(file: BinaryIO) -> list[Ifd]:
    """Return the first IFD, then those that are chained to it or nested in it."""
    header = _read_exactly(file, 0, 16)
    byte_order = "<" if header.startswith(b"II") else ">"
    first_offset, _, cr2_sensor_offset = struct.unpack_from(f"{byte_order}3I", header, 4)
    # Each offset, and whether the IFD must exist: some cameras end the chain with arbitrary bytes.
    queue = [(first_offset, True)]
    if is_canon(file):
        queue.append((cr2_sensor_offset, True))
    ifds: dict[int, Ifd] = {}
    while queue and len(ifds) < _MAX_IFD_COUNT:
        offset, is_required = queue.pop(0)
        if offset in ifds or (ifds and not offset):
            continue
        try:
            ifds[offset], next_offset = _read_ifd(file, offset, byte_order)
        except ValueError:
            if is_required:
                raise
            continue
        queue += [(child, is_required) for child in ifds[offset].get("SubIFDs", [])]
        queue.append((next_offset, False))
    return list(ifds.values())


def _read_ifd(file: BinaryIO, offset: int, byte_order: str) -> tuple[Ifd, int]:
    """Return the IFD at `offset`, and the offset of the next one."""
    (entry_count,) = struct.unpack(f"{byte_order}H", _read_exactly(file, offset, 2))
    entries = _read_exactly(file, offset + 2, 12 * entry_count)
    (next_offset,) = struct.unpack(f"{byte_order}I", file.read(4).ljust(4, b"\0"))
    ifd = {}
    for code, type_code, count, field in struct.iter_unpack(f"{byte_order}2HI4s", entries):
        byte_count = count * struct.calcsize("<" + TIFF.DATA_FORMATS.get(type_code, ""))
        data = field[:byte_count]
        if byte_count > len(field) and code in _ESSENTIAL_TAG_CODES:
            data = _read_exactly(file, struct.unpack(f"{byte_order}I", field)[0], byte_count)
        if code in _TAG_NAMES and type_code in _INTEGER_DTYPES and 0 < byte_count == len(data):
            dtype = byte_order + _INTEGER_DTYPES[type_code]
            ifd[_TAG_NAMES[code]] = np.frombuffer(data, dtype).tolist()
    return ifd, next_offset


def _compute_data_end(ifd: Ifd) -> int:
    """Return the offset at which the last strip or tile ends."""
    offsets = ifd.get("TileOffsets", ifd.get("StripOffsets", []))
    byte_counts = ifd.get("TileByteCounts", ifd.get("StripByteCounts", []))
    return max(map(sum, zip(offsets, byte_counts, strict=False)), default=0)


def _compute_min_rw2_length(ifd: Ifd) -> int:
    """Derive the length from the size: Panasonic's StripByteCounts may be 0 or uncompressed."""
    offset = ifd.get("RawDataOffset", ifd.get("StripOffsets", [0]))[0]
    pixels_per_block = _RW2_PIXELS_PER_BLOCK.get(ifd.get("RawFormat", [4])[0])
    pixel_count = ifd.get("SensorWidth", [0])[0] * ifd.get("SensorHeight", [0])[0]
    return offset + (pixel_count // pixels_per_block * 16 if pixels_per_block else 0)
