"""Shards of a video. Its frames are decoded sequentially, so one process writes all shards."""

from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path

import torch

from isp.io.video_reader import list_numbered_files, read_frames
from isp.synthesis.export import manifest
from isp.synthesis.export.shards import export_sample
from isp.synthesis.export.writers import ExportJob, open_sample_writer
from isp.synthesis.video import SequenceSynthesizer
from isp.utils.filesystem import hash_files, to_printable_name
from isp.utils.torch_compat import use_single_thread
from isp.utils.types import Json


def compute_video_fingerprint(video: Path) -> Json:
    """Return the manifest's "photos" setting: a digest of a video file or of its frame files."""
    paths = list_numbered_files(video) if video.is_dir() else [video]
    return {"sequence": hash_files(paths)}


def write_video_shards(
    job: ExportJob,
    video: Path,
    max_frames: int | None,
    shard_size: int,
    advance_progress: Callable[[int], None],
) -> int:
    """Write one sample per frame, skipping complete shards, and return the number of shards."""
    indexed_frames = enumerate(islice(read_frames(video), max_frames))
    source_fields = {"photo": to_printable_name(video.name)}
    synthesizer = None
    shard_count = 0
    # Each iteration takes the first frame of a shard, and `islice` consumes the shard's others.
    for shard_index, (first_index, first_frame) in enumerate(indexed_frames):
        shard_count += 1
        if synthesizer is None:
            scale = job.transform.scale
            synthesizer = SequenceSynthesizer(job.transform, first_frame, scale, job.seed)
        shard_frames = chain([(first_index, first_frame)], islice(indexed_frames, shard_size - 1))
        if manifest.read_complete_shard_records(job.output_directory, shard_index):
            advance_progress(sum(1 for _ in shard_frames))
            continue
        records = []
        with use_single_thread(), torch.no_grad(), open_sample_writer(job, shard_index) as writer:
            for index, frame in shard_frames:
                sample = synthesizer.generate_sample(frame, index)
                records.append(export_sample(job, sample, index, source_fields, writer))
        records_path = manifest.get_shard_records_path(job.output_directory, shard_index)
        manifest.write_records(records_path, records)
        advance_progress(len(records))
    return shard_count
