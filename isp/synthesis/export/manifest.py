"""The manifest and the JSON Lines records in an output directory of `synthesize`.

The manifest is written first. The records of each shard are written after its sample files, and
are merged into samples.jsonl when all shards are complete.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from isp.utils.filesystem import open_input, write_atomically
from isp.utils.run_directory import RunDirectory, find_changed_settings
from isp.utils.types import FilePath, Json

FORMAT_NAME = "reverse-isp samples"
FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
SAMPLES_NAME = "samples.jsonl"
SHARD_RECORDS_DIRECTORY = ".parts"


def get_run_directory(directory: Path) -> RunDirectory:
    """Return `directory` as a run directory whose record is the manifest."""
    return RunDirectory(directory, MANIFEST_NAME, FORMAT_NAME, FORMAT_VERSION)


def is_export_directory(directory: Path) -> bool:
    """Return whether `directory` is an output directory of `synthesize`."""
    return (directory / MANIFEST_NAME).is_file() and (directory / SHARD_RECORDS_DIRECTORY).is_dir()


def has_settings(directory: Path, settings: Json) -> bool:
    """Return whether `directory` has a manifest with each of `settings`."""
    run_directory = get_run_directory(directory)
    run_directory.check_ownership()
    if not run_directory.record_path.exists():
        return False
    return not find_changed_settings(run_directory.read_record()["settings"], settings)


def initialise_manifest(run_directory: RunDirectory, settings: Json, profile: str | None) -> None:
    """Write the manifest of a new run, or check that a resumed run has the same `settings`."""
    _discard_run_without_samples(run_directory.path)
    if not run_directory.record_path.exists():
        run_directory.write_record({"settings": settings, "profile": profile})
        return
    stored_settings = run_directory.read_record()["settings"]
    # "photos" is a digest, so its two values would not tell the user what to change.
    if "photos" in find_changed_settings(stored_settings, settings):
        raise ValueError(
            f"cannot resume in {run_directory.path}: it was started with other input files, and "
            "some have since been added, removed or renamed (or, for a video, modified). "
            "Restore them, or use another output directory"
        )
    run_directory.check_settings(stored_settings, settings)


def _discard_run_without_samples(directory: Path) -> None:
    """Delete a completed run that skipped every input, so that other settings are accepted.

    That happens, for example, if the crop is larger than every image.
    """
    samples_path = directory / SAMPLES_NAME
    if not samples_path.exists():
        return
    if any("skipped" not in record for record in read_records(samples_path)):
        return
    record_paths = list((directory / SHARD_RECORDS_DIRECTORY).glob("*.jsonl"))
    tar_paths = [directory / get_tar_name(index) for index in range(len(record_paths))]
    for path in (*tar_paths, *record_paths, samples_path, directory / MANIFEST_NAME):
        path.unlink(missing_ok=True)


def get_tar_name(shard_index: int) -> str:
    """Return the name of a shard's file in the format "webdataset"."""
    return f"shard-{shard_index:06d}.tar"


def get_shard_records_path(directory: Path, shard_index: int) -> Path:
    """Return the path of a shard's records, which exists once the shard has been written."""
    return directory / SHARD_RECORDS_DIRECTORY / f"{shard_index:08d}.jsonl"


def read_complete_shard_records(directory: Path, shard_index: int) -> list[Json]:
    """Return a shard's records, or [] if it is unwritten, skipped an input or lacks a file."""
    path = get_shard_records_path(directory, shard_index)
    records = list(read_records(path)) if path.exists() else []
    if any("skipped" in record for record in records):
        return []
    file_names = (name for record in records for name in record["files"].values())
    return records if all((directory / name).exists() for name in file_names) else []


def write_records(path: Path, records: Iterable[Json]) -> None:
    """Atomically write `records` as JSON Lines."""
    with write_atomically(path, overwrite=True) as file:
        file.writelines(f"{json.dumps(record)}\n".encode() for record in records)


def read_records(path: Path) -> Iterator[Json]:
    """Yield the records of a JSON Lines file."""
    with open_input(path) as file:
        yield from (json.loads(line) for line in file if line.strip())


def read_samples(directory: FilePath) -> Iterator[dict[str, Any]]:
    """Read the records of the samples that `synthesize` wrote.

    Args:
        directory: The output directory of a completed run.

    Yields:
        One dict per sample, with its "index", its source "photo", its "files" relative to
        `directory`, the "metadata" that `isp.raw2rgb(planes, metadata)` accepts, and the black and
        white "levels" of the integer formats.

    Raises:
        FileNotFoundError: If `directory` has no manifest.
        ValueError: If the run is not finished, or the manifest is invalid.
    """
    manifest = get_run_directory(Path(directory)).read_record()
    samples_path = Path(directory, SAMPLES_NAME)
    if not samples_path.exists():
        raise ValueError(f"{directory}: the run is not finished; start it again to resume it")
    common_metadata = {"profile": manifest["profile"]} if manifest["profile"] else {}
    common_levels = manifest["settings"]["levels"]  # None if each record has its own.
    for record in read_records(samples_path):
        if "skipped" not in record:
            levels = record.get("levels", common_levels)
            yield record | {"metadata": record["metadata"] | common_metadata, "levels": levels}
