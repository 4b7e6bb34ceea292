"""A figure of a camera's curves, matrix, colour look and shading."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from isp.cameras.camera import Camera
from isp.core import cfa
from isp.plots.png import as_png
from isp.stages import ColourMatrix, Curve, Gamma, LensShading
from isp.stages.colour_look import ColourLook


def draw_camera(camera: Camera) -> bytes:
    """Return a PNG of the curves, matrix, look and shading; for a batch, of the first camera."""
    figure = Figure((14, 3.2), layout="constrained")
    curve_axes, matrix_axes, look_axes, shading_axes, tint_axes = figure.subplots(1, 5)
    with torch.no_grad():
        camera = camera.map(_select_first_item)
        _draw_matrix(matrix_axes, camera)
        _draw_curves(curve_axes, camera)
        _draw_look(look_axes, camera)
        gains = torch.ones(3, 96, 128)
        for stage in camera:
            if isinstance(stage, LensShading):
                gains = stage(gains)
    red, green, blue = cfa.as_colours(gains)
    _draw_gain_map(figure, shading_axes, green, "Shading gain, green")
    _draw_gain_map(figure, tint_axes, red / blue, "Red over blue")
    return as_png(figure)


def _select_first_item(tensor: Tensor, event_ndim: int) -> Tensor:
    batch_ndim = tensor.ndim - event_ndim
    return tensor[(0,) * batch_ndim].cpu().float()


def _draw_gain_map(figure: Figure, axes: Axes, gains: Tensor, title: str) -> None:
    midpoint = (gains.max() + gains.min()) / 2
    half_range = ((gains.max() - gains.min()) / 2).clamp(min=0.02)
    image = axes.imshow(
        gains.numpy(), vmin=float(midpoint - half_range), vmax=float(midpoint + half_range)
    )
    axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=axes, location="bottom")


def _draw_curves(axes: Axes, camera: Camera) -> None:
    linear = (torch.linspace(0, 1, 256) ** 2).expand(3, 1, -1)
    encoded = linear
    for stage in camera:
        if isinstance(stage, Curve):
            encoded = stage(encoded)
    axes.plot(linear[1, 0], 255 * encoded[1, 0], label="Tone curve and gamma")
    axes.plot(linear[1, 0], 255 * Gamma()(linear)[1, 0], "--", color="grey", label="Plain sRGB")
    axes.set(title="Curves", xlabel="Linear light", ylabel="sRGB value")
    axes.legend(frameon=False)


def _draw_matrix(axes: Axes, camera: Camera) -> None:
    matrix = torch.eye(3)
    for stage in camera:
        if isinstance(stage, ColourMatrix):
            matrix = stage.to_srgb() @ matrix
    axes.imshow(matrix.numpy(), cmap="coolwarm", vmin=-3, vmax=3)
    for (row, column), value in np.ndenumerate(matrix.numpy()):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center")
    axes.set(title="Matrix", xlabel="From the camera's", ylabel="To sRGB")
    axes.set_xticks(range(3), list("RGB"))
    axes.set_yticks(range(3), list("RGB"))


def _draw_look(axes: Axes, camera: Camera) -> None:
    """Draw the displacement of 24 hues, at two saturations, in the chroma plane."""
    angles = torch.arange(24) * (torch.pi / 12)
    hues = (angles - 2 * torch.pi / 3 * torch.arange(3)[:, None]).cos()
    saturations = torch.tensor([0.1, 0.2])
    input_colours = (0.5 + saturations[:, None] * hues[:, None]).flatten(1)[:, None]
    output_colours = input_colours
    for stage in camera:
        if isinstance(stage, ColourLook):
            output_colours = Gamma()(stage(Gamma().inverse(output_colours)))
    rgb_to_chroma = torch.tensor([[1, -0.5, -0.5], [0, 0.75**0.5, -(0.75**0.5)]])
    input_x, input_y = (rgb_to_chroma @ input_colours[:, 0]).numpy()
    output_x, output_y = (rgb_to_chroma @ output_colours[:, 0]).numpy()
    axes.plot((input_x, output_x), (input_y, output_y), color="grey", linewidth=0.8)
    axes.scatter(output_x, output_y, c=output_colours[:, 0].T.clamp(0, 1).numpy(), zorder=2)
    axes.set(title="Colour look, towards sRGB", xticks=[], yticks=[])
    axes.axis("equal")
