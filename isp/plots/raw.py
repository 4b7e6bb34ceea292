"""A summary figure of a RAW image."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isp.alignment.preprocessing import downsample_raw
from isp.core import cfa
from isp.functional.conversion import raw2rgb
from isp.plots.png import as_png
from isp.raw.raw import Raw
from isp.stages import Gamma

PREVIEW_SIZE = 400
ZOOM_SIZE = 16
MAX_HISTOGRAM_SAMPLES = 200_000  # For each plane.
SATURATION_THRESHOLD = 1 - 1e-4
LINE_COLOURS = ("tab:red", "tab:green", "tab:blue")


@torch.no_grad()
def draw_raw(raw: Raw) -> bytes:
    """Return a PNG of the sRGB preview, histograms and centre pixels; for a batch, of the first."""
    figure = Figure((12, 3.6), layout="constrained")
    preview_axes, histogram_axes, zoom_axes = figure.subplots(1, 3, width_ratios=(4, 4, 3))
    title = repr(raw)
    if raw.batch_shape:
        raw = raw[(0,) * len(raw.batch_shape)]
    raw = raw.detach().to("cpu", torch.float32)
    _draw_preview(preview_axes, raw, title)
    _draw_histograms(histogram_axes, raw)
    _draw_centre_crop(zoom_axes, raw)
    return as_png(figure)


def compute_clipped_fractions(raw: Raw) -> list[float]:
    """Return the fraction of saturated pixels in R, G and B of a single image."""
    clipped_counts = (raw.planes >= SATURATION_THRESHOLD).sum((1, 2), keepdim=True)
    return cfa.as_colours(clipped_counts / raw.planes[0].numel()).flatten().tolist()


def _draw_preview(axes: Axes, raw: Raw, title: str) -> None:
    if max(raw.size) > PREVIEW_SIZE:
        raw = downsample_raw(raw, PREVIEW_SIZE)
    raw = raw.upright()
    axes.imshow(raw2rgb(raw).permute(1, 2, 0).numpy(), aspect=1 / raw.pixel_aspect)
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.set_axis_off()


def _draw_histograms(axes: Axes, raw: Raw) -> None:
    stride = max(raw.planes[0].numel() // MAX_HISTOGRAM_SAMPLES, 1)
    planes = raw.planes.flatten(1)[:, ::stride].nan_to_num(nan=0, posinf=1, neginf=0).numpy()
    channels = [planes[:1], planes[1:-1], planes[-1:]]  # Green has one plane or two.
    bin_edges = np.linspace(float(planes.min(initial=0)), float(planes.max(initial=1)), 101)
    clipped_fractions = compute_clipped_fractions(raw)
    for name, values, colour, clipped_fraction in zip(
        "RGB", channels, LINE_COLOURS, clipped_fractions, strict=True
    ):
        counts, _ = np.histogram(values, bin_edges)
        label = f"{name}: {clipped_fraction:.2%} clipped"
        axes.stairs(counts / values.size, bin_edges, color=colour, label=label)
    axes.set(title="Share of the pixels", xlabel="From black to white", yscale="log")
    axes.legend(frameon=False)


def _draw_centre_crop(axes: Axes, raw: Raw) -> None:
    crop = raw.crop(*cfa.get_centre_crop(raw.size, ZOOM_SIZE))
    pixels = Gamma().encode(crop.pixels.clamp(0, 1))
    if crop.pattern:
        pixels = cfa.to_sparse_rgb(pixels, crop.pattern)
    axes.imshow(pixels.permute(1, 2, 0).clamp(0, 1).numpy(), interpolation="nearest")
    height, width = crop.size
    axes.set(title=f"The middle {width}x{height} pixels", xticks=[], yticks=[])
