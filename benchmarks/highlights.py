"""Highlights of measured HDR scenes: python -m benchmarks.highlights DATA_DIRECTORY"""

import io
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

import isp
from benchmarks.tables import print_header, print_row

NEAR_WHITE = 250  # In all three channels.


def simulate_clipped_pair(path):
    """Return `generic`'s true linear RAW (3, H, W) of a scene, and its clipped JPEG (H, W, 3)."""
    camera = isp.load_camera("generic")
    scene = torch.from_numpy(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)).permute(2, 0, 1).flip(0)
    light = camera.matrix.inverse(scene)
    light *= 0.8 / light[1].quantile(0.9)
    gains = camera.shot.gains[:, None, None]
    raw = (light / gains).clamp(0, 1)
    rgb = camera["matrix":]((raw * gains).clamp(max=1)).clamp(0, 1)
    file = io.BytesIO()
    Image.fromarray((255 * rgb).round().byte().permute(1, 2, 0).numpy()).save(
        file, "JPEG", quality=92
    )
    return raw, np.array(Image.open(file))


def compute_roughness(raw, mask):
    """Return the mean absolute Laplacian of red inside `mask`."""
    return np.abs(cv2.Laplacian(raw[0].numpy(), cv2.CV_32F))[mask].mean()


def score_highlights(pairs, **options):
    """Return the mean PSNR of `rgb2raw`, and the mean ratio of its roughness to the true one."""
    scores, ratios = [], []
    for raw, rgb in pairs:
        estimate = isp.rgb2raw(rgb, mosaic=False, **options).planes.clamp(0, 1)
        scores.append(float(isp.metrics.psnr(estimate, raw)))
        if (is_near_white := rgb.min(-1) >= NEAR_WHITE).any():
            ratios.append(
                compute_roughness(estimate, is_near_white) / compute_roughness(raw, is_near_white)
            )
    return np.mean(scores), np.mean(ratios)


if __name__ == "__main__":
    pairs = [
        simulate_clipped_pair(path) for path in sorted(Path(sys.argv[1], "hdr", "val").iterdir())
    ]
    print_header("Method", "PSNR, dB", "Roughness over the true one")
    methods = {"Reconstruction": {}, "Exact inverse": {"clip": False}, "UPI": {"camera": "upi"}}
    for name, options in methods.items():
        print_row(name, *(f"{value:.1f}" for value in score_highlights(pairs, **options)))
