"""Quad Bayer mosaics, built with NumPy from the letters of the pattern."""

import numpy as np


def create_letter_map(pattern, size, top=0, left=0):
    """Return the colour of each pixel, if the first whole block starts at (top, left)."""
    cell = np.reshape(list(pattern), (2, 2)).repeat(2, 0).repeat(2, 1)
    cell = np.roll(cell, (top, left), (0, 1))
    return np.tile(cell, (size[0] // 4 + 1, size[1] // 4 + 1))[: size[0], : size[1]]


def sample_quad_mosaic(rgb, pattern):
    """Return the mosaic (..., 1, H, W) of linear RGB (..., 3, H, W)."""
    rgb = np.asarray(rgb)
    masks = create_letter_map(pattern, rgb.shape[-2:]) == np.reshape(list("RGB"), (3, 1, 1))
    return (rgb * masks).sum(-3, keepdims=True)
