"""A renderer of linear DNGs from their standard tags, after chapter 6 of the DNG specification.

It shares no code with `isp`. Its tone curve keeps the hue, and its default black subtraction is
0.005, as in Adobe's DNG SDK. It supports one D65 matrix and no opcodes.
"""

import struct

import colour
import numpy as np
import tifffile
from scipy.interpolate import CubicSpline
from scipy.ndimage import map_coordinates

DEFAULT_BLACK = 0.005


def render_dng(path):
    """Return the sRGB (H, W, 3) of an uncompressed linear DNG."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        tags = {tag.name: tag.value for tag in page.tags}
        counts = page.asarray()
        byte_order = tiff.byteorder

    def read_rationals(name):
        return np.divide(tags[name][::2], tags[name][1::2])

    if "LinearizationTable" in tags:
        counts = np.take(tags["LinearizationTable"], counts, mode="clip")
    black = read_rationals("BlackLevel")
    camera_rgb = (counts - black) / (tags["WhiteLevel"] - black)
    camera_rgb = np.minimum(camera_rgb, read_rationals("AsShotNeutral"))
    xyz = camera_rgb @ np.linalg.inv(read_rationals("ColorMatrix1").reshape(3, 3)).T
    d65 = colour.RGB_COLOURSPACES["sRGB"].whitepoint
    rgb = colour.XYZ_to_RGB(xyz, "ProPhoto RGB", d65, "Bradford").clip(0, 1)
    rgb = rgb * 2 ** read_rationals("BaselineExposure")
    if "ProfileGainTableMap" in tags:
        rgb = apply_gain_table_map(rgb, tags["ProfileGainTableMap"], byte_order)
    if tags.get("DefaultBlackRender") != 1:
        rgb = (rgb - DEFAULT_BLACK) / (1 - DEFAULT_BLACK)
    rgb = rgb.clip(0, 1)
    if "ProfileLookTableData" in tags:
        rgb = apply_look_table(rgb, tags)
    rgb = apply_tone_curve(rgb, np.reshape(tags["ProfileToneCurve"], (-1, 2)))
    linear_srgb = colour.RGB_to_RGB(rgb, "ProPhoto RGB", "sRGB", "Bradford")
    return colour.cctf_encoding(linear_srgb.clip(0, 1))


def apply_gain_table_map(rgb, data, byte_order):
    row_count, column_count = struct.unpack_from(f"{byte_order}2I", data)
    spacing_y, spacing_x, origin_y, origin_x = struct.unpack_from(f"{byte_order}4d", data, 8)
    point_count, *weights = struct.unpack_from(f"{byte_order}I5f", data, 40)
    tables = np.frombuffer(data, f"{byte_order}f4", offset=64)
    tables = tables.reshape(row_count, column_count, point_count)
    height, width, _ = rgb.shape
    y, x = np.mgrid[:height, :width] + 0.5
    table_input = (np.dstack([rgb, rgb.min(-1), rgb.max(-1)]) @ weights).clip(0, 1)
    coordinates = [
        (y / height - origin_y) / spacing_y,
        (x / width - origin_x) / spacing_x,
        table_input * point_count,
    ]
    return rgb * map_coordinates(tables, coordinates, order=1, mode="nearest")[..., None]


def apply_look_table(rgb, tags):
    hue_count, saturation_count, value_count = tags["ProfileLookTableDims"]
    table = np.reshape(tags["ProfileLookTableData"], (value_count, hue_count, saturation_count, 3))
    assert (table[:, :, 0, 2] == 1).all()
    table = np.concatenate([table, table[:, :1]], 1)  # The hue wraps around.
    is_encoded = tags.get("ProfileLookTableEncoding") == 1
    hue, saturation, value = np.moveaxis(colour.RGB_to_HSV(rgb), -1, 0)
    if is_encoded:
        value = colour.cctf_encoding(value)
    coordinates = [value * (value_count - 1), hue * hue_count, saturation * (saturation_count - 1)]
    hue_shift, saturation_factor, value_factor = (
        map_coordinates(table[..., index], coordinates, order=1, mode="nearest")
        for index in range(3)
    )
    value = (value * value_factor).clip(0, 1)
    if is_encoded:
        value = colour.cctf_decoding(value)
    hsv = [(hue + hue_shift / 360) % 1, (saturation * saturation_factor).clip(0, 1), value]
    return colour.HSV_to_RGB(np.stack(hsv, -1))


def apply_tone_curve(rgb, points):
    assert points[[0, -1]].tolist() == [[0, 0], [1, 1]]
    curve = CubicSpline(*points.T, bc_type="natural")
    minimum = rgb.min(-1, keepdims=True)
    maximum = rgb.max(-1, keepdims=True)
    fraction = (rgb - minimum) / (maximum - minimum).clip(1e-12)
    return curve(minimum) + fraction * (curve(maximum) - curve(minimum))
