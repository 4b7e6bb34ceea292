"""Statistics of the photographs that RAW will be synthesised from.

`photos.json` has those of ordinary photographs; `benchmarks/sensor_fit.py` derives it.
"""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from isp.cameras.presets import GENERIC
from isp.core import cfa
from isp.io.extensions import IMAGE_SUFFIXES
from isp.io.image_input import read_image
from isp.sensor_fitting.sharpness import SHARPNESS_QUANTILE, compute_sharpness, measure_edges
from isp.sensor_fitting.sources import MIN_SIZE
from isp.utils.filesystem import iterate_files
from isp.utils.types import Array, FilePath

type Photos = FilePath | Iterable[FilePath]

REFERENCE_PATH = Path(__file__).with_name("photos.json")
MAX_PHOTO_COUNT = 64
COLOUR_GRID_SIZE = 32
SAMPLES_PER_PHOTO = 16384
CROP_SIZE = 768
BLURS = (0, 0.4, 0.5, 0.6, 0.8, 1, 1.3, 1.7, 2.2, 3)
BRIGHTNESS_PROBABILITY = 0.9


class PhotoStatistics(NamedTuple):
    """The statistics that the exposure and the blur of a sensor are relative to.

    Attributes:
        colours: (COLOUR_GRID_SIZE ** 2, 3) sRGB codes at evenly spaced quantiles of brightness.
        brightness_spread: The standard deviation, over the photographs, of the logarithm of linear
            green at `BRIGHTNESS_PROBABILITY`.
        sharpness: The sharpness of the photographs at `SHARPNESS_QUANTILE`, after each of `BLURS`.
    """

    colours: Array
    brightness_spread: float
    sharpness: Array


@cache
def load_reference_statistics() -> PhotoStatistics:
    """Return the statistics of ordinary photographs."""
    fields = json.loads(REFERENCE_PATH.read_bytes())
    colours = np.frombuffer(bytes.fromhex(fields["colours"]), np.uint8).reshape(-1, 3)
    return PhotoStatistics(colours, fields["brightness_spread"], np.array(fields["sharpness"]))


def measure_photos(photos: Photos) -> PhotoStatistics:
    """Measure an evenly spaced subset of the photographs in files or directories."""
    paths = _list_photos(photos)
    rng = np.random.default_rng(0)
    colours, brightness, sharpness = [], [], []
    for path in paths[:: -(-len(paths) // MAX_PHOTO_COUNT)]:
        image = read_image(path, torch.uint8)
        pixels = image.flatten(1)[:, rng.integers(image[0].numel(), size=SAMPLES_PER_PHOTO)]
        colours.append(pixels.numpy().T)
        brightness.append(np.quantile(_linearise_codes(pixels[1]), BRIGHTNESS_PROBABILITY))
        if min(image.shape[1:]) >= MIN_SIZE:
            top, left = (max(length - CROP_SIZE, 0) // 2 for length in image.shape[1:])
            green = _linearise_codes(image[1, top : top + CROP_SIZE, left : left + CROP_SIZE])
            sharpness.append([_measure_sharpness(green, blur) for blur in BLURS])
    sharpness = [row for row in sharpness if np.isfinite(row).all()]
    if not sharpness:
        raise ValueError(f"no photograph has edges and at least {MIN_SIZE} pixels along each axis")
    pooled = np.concatenate(colours)
    order = np.argsort(pooled @ [0.15, 0.7, 0.15], kind="stable")
    count = COLOUR_GRID_SIZE**2
    return PhotoStatistics(
        pooled[order[((np.arange(count) + 0.5) * len(pooled) / count).astype(int)]],
        float(np.log(np.maximum(brightness, 1e-3)).std()),
        np.minimum.accumulate(np.quantile(sharpness, SHARPNESS_QUANTILE, 0)),
    )


def _list_photos(photos: Photos) -> list[Path]:
    paths: list[Path] = []
    for path in map(Path, [photos] if isinstance(photos, str | os.PathLike) else photos):
        if path.is_dir():
            paths += (file for file in iterate_files(path) if file.suffix.lower() in IMAGE_SUFFIXES)
        else:
            paths.append(path)
    if not paths:
        raise ValueError(f"found no photographs in {photos}")
    return paths


def _linearise_codes(codes: torch.Tensor) -> Array:
    """Return the sensor's green values for sRGB `codes`, by the generic camera's curves."""
    ramp = GENERIC["tone"].inverse(GENERIC["gamma"].inverse(torch.linspace(0, 1, 256)[None, None]))
    return np.asarray(
        ramp.flatten().numpy(force=True)[codes.numpy()] / GENERIC.shot.gains[1].item()
    )


def _measure_sharpness(green: Array, blur: float) -> float:
    mosaic = torch.from_numpy(gaussian_filter(green, blur))[None]
    return compute_sharpness(measure_edges(cfa.pack_mosaic(mosaic, "RGGB"), "RGGB")) or np.nan
