"""Sample writers for the output formats of `synthesize`: DNG, NumPy and WebDataset."""

import json
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from isp.io.image_writer import write_image
from isp.raw.raw import Raw
from isp.stages import Levels
from isp.synthesis.export.levels import (
    MAX_UINT16,
    CountLevels,
    get_value_range,
    select_sample_levels,
)
from isp.synthesis.export.manifest import get_tar_name
from isp.synthesis.pairs import NoisyPairs, SynthesisSample
from isp.utils.filesystem import write_atomically
from isp.utils.types import Json

FILE_FORMATS = ("dng", "npy", "webdataset")

# Writes a sample, given its record, and returns the fields to add to that record.
type SampleWriter = Callable[[SynthesisSample, Json], Json]


class ExportJob(NamedTuple):
    """The settings that are common to all shards of a run. It is pickled for the workers."""

    input_directory: Path
    output_directory: Path
    transform: NoisyPairs
    seed: int
    file_format: str
    levels: CountLevels | None  # None selects the levels for each sample.

    @property
    def profile(self) -> str | None:
        """The JSON profile of the stages common to all samples, or None for the generic stages."""
        profile = self.transform.profile
        return None if profile is None else profile.numpy().tobytes().decode()


def open_sample_writer(job: ExportJob, shard_index: int) -> AbstractContextManager[SampleWriter]:
    """Return a context manager that provides the writer for one shard, in `job.file_format`."""
    if job.file_format == "webdataset":
        return _open_tar_writer(job, shard_index)
    write_sample = _write_dng_sample if job.file_format == "dng" else _write_npy_sample
    return nullcontext(partial(write_sample, job))


def _write_dng_sample(job: ExportJob, sample: SynthesisSample, record: Json) -> Json:
    clean, noisy, level_fields = _apply_levels(sample, job.levels)
    stem = _format_stem(record)
    files = {}

    def save_raw(key: str, name: str, raw: Raw) -> None:
        raw.save(job.output_directory / name, overwrite=True)
        files[key] = name

    save_raw("clean", f"clean/{stem}.dng", clean)
    if noisy.batch_shape:  # One directory per burst, which `isp upscale` accepts as input.
        for frame_index, frame in enumerate(noisy):
            save_raw(f"noisy-{frame_index}", f"noisy/{stem}/{frame_index:02d}.dng", frame)
    else:
        save_raw("noisy", f"noisy/{stem}.dng", noisy)
    files |= _write_flow(job, sample, stem)
    return {"files": files, **level_fields}


def _write_npy_sample(job: ExportJob, sample: SynthesisSample, record: Json) -> Json:
    clean, noisy, level_fields = _apply_levels(sample, job.levels)
    stem = _format_stem(record)
    files = {}
    for key, raw in (("clean", clean), ("noisy", noisy)):
        files[key] = f"{key}/{stem}.npy"
        counts = raw.plane_counts.movedim(-3, -1).contiguous()
        _save_array(job.output_directory / files[key], counts)
    files["srgb"] = f"clean/{stem}.png"
    rgb = np.moveaxis(np.asarray(sample.rgb), 0, -1)
    write_image(job.output_directory / files["srgb"], rgb, overwrite=True)
    files |= _write_flow(job, sample, stem)
    return {"files": files, **level_fields}


@contextmanager
def _open_tar_writer(job: ExportJob, shard_index: int) -> Iterator[SampleWriter]:
    tar_name = get_tar_name(shard_index)
    common_metadata = {"profile": job.profile} if job.profile else {}
    with (
        write_atomically(job.output_directory / tar_name, overwrite=True) as file,
        tarfile.open(fileobj=file, mode="w") as tar,
    ):

        def add_member(name: str, content: bytes) -> None:
            header = tarfile.TarInfo(name)  # No timestamp or owner, so the bytes are reproducible.
            header.size = len(content)
            tar.addfile(header, BytesIO(content))

        def write_sample(sample: SynthesisSample, record: Json) -> Json:
            stem = _format_stem(record)
            tensors = {"clean": sample.clean.planes, "noisy": sample.noisy.planes}
            if sample.flow is not None:
                tensors["flow"] = sample.flow
            for key, tensor in tensors.items():
                buffer = BytesIO()
                np.save(buffer, tensor.contiguous().numpy())
                add_member(f"{stem}.{key}.npy", buffer.getvalue())
            add_member(f"{stem}.json", json.dumps(record["metadata"] | common_metadata).encode())
            return {"files": {"shard": tar_name}}

        yield write_sample


def _format_stem(record: Json) -> str:
    return f"{record['index']:08d}"


def _apply_levels(sample: SynthesisSample, run_levels: CountLevels | None) -> tuple[Raw, Raw, Json]:
    """Give a sample its black and white levels, and clamp it to the range of uint16 counts.

    Returns:
        The clean RAW, the noisy RAW, and the fields for its record: "clipped", the number of noisy
        values that were clamped, and "levels" if `run_levels` is None.
    """
    levels = run_levels or select_sample_levels(sample.noisy.planes)
    levels_stage = Levels(*levels)
    # The files must have the recorded levels, but `Raw.save` would shift them to fit outliers.
    minimum, maximum = get_value_range(levels)

    def convert_raw(raw: Raw) -> Raw:
        camera = raw.camera_state.camera.replace(levels=levels_stage)
        return raw.replace(raw.planes.clamp(minimum, maximum), camera=camera)

    counts = levels_stage.inverse(sample.noisy.planes)
    clipped_count = int(((counts < -0.5) | (counts > MAX_UINT16 + 0.5)).sum())
    fields: Json = {"clipped": clipped_count}
    if run_levels is None:
        fields["levels"] = levels
    return convert_raw(sample.clean), convert_raw(sample.noisy), fields


def _write_flow(job: ExportJob, sample: SynthesisSample, stem: str) -> dict[str, str]:
    """Write the optical flow of a burst. Return its "files" entry, or {} if there is no flow."""
    if sample.flow is None:
        return {}
    name = f"flow/{stem}.npy"
    _save_array(job.output_directory / name, sample.flow)
    return {"flow": name}


def _save_array(path: Path, tensor: Tensor) -> None:
    with write_atomically(path, overwrite=True) as file:
        np.save(file, tensor.numpy())
