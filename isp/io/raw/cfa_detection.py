"""Detecting the Bayer pattern of a colour filter array, and naming unsupported arrays."""

from itertools import product

import numpy as np

from isp.core import cfa
from isp.core.quad_cfa import CELL_SIZE, QuadLayout
from isp.utils.types import Array

_NAMES_BY_COLOURS = {frozenset(name): name for name in ("CMYG", "RGBE", "RGBW", "CMY")}
_NAMES_BY_SHAPE = {(6, 6): "X-Trans (or other 6x6)", (4, 4): "4x4 (other than quad Bayer in a DNG)"}


def build_sensor_error(sensor_type: str) -> ValueError:
    """Return the error for an unsupported type of sensor."""
    return ValueError(f"{sensor_type} sensors are not supported, only Bayer and linear RGB")


def detect_quad_layout(tile: Array) -> QuadLayout | None:
    """Return the layout of a repeating tile (h, w) of colour letters, if it is quad Bayer."""
    if tile.shape != (CELL_SIZE, CELL_SIZE):
        return None
    site_letters = np.array(list("RGGB"))
    layouts = map(QuadLayout._make, product(cfa.PATTERNS, (0, 1), (0, 1)))
    return next((x for x in layouts if (site_letters[x.get_site_tile()] == tile).all()), None)


def detect_bayer_pattern(tile: Array) -> str:
    """Return the Bayer pattern of a repeating tile (h, w) of colour letters.

    Raises:
        ValueError: If the tile is not Bayer. The message names the type of sensor.
    """
    colours = "".join(dict.fromkeys(tile.ravel()))
    if len(colours) == 1:
        raise build_sensor_error("monochrome")
    if set(colours) != set("RGB"):
        raise build_sensor_error(_NAMES_BY_COLOURS.get(frozenset(colours), colours))
    filters = np.tile(tile, (2, 2))
    pattern = "".join(filters[:2, :2].ravel())
    has_period_2 = (filters[2:] == filters[:-2]).all() and (filters[:, 2:] == filters[:, :-2]).all()
    if has_period_2 and pattern in cfa.PATTERNS:
        return pattern
    height, width = tile.shape
    raise build_sensor_error(_NAMES_BY_SHAPE.get((height, width), f"non-Bayer {height}x{width}"))
