"""Load the real phone pairs from the external data directory."""

import cv2
import numpy as np
import torch
from PIL import Image

import isp

BLACK_LEVELS = {"s7": 0, "p20": 64}


def load_phone_pair(data_directory, phone, downsample_factor=1):
    """Return the single pair of "s7" or "p20". Its RAW is approximated from a JPEG preview."""
    path = data_directory / "phones" / f"{phone}-rgb-and-raw-preview.jpg"
    rgb, raw_preview = np.split(np.asarray(Image.open(path)), 2, axis=1)
    # Invert the preview's smoothstep tone curve and gamma of 2.2.
    linear_lut = (0.5 - np.sin(np.arcsin(1 - 2 * np.arange(256) / 255) / 3)).clip(0) ** 2.2
    counts = (1024 * linear_lut).astype(np.float32)[raw_preview]
    if downsample_factor > 1:
        size = (rgb.shape[1] // downsample_factor, rgb.shape[0] // downsample_factor)
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        counts = cv2.resize(counts, size, interpolation=cv2.INTER_AREA)
    raw = isp.read_raw(counts, black=BLACK_LEVELS[phone], white=1023).to_pattern("RGGB")
    return isp.Pair(raw, rgb, f"{phone} frame")


def create_checkerboard_mask(size):
    """Return a boolean checkerboard of shape `size`, with 6 rows and 8 columns of squares."""
    height, width = size
    rows = torch.arange(height) * 6 // height
    columns = torch.arange(width) * 8 // width
    return (rows[:, None] + columns) % 2 == 0
