"""`compare_raw_statistics`, and the reading of its inputs, which include `synthesize`'s output."""

import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch

from isp.evaluation.raw_statistics.report import RawComparison
from isp.evaluation.raw_statistics.summary import NamedRaw, summarise_images
from isp.io.extensions import CAMERA_SUFFIXES
from isp.io.raw.reader import read_raw
from isp.noise.frames import Frames, iterate_frames
from isp.raw.raw import Raw
from isp.synthesis.export.manifest import is_export_directory, read_samples
from isp.utils.filesystem import iterate_files, open_input, to_printable_name
from isp.utils.types import Array, Json, ProgressCallback


class _ImageSource(NamedTuple):
    name: str
    scene: str
    load: Callable[[], Raw]  # May return a burst.


def compare_raw_statistics(
    real: Frames, synthetic: Frames, *, limit: int = 200, progress: ProgressCallback | None = None
) -> RawComparison:
    """Measure how well synthetic RAW passes for the RAW of a real sensor.

    It compares histograms, noise curves, spectra and clipping. The verdict comes from a classifier
    on the noise of flat patches that are matched in colour, brightness and ISO, and that it scores
    on held-out scenes. The two sets need not show the same scenes.

    Args:
        real: Bayer RAW: a directory, a file, a `Raw` (with any batch axes), or an iterable of
            those. Three or more scenes give a reliable interval.
        synthetic: The same. Of an output directory of `synthesize`, the noisy samples are used.
        limit: The most files or samples of each set to read, evenly spaced.
        progress: Called with a step's name, the completed count and the total.

    Returns:
        The comparison, with `verdict`, `auc`, `feature_aucs`, `save` and `as_json`.

    Raises:
        TypeError: If a set contains anything else, such as a tensor.
        ValueError: If a set is empty, or an image is unreadable, is not Bayer RAW, or is smaller
            than 32x32.
    """
    if limit < 1:
        raise ValueError(f"limit must be at least 1, got {limit}")
    sources = {}
    for name, frames in (("real", real), ("synthetic", synthetic)):
        found = list(_iterate_sources(frames, count()))
        if not found:
            raise ValueError(f"found no RAW images in `{name}`")
        selected_count = min(limit, len(found))
        sources[name] = [found[i * len(found) // selected_count] for i in range(selected_count)]

    def iterate_images(set_name: str) -> Iterator[NamedRaw]:
        for index, (name, scene, load) in enumerate(sources[set_name]):
            for raw in iterate_frames(load()):
                yield NamedRaw(to_printable_name(name), scene, raw)
            if progress:
                progress(f"Reading {set_name} images", index + 1, len(sources[set_name]))

    return RawComparison.from_summaries(*(summarise_images(iterate_images(x)) for x in sources))


def _iterate_sources(frames: Frames, raw_indices: Iterator[int]) -> Iterator[_ImageSource]:
    if isinstance(frames, Raw) and not frames.batch_shape:
        name = f"Raw {next(raw_indices)}"
        yield _ImageSource(name, name, lambda: frames)
    elif isinstance(frames, str | os.PathLike):
        path = Path(frames)
        if path.is_dir():
            yield from _iterate_directory(path)
        else:
            yield _ImageSource(str(path), os.path.realpath(path), partial(read_raw, path))
    elif hasattr(frames, "shape") or not isinstance(frames, Iterable) or isinstance(frames, dict):
        raise TypeError(
            f"expected Raw objects, RAW files or a directory, got {type(frames).__name__}"
        )
    else:
        for item in frames:
            yield from _iterate_sources(item, raw_indices)


def _iterate_directory(directory: Path) -> Iterator[_ImageSource]:
    """Yield the camera files under `directory`, and the noisy samples of any export among them."""
    export_directories: list[Path] = []

    def collect_export(path: Path) -> bool:
        if is_export := is_export_directory(path):
            export_directories.append(path)
        return is_export

    if not collect_export(directory):
        for path in iterate_files(directory, skip=collect_export):
            if path.suffix.lower() in CAMERA_SUFFIXES:
                yield from _iterate_sources(path, count())
    for export_directory in export_directories:
        for record in read_samples(export_directory):
            for key, file_name in record["files"].items():
                if key == "shard" or key.startswith("noisy"):
                    path = export_directory / file_name
                    name = f"{path}, sample {record['index']}" if key == "shard" else str(path)
                    scene = str(export_directory / record.get("photo", name))
                    yield _ImageSource(name, scene, partial(_read_sample, path, record))


def _read_sample(path: Path, record: Json) -> Raw:
    """Read the noisy RAW of a record of `read_samples` from its DNG, NumPy or tar file."""
    if path.suffix == ".dng":
        return read_raw(path)
    with open_input(path) as file:
        if path.suffix == ".npy":
            black, white = record["levels"]
            planes = np.moveaxis((np.load(file) - np.float32(black)) / (white - black), -1, -3)
        else:
            planes = _read_tar_array(file, f"{record['index']:08d}.noisy.npy")
    raw = Raw(torch.from_numpy(planes.astype(np.float32)))
    return raw.replace(iso=record["metadata"].get("iso"))


def _read_tar_array(file: BinaryIO, member_name: str) -> Array:
    try:
        with tarfile.open(fileobj=file) as tar:
            member = tar.extractfile(member_name)
            assert member is not None
            array: Array = np.load(BytesIO(member.read()))
    except (tarfile.TarError, KeyError) as error:
        raise ValueError(f"cannot read {member_name} from the shard: {error}") from error
    return array
