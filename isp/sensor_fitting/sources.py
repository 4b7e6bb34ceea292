"""Listing and reading the frames of a fit, and checking that one sensor recorded them all."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from isp.io.extensions import CAMERA_SUFFIXES
from isp.io.raw.reader import is_raw_file, read_sensor_image
from isp.noise.frames import UNKNOWN_CAMERA_NAME, Frames, describe_sensor, iterate_frames
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.stages import ColourMatrix
from isp.utils.filesystem import iterate_files, to_printable_name

MIN_SIZE = 64
BARE_CAMERA_NAME = "array"  # What `read_raw` names the camera of bare counts.
# Early saturation changes the range of counts by less than this factor, and one more bit by more.
MAX_RANGE_RATIO = 1.6


class Source(NamedTuple):
    """A frame that is not necessarily read yet, and its name in messages."""

    name: str
    content: Raw | QuadRaw | Path


def list_sources(frames: Frames, parameter: str, suffixes: frozenset[str]) -> list[Source]:
    """Return each frame of the argument `parameter`, unread. `suffixes` select in directories."""
    return [
        Source(
            to_printable_name(str(item)) if isinstance(item, Path) else f"{parameter}[{i}]", item
        )
        for i, item in enumerate(_iterate_contents(frames, suffixes))
    ]


def _iterate_contents(frames: Frames, suffixes: frozenset[str]) -> Iterator[Raw | QuadRaw | Path]:
    if isinstance(frames, str | os.PathLike):
        if not Path(frames).is_dir():
            yield Path(frames)
            return
        paths = list(iterate_files(Path(frames)))
        paths = [path for path in paths if path.suffix.lower() in suffixes or is_raw_file(path)]
        if not paths:
            raise ValueError(
                f"found no RAW files in {frames}. For dumps, specify size, pattern, black and white"
            )
        yield from paths
    elif isinstance(frames, QuadRaw):
        yield from map(QuadRaw, iterate_frames(frames))
    elif (
        isinstance(frames, Iterable)
        and not isinstance(frames, Raw)
        and not hasattr(frames, "shape")
    ):
        for item in frames:
            yield from _iterate_contents(item, suffixes)
    else:
        yield from iterate_frames(frames)


class SourceReader:
    """Reads frames, and raises a ValueError that names two of them if their sensors differ.

    Args:
        read_options: Keyword arguments of `read_raw`, for the files that have no metadata.
        default_iso: The ISO of the frames that state none.

    Attributes:
        is_quad_bayer: Whether the frames are quad Bayer, once one has been read.
    """

    def __init__(self, read_options: Mapping[str, Any], default_iso: float | None) -> None:
        if unknown := read_options.keys() - inspect.signature(read_sensor_image).parameters.keys():
            raise TypeError(f"{min(unknown)!r} is not an argument of fit_sensor or of read_raw")
        self.is_quad_bayer = False
        self._read_options = read_options
        self._default_iso = default_iso
        self._first_values: dict[str, tuple[str, str]] = {}
        self._first_range: tuple[float, str] | None = None

    def read(self, source: Source) -> Raw:
        """Return the Bayer frame of `source`; quad Bayer is reordered, which keeps its noise."""
        name, image = source
        if isinstance(image, Path):
            image = read_sensor_image(image, **self._read_options, bare_only=True)
        self.is_quad_bayer = isinstance(image, QuadRaw)
        raw = image.reordered if isinstance(image, QuadRaw) else image
        if raw.pattern is None:
            raise ValueError(
                f"{name} is linear RGB, expected Bayer RAW: demosaicing has altered its noise"
            )
        if min(raw.size) < MIN_SIZE:
            raise ValueError(
                f"{name} is too small: its size is {tuple(raw.size)}, "
                f"expected at least {MIN_SIZE} along each axis"
            )
        if not raw.planes.sum().isfinite():
            raise ValueError(f"{name} contains NaN or infinity")
        self._check_identity(source, raw)
        if self._default_iso and not raw.shot.iso:
            raw = raw.replace(iso=self._default_iso)
        return raw

    def _check_identity(self, source: Source, raw: Raw) -> None:
        layout = "quad Bayer" if self.is_quad_bayer else "Bayer"
        for field, value in (_describe_camera(source, raw) | {"layout": layout}).items():
            expected, first_name = self._first_values.setdefault(field, (value, source.name))
            if value != expected:
                raise ValueError(
                    f"the files differ in {field}: {first_name} has {expected} and {source.name} "
                    f"has {value}. Pass the files of one camera"
                )
        levels = raw.camera.sensor_levels
        count_range = float((levels.white - levels.black).detach().mean())
        self._first_range = self._first_range or (count_range, source.name)
        first_range, first_name = self._first_range
        if max(count_range, first_range) > MAX_RANGE_RATIO * min(count_range, first_range):
            raise ValueError(
                f"the files differ in bit depth: {first_name} has {first_range:.0f} counts from "
                f"black to white and {source.name} has {count_range:.0f}. Fit each mode separately"
            )


def _describe_camera(source: Source, raw: Raw) -> dict[str, str]:
    """Return the fields that identify the camera. Without a model name, others replace it."""
    fields = describe_sensor(raw)
    fields.pop("ISO", None)
    name = raw.camera.name
    if name == BARE_CAMERA_NAME:
        del fields["camera"]
        fields["sensor size"] = f"{max(raw.size)}x{min(raw.size)}"
    elif name == UNKNOWN_CAMERA_NAME:
        fields["camera"] = "no model name"
    # LibRaw has one matrix for each model, whereas that of a DNG depends on the light.
    suffix = source.content.suffix.lower() if isinstance(source.content, Path) else None
    if name == UNKNOWN_CAMERA_NAME and suffix in CAMERA_SUFFIXES - {".dng"}:
        fields["colour matrix"] = str(get_matrix(raw).round(2).tolist())
    return fields


def get_matrix(raw: Raw) -> np.ndarray:
    """Return the (3, 3) matrix from sRGB to the camera's RGB; the identity if it has none."""
    matrices = (stage for stage in raw.camera if isinstance(stage, ColourMatrix))
    return next(matrices, ColourMatrix()).to_camera().double().numpy(force=True)


def get_iso(raw: Raw) -> float:
    """Return the ISO of a frame, or 0 if it is unknown."""
    return 0.0 if raw.shot.iso is None else round(float(raw.shot.iso), 2)
