"""The AIM 2022 Reversed ISP challenge: tiles named <scene>_<tile>, reassembled into frames."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from isp.core.shot import Shot
from isp.datasets.paired_files import get_relative_name, match_stems, read_first_shape
from isp.datasets.pairs import Box, Entry, Pair, Pairs, SensorMetadata, UnreadableTile
from isp.io.image_input import as_array
from isp.io.raw.containers import read_npy_array
from isp.utils.filesystem import open_input
from isp.utils.types import Array, Size

LAYOUT = "AIM 2022"
TRACK_SENSORS = {
    "s7": SensorMetadata("RGGB", black=0, white=1023),
    "p20": SensorMetadata("RGGB", black=60, white=1020),
}
TRACK_BY_TILE_SIZE = {504: "s7", 496: "p20"}
GRID_SHAPES = ((6, 8), (8, 6))  # Rows and columns of tiles.
TILE_COUNT = 48
MAX_SEAM_RATIO = 2
# These directories have no RAW files, and reuse the names of the training tiles.
SUBMISSION_DIRECTORY_NAMES = ("val_rgb", "test_rgb")

_TILE_NAME = re.compile(r"\d+_(?P<index>\d+)")


class Frame(NamedTuple):
    """The assembled tiles of a scene, or a single tile that does not join its neighbours."""

    rgb: Array  # (H, W, 3)
    tiles: dict[str, Box]  # The region of each tile in `rgb`, by name.
    geometry: Shot  # The position of `rgb` on the sensor.


def find_aim_pairs(directory: Path, files: Sequence[Path], sensor: SensorMetadata) -> Pairs | None:
    """List the scenes among the `files` of `directory`, or return None for another layout.

    Each tile is a .jpg and a packed .npy file, from either track.
    """
    tracks = _detect_tracks(files)
    if not tracks:
        return None
    paired_files = [file for file in files if file.parent.name not in SUBMISSION_DIRECTORY_NAMES]
    matches, skipped = match_stems(directory, paired_files)
    rgb_paths = {}
    for name, raw_path, rgb_path in matches:
        if rgb_path and is_tile(raw_path) and raw_path.parent in tracks:
            rgb_paths[raw_path] = rgb_path
        else:
            skipped[name] = "not an AIM 2022 tile"
    entries = []
    for (parent, scene), raw_paths in group_by_scene(rgb_paths).items():
        track = tracks[parent]
        name = get_relative_name(parent / scene, directory)
        tile_paths = {raw_path: rgb_paths[raw_path] for raw_path in raw_paths}
        load = partial(_load_scene, name, tile_paths, sensor.with_defaults(TRACK_SENSORS[track]))
        entries.append(Entry(name, scene=name, load=load, phone=track))
    return Pairs(entries, LAYOUT, skipped)


def is_tile(file: Path) -> bool:
    """Return whether the stem of `file` is <scene>_<tile>, with a tile index below 48."""
    match = _TILE_NAME.fullmatch(file.stem)
    return match is not None and int(match["index"]) < TILE_COUNT


def detect_track(directory: Path, tile_size: int) -> str | None:
    """Return "s7" or "p20" from the sRGB `tile_size`, or else from the name of `directory`."""
    if tile_size in TRACK_BY_TILE_SIZE:
        return TRACK_BY_TILE_SIZE[tile_size]
    words = re.split(r"[\W_]+", " ".join(directory.resolve().parts[-2:]).lower())
    return next((track for track in TRACK_SENSORS if track in words), None)


def extract_tile(planes: Tensor, box: Box) -> Tensor:
    """Crop a frame's packed `planes` (4, h, w) to `box`, which is in full-resolution pixels."""
    top, left, height, width = _to_packed_box(box)
    return planes[:, top : top + height, left : left + width]


def group_by_scene(tiles: Iterable[Path]) -> dict[tuple[Path, str], list[Path]]:
    """Group tile paths by their directory and scene."""
    scenes = defaultdict(list)
    for tile in tiles:
        scene, _, _ = tile.stem.partition("_")
        scenes[tile.parent, scene].append(tile)
    return scenes


