"""Small directories in the layouts of the published data sets, written without their readers."""

import numpy as np
from PIL import Image

import isp
from tests.helpers import create_scene


def simulate_capture(seed, size, black, white, pattern="RGGB"):
    """Return uint8 sRGB (H, W, 3), and its mosaic (H, W) and planes (H/2, W/2, 4) in counts."""

    def to_counts(values):
        counts = (values * (white - black) + black).round()
        return np.ascontiguousarray(counts.numpy(), np.uint16)

    rgb = (255 * create_scene(seed, size)).round().byte()
    raw = isp.rgb2raw(rgb, pattern=pattern)
    mosaic = to_counts(raw.mosaic[0])
    planes = to_counts(raw.packed.permute(1, 2, 0))
    return rgb.permute(1, 2, 0).numpy(), mosaic, planes


def save_array(path, array):
    """Write `array` as .npy or as an image, according to the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, array)
    else:
        Image.fromarray(array).save(path, quality=98, subsampling=0)


def write_aim_tiles(directory, scenes, tile_size=32, levels=(60, 1020), with_raw=True):
    """Write the 48 AIM 2022 tiles of each scene number, and return each frame's sRGB and planes."""
    frames = []
    for scene in scenes:
        rgb, _, planes = simulate_capture(scene, (6 * tile_size, 8 * tile_size), *levels)
        frames.append((rgb, planes))
        for index in range(48):
            row, column = divmod(index, 8)
            save_array(directory / f"{scene}_{index}.jpg", _crop_tile(rgb, row, column, tile_size))
            if with_raw:
                raw_tile = _crop_tile(planes, row, column, tile_size // 2)
                save_array(directory / f"{scene}_{index}.npy", raw_tile)
    return frames


def _crop_tile(array, row, column, tile_size):
    top, left = row * tile_size, column * tile_size
    return array[top : top + tile_size, left : left + tile_size]
