"""A figure with one panel for each stage of a trace."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import avg_pool2d

PANEL_SIZE = 400  # In pixels.
ZOOM_SIZE = 16
MAX_COLUMNS = 6


class Panel(NamedTuple):
    """One stage's output as RGB (3, H, W): the whole image, and a full-resolution centre crop."""

    name: str
    image: Tensor
    centre_crop: Tensor
    is_mosaic: bool


def draw_overview(panels: Sequence[Panel]) -> Figure:
    """Draw each panel, with an inset that magnifies its centre pixels."""
    column_count = min(len(panels), MAX_COLUMNS)
    row_count = math.ceil(len(panels) / MAX_COLUMNS)
    figure = Figure(layout="constrained")  # A pyplot figure would need a backend, and closing.
    for index, (name, image, centre_crop, is_mosaic) in enumerate(panels):
        height, width = image.shape[1:]
        panel_height = 2.2 * min(max(height / width, 0.3), 1.5) + 0.3
        figure.set_size_inches(2.2 * column_count, panel_height * row_count)
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.imshow(_downsample_preview(image, is_mosaic).permute(1, 2, 0).numpy())
        axes.set_title(f"{index}  {name.replace('_', ' ')}", loc="left", fontsize=11)
        axes.set_axis_off()
        top, left = (max(length - ZOOM_SIZE, 0) // 2 for length in centre_crop.shape[1:])
        inset = axes.inset_axes((0.63, 0.02, 0.35, 0.35), xticks=[], yticks=[], anchor="SE")
        detail = centre_crop[:, top : top + ZOOM_SIZE, left : left + ZOOM_SIZE]
        inset.imshow(detail.permute(1, 2, 0).numpy(), interpolation="nearest")
        inset.spines[:].set_color("white")
    return figure


def _downsample_preview(image: Tensor, is_mosaic: bool) -> Tensor:
    """Average blocks of pixels. In a mosaic, each channel averages the pixels that measure it."""
    block_size = max(max(image.shape) // PANEL_SIZE, 1)
    if not is_mosaic:
        return avg_pool2d(image, block_size, ceil_mode=True)
    block_size += block_size % 2  # Whole Bayer cells.
    pixels_per_sample = torch.tensor([4, 2, 4])[:, None, None]
    return (avg_pool2d(image, block_size, ceil_mode=True) * pixels_per_sample).clamp(0, 1)
