"""Curves against image scale, with one panel for each metric."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

MAX_COLUMNS = 4


def draw_curves(
    tick_labels: Sequence[str],
    scales: Sequence[float],
    panels: Mapping[str, Mapping[str, ArrayLike]],
) -> Figure:
    """Draw a grid of line plots with a shared legend.

    Args:
        tick_labels: The label of each scale.
        scales: The x coordinate of each point.
        panels: For each panel title, the y values of each curve by name. All panels have the same
            curve names. If the only name is "", there is no legend.
    """
    column_count = min(len(panels), MAX_COLUMNS)
    row_count = math.ceil(len(panels) / MAX_COLUMNS)
    figure = Figure((max(3.8 * column_count, 6), 3.2 * row_count + 0.4), layout="constrained")
    for index, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            row_count, column_count, index, xscale="log", xlabel="Scale", title=title
        )
        lines = [axes.plot(scales, values, "o-")[0] for values in curves.values()]
        axes.set_xticks(scales, tick_labels, fontsize=8)
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    if any(curves):
        legend = figure.legend(
            lines, list(curves), loc="outside lower center", ncols=column_count + 1
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