def assemble_frames(tiles: Mapping[str, Array]) -> list[Frame]:
    """Assemble the sRGB tiles (h, w, 3) of one scene, which are keyed by name.

    Returns:
        One frame if at least half of the tiles are present and their edges are continuous, and
        otherwise one frame for each tile.
    """
    if len({tile.shape for tile in tiles.values()}) > 1:
        return [
            Frame(tile, {name: (0, 0, tile.shape[0], tile.shape[1])}, Shot())
            for name, tile in tiles.items()
        ]
    indices = {name: int(_get_tile_suffix(name)) for name in tiles}
    height, width = next(iter(tiles.values())).shape[:2]
    tiles_by_index = {indices[name]: tile for name, tile in tiles.items()}
    seamless_grids = [
        (row_count, column_count)
        for row_count, column_count in GRID_SHAPES
        if _compute_seam_ratio(tiles_by_index, column_count) < MAX_SEAM_RATIO
    ]
    row_count, column_count = seamless_grids[0] if seamless_grids else GRID_SHAPES[0]
    frame_size = (row_count * height, column_count * width)
    origins = {
        name: (index // column_count * height, index % column_count * width)
        for name, index in indices.items()
    }
    if seamless_grids and 2 * len(tiles) >= TILE_COUNT:
        boxes = {name: (top, left, height, width) for name, (top, left) in origins.items()}
        return [Frame(_merge_tiles(tiles, boxes, frame_size), boxes, Shot())]
    return [
        Frame(tile, {name: (0, 0, height, width)}, Shot(origin=origins[name], frame=frame_size))
        for name, tile in tiles.items()
    ]


def _detect_tracks(files: Sequence[Path]) -> dict[Path, str]:
    """Return the track of each directory that contains packed RAW tiles."""
    array_files = defaultdict(list)
    for file in files:
        if file.suffix.lower() == ".npy" and is_tile(file):
            array_files[file.parent].append(file)
    tracks = {}
    for parent, tile_files in array_files.items():
        shape = read_first_shape(tile_files)
        is_packed = len(shape) == 3 and shape[-1] == 4
        if is_packed and (track := detect_track(parent, 2 * shape[0])):
            tracks[parent] = track
    return tracks


def _get_tile_suffix(tile_name: str) -> str:
    """Return the <tile> of a name <scene>_<tile>."""
    return tile_name.partition("_")[2]


def _to_packed_box(box: Box) -> Box:
    top, left, height, width = box
    return top // 2, left // 2, height // 2, width // 2


def _compute_seam_ratio(tiles: Mapping[int, Array], column_count: int) -> float:
    """Return the pixel difference across tile borders over that just inside them; 1 is seamless."""
    ratios: list[float] = []
    for index_offset, axis in ((1, 1), (column_count, 0)):
        seam_differences = []
        interior_differences = []
        for index, tile in tiles.items():
            wraps_to_next_row = axis == 1 and (index + 1) % column_count == 0
            neighbour = tiles.get(index + index_offset)
            if neighbour is None or wraps_to_next_row:
                continue
            border = np.concatenate([tile.take([-2, -1], axis), neighbour.take([0, 1], axis)], axis)
            differences = np.abs(np.diff(border * 1.0, axis=axis))
            before_seam, at_seam, after_seam = differences.mean((1 - axis, 2))
            seam_differences.append(at_seam)
            interior_differences.append((before_seam + after_seam) / 2)
        if seam_differences:
            # Each tile is compressed separately, which adds up to about 2 levels at its border.
            ratios.append(np.mean(np.divide(seam_differences, np.add(interior_differences, 2))))
        else:
            ratios.append(1)
    return float(max(ratios))


def _merge_tiles(tiles: Mapping[str, Array], boxes: Mapping[str, Box], size: Size) -> Array:
    """Copy tiles (h, w, C) into a frame. Gaps get the mean colour, to preserve its statistics."""
    first_tile = next(iter(tiles.values()))
    frame = np.empty((*size, first_tile.shape[2]), first_tile.dtype)
    if len(tiles) < TILE_COUNT:
        frame[:] = np.mean([tile.mean((0, 1)) for tile in tiles.values()], 0)
    for name, (top, left, height, width) in boxes.items():
        frame[top : top + height, left : left + width] = tiles[name]
    return frame


def _load_scene(
    name: str, tile_paths: Mapping[Path, Path], sensor: SensorMetadata
) -> list[Pair | UnreadableTile]:
    """Read and assemble a scene. `tile_paths` maps each RAW tile's path to its sRGB tile's."""
    rgb_tiles = {}
    raw_tiles = {}
    results: list[Pair | UnreadableTile] = []
    for raw_path, rgb_path in tile_paths.items():
        try:
            rgb_tiles[raw_path.stem], raw_tiles[raw_path.stem] = _read_tile(raw_path, rgb_path)
        except (OSError, ValueError) as error:
            results.append(UnreadableTile(f"{name}_{_get_tile_suffix(raw_path.stem)}", error))
    if rgb_tiles:
        frames = assemble_frames(rgb_tiles)
        results += [_build_pair(name, frame, raw_tiles, sensor) for frame in frames]
    return results


def _read_tile(raw_path: Path, rgb_path: Path) -> tuple[Array, Array]:
    """Return a tile's sRGB image (H, W, 3) and its packed RAW counts (H / 2, W / 2, 4)."""
    image = as_array(rgb_path)
    with open_input(raw_path) as file:
        planes = read_npy_array(file)
        if planes.shape != (image.shape[0] / 2, image.shape[1] / 2, 4):
            raise ValueError(
                f"packed RAW of shape {planes.shape} does not match the sRGB tile of shape "
                f"{image.shape}"
            )
    return image, planes


def _build_pair(
    name: str, frame: Frame, raw_tiles: Mapping[str, Array], sensor: SensorMetadata
) -> Pair:
    """Pair `frame` with its RAW tiles, and mask the tiles that are missing."""
    height, width = frame.rgb.shape[:2]
    packed_boxes = {tile_name: _to_packed_box(box) for tile_name, box in frame.tiles.items()}
    frame_tiles = {tile_name: raw_tiles[tile_name] for tile_name in frame.tiles}
    planes = _merge_tiles(frame_tiles, packed_boxes, (height // 2, width // 2))
    mask = torch.zeros(height, width, dtype=torch.bool)
    for top, left, tile_height, tile_width in frame.tiles.values():
        mask[top : top + tile_height, left : left + tile_width] = True
    if len(frame.tiles) == 1:
        (tile_name,) = frame.tiles
        name = f"{name}_{_get_tile_suffix(tile_name)}"
    raw = sensor.read(planes).replace(**frame.geometry.get_settings())
    return Pair(raw, frame.rgb, name, mask, frame.tiles)
