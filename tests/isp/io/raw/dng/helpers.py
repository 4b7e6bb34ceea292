"""Encoding opcode lists, independently of the library's parser."""

import struct

import numpy as np
import tifffile

SIZE = (24, 32)
FULL_AREA = (0, 0, *SIZE, 0, 3, 1, 1)  # Top, left, bottom, right, plane, planes, pitches.
UNDEFINED = tifffile.DATATYPE.UNDEFINED.value


def encode_list(*opcodes, flags=0):
    """Return the tag for (opcode ID, parameter bytes) pairs."""
    entries = [
        struct.pack(">4I", opcode_id, 0x01030000, flags, len(body)) + body
        for opcode_id, body in opcodes
    ]
    return UNDEFINED, struct.pack(">I", len(entries)) + b"".join(entries)


def encode_area_opcode(opcode_id, values, area=FULL_AREA):
    """Encode MapTable (7), MapPolynomial (8), or an opcode for each row or column (10 to 13)."""
    dtype = {7: ">u2", 8: ">f8"}.get(opcode_id, ">f4")
    count = len(values) - 1 if opcode_id == 8 else len(values)
    return opcode_id, struct.pack(">4i5I", *area, count) + np.asarray(values, dtype).tobytes()


def encode_gain_map(gains, area=FULL_AREA):
    """Encode `gains` (rows, columns, planes), whose corner nodes are the image's corners."""
    rows, columns, planes = np.shape(gains)
    spacing = [1 / max(count - 1, 1) for count in (rows, columns)]
    header = struct.pack(">4i6I4dI", *area, rows, columns, *spacing, 0, 0, planes)
    return 9, header + np.asarray(gains, ">f4").tobytes()


def encode_vignette(coefficients, x, y):
    return 3, struct.pack(">7d", *coefficients, x, y)


def encode_bad_pixel_list(points, rectangles):
    bayer_phase = 0
    values = [bayer_phase, len(points), len(rectangles), *np.ravel(points), *np.ravel(rectangles)]
    return 5, np.array(values, ">i4").tobytes()


def get_shaded_pixels(raw):
    """Return the linear values after lens shading, as (H, W) or (H, W, 3)."""
    pixels = raw.camera["shading"](raw.pixels, raw.shot)
    return pixels.permute(1, 2, 0).squeeze(-1).numpy()
