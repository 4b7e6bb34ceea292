"""Planning and writing shards: groups of consecutive samples that one worker writes as one task."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import torch

from isp.cameras.serialization import to_shortest_floats
from isp.io.image_encoding import Encoding
from isp.io.image_input import ImageLike, as_array, as_image
from isp.io.image_windows import DecodedImage, LazyImage
from isp.synthesis.export.manifest import (
    get_shard_records_path,
    read_complete_shard_records,
    write_records,
)
from isp.synthesis.export.writers import ExportJob, SampleWriter, open_sample_writer
from isp.synthesis.pairs import SynthesisSample, accepts_lazy_images
from isp.utils.filesystem import compute_checksum, to_printable_name
from isp.utils.torch_compat import use_single_thread
from isp.utils.types import Json
from isp.utils.validation import format_error


class Shard(NamedTuple):
    """A group of consecutive samples.

    Attributes:
        shard_index: The index of the shard within its run.
        sources: For each source image, its relative path and the indices of its samples.
    """

    shard_index: int
    sources: list[tuple[str, range]]

    @property
    def sample_count(self) -> int:
        """The number of samples in the shard."""
        return sum(len(sample_indices) for _, sample_indices in self.sources)


def plan_shards(
    image_names: Iterable[str], image_count: int, sample_count: int, shard_size: int
) -> Iterator[Shard]:
    """Distribute `sample_count` samples evenly over the images, in order and in constant memory."""

    def get_first_sample_index(image_index: int) -> int:
        return (image_index * sample_count + image_count - 1) // image_count  # Rounds up.

    def iterate_sources() -> Iterator[tuple[str, range]]:
        """Yield the sample indices of each image, split at the shard boundaries."""
        for image_index, name in zip(range(image_count), image_names, strict=True):
            start = get_first_sample_index(image_index)
            image_stop = get_first_sample_index(image_index + 1)
            while start < image_stop:
                stop = min(image_stop, (start // shard_size + 1) * shard_size)
                yield name, range(start, stop)
                start = stop

    def get_shard_index(source: tuple[str, range]) -> int:
        _, sample_indices = source
        return sample_indices.start // shard_size

    for shard_index, sources in groupby(iterate_sources(), key=get_shard_index):
        yield Shard(shard_index, list(sources))


def is_shard_up_to_date(job: ExportJob, shard: Shard) -> bool:
    """Return whether all samples of `shard` exist, and its source images are unchanged."""
    records = read_complete_shard_records(job.output_directory, shard.shard_index)
    if not records:
        return False
    stored_checksums = {record["photo"]: record.get("photo_crc32") for record in records}
    current_checksums = {
        to_printable_name(name): compute_checksum(job.input_directory / name)
        for name, _ in shard.sources
    }
    return stored_checksums == current_checksums


def write_shard(job: ExportJob, shard: Shard) -> None:
    """Write the sample files of `shard`, and then its records. This is idempotent."""
    records: list[Json] = []
    with use_single_thread(), torch.no_grad(), open_sample_writer(job, shard.shard_index) as writer:
        for name, sample_indices in shard.sources:
            records.extend(_export_image_samples(job, name, sample_indices, writer))
    write_records(get_shard_records_path(job.output_directory, shard.shard_index), records)


def export_sample(
    job: ExportJob, sample: SynthesisSample, index: int, source_fields: Json, writer: SampleWriter
) -> Json:
    """Write `sample` and return its record, which includes `source_fields`."""
    tensors = job.transform.extract_metadata(sample, None)
    metadata = {key: to_shortest_floats(tensor.float().numpy()) for key, tensor in tensors.items()}
    record = {"index": index, **source_fields, "metadata": metadata}
    return record | writer(sample, record)


def _export_image_samples(
    job: ExportJob, name: str, sample_indices: range, writer: SampleWriter
) -> Iterator[Json]:
    """Write the samples of one image and yield their records, or one "skipped" record."""
    path = job.input_directory / name
    source_fields: Json = {"photo": to_printable_name(name)}
    try:
        decoded = DecodedImage(path)
        job.transform.get_crop_size((decoded.shape[1], decoded.shape[2]))  # Raises if too small.
    except (ValueError, OSError) as error:
        # Other I/O errors may be transient, so they abort the run and a rerun retries the file.
        is_permanent = (
            not isinstance(error, OSError)
            or isinstance(error, PermissionError)
            or path.is_symlink()
        )
        if not is_permanent:
            raise
        reason = format_error(error).removeprefix(f"{path}: ")
        yield source_fields | {"skipped": to_printable_name(reason)}
        return
    source_fields["photo_crc32"] = compute_checksum(path)
    image: ImageLike | LazyImage = decoded if accepts_lazy_images(job.transform) else path
    if decoded.encoding is Encoding.SRGB:
        image = as_array(as_image(decoded.read_pixels()))
    for index in sample_indices:
        sample = job.transform.make(image, seed=(job.seed, index))
        yield export_sample(job, sample, index, source_fields, writer)
