"""NTIRE 2025: patches as N.png and N.npy, in a directory for each phone."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from isp.datasets.paired_files import load_pair, match_stems, read_first_shape
from isp.datasets.pairs import Entry, Pairs, SensorMetadata

DEFAULT_SENSOR = SensorMetadata("RGGB", black=0, white=4095)
PHONE_DIRECTORY_NAMES = {"iphone-x", "samsung-s9", "lq-iphone", "lq-samsung"}
PATCH_SHAPE = (512, 512, 4)


def find_ntire_pairs(
    directory: Path, files: Sequence[Path], sensor: SensorMetadata
) -> Pairs | None:
    """List the pairs among the `files` of `directory`, or return None for another layout."""
    if not _is_ntire_layout(files, sensor):
        return None
    matches, skipped = match_stems(directory, files)
    sensor = sensor.with_defaults(DEFAULT_SENSOR)
    entries = [
        Entry(
            name, scene=name, load=partial(load_pair, name, raw, rgb, sensor), phone=raw.parent.name
        )
        for name, raw, rgb in matches
    ]
    return Pairs(entries, "NTIRE 2025", skipped, are_frames=False)


def _is_ntire_layout(files: Sequence[Path], sensor: SensorMetadata) -> bool:
    """Recognise the data set by its directory names, or else by numbered arrays of its shape."""
    array_files = [file for file in files if file.suffix.lower() == ".npy"]
    has_png = any(file.suffix.lower() == ".png" for file in files)
    if not array_files or not has_png:
        return False
    directory_names = [name.lower() for name in array_files[0].resolve().parent.parts[-3:]]
    if any(name in PHONE_DIRECTORY_NAMES or "ntire" in name for name in directory_names):
        return True
    is_numbered = all(file.stem.isdigit() for file in array_files)
    return sensor.white is None and is_numbered and read_first_shape(array_files) == PATCH_SHAPE
