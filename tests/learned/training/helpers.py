"""Helpers for the tests of training."""

import cv2
import numpy as np
import torch

import isp
from tests.helpers import create_scene


def create_sharpened_pair(seed):
    """Return RAW and its rendering with unsharp masking, which no calibration can undo."""
    grain = torch.rand(1, 64, 80, generator=torch.Generator().manual_seed(seed))
    image = create_scene(seed, (64, 80), span=(0.15, 0.75)) + 0.1 * (grain - 0.5)
    raw = isp.rgb2raw(image, pattern="GRBG")
    # Like a camera's file, it does not record its exposure.
    raw = isp.Raw(raw.packed, raw.camera.replace(shot=raw.shot.replace(exposure=None)))
    pixels = image.permute(1, 2, 0).contiguous().numpy()
    sharpened = pixels + 1.5 * (pixels - cv2.GaussianBlur(pixels, (0, 0), 1))
    return raw, (sharpened.clip(0, 1) * 255).round().astype(np.uint8)
