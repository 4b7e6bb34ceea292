"""Zurich RAW to RGB: patches in huawei_raw/N.png and canon/N.jpg."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from isp.datasets.paired_files import get_relative_name, load_pair, match_stems
from isp.datasets.pairs import Entry, Pairs, SensorMetadata

DEFAULT_SENSOR = SensorMetadata("RGGB", black=63, white=1020)
RAW_DIRECTORY_NAME = "huawei_raw"
RGB_DIRECTORY_NAME = "canon"


def find_zurich_pairs(
    directory: Path, files: Sequence[Path], sensor: SensorMetadata
) -> Pairs | None:
    """List the pairs among the `files` of `directory`, or return None for another layout.

    In a full download, train/ gives the pairs and test/ gives their `test_split`.
    """
    splits = sorted({file.parents[1] for file in files if _is_raw_patch(file)})
    if not splits:
        return None
    main_split = next((split for split in splits if split.name == "train"), splits[0])
    other_splits = [split for split in splits if split != main_split]
    patch_directories = (main_split / RAW_DIRECTORY_NAME, main_split / RGB_DIRECTORY_NAME)
    patch_files = [file for file in files if file.parent in patch_directories]
    matches, skipped = match_stems(directory, patch_files, is_raw=_is_raw_patch)
    skipped |= {
        get_relative_name(split, directory): "reserved for evaluation" for split in other_splits
    }
    test_files = [file for file in files if file.parents[1] in other_splits[:1]]
    sensor = sensor.with_defaults(DEFAULT_SENSOR)
    # The patches have no scene labels, so each block of 100 consecutive numbers is one scene.
    entries = [
        Entry(name, scene=raw.stem[:-2], load=partial(load_pair, name, raw, rgb, sensor))
        for name, raw, rgb in matches
    ]
    return Pairs(
        entries,
        f"Zurich RAW to RGB, {main_split.resolve().name}",
        skipped,
        are_frames=False,
        test_split=find_zurich_pairs(directory, test_files, sensor),
    )


def _is_raw_patch(file: Path) -> bool:
    return file.parent.name == RAW_DIRECTORY_NAME
