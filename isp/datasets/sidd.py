"""The Smartphone Image Denoising Dataset (Abdelhamed, Lin and Brown 2018)."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from tifffile import TIFF

from isp.cameras.camera import Camera
from isp.cameras.presets import standard_camera
from isp.core.shot import Shot
from isp.datasets.paired_files import get_relative_name
from isp.datasets.pairs import Entry, Pair, Pairs, SensorMetadata
from isp.io.raw.builder import build_balanced_shot
from isp.io.raw.dng.colour import compute_as_shot_colour
from isp.stages import Levels
from isp.utils.extras import require_extra
from isp.utils.filesystem import open_input
from isp.utils.types import Json

BAYER_PATTERNS = {"GP": "BGGR", "N6": "BGGR", "G4": "BGGR", "IP": "RGGB", "S6": "GRBG"}

_INSTANCE_NAME = re.compile(rf"\d+_\d+_(?:{'|'.join(BAYER_PATTERNS)})_.*")
_FILE_NAME = re.compile(
    r"(?:\d+_)?(?P<kind>(?:GT|NOISY|METADATA)_(?:RAW|SRGB))_(?P<number>\d+)\.(?:MAT|PNG)", re.I
)


def find_sidd_pairs(directory: Path, files: Sequence[Path], sensor: SensorMetadata) -> Pairs | None:
    """List the pairs among the `files` of `directory`, or return None for another layout.

    The ground-truth RAW and sRGB are preferred; the noisy ones are the fallback.
    """
    captures: dict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    for file in files:
        # RAW and sRGB are separate downloads, so only the name of the directory is compared.
        instance = file.absolute().parent.name
        if _INSTANCE_NAME.fullmatch(instance) and (match := _FILE_NAME.fullmatch(file.name)):
            captures[instance, match["number"]][match["kind"].upper()] = file
    if not captures:
        return None
    entries = []
    skipped: dict[str, str] = {}
    for (instance, number), paths in captures.items():
        complete_prefixes = [
            prefix
            for prefix in ("GT", "NOISY")
            if f"{prefix}_RAW" in paths and f"{prefix}_SRGB" in paths
        ]
        if not complete_prefixes:
            reason = "both the RAW and the sRGB download are required"
            skipped |= {get_relative_name(file, directory): reason for file in paths.values()}
            continue
        prefix = complete_prefixes[0]
        name = f"{instance}/{number}"
        _, scene, phone, *_ = instance.split("_")
        load = partial(
            _load_capture,
            name,
            raw_path=paths[f"{prefix}_RAW"],
            rgb_path=paths[f"{prefix}_SRGB"],
            metadata_path=paths.get("METADATA_RAW"),
            sensor=sensor._replace(pattern=sensor.pattern or BAYER_PATTERNS[phone]),
        )
        entries.append(Entry(name, scene, load, phone))
    require_extra("sidd")
    return Pairs(entries, "SIDD", skipped)


def _load_capture(
    name: str, raw_path: Path, rgb_path: Path, metadata_path: Path | None, sensor: SensorMetadata
) -> list[Pair]:
    """Read one capture. The arguments in `sensor` override its metadata file."""
    camera = _read_camera(metadata_path, sensor.pattern)
    # The as-shot gains apply also to a camera in `sensor`, as those of a camera's file do.
    gains = None if metadata_path is None else camera.shot.gains.numpy()
    defaults = SensorMetadata(camera=camera, white_balance=gains)
    # The data set's floats are already normalised.
    sensor = sensor._replace(black=None, white=None)
    return [Pair(sensor.with_defaults(defaults).read(raw_path), rgb_path, name)]


def _read_camera(metadata_path: Path | None, pattern: str | None) -> Camera:
    from scipy.io import loadmat

    camera = standard_camera(name="SIDD", shot=Shot(pattern=pattern), levels=Levels(0, 1023))
    if metadata_path:
        with open_input(metadata_path) as file:
            tags = loadmat(file, simplify_cells=True)["metadata"]
            gains, matrix, _ = compute_as_shot_colour(_read_unknown_tags(tags) | tags)
            if gains is not None:
                camera.shot = build_balanced_shot(gains).with_defaults(camera.shot)
            if matrix is not None:
                camera["matrix"] = matrix
            if "WhiteLevel" in tags:
                camera["levels"] = Levels(np.mean(tags.get("BlackLevel", 0)), tags["WhiteLevel"])
    return camera


def _read_unknown_tags(tags: Json) -> Json:
    """Return the DNG tags that MATLAB stored by their codes, such as the forward matrices."""
    entries = np.atleast_1d(tags.get("UnknownTags", []))
    return {str(TIFF.TAGS.get(int(entry["ID"]))): entry["Value"] for entry in entries}
