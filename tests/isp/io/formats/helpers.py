"""Editing encoded files, to add what the encoders do not write."""

import struct
import zlib

import imagecodecs


def encode_png(pixels, **payloads):
    """Return a PNG file with the chunks `payloads`, by name, after its header."""
    data = imagecodecs.png_encode(pixels)
    chunks = [build_png_chunk(name.encode(), payload) for name, payload in payloads.items()]
    return b"".join([data[:33], *chunks, data[33:]])


def build_png_chunk(name, payload):
    return (
        struct.pack(">I", len(payload))
        + name
        + payload
        + struct.pack(">I", zlib.crc32(name + payload))
    )
