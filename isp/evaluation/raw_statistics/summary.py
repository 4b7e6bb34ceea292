"""One pass over a set of RAW images, which keeps its histograms, spectrum and flattest tiles."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from isp.evaluation.raw_statistics.features import (
    MIN_POWER,
    PATCH_SIZE,
    compute_coefficients,
    compute_texture_ratio,
)
from isp.raw.raw import Raw
from isp.utils.types import Array

MAX_TEXTURE_RATIO = 1.2  # About 90% of the tiles of white noise are below it.
MIN_FLAT_FRACTION = 0.01  # If fewer tiles are that flat, this fraction of the flattest is used.
MAX_TILES_PER_IMAGE = 512
MAX_HISTOGRAM_SAMPLES = 2**17  # For each plane of each image.
SATURATION_THRESHOLD = 1 - 1e-4
LEVEL_SCALE = 0.004  # `encode_level` is linear below this level, and logarithmic above it.
PERCENTILES = (1, 50, 99)
STRIP_COUNT = 4


def encode_level(level: Array | float) -> Array:
    """Map a level (black 0, white 1) to a scale that is logarithmic except near black."""
    return np.asarray(np.arcsinh(level / LEVEL_SCALE))


HISTOGRAM_EDGES = LEVEL_SCALE * np.sinh(np.linspace(encode_level(-0.1), encode_level(1.5), 2049))


class NamedRaw(NamedTuple):
    """An unbatched CPU image. Images with the same `scene` are held out together."""

    name: str
    scene: str
    raw: Raw


class FlatTiles(NamedTuple):
    """Tiles without texture or saturation. Each array has one row for each tile.

    Attributes:
        pixels: (n, 4, 16, 16), with black 0 and white 1.
        texture_ratios: See `compute_texture_ratio`.
        image_indices: The index of the tile's image in its set.
        scene_indices: The index of the tile's scene in its set.
        strip_indices: The index of the tile's horizontal strip of its image, below `STRIP_COUNT`.
        isos: The ISO speed; 0 if unknown.
    """

    pixels: Array
    texture_ratios: Array
    image_indices: Array
    scene_indices: Array
    strip_indices: Array
    isos: Array


class SetSummary(NamedTuple):
    """The statistics of a set of images. Each image has the same weight.

    Attributes:
        names: The name of each image.
        histograms: (3, 2048) fractions of the R, G and B pixels between `HISTOGRAM_EDGES`.
        fractions: The fractions of the pixels that are "clipped", "above_white" and "below_black".
        spectrum: (15,) geometric mean of green's power by frequency, relative to the squared level.
        count_steps: The distinct sizes of one count, as fractions of the range from black to white.
        tiles: The flat tiles.
        texture_threshold: The largest texture ratio that counts as flat.
    """

    names: list[str]
    histograms: Array
    fractions: dict[str, float]
    spectrum: Array
    count_steps: list[float]
    tiles: FlatTiles
    texture_threshold: float

    def compute_green_percentiles(self) -> list[float]:
        """Return the `PERCENTILES` of the green pixels, with black 0 and white 1."""
        indices = np.searchsorted(self.histograms[1].cumsum(), np.divide(PERCENTILES, 100))
        return [float(HISTOGRAM_EDGES[index : index + 2].mean()) for index in indices]


def summarise_images(images: Iterable[NamedRaw]) -> SetSummary:
    """Summarise at least one image, with one in memory at a time.

    Raises:
        ValueError: If an image is not Bayer RAW, or is smaller than a tile.
    """
    names, histograms, fractions, log_spectra, candidates, all_ratios = [], [], [], [], [], []
    scene_indices: dict[str, int] = {}
    count_steps: set[float] = set()
    for index, (name, scene, raw) in enumerate(images):
        if raw.pattern is None or min(raw.size) < 2 * PATCH_SIZE:
            raise ValueError(
                f"{name}: expected Bayer RAW of at least {2 * PATCH_SIZE} pixels along each axis, "
                f"got {raw!r}"
            )
        planes = raw.packed.float().numpy()
        names.append(name)
        histograms.append(_compute_histograms(planes))
        masks = (planes >= SATURATION_THRESHOLD, planes > 2 - SATURATION_THRESHOLD, planes < 0)
        fractions.append([np.count_nonzero(mask) / planes.size for mask in masks])
        levels = raw.camera_state.camera.sensor_levels
        count_steps.update((1 / (levels.white - levels.black)).flatten().tolist())

        tiles, strip_indices = _split_tiles(planes)
        power = compute_coefficients(tiles) ** 2
        ratios = compute_texture_ratio(power)
        all_ratios.append(ratios)
        log_spectra.append(_compute_log_spectra(tiles, power))
        selection = _select_candidates(ratios)
        iso = raw.camera_state.geometry.iso
        scene_index = scene_indices.setdefault(scene, len(scene_indices))
        candidates.append(
            FlatTiles(
                tiles[selection],
                ratios[selection],
                np.full(len(selection), index),
                np.full(len(selection), scene_index),
                strip_indices[selection],
                np.full(len(selection), 0 if iso is None else float(iso)),
            )
        )
    threshold = _compute_threshold(np.concatenate(all_ratios), MIN_FLAT_FRACTION)
    merged = FlatTiles(*map(np.concatenate, zip(*candidates, strict=True)))
    spectra = np.concatenate(log_spectra)
    mean_fractions = np.mean(fractions, 0).tolist()
    return SetSummary(
        names,
        np.mean(histograms, 0),
        dict(zip(("clipped", "above_white", "below_black"), mean_fractions, strict=True)),
        np.exp(spectra.mean(0)) if len(spectra) else np.full(PATCH_SIZE - 1, np.nan),
        sorted(count_steps),
        FlatTiles(*(field[merged.texture_ratios <= threshold] for field in merged)),
        threshold,
    )


def _compute_histograms(planes: Array) -> Array:
    values = planes.reshape(4, -1)
    if values.shape[1] > MAX_HISTOGRAM_SAMPLES:
        values = values[:, np.random.default_rng(0).choice(values.shape[1], MAX_HISTOGRAM_SAMPLES)]
    values = values.clip(HISTOGRAM_EDGES[1], HISTOGRAM_EDGES[-2])
    channels = (values[0], values[1:3], values[3])
    return np.stack([np.histogram(x, HISTOGRAM_EDGES)[0] / x.size for x in channels])


def _split_tiles(planes: Array) -> tuple[Array, Array]:
    """Return the tiles (n, 4, 16, 16) that are not clipped, and the strip index of each."""
    row_count, column_count = (size // PATCH_SIZE for size in planes.shape[1:])
    tiles = planes[:, : row_count * PATCH_SIZE, : column_count * PATCH_SIZE]
    tiles = tiles.reshape(4, row_count, PATCH_SIZE, column_count, PATCH_SIZE)
    tiles = tiles.transpose(1, 3, 0, 2, 4).reshape(-1, 4, PATCH_SIZE, PATCH_SIZE)
    # Some sensors saturate below their white level, which shows as a repeated maximum.
    peak = planes.max()
    is_plateau = peak > 0.5 and np.count_nonzero(planes == peak) >= PATCH_SIZE
    ceiling = min(SATURATION_THRESHOLD, peak if is_plateau else np.inf)
    indices = np.flatnonzero(tiles.max((1, 2, 3)) < ceiling)
    return tiles[indices], indices // column_count * STRIP_COUNT // row_count


def _compute_log_spectra(tiles: Array, power: Array) -> Array:
    """Return (1, 15), the mean over an image's tiles; or (0, 15) if they are all nearly black."""
    levels = tiles[:, 1].mean((1, 2))
    is_lit = levels > LEVEL_SCALE / 4
    green_power = power[is_lit, 1]
    axis_power = (green_power.mean(1) + green_power.mean(2))[:, 1:] / 2 + MIN_POWER
    log_spectra: Array = np.log(axis_power / levels[is_lit, None] ** 2)
    return log_spectra.mean(0, keepdims=True) if is_lit.any() else log_spectra


def _compute_threshold(ratios: Array, min_fraction: float) -> float:
    quantile = float(np.quantile(ratios, min_fraction)) if len(ratios) else 0
    return max(MAX_TEXTURE_RATIO, quantile)


def _select_candidates(ratios: Array) -> Array:
    """Return the indices of the tiles to keep until the threshold of the whole set is known."""
    indices = np.flatnonzero(ratios <= _compute_threshold(ratios, 5 * MIN_FLAT_FRACTION))
    # Keeping the flattest instead would bias the noise of the larger image.
    return np.random.default_rng(0).permutation(indices)[:MAX_TILES_PER_IMAGE]
