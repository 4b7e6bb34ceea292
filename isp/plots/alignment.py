"""Figures of the alignment and the error map of a RAW and sRGB pair."""

import imagecodecs
import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from torch import Tensor

from isp.plots.png import as_png

ERROR_COLOUR_MAP = ScalarMappable(
    Normalize(0, 0.04), colormaps["inferno"].with_extremes(bad="lightgrey")
)
CHECKERBOARD_SQUARE_SIZE = 16
PANEL_GAP = 4  # In pixels.


def draw_pair(rgb: Tensor, raw: Tensor, mask: Tensor, error: Tensor) -> bytes:
    """Return a PNG of four panels: the sRGB, the RAW, a checkerboard of both, and the error map.

    Args:
        rgb: (3, h, w) sRGB image.
        raw: (3, h, w) linear RAW image, aligned with `rgb`.
        mask: (h, w) boolean. The checkerboard is hatched where it is False.
        error: (h, w) error magnitude.
    """
    rgb_panel = rgb.permute(1, 2, 0).numpy()
    # A gamma and per-channel gains make the RAW comparable with the sRGB.
    raw_panel = raw.clamp(min=0).permute(1, 2, 0).numpy() ** (1 / 2.2)
    raw_panel *= rgb_panel.mean((0, 1)) / np.maximum(raw_panel.mean((0, 1)), 1e-3)
    y, x = np.indices(mask.shape)
    is_odd_square = (y // CHECKERBOARD_SQUARE_SIZE + x // CHECKERBOARD_SQUARE_SIZE) % 2
    checkerboard = np.where(is_odd_square[..., None], rgb_panel, raw_panel)
    checkerboard[~mask.numpy() & ((x + y) % 4 == 0)] = 1
    error_panel = ERROR_COLOUR_MAP.to_rgba(error.numpy())[..., :3]
    padding = ((0, 0), (0, PANEL_GAP), (0, 0))
    panels = [rgb_panel, raw_panel, checkerboard, error_panel]
    montage = np.hstack([np.pad(panel, padding, constant_values=1) for panel in panels])
    return bytes(imagecodecs.png_encode((255 * montage.clip(0, 1)).round().astype(np.uint8)))


def draw_error_scale() -> bytes:
    """Return a PNG of the colour bar for the error map of `draw_pair`."""
    figure = Figure((4, 0.5), layout="constrained")
    figure.colorbar(
        ERROR_COLOUR_MAP, cax=figure.add_subplot(), orientation="horizontal", ticks=[0, 0.02, 0.04]
    )
    return as_png(figure)
