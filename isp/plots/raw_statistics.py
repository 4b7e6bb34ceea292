"""Figures that compare real and synthetic RAW. Each mapping has the keys "real" and "synthetic"."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from isp.plots.png import as_png
from isp.utils.types import Array

FIGURE_SIZE = (11, 3.2)
SET_COLOURS = {"real": "#1c2330", "synthetic": "tab:orange"}
CHANNEL_TITLES = ("Red", "Green", "Blue")
LEVEL_TICKS = (-0.02, 0, 0.02, 0.1, 0.3, 1)
HISTOGRAM_BIN_COUNT = 32  # Wide enough that whole counts do not show as a comb.


def draw_aucs(aucs: Mapping[str, Sequence[float]], limit: float) -> bytes:
    """Return a PNG of each named (value, low, high), with lines at chance and at `limit`."""
    figure = Figure((8, 2.8), layout="constrained")
    axes = figure.subplots()
    values, lows, highs = np.transpose(list(aucs.values()))
    labels = [f"{name}: {value:.2f}" for name, value in zip(aucs, values, strict=True)]
    axes.errorbar(values, labels, xerr=[values - lows, highs - values], fmt="o", capsize=3)
    axes.axvline(0.5, color="grey", linewidth=1, label="chance")
    axes.axvline(limit, color="tab:red", linewidth=1, linestyle="--", label="limit")
    axes.set(xlabel="AUC", xlim=(min(0.4, lows.min() - 0.01), 1.01))
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="lower right")
    return as_png(figure)


def draw_noise_curves(
    curves: Mapping[str, Mapping[str, Sequence[Sequence[float]]]], linear_width: float
) -> bytes:
    """Return a PNG of the standard deviation, from points (level, variance) for "R", "G", "B"."""
    figure, channel_axes = _create_channel_figure("Standard deviation", linear_width)
    for name, channels in curves.items():
        for axes, points in zip(channel_axes, channels.values(), strict=True):
            levels, variances = np.reshape(points, (-1, 2)).T
            axes.plot(levels, np.sqrt(variances), ".-", color=SET_COLOURS[name], label=name)
    channel_axes[0].set_ylim(bottom=0)
    channel_axes[0].legend(frameon=False)
    return as_png(figure)


def draw_histograms(histograms: Mapping[str, Array], edges: Array, linear_width: float) -> bytes:
    """Return a PNG of histograms (3, n) between `edges` (n + 1,)."""
    figure, channel_axes = _create_channel_figure("Fraction of the pixels", linear_width)
    merged_edges = edges[:: (len(edges) - 1) // HISTOGRAM_BIN_COUNT]
    for name, channels in histograms.items():
        merged = channels.reshape(3, HISTOGRAM_BIN_COUNT, -1).sum(-1)
        for axes, fractions in zip(channel_axes, merged, strict=True):
            axes.stairs(fractions, merged_edges, color=SET_COLOURS[name], label=name, linewidth=1.5)
    channel_axes[0].set(yscale="log", ylim=(1e-5, 1))
    channel_axes[0].legend(frameon=False)
    return as_png(figure)


def draw_spectra(noise_spectra: Mapping[str, Array], image_spectra: Mapping[str, Array]) -> bytes:
    """Return a PNG of 2D noise spectra (n, n), if any, and of 1D image spectra (n - 1,)."""
    figure = Figure(FIGURE_SIZE, layout="constrained")
    *noise_axes, image_axes = figure.subplots(1, 3 if noise_spectra else 1, squeeze=False)[0]
    size = len(image_spectra["real"]) + 1
    frequencies = np.arange(size) / (2 * size)
    for name, spectrum in noise_spectra.items():
        panels = (("vertical", "row", spectrum), ("horizontal", "column", spectrum.T))
        for axes, (direction, line_name, power) in zip(noise_axes, panels, strict=True):
            # The lowest frequencies hold the scene's gradients.
            x, colour = frequencies[4:], SET_COLOURS[name]
            axes.plot(x, power[4:, 1:].mean(1), color=colour, label=name)
            axes.plot(x, power[4:, 0], "--", color=colour, label=f"{name}, {line_name} means")
            axes.set(title=f"Noise, {direction}", ylabel="Power / variance")
    for axes in noise_axes:
        axes.set_ylim(0, 1.1 * max(axes.get_ylim()[1], 1.5))
    for name, spectrum in image_spectra.items():
        image_axes.plot(frequencies[1:], np.log10(spectrum), color=SET_COLOURS[name], label=name)
    image_axes.set(title="Whole images, green", ylabel="log10(power / level²)")
    for axes in figure.axes:
        axes.set_xlabel("Cycles per sample of a plane")
        axes.legend(frameon=False, fontsize=8)
    return as_png(figure)


def _create_channel_figure(y_label: str, linear_width: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(FIGURE_SIZE, layout="constrained")
    channel_axes = list(figure.subplots(1, 3, sharex=True, sharey=True))
    for axes, title in zip(channel_axes, CHANNEL_TITLES, strict=True):
        axes.set_xscale("asinh", linear_width=linear_width)
        axes.xaxis.set_major_locator(FixedLocator(LEVEL_TICKS))
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xlabel="Level")
    channel_axes[0].set_ylabel(y_label)
    return figure, channel_axes
