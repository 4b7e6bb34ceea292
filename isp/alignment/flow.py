"""The default optical flow estimator, which needs no pretrained weights."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from isp.alignment.preprocessing import normalise_contrast
from isp.utils.types import Array

Flow = Callable[[Tensor, Tensor], Tensor]

_MIN_IMAGE_SIZE = 48  # DIS raises an error, or crashes, on an image of only a few patches.


def estimate_dis_flow(first: Tensor, second: Tensor) -> Tensor:
    """Estimate flow by dense inverse search (Kroeger et al. 2016) on locally normalised luma.

    Args:
        first: (B, 3, H, W) images in [0, 1].
        second: Images of the same shape and range.

    Returns:
        (B, 2, H, W): the x and y displacement of each pixel of `first` in `second`, in pixels.
    """
    height, width = first.shape[-2:]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [
        estimator.calc(_to_padded_grey(source), _to_padded_grey(target), None)  # type: ignore[call-overload]
        for source, target in zip(first, second, strict=True)
    ]
    return torch.from_numpy(np.stack(flows)[:, :height, :width]).permute(0, 3, 1, 2)


def _to_padded_grey(image: Tensor) -> Array:
    """Convert (3, H, W) to the uint8 input of DIS, padded to `_MIN_IMAGE_SIZE`."""
    luma = image.float().mean(0).numpy(force=True)
    # The luma is added back, because the coarse pyramid levels retain no fine detail.
    grey = (40 * normalise_contrast(luma) + 128 * luma + 64).clip(0, 255).astype(np.uint8)
    return np.pad(grey, [(0, max(_MIN_IMAGE_SIZE - length, 0)) for length in grey.shape], "edge")
