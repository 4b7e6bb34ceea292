"""`isp upscale`, `isp evaluate-upscaling` and `isp tally`."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import isp
from isp.cli.console import handle_user_errors, print_json, show_progress
from isp.cli.options import JsonOption, OverwriteOption, drop_unset_options
from isp.io.extensions import (
    CAMERA_SUFFIXES,
    IMAGE_OUTPUT_SUFFIXES,
    IMAGE_SUFFIXES,
    RAW_SUFFIXES,
    VIDEO_SUFFIXES,
)
from isp.utils.filesystem import check_output_path, is_model_path, protect_inputs, to_printable_name
from isp.utils.types import ProgressCallback

if TYPE_CHECKING:
    import torch

    from learned import Upscaler


def run_upscaling(
    frames: Annotated[
        list[Path],
        Argument(help="A video, a directory of frames, or the files of a burst in order."),
    ],
    output_path: Annotated[
        Path,
        Option(
            "--out",
            "-o",
            help="An image or a DNG, for one frame of a burst; a video or a directory, for all.",
        ),
    ],
    model: Annotated[Path, Option(help="An upscaler from `isp train`.")],
    reference: Annotated[
        int | None, Option(min=0, help="Which frame of a burst to enlarge; 0 by default.")
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Enlarge a burst to one image, or every frame of a clip. A model of RAW takes RAW files."""
    with handle_user_errors(), show_progress() as progress:
        upscaler = _load_upscaler(model)
        input_paths = _resolve_input_paths(frames, upscaler.is_raw)
        protect_inputs(input_paths)
        suffix = output_path.suffix.lower()
        if suffix in {*IMAGE_OUTPUT_SUFFIXES, *RAW_SUFFIXES}:
            _write_single_frame(upscaler, input_paths, reference or 0, output_path, overwrite)
            frame_count = 1
        elif suffix not in {"", *VIDEO_SUFFIXES} and not output_path.is_dir():
            raise ValueError(
                f"--out {output_path} has no image or video suffix that can be written; "
                "to use it as a directory, create it first"
            )
        elif reference is not None:
            raise ValueError("--reference requires --out to be a single image")
        else:
            frame_count = _write_all_frames(upscaler, input_paths, output_path, overwrite, progress)
    if as_json:
        print_json({"out": str(output_path), "frames": frame_count, "scale": upscaler.scale})
    else:
        print(to_printable_name(f"Wrote {frame_count} frame(s) to {output_path}"))


