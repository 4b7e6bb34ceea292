"""A scatter plot of PSNR against computational cost."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

# Candidate offsets of a label from its marker, in points and in order of preference.
LABEL_OFFSETS = [(dx, dy) for dy in (0, 9, -9, 18, -18, 27, -27) for dx in (6, -6)]
MARKER_RADIUS = 4  # In display pixels.


def draw_costs(
    points: Sequence[tuple[str, str, float, float]], baselines: Mapping[str, float]
) -> Figure:
    """Plot PSNR against cost, with labels placed to avoid overlaps.

    Args:
        points: (name, kind, kMAC per pixel, PSNR in dB) of each model. Each kind has one colour.
        baselines: The PSNR of each horizontal reference line, by name.
    """
    figure = Figure((9, 5.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="kMAC a pixel", ylabel="PSNR, dB")
    for series in sorted({kind for _, kind, _, _ in points}):
        costs = [cost for _, kind, cost, _ in points if kind == series]
        psnrs = [psnr for _, kind, _, psnr in points if kind == series]
        axes.plot(costs, psnrs, "o", label=series)
    for name, psnr in baselines.items():
        axes.axhline(psnr, color="grey", linestyle="--", linewidth=1)
        axes.annotate(name, (0.005, psnr), xycoords=axes.get_yaxis_transform(), va="bottom")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.12, 0.08)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3)
    figure.draw_without_rendering()
    centres = axes.transData.transform([(cost, psnr) for _, _, cost, psnr in points])
    occupied_boxes = [Bbox([centre - MARKER_RADIUS, centre + MARKER_RADIUS]) for centre in centres]
    for name, _, cost, psnr in points:
        label = axes.annotate(name, (cost, psnr), (0, 0), textcoords="offset points", size=9)
        for dx, dy in LABEL_OFFSETS:
            label.set(position=(dx, dy), ha="left" if dx > 0 else "right", va="center")
            if not label.get_window_extent().count_overlaps(occupied_boxes):
                break
        occupied_boxes.append(label.get_window_extent())
    return figure
