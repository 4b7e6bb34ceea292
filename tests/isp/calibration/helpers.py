"""Simulated pairs from a known camera, and scoring against that camera."""

import numpy as np

import isp
from isp.alignment import estimate_dis_flow
from isp.calibration.summary import summarise_pair
from isp.stages import ColourMatrix, Highlights, Levels, ToneCurve

TRUE_MATRIX = [[0.72, 0.22, 0.06], [0.10, 0.78, 0.12], [0.02, 0.33, 0.65]]
TRUE_CAMERA = isp.standard_camera(
    levels=Levels(64, 4095),
    matrix=ColourMatrix(TRUE_MATRIX),
    tone=ToneCurve(np.linspace(0.5, -0.6, 16)),
    shot=isp.Shot((2, 1, 1.6), 1.3, pattern="GRBG"),
    highlights=Highlights(white=0),
)


def strip_metadata(raw, black=64):
    """Keep only the counts, so that the true camera does not leak into the fit."""
    return isp.read_raw(raw.counts[0].numpy(), pattern=raw.pattern, black=black, white=4095)


def simulate_raw(rgb, shot=None):
    """Return the RAW image of `rgb` under `TRUE_CAMERA`, without metadata."""
    return strip_metadata(isp.rgb2raw(rgb, TRUE_CAMERA, shot=shot or isp.Shot()))


def simulate_pair(rgb, shot=None):
    return simulate_raw(rgb, shot), rgb


def summarise_pairs(source, flow=estimate_dis_flow):
    pairs = list(isp.read_pairs(source))
    sample_count = 4000 // len(pairs) // 8 * 8
    return [
        summarise_pair(pair, pair.name, pair.compute_alignment(flow), sample_count)
        for pair in pairs
    ]


def compute_raw_psnr(camera, true_camera, rgb, true_shot=None, given_shot=None):
    """Compare `camera`, which receives `given_shot`, with `true_camera` under `true_shot`."""
    actual = isp.rgb2raw(rgb, camera, shot=given_shot or isp.Shot())
    expected = isp.rgb2raw(rgb, true_camera, shot=true_shot or isp.Shot())
    return isp.metrics.psnr(actual.packed, expected.packed)
