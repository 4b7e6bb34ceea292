"""Writing and checking small simulated pairs."""

import isp
from tests.helpers import write_foreign_dng
from tests.layouts import save_array, simulate_capture

IMAGE_SIZE = (48, 64)


def write_pair(raw_path, rgb_path, seed=0, pattern="RGGB", black=64):
    """Write a DNG file and, unless `rgb_path` is None, its sRGB image."""
    rgb, mosaic, _ = simulate_capture(seed, IMAGE_SIZE, black, 1023, pattern)
    raw_path.parent.mkdir(parents=True, exist_ok=True)
    write_foreign_dng(raw_path, mosaic, pattern, BlackLevel=("I", [black]))
    if rgb_path:
        save_array(rgb_path, rgb)


def is_consistent(pair):
    """Return whether `pair.raw` matches `pair.rgb` under the generic camera, which simulated it."""
    expected = isp.rgb2raw(pair.rgb, pattern=pair.raw.pattern).mosaic
    return bool((pair.raw.mosaic - expected).abs().mean() < 0.004)


def list_readable_names(pairs):
    names, _ = pairs.map(lambda pair, scene: pair.name, "Reading")
    return names
