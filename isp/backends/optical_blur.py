"""Optical blur as two steps: a conversion to linear RAW with a margin, and then a filter."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from isp.backends.operations import RgbToRaw
from isp.core.crop_windows import CropWindows, compute_corners
from isp.core.optical_blur import blur_padded, get_blur_margin
from isp.stages.reconstruction import MARGIN


def get_context_margin(optical_blur: float) -> int:
    """Return the pixels on each side of a crop that its conversion reads."""
    return MARGIN + get_blur_margin(optical_blur)


def build_padded_operation(operation: RgbToRaw) -> RgbToRaw:
    """Return the conversion, without blur, of the linear RAW that the blur of `operation` reads."""
    pixels, windows, size = operation.source, operation.windows, operation.size
    margin = get_blur_margin(operation.optical_blur)
    if windows is None:
        origins = np.zeros((*pixels.shape[:-3], 2), np.int64)
        windows = CropWindows(size, size, origins, origins.astype(bool))
    last_origin = np.subtract(windows.frame, size) - margin
    if ((windows.origins < margin) | (windows.origins > last_origin)).any():
        # The flips are left to the conversion, whose rounding may depend on their direction.
        flips, context_margin = windows.is_flipped, MARGIN + margin
        corners = compute_corners(np.array(windows.frame), size, windows.origins, flips)
        unflipped = windows._replace(origins=corners, is_flipped=np.zeros_like(flips))
        pixels = unflipped.extract_crops(pixels, context_margin)
        windows = CropWindows.from_context(size, context_margin, flips)
    padded_size = (size[0] + 2 * margin, size[1] + 2 * margin)
    windows = windows._replace(size=padded_size, origins=windows.origins - margin)
    shot = operation.state.geometry
    if shot.axes is None and shot.origin is not None:
        state = operation.state.with_geometry(origin=shot.origin - margin)
    else:
        padded = shot.cropped(size, -margin, -margin)
        state = operation.state.with_geometry(origin=padded.origin, frame=padded.frame)
    reconstructs = not operation.is_lossless
    return RgbToRaw(pixels, state, None, operation.clip, windows, reconstructs=reconstructs)


def finish_blur(operation: RgbToRaw, convert_padded: Callable[[], Tensor]) -> Tensor:
    """Return the result of `operation` in torch, given the launcher of its padded operation."""
    planes = blur_padded(convert_padded(), operation.optical_blur, operation.pattern)
    return torch.clamp(planes, max=1) if operation.clip else planes  # The taps' sum is rounded.
