"""Estimating the scene light that a clipped sRGB region has lost.

One pixel's value says little about it, since compression noise spans the last few codes. The
estimate instead follows how much of the pixel's neighbourhood is clipped in each channel. The
constants were chosen on measured HDR scenes; see docs/stages.md.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isp.core import cfa
from isp.core.crop_windows import extract_padded
from isp.core.image import Pixels, as_float, as_tensor, get_full_scale
from isp.utils.torch_compat import can_inspect
from isp.utils.types import Size

RADIUS = 8  # Of the square neighbourhood, in cells of 2x2 pixels.
MARGIN = 2 * RADIUS  # The context that a crop needs on each side, in pixels.
# Each ramp rises from 0 to 1 between its two values.
CLIPPING_RAMP = (252 / 255, 1.0)  # Of an sRGB value: how far it counts as clipped.
BRIGHTNESS_RAMP = (240 / 255, 252 / 255)  # Of a pixel's mean: how much of the light it receives.
INTERIOR_RAMP = (0.8, 0.98)  # Of the lowest clipped fraction: how far the sensor is saturated.
NOISE_FRACTION = 0.02  # A channel's clipped fraction up to this adds no light.

# The kernels compile the next three functions, so they must remain plain arithmetic. Each backend
# passes its own `clamp(x, minimum, maximum)`.


def compute_ramp(x: "Any", start: "Any", stop: "Any", clamp: "Any") -> Any:
    """Return 0 up to `start`, 1 from `stop` on, and a straight line between."""
    return clamp((x - start) * (1 / (stop - start)), 0.0, 1.0)


def compute_excess(
    fraction: "Any", lowest: "Any", highest: "Any", noise: "Any", clamp: "Any"
) -> Any:
    """Return the light to add to a channel, relative to its value, from the clipped fractions.

    Where one channel is clipped over less of the neighbourhood than another, the light is barely
    above white, and has the hue of the more widely clipped channels.

    Args:
        fraction: The clipped fraction of this channel.
        lowest: The minimum over the channels. Likewise `highest`.
        noise: `NOISE_FRACTION`.
    """
    hue_weight, half_fraction, max_excess = 0.1, 0.1, 1.2
    evidence = clamp(hue_weight * fraction + ((1 - hue_weight) * lowest - noise), 0.0, 1.0)
    return evidence * (max_excess / (highest + half_fraction))


def add_light(
    x: "Any", peak: "Any", weight: "Any", excess: "Any", interior: "Any", clamp: "Any"
) -> Any:
    """Raise `x` by `excess`, and to `peak` in the interior of a region; never beyond `peak`."""
    headroom = clamp(peak - x, 0.0, peak)
    estimate = clamp(x * excess, 0.0, headroom)
    return x + weight * (estimate + interior * (headroom - estimate))


def clamp_tensor(x: Tensor, minimum: float, maximum: Tensor | float) -> Tensor:
    """The `clamp` of the formulas for torch, which rejects a number and a tensor together."""
    if isinstance(maximum, Tensor):
        return x.clamp(x.new_full((), minimum), maximum)
    return x.clamp(minimum, maximum)


class ClippingMaps(NamedTuple):
    """The arguments of `add_light` for an image. Each is (..., C, h, w), or constant."""

    weight: Tensor
    excess: Tensor
    interior: Tensor


def measure_clipping(
    image: Pixels, origin: Size, size: Size, pattern: str | None = None
) -> ClippingMaps:
    """Measure the clipping around each pixel of a window.

    Args:
        image: sRGB (..., 3, H, W). Beyond its border, the edge pixels are repeated.
        origin: The row and column of the window, where the grid of cells starts.
        size: The height and width of the window.
        pattern: Gives the maps for the planes of this Bayer pattern, and not for the pixels.
    """
    height, width = size
    padded = extract_padded(image, origin, (height + height % 2, width + width % 2), MARGIN)
    is_8_bit = get_full_scale(padded) == 255  # Those are measured as they are, in fewer bytes.
    rgb, white = (as_tensor(padded), 255) if is_8_bit else (as_float(padded), 1)
    start = round(CLIPPING_RAMP[0] * white) if is_8_bit else CLIPPING_RAMP[0]
    dtype = torch.promote_types(rgb.dtype, torch.float32)
    if not rgb.numel() or (can_inspect(rgb) and rgb.amax() <= start):
        return ClippingMaps(*(rgb.new_zeros(count, 1, 1, dtype=dtype) for count in (1, 3, 1)))
    clipped = (rgb.clamp(start, white) - start).reshape(-1, *rgb.shape[-3:])
    rows = clipped[..., ::2, :] + clipped[..., 1::2, :]
    cells, length = (rows[..., ::2] + rows[..., 1::2]).to(dtype), 2 * RADIUS + 1
    fractions = avg_pool2d(avg_pool2d(cells, (length, 1), 1), (1, length), 1) / (
        4 * (white - start)
    )
    fractions = fractions.reshape(*rgb.shape[:-2], *fractions.shape[-2:])
    lowest, highest = fractions.amin(-3, keepdim=True), fractions.amax(-3, keepdim=True)
    excess = compute_excess(fractions, lowest, highest, NOISE_FRACTION, clamp_tensor)
    interior = compute_ramp(lowest, *INTERIOR_RAMP, clamp_tensor)
    window = rgb[..., MARGIN : MARGIN + height, MARGIN : MARGIN + width]
    total = window.sum(-3, keepdim=True, dtype=dtype)
    ramp_start, ramp_stop = (3 * white * bound for bound in BRIGHTNESS_RAMP)
    weight = compute_ramp(total, ramp_start, ramp_stop, clamp_tensor)
    if pattern:
        return ClippingMaps(cfa.pack_mosaic(weight, pattern), excess, interior)
    return ClippingMaps(weight, _repeat_cells(excess, size), _repeat_cells(interior, size))


def _repeat_cells(values: Tensor, size: Size) -> Tensor:
    """Give each pixel of an image of `size` the value of its cell."""
    *leading_shape, rows, columns = values.shape
    pixels = values[..., None, :, None].expand(*leading_shape, rows, 2, columns, 2)
    return pixels.reshape(*leading_shape, 2 * rows, 2 * columns)[..., : size[0], : size[1]]
