"""Cross-validation folds of real and synthetic patches, matched in colour, brightness and ISO."""

from typing import NamedTuple

import numpy as np

from isp.evaluation.raw_statistics.features import PLANE_COLOURS
from isp.evaluation.raw_statistics.summary import STRIP_COUNT, FlatTiles, encode_level
from isp.utils.types import Array

MIN_FOLD_COUNT, MAX_FOLD_COUNT = 3, 8
LEVEL_BIN_WIDTH = np.log(2) / 8  # An eighth of a stop.
ISO_BINS_PER_STOP = 3
MAX_PATCHES_PER_STRATUM = 24  # Of each set in each fold, so that no one surface dominates.


class MatchedPatches(NamedTuple):
    """Patches of both sets. In each fold, the two sets have equal numbers in every stratum.

    Attributes:
        tiles: (m, 4, 16, 16) the tiles that contain the patches.
        tile_indices: (n,) the index of each patch's tile.
        plane_indices: (n,) its plane within that tile.
        is_synthetic: (n,) its label.
        levels: (n,) its mean, with black 0 and white 1.
        isos: (n,) its ISO, rounded to a third of a stop; all 0 if ISO is not matched.
        folds: (n,) the index of its fold, which its whole scene shares.
        is_split_by_scene: False if a set has too few scenes, so that strips are held out.
    """

    tiles: Array
    tile_indices: Array
    plane_indices: Array
    is_synthetic: Array
    levels: Array
    isos: Array
    folds: Array
    is_split_by_scene: bool

    def select_patches(self, values: Array) -> Array:
        """Return the rows (n, ...) of the matched patches from `values` (m, 4, ...)."""
        selected: Array = values[self.tile_indices, self.plane_indices]
        return selected


def round_isos(isos: Array) -> Array:
    """Round ISO speeds to a third of a stop from 100. An unknown speed of 0 stays 0."""
    steps = (ISO_BINS_PER_STOP * np.log2(isos.clip(1) / 100)).round()
    return np.where(isos > 0, (100 * 2 ** (steps / ISO_BINS_PER_STOP)).round(), 0)


def can_match_isos(real: FlatTiles, synthetic: FlatTiles) -> bool:
    """Return whether the ISO of every tile is known, and the sets have one in common."""
    isos = [set(round_isos(tiles.isos).tolist()) for tiles in (real, synthetic)]
    return 0 not in isos[0] | isos[1] and bool(isos[0] & isos[1])


def match_patches(real: FlatTiles, synthetic: FlatTiles) -> MatchedPatches:
    """Assign the scenes to folds, and match patches within each fold.

    Matching before the split would let the brightness of a held-out scene predict its label.
    """
    sets = (real, synthetic)
    isos = [round_isos(tiles.isos) * can_match_isos(real, synthetic) for tiles in sets]
    if can_match_isos(real, synthetic):
        sets, isos = _select_common_isos(sets, isos)
    has_enough_scenes = [len(np.unique(tiles.scene_indices)) >= MIN_FOLD_COUNT for tiles in sets]
    groups = [
        _assign_groups(tiles, tile_isos, by_scene)
        for tiles, tile_isos, by_scene in zip(sets, isos, has_enough_scenes, strict=True)
    ]
    fold_count = min(MAX_FOLD_COUNT, *(indices.max(initial=0) + 1 for indices in groups))

    def repeat_for_planes(arrays: list[Array]) -> Array:
        return np.concatenate(arrays).repeat(4)

    pixels = np.concatenate([tiles.pixels for tiles in sets])
    tile_indices, plane_indices = np.indices((len(pixels), 4)).reshape(2, -1)
    is_synthetic = tile_indices >= len(sets[0].pixels)
    levels = pixels.mean((2, 3)).ravel()
    folds, patch_isos = repeat_for_planes(groups) % fold_count, repeat_for_planes(isos)
    level_bins = encode_level(levels) // LEVEL_BIN_WIDTH
    keys = np.stack([folds, patch_isos, PLANE_COLOURS[plane_indices], level_bins], 1)
    kept = _balance_strata(np.unique(keys, axis=0, return_inverse=True)[1], is_synthetic)
    kept_tiles, kept_tile_indices = np.unique(tile_indices[kept], return_inverse=True)
    return MatchedPatches(
        pixels[kept_tiles],
        kept_tile_indices,
        plane_indices[kept],
        is_synthetic[kept],
        levels[kept],
        patch_isos[kept],
        folds[kept],
        all(has_enough_scenes),
    )


def _select_common_isos(
    sets: tuple[FlatTiles, FlatTiles], isos: list[Array]
) -> tuple[tuple[FlatTiles, FlatTiles], list[Array]]:
    masks = np.isin(isos[0], isos[1]), np.isin(isos[1], isos[0])
    real, synthetic = (
        FlatTiles(*(field[mask] for field in tiles))
        for tiles, mask in zip(sets, masks, strict=True)
    )
    return (real, synthetic), [isos[0][masks[0]], isos[1][masks[1]]]


def _assign_groups(tiles: FlatTiles, isos: Array, by_scene: bool) -> Array:
    """Return each tile's group index. Groups are ordered by ISO, to spread each over the folds."""
    keys = tiles.scene_indices * STRIP_COUNT + (0 if by_scene else tiles.strip_indices)
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    ranks: Array = isos[first_indices].argsort(stable=True).argsort()
    return ranks[groups]


def _balance_strata(strata: Array, is_synthetic: Array) -> Array:
    """Return the indices of a random subset with both labels equally often in each stratum."""
    cells = 2 * strata + is_synthetic
    counts = np.bincount(cells, minlength=2 * (strata.max(initial=0) + 1))
    quotas = counts.reshape(-1, 2).min(1).clip(max=MAX_PATCHES_PER_STRATUM)
    order = np.lexsort([np.random.default_rng(0).random(len(cells)), cells])
    ranks = np.arange(len(cells)) - (counts.cumsum() - counts)[cells[order]]
    kept: Array = order[ranks < quotas[strata[order]]]
    return kept
