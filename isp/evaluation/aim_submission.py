"""Writing a submission to the AIM 2022 Reversed ISP challenge."""

import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from isp.cameras.registry import CameraLike, resolve_camera, resolve_converter
from isp.datasets import aim2022
from isp.evaluation.protocol import predict_raw
from isp.io.image_input import as_array
from isp.utils.filesystem import check_output_path, iterate_files, write_atomically
from isp.utils.types import FilePath, ProgressCallback


def write_submission(
    directory: FilePath,
    camera: CameraLike,
    path: FilePath,
    *,
    extra_data: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> int:
    """Write a .zip archive with one uint16 .npy file per sRGB tile, and a readme.txt.

    The challenge's scorer pairs files by their order, so an unreadable tile aborts the write.

    Args:
        directory: A directory of sRGB tiles, or a track's directory, whose val_rgb/ is used.
        camera: The camera or model that converts the tiles.
        path: The output path, ending in .zip.
        extra_data: Whether to declare training data other than the challenge's.
        overwrite: Whether to replace an existing file at `path`.
        progress: Called with the name of the step, the number of scenes done, and their total.

    Returns:
        The number of tiles.

    Raises:
        ValueError: If `path` is not a .zip file, if the tiles are not in exactly one directory,
            or if their track cannot be detected.
        FileExistsError: If `path` exists and `overwrite` is False.
    """
    if Path(path).suffix.lower() != ".zip":
        raise ValueError(f"the submission path must end in .zip, got {path}")
    check_output_path(path, overwrite)
    converter = resolve_converter(camera, seed=0)
    tile_paths = _find_tiles(Path(directory))
    scenes = aim2022.group_by_scene(tile_paths)
    total_seconds = 0.0
    with (
        write_atomically(path, overwrite) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for completed_count, scene_paths in enumerate(scenes.values(), 1):
            total_seconds += _write_scene(archive, scene_paths, converter)
            if progress:
                progress("Converting", completed_count, len(scenes))
        camera_name = " ".join(resolve_camera(converter).name.split())
        readme = (
            f"runtime per image [s] : {total_seconds / len(tile_paths):.4f}\n"
            "CPU[1] / GPU[0] : 1\n"
            f"Extra Data [1] / No Extra Data [0] : {int(extra_data)}\n"
            f"Other description : reverse-isp, camera {camera_name}\n"
        )
        archive.writestr("submission/readme.txt", readme)
    return len(tile_paths)


def _find_tiles(directory: Path) -> list[Path]:
    if (directory / "val_rgb").is_dir():
        directory = directory / "val_rgb"
    tile_paths = [
        path
        for path in iterate_files(directory)
        if path.suffix.lower() == ".jpg" and aim2022.is_tile(path)
    ]
    directory_count = len({path.parent for path in tile_paths})
    if directory_count != 1:
        raise ValueError(
            f"{directory}: expected one directory of tiles named <scene>_<tile>.jpg, found "
            f"{directory_count}"
        )
    return tile_paths


def _write_scene(archive: zipfile.ZipFile, tile_paths: Sequence[Path], camera: CameraLike) -> float:
    """Convert the tiles of one scene into `archive`, and return the conversion time in seconds."""
    tiles = {path.stem: as_array(path) for path in tile_paths}
    first_path = tile_paths[0]
    tile_size = len(tiles[first_path.stem])
    track = aim2022.detect_track(first_path.parent, tile_size)
    if track is None:
        raise ValueError(
            f"{first_path}: cannot detect the track (S7 or P20) from the tile size {tile_size} or "
            "the directory name"
        )
    seconds = 0.0
    for rgb, tile_boxes, sensor_region in aim2022.assemble_frames(tiles):
        height, width = rgb.shape[:2]
        zero_counts = np.zeros((height // 2, width // 2, 4), np.uint16)
        template = (
            aim2022.TRACK_SENSORS[track].read(zero_counts).replace(**sensor_region.get_settings())
        )
        start_time = time.perf_counter()
        counts = predict_raw(rgb, camera, template).plane_counts
        seconds += time.perf_counter() - start_time
        for name, box in tile_boxes.items():
            tile_counts = aim2022.extract_tile(counts, box).permute(1, 2, 0).contiguous()
            with archive.open(f"submission/{name}.npy", "w") as entry:
                np.save(entry, tile_counts.numpy())
    return seconds
