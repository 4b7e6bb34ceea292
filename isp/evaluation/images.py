"""`compare`: scoring image files or directories against their references."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from isp.datasets.paired_files import get_relative_name
from isp.datasets.pairs import SensorMetadata, format_skipped_files
from isp.evaluation.results import PlotPanels, SweepResult, format_footnotes, format_table
from isp.evaluation.sweep import Metrics, Scores, Sweep
from isp.io.extensions import IMAGE_SUFFIXES
from isp.io.image_input import as_array
from isp.io.raw.dump import DEFAULT_DTYPE
from isp.io.raw.reader import is_raw_file, read_raw
from isp.metrics.preprocessing import MetricInput
from isp.utils.filesystem import filter_by_suffix, iterate_files, normalise_name, to_printable_name
from isp.utils.types import FilePath, Json, ProgressCallback, Size
from isp.utils.validation import format_error

type FilePair = tuple[Path, Path]  # The test file and its reference.


@dataclass(frozen=True, repr=False)
class Comparison(SweepResult):
    """The result of `compare`. Print it for a table.

    Attributes:
        scores: By the name of the test file, an array (metrics, scales); NaN where the image is
            too small.
    """

    scores: Mapping[str, Scores]

    @property
    def mean(self) -> Scores:
        """The mean over the files, with shape (metrics, scales)."""
        mean: Scores = self.sweep.clamp_scores(np.array(list(self.scores.values()))).mean(0)
        return mean

    def _serialise_scores(self) -> Json:
        serialise = self.sweep.serialise_scores
        return {
            "mean": serialise(self.mean),
            "files": {name: serialise(scores) for name, scores in self.scores.items()},
        }

    def _format_scores(self) -> str:
        sweep = self.sweep
        file_count = len(self.scores)
        if len(sweep.scales) > 1:
            rows = list(zip(self.mean.tolist(), sweep.names, strict=True))
            lines = [format_table(sweep.labels, rows)]
            if file_count > 1:
                lines.append(f"Means of {file_count} files.")
        else:
            rows = [(scores[:, 0].tolist(), name) for name, scores in self.scores.items()]
            if file_count > 1:
                rows.append((self.mean[:, 0].tolist(), "Mean"))
            lines = [format_table(sweep.names, rows)]
            if not sweep.scales[0].is_default:
                lines.append(f"At {sweep.labels[0]}.")
        return "\n".join([*lines, *format_footnotes(sweep, self.scores.values())])

    def _get_plot_panels(self) -> PlotPanels:
        return {title: {"": row} for title, row in zip(self.sweep.titles, self.mean, strict=True)}


def compare(
    reference: FilePath,
    test: FilePath,
    metrics: Metrics = ("psnr", "ssim"),
    *,
    scales: Sequence[float] = (),
    shorter_sides: Sequence[int] = (),
    pattern: str | None = None,
    black: ArrayLike | None = None,
    white: ArrayLike | None = None,
    size: Size | None = None,
    dtype: DTypeLike = DEFAULT_DTYPE,
    offset: int = 0,
    packing: str | None = None,
    stride: int | None = None,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """Score image or RAW files against their references.

    Args:
        reference: A file or a directory.
        test: A file or a directory. The files of two directories are paired by their relative
            path without its suffix. If `reference` is a file, every file in `test` is scored
            against it.
        metrics: Names from `isp.metrics.names()`, or `Metric` objects.
        scales: The factors by which to resize the images. By default each metric uses its own
            setting.
        shorter_sides: Alternative to `scales`: lengths of the shorter side, in pixels.
        pattern: The CFA pattern of RAW files without metadata; see `read_raw`.
        black: The black level of those files.
        white: The white level of those files.
        size: The height and width of dumps.
        dtype: The element type of a dump.
        offset: The number of bytes to skip at the start of a dump.
        packing: "raw10", "raw12" or "raw14" for dumps in that MIPI CSI-2 format.
        stride: The number of bytes from one row of a dump to the next.
        progress: Called with the name of the step, the number of items done, and their total.

    Returns:
        The scores of each test file. Unpaired and unreadable files are listed in `skipped`.

    Raises:
        FileNotFoundError: If `reference` or `test` does not exist.
        ValueError: If only `reference` is a directory, if a metric or a scale is invalid, or if
            no file can be scored.
    """
    sensor = SensorMetadata(
        pattern, black, white, size=size, dtype=dtype, offset=offset, packing=packing, stride=stride
    )
    sensor.check_dump_layout()
    pairs, unpaired = _match_files(Path(reference), Path(test), sensor.raw_suffixes)
    sweep = Sweep.create(metrics, scales, shorter_sides)
    scores, failures = score_files(sweep, pairs, progress, sensor)
    if not scores:
        raise ValueError(f"no file could be compared{format_skipped_files(failures | unpaired)}")
    return Comparison(sweep, unpaired | failures, scores)


def score_files[K](
    sweep: Sweep,
    pairs: Mapping[K, FilePair],
    progress: ProgressCallback | None,
    sensor: SensorMetadata,
) -> tuple[dict[K, Scores], dict[K, str]]:
    """Return the scores of the pairs that can be scored, and the error message of the others."""
    scores = {}
    failures = {}
    for completed_count, (key, (test, reference)) in enumerate(pairs.items(), 1):
        try:
            scores[key] = sweep.score_pair(_read_file(test, sensor), _read_file(reference, sensor))
        except (OSError, ValueError, TypeError) as error:
            failures[key] = to_printable_name(format_error(error).removeprefix(f"{test}: "))
        if progress:
            progress("Scoring", completed_count, len(pairs))
    return scores, failures


def _read_file(path: Path, sensor: SensorMetadata) -> MetricInput:
    if path.suffix.lower() in sensor.raw_suffixes or is_raw_file(path):
        return read_raw(path, **sensor._asdict())
    return as_array(path)


def _match_files(
    reference: Path, test: Path, raw_suffixes: Set[str]
) -> tuple[dict[str, FilePair], dict[str, str]]:
    """Return the pairs by the name of their test file, and the reason for each unpaired file."""
    for path in (reference, test):
        path.stat()  # Raises a FileNotFoundError that names the path.
    if reference.is_dir():
        if not test.is_dir():
            raise ValueError(f"reference {reference} is a directory, so test {test} must be one")
        return _match_directories(reference, test, raw_suffixes)
    if test.is_dir():
        paths = _list_images(test, raw_suffixes)
        return {get_relative_name(path, test): (path, reference) for path in paths}, {}
    return {get_relative_name(test, test.parent): (test, reference)}, {}


def _match_directories(
    reference_directory: Path, test_directory: Path, raw_suffixes: Set[str]
) -> tuple[dict[str, FilePair], dict[str, str]]:
    reference_paths = _list_images(reference_directory, raw_suffixes, exclude=[test_directory])
    references_by_key = defaultdict(list)
    for path in reference_paths:
        references_by_key[_get_match_key(path, reference_directory, raw_suffixes)].append(path)

    pairs = {}
    unpaired = {}
    for path in _list_images(test_directory, raw_suffixes, exclude=[reference_directory]):
        name = get_relative_name(path, test_directory)
        candidates = references_by_key[_get_match_key(path, test_directory, raw_suffixes)]
        exact_matches = [candidate for candidate in candidates if candidate.name == path.name]
        candidates = exact_matches or candidates
        if len(candidates) == 1:
            pairs[name] = (path, candidates[0])
        else:
            unpaired[name] = f"{len(candidates) or 'no'} references of its kind have this name"

    paired_references = {reference for _, reference in pairs.values()}
    for path in sorted(set(reference_paths) - paired_references):
        unpaired[to_printable_name(str(path))] = "no test file is paired with it"
    return pairs, unpaired


class _MatchKey(NamedTuple):
    normalised_stem: str
    is_raw: bool


def _get_match_key(path: Path, directory: Path, raw_suffixes: Set[str]) -> _MatchKey:
    stem = path.relative_to(directory).with_suffix("").as_posix()
    return _MatchKey(normalise_name(stem), path.suffix.lower() in raw_suffixes)


def _list_images(
    directory: Path, raw_suffixes: Set[str], exclude: Sequence[Path] = ()
) -> list[Path]:
    """List the image and RAW files under `directory`, skipping the subdirectories `exclude`."""
    paths = iterate_files(directory, skip=lambda path: any(map(path.samefile, exclude)))
    return list(filter_by_suffix(paths, IMAGE_SUFFIXES | raw_suffixes))
