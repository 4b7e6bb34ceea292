"""Pairs of files with the same stem, RAW files with an embedded JPEG, and explicit lists."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from isp.datasets.pairs import Entry, Pair, Pairs, SensorMetadata
from isp.io.extensions import (
    CAMERA_SUFFIXES,
    COUNT_FILE_SUFFIXES,
    DUMP_SUFFIXES,
    IMAGE_SUFFIXES,
    RAW_SUFFIXES,
)
from isp.io.raw.camera_file import read_preview
from isp.raw.raw import Raw
from isp.utils.filesystem import normalise_name, to_printable_name

# A greyscale PGM beside a RAW file holds counts, not a rendering.
RENDERING_SUFFIXES = IMAGE_SUFFIXES - COUNT_FILE_SUFFIXES
SUFFIX_RANKS = {".jpg": 0, ".jpeg": 0, ".heic": 1, ".heif": 1, ".hif": 1, ".png": 2}
MAX_LISTED_IMAGE_COUNT = 4

type _Parts = tuple[str, ...]


class FileMatch(NamedTuple):
    """A RAW file and its image. `rgb_path` is None if the embedded image must be used."""

    name: str
    raw_path: Path
    rgb_path: Path | None


def find_pairs_by_stem(directory: Path, files: Sequence[Path], sensor: SensorMetadata) -> Pairs:
    """Pair each RAW file with the image of the same stem, or else with its embedded image."""
    raw_suffixes = sensor.raw_suffixes
    camera_suffixes = CAMERA_SUFFIXES if sensor.size is None else CAMERA_SUFFIXES - DUMP_SUFFIXES
    matches, skipped = match_stems(
        directory,
        files,
        is_raw=lambda file: file.suffix.lower() in raw_suffixes,
        preview_suffixes=camera_suffixes,
    )
    entries = []
    for name, raw_path, rgb_path in matches:
        scene = name.rpartition(".")[0].casefold()
        entries.append(Entry(name, scene, partial(load_pair, name, raw_path, rgb_path, sensor)))
    has_camera_file = any(match.raw_path.suffix.lower() in camera_suffixes for match in matches)
    is_black_known = has_camera_file or not sensor.is_black_missing
    return Pairs(entries, "RAW and image files", skipped, is_black_known=is_black_known)


def collect_listed_pairs(items: Iterable[Any], sensor: SensorMetadata) -> Pairs:
    """Collect (RAW, sRGB) tuples of paths or arrays, `Pair`s, and paths of RAW files."""
    entries: dict[str, Entry] = {}
    for index, item in enumerate(items):
        if isinstance(item, Pair | str | os.PathLike):
            raw, rgb = item, None
        elif isinstance(item, tuple | list) and len(item) == 2:
            raw, rgb = item
        else:
            raise TypeError(
                f"item {index} must be a (RAW, sRGB) tuple, a Pair or a RAW file's path; "
                f"got {type(item).__name__}"
            )
        name = Path(raw).name if isinstance(raw, str | os.PathLike) else getattr(raw, "name", None)
        name = to_printable_name(name or f"pair {index}")
        if name in entries:
            name = f"{name} ({index})"
        entries[name] = Entry(name, scene=name, load=partial(load_pair, name, raw, rgb, sensor))
    return Pairs(list(entries.values()), "a list", is_black_known=not sensor.is_black_missing)


def load_pair(name: str, raw_source: Any, rgb_source: Any, sensor: SensorMetadata) -> list[Pair]:
    """Read one pair. If `rgb_source` is None, use the image that is embedded in the RAW file."""
    if isinstance(raw_source, Pair):
        return [replace(raw_source, name=name)]
    raw = raw_source if isinstance(raw_source, Raw) else sensor.read(raw_source)
    rgb = read_preview(raw_source) if rgb_source is None else rgb_source
    return [Pair(raw, rgb, name)]


def match_stems(
    directory: Path,
    files: Sequence[Path],
    is_raw: Callable[[Path], bool] = lambda file: file.suffix.lower() in RAW_SUFFIXES,
    get_stem: Callable[[Path], str] = lambda file: normalise_name(file.stem),
    preview_suffixes: Collection[str] = CAMERA_SUFFIXES,
) -> tuple[list[FileMatch], dict[str, str]]:
    """Match each RAW file with the nearest image of the same stem. A JPEG is preferred.

    Args:
        directory: The root to which the names are relative.
        files: The files to match.
        is_raw: Whether a file is a RAW file.
        get_stem: The key on which files are matched.
        preview_suffixes: The suffixes of the RAW files that may have an embedded image.

    Returns:
        The matches, and the reason why each other RAW file or image is unmatched.
    """
    raw_paths = [file for file in files if is_raw(file)]
    image_paths = [
        file for file in files if file.suffix.lower() in RENDERING_SUFFIXES and not is_raw(file)
    ]
    index = _ImageIndex(raw_paths, image_paths, get_stem)
    matches = []
    skipped = {}
    for raw_path in raw_paths:
        name = get_relative_name(raw_path, directory)
        images = index.find_nearest_images(raw_path)
        if len(images) > 1:
            names = [get_relative_name(path, directory) for path in images[:MAX_LISTED_IMAGE_COUNT]]
            skipped[name] = f"several images have the same stem, such as {', '.join(names)}"
        elif images:
            matches.append(FileMatch(name, raw_path, images[0]))
        elif raw_path.suffix.lower() in preview_suffixes:
            matches.append(FileMatch(name, raw_path, None))
        else:
            skipped[name] = "no image has the same stem"
    matched_images = {match.rgb_path for match in matches}
    for image in image_paths:
        if image not in matched_images:
            skipped[get_relative_name(image, directory)] = "no RAW file is paired with it"
    return matches, skipped


def get_relative_name(file: Path, directory: Path) -> str:
    """Return the printable POSIX path of `file` relative to `directory`."""
    return to_printable_name(file.relative_to(directory).as_posix())


def read_first_shape(array_files: Sequence[Path]) -> tuple[int, ...]:
    """Return the shape in the header of the first readable .npy file, or () if there is none."""
    for file in array_files:
        with suppress(OSError, ValueError):
            return tuple(np.lib.format.open_memmap(file, "r").shape)
    return ()


class _ImageIndex:
    """Images by stem and directory, so that a lookup does not depend on the number of files.

    Cameras reuse file names. So each image is reserved for the RAW files of its stem under the
    deepest directory that contains both it and such a file.
    """

    def __init__(
        self, raw_paths: Iterable[Path], images: Iterable[Path], get_stem: Callable[[Path], str]
    ) -> None:
        self._get_stem = get_stem
        # Each key is a stem followed by the components of a directory.
        raw_directories = {self._get_key(path) for path in raw_paths}
        raw_ancestors = {ancestor for key in raw_directories for ancestor in _list_ancestors(key)}
        self._by_directory: dict[_Parts, Path] = {}
        for image in sorted(images, key=lambda file: SUFFIX_RANKS.get(file.suffix.lower(), 3)):
            self._by_directory.setdefault(self._get_key(image), image)
        self._by_ancestor: dict[_Parts, list[Path]] = defaultdict(list)
        self._by_subpath: dict[tuple[_Parts, _Parts], list[Path]] = defaultdict(list)
        for key, image in self._by_directory.items():
            ancestor = next(filter(raw_ancestors.__contains__, _list_ancestors(key)), None)
            if ancestor and key not in raw_directories:
                self._by_ancestor[ancestor].append(image)
                self._by_subpath[ancestor, key[len(ancestor) + 1 :]].append(image)

    def find_nearest_images(self, raw_path: Path) -> list[Path]:
        """Return the image beside `raw_path`, or else one for each of the nearest directories."""
        key = self._get_key(raw_path)
        if key in self._by_directory:
            return [self._by_directory[key]]
        for ancestor in _list_ancestors(key):
            if images := self._by_ancestor.get(ancestor):
                # In parallel trees, such as raw/7/a.dng and jpg/7/a.jpg, the subpaths are equal.
                subpath = key[len(ancestor) + 1 :]
                return (subpath and self._by_subpath.get((ancestor, subpath))) or images
        return []

    def _get_key(self, path: Path) -> _Parts:
        return self._get_stem(path), *path.parts[:-1]


def _list_ancestors(key: _Parts) -> list[_Parts]:
    """Return `key` and the keys of the directories above it, deepest first."""
    return [key[:length] for length in range(len(key), 0, -1)]
