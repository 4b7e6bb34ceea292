"""Inputs and references that the tests of several file formats use."""

import colour
import numpy as np
import torch

import isp
from isp.stages import Gamma, LensShading, ToneCurve
from tests.helpers import create_flat_image

LINEAR_COLOUR = [0.4, 0.2, 0.1]


def read_array(path, dtype=torch.uint8):
    """Read an image file as a channels-last array."""
    return isp.read_image(path, dtype).permute(1, 2, 0).numpy()


def convert_to_srgb(rgb, colour_space):
    """Convert display values in `colour_space` to sRGB, with colour-science as the reference."""
    srgb = colour.RGB_to_RGB(
        rgb, colour_space, "sRGB", apply_cctf_decoding=True, apply_cctf_encoding=True
    )
    return srgb.clip(0, 1)


def create_flat_counts(pattern, size=(24, 32)):
    """Return the mosaic of a uniform colour, in counts."""
    cell = [{"R": 250, "G": 380, "B": 190}[letter] for letter in pattern]
    return np.tile(np.reshape(cell, (2, 2)), (size[0] // 2, size[1] // 2))


def create_flat_raw(size=(300, 400), mosaic=True, pattern=None, **changes):
    """Return RAW that a neutral converter should develop to `LINEAR_COLOUR`."""
    camera = isp.load_camera("random", seed=1).replace(tone=ToneCurve(), shading=LensShading())
    camera = camera.replace(**changes)
    rgb = Gamma()(create_flat_image(LINEAR_COLOUR, size))
    return isp.rgb2raw(rgb, camera, shot=isp.Shot(exposure=1), pattern=pattern, mosaic=mosaic)


def develop_linear(raw, **options):
    """Develop RAW to linear sRGB."""
    return Gamma().inverse(isp.raw2rgb(raw, **options))


def pack_mipi(counts, bit_count):
    """Return the MIPI CSI-2 rows (H, n) of `counts`, built from strings of binary digits."""
    group_length = 2 if bit_count == 12 else 4
    rows = []
    for row in np.pad(counts, ((0, 0), (0, -counts.shape[1] % group_length))):
        rows.append([])
        for group in row.reshape(-1, group_length):
            digits = [f"{count:0{bit_count}b}" for count in group]
            low_digits = "".join(pixel[8:] for pixel in reversed(digits))
            rows[-1] += [int(pixel[:8], 2) for pixel in digits]
            rows[-1] += int(low_digits, 2).to_bytes(len(low_digits) // 8, "little")
    return np.array(rows, np.uint8)
