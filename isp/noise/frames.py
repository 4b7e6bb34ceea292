"""Iteration over RAW frames that are given as `Raw` objects, files or directories."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from isp.io.extensions import CAMERA_SUFFIXES
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.utils.filesystem import iterate_files
from isp.utils.types import FilePath

type Frames = Raw | QuadRaw | FilePath | Iterable[Raw | QuadRaw | FilePath]

MAX_DARK_FRAME_MEAN = 0.05  # As a fraction of the white level.
UNKNOWN_CAMERA_NAME = "file"  # What `read_raw` names a camera if the file has no DNG tags.


def iterate_frames(frames: Frames) -> Iterator[Raw]:
    """Yield unbatched CPU frames from a `Raw`, a RAW file, a directory, or an iterable of those."""
    if isinstance(frames, Raw) and not frames.batch_shape:
        if not frames.planes.sum().isfinite():
            raise ValueError("a frame contains NaN or infinity")
        yield frames.detach().to("cpu")
    elif isinstance(frames, str | os.PathLike):
        from isp.io.raw.reader import read_sensor_image

        if Path(frames).is_dir():
            for path in iterate_files(Path(frames)):
                if path.suffix.lower() in CAMERA_SUFFIXES:
                    yield from iterate_frames(path)
        else:
            yield from iterate_frames(read_sensor_image(frames))
    elif isinstance(frames, QuadRaw):  # Remosaicking would change the noise.
        yield from iterate_frames(frames.reordered)
    elif hasattr(frames, "shape") or not isinstance(frames, Iterable):
        raise TypeError(f"frames must be Raw objects or RAW files, got {type(frames).__name__}")
    else:
        for item in frames:
            yield from iterate_frames(item)


class SensorValidator:
    """Checks that the metadata of all the frames that it yields describe one sensor at one ISO."""

    def __init__(self) -> None:
        self._first_values: dict[str, tuple[str, int]] = {}
        self._frame_count = 0

    def iterate_frames(self, frames: Frames) -> Iterator[Raw]:
        """Like the function `iterate_frames`, but raise a ValueError at a frame that differs."""
        for raw in iterate_frames(frames):
            for field, value in describe_sensor(raw).items():
                expected, index = self._first_values.setdefault(field, (value, self._frame_count))
                if value != expected:
                    raise ValueError(
                        f"the frames differ in {field}: frame {index} has {expected} and frame "
                        f"{self._frame_count} has {value}, counting from 0. "
                        "Pass frames from one sensor at one ISO"
                    )
            self._frame_count += 1
            yield raw


def describe_sensor(raw: Raw) -> dict[str, str]:
    """Return the known fields that identify the sensor and its gain."""
    name = raw.camera_state.template.name
    shot = raw.camera_state.geometry
    fields = {"camera": repr(name)}
    if name == UNKNOWN_CAMERA_NAME:
        size = raw.size if shot.frame is None else shot.frame.tolist()
        fields["sensor size"] = f"{max(size):.0f}x{min(size):.0f}"
    if shot.iso is not None and shot.iso > 0:
        fields["ISO"] = f"{float(shot.iso):.0f}"
    return fields
