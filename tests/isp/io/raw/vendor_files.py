"""Minimal files in the formats of camera makers."""

import struct

import imagecodecs
import numpy as np

SHORT, LONG, UNDEFINED = 3, 4, 7


def encode_ifd(offset, tags):
    """Return a little-endian IFD for `offset`, with its long values after it.

    `tags` maps each code to a string, bytes, or (type, integers).
    """
    entries = b""
    long_values = b""
    for code, value in sorted(tags.items()):
        if isinstance(value, str):
            tag_type, data = 2, value.encode() + b"\0"
        elif isinstance(value, bytes):
            tag_type, data = UNDEFINED, value
        else:
            tag_type = value[0]
            data = np.array(value[1], "<u2" if tag_type == SHORT else "<u4").tobytes()
        count = len(data) // {SHORT: 2, LONG: 4}.get(tag_type, 1)
        if len(data) > 4:
            value_offset = offset + 6 + 12 * len(tags) + len(long_values)
            long_values += data
            data = struct.pack("<I", value_offset)
        entries += struct.pack("<2HI4s", code, tag_type, count, data)
    return struct.pack("<H", len(tags)) + entries + bytes(4) + long_values


def encode_cr2(counts, specular_white, first_ifd_tags=None):
    """Return a CR2 of the EOS 80D with the RGGB `counts`, black at 2048 and gains (2, 1, 1.6)."""
    exif_offset, sensor_offset, data_offset = 256, 4096, 4352
    colour_data = np.zeros(1592, int)
    colour_data[0] = 13  # The version.
    colour_data[0x3F:0x43] = 2048, 1024, 1024, 1638
    colour_data[0x30A:0x310] = *[2048] * 4, 11000, specular_white
    maker_note = encode_ifd(
        exif_offset + 18, {16: (LONG, 0x80000350), 0x4001: (SHORT, colour_data)}
    )
    first_tags = {271: "Canon", 272: "Canon EOS 80D", 34665: (LONG, exif_offset)}
    first_ifd = bytearray(encode_ifd(16, first_tags := first_tags | (first_ifd_tags or {})))
    struct.pack_into("<I", first_ifd, 2 + 12 * len(first_tags), sensor_offset)
    pixel_pairs = counts.astype(np.uint16).reshape(len(counts), -1, 2)
    data = imagecodecs.jpeg8_encode(pixel_pairs, lossless=True, predictor=1, bitspersample=14)
    sensor_tags = {259: (SHORT, 6), 273: (LONG, data_offset), 279: (LONG, len(data))}
    content = b"II*\0\x10\0\0\0CR\2\0" + struct.pack("<I", sensor_offset) + first_ifd
    content = content.ljust(exif_offset, b"\0") + encode_ifd(exif_offset, {37500: maker_note})
    content = content.ljust(sensor_offset, b"\0") + encode_ifd(sensor_offset, sensor_tags)
    return content.ljust(data_offset, b"\0") + data


def encode_rw2():
    """Return a Panasonic RW2 of 448x192 black pixels, at 14 pixels in 16 bytes."""
    width, height, data_offset = 448, 192, 512
    tags = {1: b"0310", 2: (SHORT, width), 3: (SHORT, height), 6: (SHORT, height)}
    tags |= {7: (SHORT, width), 9: (SHORT, 1), 10: (SHORT, 12), 45: (SHORT, 4)}
    tags |= {271: "Panasonic", 272: "DMC-GX7", 280: (LONG, data_offset)}
    # Cameras write this offset, and some the uncompressed byte count.
    tags |= {273: (LONG, 2**32 - 1), 279: (LONG, 2 * width * height)}
    header = b"IIU\0\x18\0\0\0".ljust(24, b"\0") + encode_ifd(24, tags)
    return header.ljust(data_offset, b"\0") + bytes(width * height // 14 * 16)
