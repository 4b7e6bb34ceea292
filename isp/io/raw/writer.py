"""Writing RAW: sensor counts, with the camera and shot in the same file."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, PngImagePlugin

from isp.core.batching import needs_torch
from isp.core.image import MIN_COUNT_RANGE
from isp.core.shot import NEUTRAL
from isp.io.extensions import RAW_OUTPUT_SUFFIXES
from isp.io.image_reader import PNG_METADATA_KEY
from isp.io.raw.dng.writer import write_dng
from isp.io.raw.metadata import encode_metadata
from isp.raw.operations import MAX_COUNT
from isp.raw.raw import Raw
from isp.stages import Levels
from isp.utils.filesystem import write_atomically
from isp.utils.types import FilePath
from isp.utils.validation import check_choice


def write_raw(raw: Raw, path: FilePath, overwrite: bool, is_quad_bayer: bool = False) -> None:
    """Write a single image in the format that the suffix of `path` selects.

    With `is_quad_bayer`, `raw` is `QuadRaw.reordered`.
    """
    suffix = Path(path).suffix.lower()
    check_choice("RAW format", suffix, RAW_OUTPUT_SUFFIXES)
    if is_quad_bayer and suffix != ".dng":
        raise ValueError(f"cannot save {path}: only .dng supports quad Bayer")
    if raw.batch_shape:
        raise ValueError(f"a file holds a single image, got {raw}; save raw[0], raw[1], ...")
    if suffix == ".png" and not raw.pattern:
        raise ValueError("PNG supports only Bayer RAW; save linear RAW as .dng or .npy")
    raw = _detach_to_cpu(raw)
    if not raw.planes.sum().isfinite():
        raise ValueError(f"cannot save {path}: the pixels contain NaN or infinity")
    levels = raw.camera_state.camera.sensor_levels
    is_in_range = levels.black.min() >= 0 and levels.white.max() <= MAX_COUNT
    if not is_in_range or (levels.white - levels.black).min() < MIN_COUNT_RANGE:
        raise ValueError(
            f"cannot save {path}: 16-bit counts cannot hold the levels {levels.format_settings()}; "
            "use other levels, such as Levels(512, 16383)"
        )
    raw = _fit_levels_to_uint16(raw)
    counts = np.moveaxis(raw.counts.numpy(), 0, -1)
    if raw.pattern:
        counts = counts[..., 0]
    with write_atomically(path, overwrite) as file:
        if suffix == ".dng":
            write_dng(file, counts, raw, is_quad_bayer)
        elif suffix == ".npy":
            # `np.load` reads the first array of a file and ignores the rest.
            np.save(file, counts)
            np.save(file, np.frombuffer(encode_metadata(raw).encode(), np.uint8))
        else:
            png_info = PngImagePlugin.PngInfo()
            png_info.add_text(PNG_METADATA_KEY, encode_metadata(raw))
            Image.fromarray(counts).save(file, "PNG", pnginfo=png_info, compress_level=1)


@torch.enable_grad()  # So that `needs_torch` detects every tensor that `numpy()` would reject.
def _detach_to_cpu(raw: Raw) -> Raw:
    """Return `raw` on the CPU, in at least float32. Its camera is copied only if necessary."""
    state = raw.camera_state
    dtype = torch.promote_types(raw.planes.dtype, torch.float32)
    if needs_torch(raw.planes, state.shot, state.noise or NEUTRAL, *state.camera):
        return raw.detach().to("cpu", dtype)
    return raw.from_state(raw.planes.to(dtype), raw.size, state)


def _fit_levels_to_uint16(raw: Raw) -> Raw:
    """Return `raw` with its levels offset, and if necessary scaled, so that no count is clipped."""
    camera = raw.camera_state.camera
    shot = raw.camera_state.shot
    levels = camera.sensor_levels
    extrema = torch.stack([raw.planes.amin((1, 2)), raw.planes.amax((1, 2))], -1)
    extreme_counts = levels.inverse(extrema[:, None], shot).round()
    min_count = float(extreme_counts.min().clamp(max=0))
    max_count = float(extreme_counts.max().maximum(levels.white.max()))
    if min_count == 0 and max_count <= MAX_COUNT:
        return raw

    count_range = max_count - min_count
    needs_scaling = count_range > MAX_COUNT
    # A DNG's white level is an integer, so scaled levels are rounded. The margin absorbs that.
    margin = 2 * (1 + float(extrema.abs().max())) + 1 if needs_scaling else 0
    scale = min((MAX_COUNT - 2 * margin) / count_range, 1)
    black = (levels.black - min_count) * scale + margin
    white = (levels.white - min_count) * scale + margin
    if (white - black).min() < MIN_COUNT_RANGE:
        raise ValueError(
            f"16-bit counts cannot hold values from {extrema.min():g} to {extrema.max():g}"
        )
    new_levels = Levels(black.round(), white.round()) if needs_scaling else Levels(black, white)

    names = [name for name, stage in camera.stages.items() if stage is levels]
    if names:
        camera = camera.replace(**{names[0]: new_levels})
    else:
        camera = camera.replace()
        camera.insert("levels", new_levels, before=next(iter(camera.stages), None))
    return raw.from_parts(raw.planes, raw.size, camera, shot)
