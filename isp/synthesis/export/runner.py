"""`synthesize`: reproducible, resumable export of samples from photographs or a video."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from isp.io.video_reader import count_frames, is_video, read_frames
from isp.synthesis.bursts import NoisyBursts
from isp.synthesis.dataset import iterate_image_files
from isp.synthesis.export import manifest
from isp.synthesis.export.executors import run_tasks
from isp.synthesis.export.levels import (
    DEFAULT_LEVELS,
    CountLevels,
    check_levels,
    find_camera_levels,
    fits_default_levels,
)
from isp.synthesis.export.sequence_shards import compute_video_fingerprint, write_video_shards
from isp.synthesis.export.shards import Shard, is_shard_up_to_date, plan_shards, write_shard
from isp.synthesis.export.writers import FILE_FORMATS, ExportJob
from isp.synthesis.pairs import NoisyPairs
from isp.synthesis.quad_pairs import NoisyQuadPairs
from isp.utils.extras import require_extra
from isp.utils.filesystem import remove_partial_files
from isp.utils.rng import create_rng
from isp.utils.types import FilePath, Json, ProgressCallback
from isp.utils.validation import check_choice


@dataclass(frozen=True)
class SynthesisResult:
    """The summary of a `synthesize` run.

    Attributes:
        written: The number of samples in the output directory, including those of earlier calls.
        skipped: The error message for each photograph that gave no samples.
        clipped: The number of noisy values that were clipped to the range of uint16.
    """

    written: int
    skipped: dict[str, str]
    clipped: int


@dataclass
class _ProgressCounter:
    """Accumulates completed samples, and reports them to an optional callback."""

    callback: ProgressCallback | None
    total: int
    completed: int = 0

    def add_samples(self, sample_count: int) -> None:
        self.completed += sample_count
        if self.callback:
            # A video's header may understate its frame count.
            self.callback("Synthesizing", self.completed, max(self.total, self.completed))


def synthesize(
    photos: FilePath,
    output_directory: FilePath,
    transform: NoisyPairs | None = None,
    *,
    sequence: bool = False,
    count: int | None = None,
    seed: int | None = None,
    file_format: str = "dng",
    levels: tuple[int, int] | None = None,
    shard_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> SynthesisResult:
    """Write noisy and clean RAW samples from photographs or a video, with a manifest.

    The output bytes depend only on the inputs and the settings. A second call with the same
    settings resumes an interrupted run, and regenerates the samples of modified photographs.

    Args:
        photos: A directory, one photograph, or a video.
        output_directory: A new or empty directory, or that of the run to resume.
        transform: Converts an image to a sample. Defaults to `NoisyPairs(crop=None)`. With
            `NoisyBursts`, each sample is a burst.
        sequence: Treat the images in `photos` as the frames of a video. Each frame of a video is
            one sample, converted as by `video2raw` at the `scale` of `transform`.
        count: The total number of samples, distributed evenly over the photographs. Defaults to one
            per photograph. For a video, the maximum number of frames.
        seed: Defaults to the seed of `transform`, or else 0.
        file_format: "dng", "npy" (packed uint16, as in AIM 2022) or "webdataset" (float32 arrays in
            tar files).
        levels: The black and white level of the counts in "dng" and "npy". Values outside their
            range are clipped. Defaults to the camera's if the samples are whole counts, as a
            `Sensor`'s are, and otherwise to (16384, 32767); with noise too strong for those, each
            sample gets the finest levels that hold it. `read_samples` gives each sample's levels.
        shard_size: The number of samples in each tar file. Defaults to 256 crops, or 8 uncropped
            images.
        workers: The number of processes. Defaults to one per core.
        scheduler: The address of a Dask cluster to run on instead. Its workers need this library,
            and access to the input and output directories at the same paths.
        progress: Called with the name of a step, its completed count and its total count.

    Returns:
        An object with `written` (the number of samples, including those of earlier calls),
        `skipped` (the error message for each unusable photograph) and `clipped` (the number of
        noisy values that were clipped to the range of uint16).

    Raises:
        FileExistsError: If `output_directory` contains files that `synthesize` did not write.
        ModuleNotFoundError: If `scheduler` is given and the `dask` extra is not installed.
        OSError: If a file cannot be written, or a worker process is killed.
        ValueError: If an argument is invalid, `photos` contains no images, another run is writing
            to `output_directory`, or its manifest has other inputs or settings.
    """
    transform = transform or NoisyPairs(crop=None)
    check_choice("format", file_format, FILE_FORMATS)
    if seed is None:
        seed = transform.seed or 0
    create_rng(seed)  # Validates the seed.
    for name, value in {"count": count, "shard_size": shard_size, "workers": workers}.items():
        if value is not None and value < 1:
            raise ValueError(f"{name} must be at least 1, got {value}")
    if levels is not None:
        check_levels(levels)
    if scheduler is not None:
        require_extra("dask")
    if isinstance(transform, NoisyQuadPairs):
        raise TypeError("transform must give Bayer RAW, got NoisyQuadPairs; see QuadRaw.save")
    if transform.crops is not None:
        raise ValueError(
            f"transform must have crops=None, got crops={transform.crops}; "
            "use count= for several samples per photograph"
        )
    source = Path(photos).absolute()
    output_directory = Path(output_directory).resolve()
    if output_directory == source.resolve():
        raise ValueError(f"{output_directory} is the input; use a separate output directory")

    run_levels = levels or _resolve_default_levels(transform, output_directory, file_format)
    input_directory = source if source.is_dir() else source.parent
    job = ExportJob(input_directory, output_directory, transform, seed, file_format, run_levels)
    shard_size = _resolve_shard_size(job, shard_size)
    if sequence or is_video(source):
        if scheduler:
            raise ValueError("scheduler is not supported for a video, which one process writes")
        return _export_video(job, source, count, shard_size, progress)
    return _export_photos(job, source, count, shard_size, workers, scheduler, progress)


def _resolve_default_levels(
    transform: NoisyPairs, output_directory: Path, file_format: str
) -> CountLevels | None:
    """Return the levels of all samples, or None if the noise requires levels for each sample."""
    if camera_levels := find_camera_levels(transform):
        return camera_levels
    if file_format == "webdataset" or fits_default_levels(transform):
        return DEFAULT_LEVELS
    # A run that has the default levels with this noise, as in release 0.1.0, resumes with them.
    settings = transform.get_settings() | {"levels": DEFAULT_LEVELS}
    return DEFAULT_LEVELS if manifest.has_settings(output_directory, settings) else None


def _resolve_shard_size(job: ExportJob, requested_size: int | None) -> int:
    """Return the number of samples per shard. `requested_size` applies only to tar files."""
    is_cropped = job.transform.crop is not None
    if job.file_format == "webdataset":
        return requested_size or (256 if is_cropped else 8)
    return 16 if is_cropped else 1


def _export_photos(
    job: ExportJob,
    source: Path,
    sample_count: int | None,
    shard_size: int,
    workers: int | None,
    scheduler: str | None,
    progress: ProgressCallback | None,
) -> SynthesisResult:
    """Write the missing and outdated shards of a directory of photographs, in parallel."""
    # The directory is listed twice, so that the names are never all in memory.
    image_count, names_digest = _hash_image_names(_iterate_image_names(job, source))
    if not image_count:
        raise ValueError(f"found no photographs in {source}")
    sample_count = sample_count or image_count
    shards = plan_shards(_iterate_image_names(job, source), image_count, sample_count, shard_size)
    counter = _ProgressCounter(progress, sample_count)

    def iterate_pending_shards() -> Iterator[Shard]:
        for shard in shards:
            if is_shard_up_to_date(job, shard):
                counter.add_samples(shard.sample_count)
            else:
                yield shard

    with _open_run(job, {"count": image_count, "sha256": names_digest}, sample_count, shard_size):
        for shard in run_tasks(
            partial(write_shard, job), iterate_pending_shards(), workers, scheduler
        ):
            counter.add_samples(shard.sample_count)
        return _merge_records(job.output_directory, math.ceil(sample_count / shard_size))


def _export_video(
    job: ExportJob,
    video: Path,
    max_frames: int | None,
    shard_size: int,
    progress: ProgressCallback | None,
) -> SynthesisResult:
    """Write the missing shards of a video or a directory of frames, in this process."""
    if isinstance(job.transform, NoisyBursts) and job.transform.shake.frames > 1:
        raise ValueError(
            "bursts are not supported for a video, whose samples are single frames; "
            f"got a transform with frames={job.transform.shake.frames}"
        )
    read_frames(video)  # Raises an error if `video` is missing or has no frame files.
    fingerprint = compute_video_fingerprint(video)
    frame_count = count_frames(video)
    counter = _ProgressCounter(progress, min(frame_count, max_frames or frame_count))
    with _open_run(job, fingerprint, max_frames, shard_size):
        shard_count = write_video_shards(job, video, max_frames, shard_size, counter.add_samples)
        return _merge_records(job.output_directory, shard_count)


@contextmanager
def _open_run(
    job: ExportJob, input_fingerprint: Json, count: int | None, shard_size: int
) -> Iterator[None]:
    """Lock the output directory, write or check its manifest, and remove partial files."""
    settings = job.transform.get_settings() | {
        "photos": input_fingerprint,
        "count": count,
        "seed": job.seed,
        "format": job.file_format,
        "levels": job.levels,
        "part_size": shard_size,
        "library": version("reverse-isp"),
    }
    run_directory = manifest.get_run_directory(job.output_directory)
    with run_directory.acquire_lock():
        manifest.initialise_manifest(run_directory, settings, job.profile)
        remove_partial_files(job.output_directory)
        yield


def _iterate_image_names(job: ExportJob, source: Path) -> Iterator[str]:
    """Yield the input images as relative POSIX paths, excluding the output directory."""
    for path in iterate_image_files(source, exclude=job.output_directory):
        if job.output_directory not in path.resolve().parents:
            yield path.relative_to(job.input_directory).as_posix()


def _hash_image_names(names: Iterable[str]) -> tuple[int, str]:
    """Return the number of `names`, and their SHA-256 digest."""
    digest = sha256()
    name_count = 0
    for name in names:
        digest.update(os.fsencode(f"{name}\0"))
        name_count += 1
    return name_count, digest.hexdigest()


def _merge_records(output_directory: Path, shard_count: int) -> SynthesisResult:
    """Concatenate the records of all shards into samples.jsonl, and summarise them."""
    sample_count = 0
    clipped_count = 0
    skip_reasons: dict[str, str] = {}

    def iterate_records() -> Iterator[Json]:
        nonlocal sample_count, clipped_count
        for shard_index in range(shard_count):
            records_path = manifest.get_shard_records_path(output_directory, shard_index)
            for record in manifest.read_records(records_path):
                if "skipped" not in record:
                    sample_count += 1
                    clipped_count += record.get("clipped", 0)
                    yield record
                elif record["photo"] not in skip_reasons:  # An image may span several shards.
                    skip_reasons[record["photo"]] = record["skipped"]
                    yield record

    manifest.write_records(output_directory / manifest.SAMPLES_NAME, iterate_records())
    return SynthesisResult(written=sample_count, skipped=skip_reasons, clipped=clipped_count)
