"""`isp demo`."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import isp
from isp.cli.console import error_console, handle_user_errors
from isp.cli.options import CameraOption, JsonOption, OverwriteOption, resolve_camera_option
from isp.utils.filesystem import check_output_path

MAX_STAGE_IMAGE_SIZE = 1024  # In pixels, along either axis.


def run_demo(
    image: Annotated[
        Path | None, Argument(help="A photograph; by default, a portrait of Grace Hopper.")
    ] = None,
    output_directory: Annotated[Path, Option("--out", "-o", help="The directory to write.")] = Path(
        "isp-demo"
    ),
    camera: CameraOption = "generic",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Turn a photograph into a DNG, develop it again, and save an image of every stage."""
    import torch
    from matplotlib.cbook import get_sample_data

    from isp.io.image_reader import decode_image
    from isp.metrics._psnr import clamp_psnr

    dng_path = output_directory / "raw.dng"
    png_path = output_directory / "developed.png"
    stages_directory = output_directory / "stages"
    with (
        handle_user_errors(),
        error_console.status("Converting (the first run also compiles the kernels)"),
    ):
        original = decode_image(image or str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
        for path in (dng_path, png_path, stages_directory):
            check_output_path(path, overwrite)
        resolved_camera = resolve_camera_option(camera)
        raw, rgb2raw_ms = _time_call(lambda: isp.rgb2raw(original, resolved_camera))
        raw.save(dng_path, overwrite=overwrite)
        raw = isp.read_raw(dng_path)
        rgb, raw2rgb_ms = _time_call(lambda: isp.raw2rgb(raw, dtype=torch.uint8))
        isp.write_image(png_path, rgb, overwrite=overwrite)
        trace = raw.camera.trace(raw).reduced(MAX_STAGE_IMAGE_SIZE)
        trace.save(stages_directory, overwrite=overwrite)
        psnr = clamp_psnr(isp.metrics.psnr(rgb, original))

    height, width = raw.size
    if as_json:
        summary = {
            "width": width,
            "height": height,
            "rgb2raw_ms": rgb2raw_ms,
            "raw2rgb_ms": raw2rgb_ms,
            "round_trip_psnr": psnr,
            "folder": str(output_directory),
        }
        print(json.dumps(summary))
        return
    print(f"rgb2raw  {rgb2raw_ms:6.1f} ms  {dng_path}  ({width}x{height}, {raw.pattern})")
    print(f"raw2rgb  {raw2rgb_ms:6.1f} ms  {png_path}  ({psnr:.1f} dB from the original)")
    print(f"Every stage: {stages_directory / 'overview.png'}")


def _time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `function` and its duration in milliseconds."""
    function()  # A warm-up call, which loads the kernels.
    start_time = time.perf_counter()
    result = function()
    return result, (time.perf_counter() - start_time) * 1e3
