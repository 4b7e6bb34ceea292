"""Sensor profiles: a `Sensor` as readable, versioned JSON, with its dark frames beside it."""

import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.iso_noise import IsoNoise
from isp.cameras.sensor_profile import Light, Sensor
from isp.cameras.serialization import (
    add_error_context,
    parse_json,
    serialise_settings,
    to_shortest_floats,
    write_json,
)
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.stages import LensShading, Levels
from isp.utils.filesystem import check_output_path, write_atomically
from isp.utils.types import FilePath, Json
from isp.utils.versioning import validate_header

FORMAT = "reverse-isp sensor"
VERSION = 1


def serialise_sensor(sensor: Sensor) -> Json:
    """Return the profile of `sensor` as JSON-serialisable values; dark frames as checksums."""
    fields = sensor.get_arguments()
    camera, lights, isos = (fields.pop(name) for name in ("camera", "lights", "isos"))
    if fields["tone_offset"] is None:
        del fields["tone_offset"]
    return {
        "format": FORMAT,
        "version": VERSION,
        **fields,
        "report": sensor.report.split("\n"),
        "pattern": camera.shot.pattern,
        "pixel_aspect": camera.pixel_aspect,
        "levels": serialise_settings(camera["levels"]),
        "shading": serialise_settings(camera["shading"]),
        "lights": [
            {
                "weight": light.weight,
                "white_balance": to_shortest_floats(light.white_balance),
                "matrix": to_shortest_floats(light.matrix),
            }
            for light in lights
        ],
        "isos": [
            {
                "iso": entry.iso,
                "weight": entry.weight,
                "noise": serialise_settings(entry.noise),
                "dark_frames_crc32": _compute_checksum(entry.dark_frames),
            }
            for entry in isos
        ],
    }


def save_sensor(sensor: Sensor, path: FilePath, overwrite: bool) -> None:
    """Write `sensor` to a JSON file, and any dark frames to a file beside it."""
    path = Path(path)
    if path.suffix.lower() != ".json":
        raise ValueError(f"{path} must end in .json, the only format of a sensor profile")
    check_output_path(path, overwrite)
    document = serialise_sensor(sensor)
    frames = {
        repr(entry.iso): entry.dark_frames for entry in sensor.isos if entry.dark_frames is not None
    }
    if frames:
        frames_path = path.with_suffix(".dark.safetensors")
        document["dark_frames_file"] = frames_path.name
        with write_atomically(frames_path, overwrite) as file:
            file.write(safetensors.torch.save(frames))
    write_json(document, path, overwrite)


def is_sensor_profile(text: bytes) -> bool:
    """Return whether `text` is JSON in the format of a sensor profile."""
    return FORMAT.encode() in text and _get_format(text) == FORMAT


@lru_cache(maxsize=16)
def _get_format(text: bytes) -> object:
    document = parse_json(text)
    return document.get("format") if isinstance(document, dict) else None


@lru_cache(maxsize=4)  # The text has the checksums of the dark frames, so it identifies them too.
def parse_sensor(text: bytes, directory: Path) -> Sensor:
    """Parse a JSON sensor profile, whose dark frames are in `directory`."""
    fields = validate_header(parse_json(text), FORMAT, VERSION)
    with add_error_context("the sensor profile"), torch.inference_mode(False):
        frames = _read_dark_frames(directory, fields.pop("dark_frames_file", None))
        stages = {
            "levels": Levels(**fields.pop("levels")),
            "shading": LensShading(**fields.pop("shading")),
        }
        shot = Shot(pattern=fields.pop("pattern"))
        fields["camera"] = Camera(stages, shot=shot, pixel_aspect=fields.pop("pixel_aspect"))
        fields["lights"] = [Light(**light) for light in fields["lights"]]
        fields["isos"] = [_deserialise_iso(frames, **entry) for entry in fields["isos"]]
        fields["report"] = "\n".join(fields["report"])
        return Sensor(**fields)


def _read_dark_frames(directory: Path, name: str | None) -> dict[str, Tensor]:
    if name is None:
        return {}
    if Path(name).name != name:
        raise ValueError(f"dark_frames_file must be a file name without a directory, got {name!r}")
    try:
        return safetensors.torch.load((directory / name).read_bytes())
    except FileNotFoundError:
        raise ValueError(f"the dark frames {name} are missing; keep them beside it") from None
    except safetensors.SafetensorError as error:
        raise ValueError(f"the dark frames {name} cannot be read: {error}") from error


def _deserialise_iso(
    frames: dict[str, Tensor],
    /,
    iso: float,
    noise: Json,
    weight: float = 1,
    dark_frames_crc32: Any = None,
) -> IsoNoise:
    dark_frames = None if dark_frames_crc32 is None else frames.get(repr(float(iso)))
    if _compute_checksum(dark_frames) != dark_frames_crc32:
        raise ValueError(f"dark_frames_file lacks the dark frames that were saved for ISO {iso:g}")
    return IsoNoise(iso, Noise(**noise), weight, dark_frames)


def _compute_checksum(frames: Tensor | None) -> int | None:
    return None if frames is None else zlib.crc32(frames.numpy().data)