def run_upscaling_evaluation(
    clips: Annotated[
        Path, Argument(help="Sharp frames: a video or a directory, or a directory of those.")
    ],
    models: Annotated[
        list[Path] | None,
        Option(
            "--model", help="An upscaler, or a directory of enlarged frames. Repeat it for several."
        ),
    ] = None,
    scale: Annotated[int | None, Option(help="By default the models', or else 16.")] = None,
    metrics: Annotated[
        list[str] | None,
        Option("--metric", help="As for compare; psnr, ssim and lpips by default."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Reduce a clip as AIM 2020 did, and score upscalers beside bicubic interpolation."""
    with handle_user_errors(), show_progress() as progress:
        upscalers_by_name: dict[str, Any] = {
            to_printable_name(str(path)): _load_upscaler(path) if is_model_path(path) else path
            for path in models or []
        }
        options = drop_unset_options(metrics=metrics or None)
        result = isp.evaluate_upscaling(
            clips, upscalers_by_name, scale, progress=progress, **options
        )
    if as_json:
        print_json(result.as_json())
    else:
        print(result)


def run_tally(
    votes: Annotated[Path, Argument(help="A CSV file: winner, loser, and maybe count and study.")],
    as_json: JsonOption = False,
) -> None:
    """Count a one-against-one study into win rates and final scores."""
    with handle_user_errors():
        result = isp.tally(votes)
    if as_json:
        print_json(result.as_json())
    else:
        print(result)


def _load_upscaler(path: Path) -> "Upscaler":
    import torch

    import learned

    model = learned.load(path)
    if not isinstance(model, learned.Upscaler):
        raise ValueError(
            f"{path} is not an upscaler; train one with `isp train PHOTOS --model wvu`"
        )
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


def _resolve_input_paths(inputs: list[Path], is_raw: bool) -> list[Path]:
    """Return a list with the one input video, or the paths of the frame files in order."""
    from isp.io.video_reader import is_video, list_numbered_files

    is_single_input = len(inputs) == 1
    if is_single_input and is_video(inputs[0]) and not is_raw:
        return inputs
    suffixes = CAMERA_SUFFIXES if is_raw else IMAGE_SUFFIXES
    paths = inputs
    if is_single_input and inputs[0].is_dir():
        paths = list_numbered_files(inputs[0], suffixes)
    unsupported_paths = [path for path in paths if path.suffix.lower() not in suffixes]
    if unsupported_paths or not paths:
        invalid_path = unsupported_paths[0] if unsupported_paths else inputs[0]
        invalid_path.stat()  # A missing path raises FileNotFoundError instead.
        expected = "DNG or camera files" if is_raw else "sRGB frames"
        raise ValueError(f"{invalid_path}: this model takes {expected}, or one directory of them")
    return paths


def _read_input_frames(model: "Upscaler", paths: list[Path]) -> Iterator[Any]:
    """Decode the frames lazily: as `Raw` objects for a RAW model, and otherwise as arrays."""
    from isp.io.image_input import as_array
    from isp.io.video_reader import is_video

    if model.is_raw:
        return map(isp.read_raw, paths)
    return isp.read_frames(paths[0]) if is_video(paths[0]) else map(as_array, paths)


def _write_single_frame(
    model: "Upscaler", paths: list[Path], reference: int, output_path: Path, overwrite: bool
) -> None:
    """Upscale the frame at index `reference`, and write it as a RAW file or an sRGB image."""
    check_output_path(output_path, overwrite)
    is_raw_output = output_path.suffix.lower() in RAW_SUFFIXES
    if is_raw_output and not model.is_raw:
        raise ValueError(f"--out {output_path} is a RAW file, but this model gives sRGB")
    frame = _upscale_reference_frame(model, paths, reference)
    if is_raw_output:
        frame.save(output_path, overwrite=overwrite)
    else:
        rgb = _convert_to_srgb(frame, _get_output_dtype(model, paths))
        isp.write_image(output_path, rgb, overwrite=overwrite)


def _upscale_reference_frame(model: "Upscaler", paths: list[Path], reference: int) -> Any:
    """Run `model` on the `model.burst` frames around `reference`, keeping only those in memory."""
    import torch

    from isp.core.image import as_float
    from isp.io.image_input import as_pixels
    from learned.models.upscaler import stack_frames

    stop_index = max(reference + model.burst - model.burst // 2, model.burst)
    indexed_frames = enumerate(islice(_read_input_frames(model, paths), stop_index))
    window = deque(indexed_frames, maxlen=model.burst)
    indices, frames = zip(*window, strict=True)
    if reference not in indices:
        raise ValueError(f"--reference must be from 0 to {indices[-1]}, got {reference}")
    burst = (
        isp.Raw.stack(frames)
        if model.is_raw
        else stack_frames([as_float(as_pixels(frame)) for frame in frames])
    )
    device = next(model.parameters()).device
    with torch.no_grad():
        return model(burst.to(device), indices.index(reference))


def _write_all_frames(
    model: "Upscaler",
    paths: list[Path],
    output_path: Path,
    overwrite: bool,
    progress: ProgressCallback,
) -> int:
    """Upscale every frame into a video or a directory, and return the number of frames."""
    from isp.io.video_reader import count_frames, is_video
    from isp.io.video_writer import open_frame_writer, open_video_writer

    input_video = paths[0] if is_video(paths[0]) else None
    expected_count = count_frames(input_video) if input_video else len(paths)
    dtype = _get_output_dtype(model, paths)
    is_video_output = is_video(output_path)
    is_raw_output = model.is_raw and not is_video_output
    writer = (
        open_video_writer(output_path, input_video, overwrite)
        if is_video_output
        else open_frame_writer(output_path, overwrite)
    )
    frame_count = 0
    with writer as write_frame:
        for frame in model.clip(_read_input_frames(model, paths)):
            write_frame(frame if is_raw_output else _convert_to_srgb(frame, dtype))
            frame_count += 1
            progress("Enlarging", frame_count, max(expected_count, frame_count))
    return frame_count


def _convert_to_srgb(frame: Any, dtype: "torch.dtype") -> Any:
    """Convert an upscaled `Raw` or sRGB tensor to upright sRGB with the integer `dtype`."""
    from isp.core.image import quantise_pixels

    rgb = isp.raw2rgb(frame.upright()) if isinstance(frame, isp.Raw) else frame
    return quantise_pixels(rgb, dtype)


def _get_output_dtype(model: "Upscaler", paths: list[Path]) -> "torch.dtype":
    """Return uint16 if the first frame is sRGB with more than 8 bits, and otherwise uint8."""
    import torch

    is_high_bit_depth = not model.is_raw and next(_read_input_frames(model, paths)).itemsize > 1
    return torch.uint16 if is_high_bit_depth else torch.uint8
