"""Flicker: the temporal change of an upscaler's error along the reference's optical flow."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.alignment import estimate_dis_flow
from isp.core.image import as_float

# A pixel whose reference changes by more than this along the flow is treated as occluded.
OCCLUSION_THRESHOLD = 0.1


class FlickerMeter:
    """Measures the RMS change of the error between consecutive frames of one clip.

    An error that moves with the scene, such as blur, does not count. For each frame, call
    `update_reference` once, and then `measure_flicker` once for each upscaler.
    """

    _source_coordinates: NDArray[np.float32]  # (2, H, W): each pixel's x and y one frame earlier.
    _is_visible: Tensor  # (H, W): False where a pixel was occluded or outside the frame.

    def __init__(self) -> None:
        self._reference: Tensor | None = None
        self._previous_errors: dict[str, Tensor] = {}

    def update_reference(self, frame: Tensor) -> None:
        """Advance to the next reference frame (3, H, W)."""
        previous = self._reference
        current = as_float(frame)
        self._reference = current
        if previous is None:
            return
        if previous.shape != current.shape:
            raise ValueError(
                "the frames of a clip must have the same size, got "
                f"{tuple(previous.shape)} and {tuple(current.shape)}"
            )
        flow = estimate_dis_flow(current[None], previous[None])[0].numpy()
        self._source_coordinates = np.indices(frame.shape[1:], np.float32)[::-1] + flow
        change = (self._warp_to_current(previous) - current).abs().amax(0)
        self._is_visible = change < OCCLUSION_THRESHOLD

    def measure_flicker(self, upscaler_name: str, frame: Tensor) -> float | None:
        """Return the flicker of an upscaler's `frame` in 8-bit levels, or None for its first frame.

        It is NaN if no pixel of the reference was visible one frame earlier, as after a cut.
        """
        assert self._reference is not None
        error = as_float(frame) - self._reference
        previous_error = self._previous_errors.get(upscaler_name)
        self._previous_errors[upscaler_name] = error
        if previous_error is None:
            return None
        change = (error - self._warp_to_current(previous_error))[:, self._is_visible]
        return 255 * float(change.square().mean().sqrt())

    def _warp_to_current(self, image: Tensor) -> Tensor:
        """Warp `image` from the previous frame to the current one, with NaN outside the frame."""
        x, y = self._source_coordinates
        height, width = x.shape
        planes = [
            cv2.remap(plane, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for plane in image.numpy()
        ]
        is_inside = (x >= 0) & (y >= 0) & (x <= width - 1) & (y <= height - 1)
        return torch.from_numpy(np.where(is_inside, np.stack(planes), np.float32("nan")))
