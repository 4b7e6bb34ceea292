"""S7-ISP: a directory for each scene, with a medium and a short exposure as DNG and JPEG."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from isp.datasets.paired_files import load_pair, match_stems
from isp.datasets.pairs import Entry, Pairs, SensorMetadata


def find_s7_isp_pairs(
    directory: Path, files: Sequence[Path], sensor: SensorMetadata
) -> Pairs | None:
    """List the pairs among the `files` of `directory`, or return None for another layout."""
    if not any(file.name.lower() == "medium_exposure.dng" for file in files):
        return None
    matches, skipped = match_stems(directory, files, get_stem=_get_exposure_name)
    entries = [
        Entry(name, scene=raw.parent.name, load=partial(load_pair, name, raw, rgb, sensor))
        for name, raw, rgb in matches
    ]
    return Pairs(entries, "S7-ISP", skipped)


def _get_exposure_name(file: Path) -> str:
    # The JPEG of short_exposure1.dng is short_exposure.jpg.
    return file.stem.lower().removesuffix("1")
