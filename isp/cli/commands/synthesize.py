"""`isp synthesize`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import isp
from isp.cli.console import (
    error_console,
    handle_user_errors,
    print_json,
    print_resume_hint_on_interrupt,
    show_progress,
)
from isp.cli.options import (
    CameraOption,
    EnsembleOption,
    JsonOption,
    drop_unset_options,
    resolve_camera_option,
)
from isp.utils.filesystem import to_printable_name

if TYPE_CHECKING:
    from isp.cameras.registry import CameraLike
    from isp.noise import NoiseLike

NOISE_PANEL = "Noise"
EXECUTION_PANEL = "Where it runs"
MOTION_PANEL = "Bursts and video"


def _build_motion_option(help_text: str, *flags: str) -> Any:
    return Option(*flags, help=help_text, rich_help_panel=MOTION_PANEL)


def run_synthesis(
    photos: Annotated[Path, Argument(help="A directory of photographs, or a video.")],
    output_directory: Annotated[
        Path, Option("--out", "-o", help="A new directory, or one to resume.")
    ],
    count: Annotated[int | None, Option(help="Samples in all; by default one a photo.")] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same bytes.")] = 0,
    crop: Annotated[int | None, Option(help="The side of a crop; by default, no crop.")] = None,
    camera: CameraOption = "random",
    ensemble: EnsembleOption = None,
    vary: Annotated[bool, Option("--vary", help="Draw shots around a calibrated camera.")] = False,
    flip: Annotated[bool, Option(help="Mirror each axis half of the time.")] = True,
    dither: Annotated[
        bool, Option("--dither", help="Spread 8-bit values over their steps.")
    ] = False,
    optical_blur: Annotated[
        float | None, Option(help="A Gaussian's sigma in pixels; by default a sensor's, or 0.")
    ] = None,
    file_format: Annotated[str, Option("--format", help="dng, npy or webdataset.")] = "dng",
    levels: Annotated[
        tuple[int, int] | None,
        Option(help="Black and white counts; by default a sensor's, or 16384 32767 or wider."),
    ] = None,
    shard_size: Annotated[int | None, Option(help="Samples in each WebDataset shard.")] = None,
    burst: Annotated[
        int | None, _build_motion_option("Make each sample a burst of so many frames.")
    ] = None,
    scale: Annotated[
        int | None, _build_motion_option("Reduce the frames; 4 for a burst, else 1.")
    ] = None,
    shift: Annotated[
        float | None, _build_motion_option("The most hand shake; 6 of a frame's pixels.")
    ] = None,
    rotation: Annotated[float | None, _build_motion_option("Likewise, in degrees; 1.")] = None,
    blur: Annotated[
        float | None, _build_motion_option("The longest motion blur, in pixels; 0.")
    ] = None,
    sequence: Annotated[
        bool, _build_motion_option("The directory holds a video's frames.", "--sequence")
    ] = False,
    noise: Annotated[
        str,
        Option(
            help="random (UPI's levels), eld, eld-dark, an ELD camera such as sony-a7s2, camera "
            "(the profile's own), or auto (camera if the profile has noise, and otherwise random).",
            rich_help_panel=NOISE_PANEL,
        ),
    ] = "auto",
    iso: Annotated[
        tuple[float, float] | None,
        Option(help="For ELD or a sensor: lowest, highest.", rich_help_panel=NOISE_PANEL),
    ] = None,
    ratio: Annotated[
        tuple[float, float] | None,
        Option(help="For ELD or a sensor: least and most dimming.", rich_help_panel=NOISE_PANEL),
    ] = None,
    quantise: Annotated[
        bool | None,
        Option(
            help="Round to the camera's counts; the default for a sensor.",
            rich_help_panel=NOISE_PANEL,
        ),
    ] = None,
    saturate: Annotated[
        bool | None,
        Option(
            help="Saturate at the white level; the default for a sensor.",
            rich_help_panel=NOISE_PANEL,
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(help="Processes; by default one a core.", rich_help_panel=EXECUTION_PANEL),
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="A Dask cluster's address.", rich_help_panel=EXECUTION_PANEL)
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write noisy and clean RAW from photographs or a video. Run it again to resume."""
    with handle_user_errors(), show_progress() as progress, print_resume_hint_on_interrupt():
        resolved_camera = resolve_camera_option(camera, ensemble)
        if sensor := _find_sensor(resolved_camera):
            if vary:
                raise ValueError("--vary requires a calibrated camera; a sensor already varies")
            if noise in ("auto", "camera"):
                resolved_camera = sensor.replace(**drop_unset_options(iso=iso, ratio=ratio))
                iso = ratio = None
        if vary:
            if not isinstance(resolved_camera, str | isp.Camera):
                raise ValueError("--vary requires --camera to be a calibrated camera, not a model")
            resolved_camera = isp.VariedCamera(isp.load_camera(resolved_camera))
        motion_options = drop_unset_options(shift=shift, rotation=rotation, blur=blur)
        if motion_options and burst is None:
            raise ValueError("--shift, --rotation and --blur require --burst")
        resolved_noise = _resolve_noise_option(noise, iso, ratio)
        options = drop_unset_options(
            flip=flip,
            dither=dither,
            optical_blur=optical_blur,
            quantise=quantise,
            saturate=saturate,
        )
        if burst is None and scale is None:
            transform = isp.NoisyPairs(resolved_camera, resolved_noise, crop, **options)
        else:
            transform = isp.NoisyBursts(
                resolved_camera,
                resolved_noise,
                crop,
                frames=1 if burst is None else burst,
                **options,
                **drop_unset_options(scale=scale),
                **motion_options,
            )
        result = isp.synthesize(
            photos,
            output_directory,
            transform,
            sequence=sequence,
            count=count,
            seed=seed,
            file_format=file_format,
            shard_size=shard_size,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            levels=levels,
        )
    for name, reason in result.skipped.items():
        error_console.print(f"skipped: {name}: {reason}", style="red")
    if result.clipped:
        error_console.print(
            f"{result.clipped} noisy values were clipped to the range of 16-bit counts; "
            "use other --levels, or --format webdataset, to keep them"
        )
    if as_json:
        print_json(asdict(result))
    else:
        summary = (
            f"{result.written} samples in {output_directory}, "
            f"{len(result.skipped)} photographs skipped"
        )
        print(to_printable_name(summary))
    if result.skipped:
        raise typer.Exit(1)


def _find_sensor(camera: "CameraLike") -> "isp.Sensor | None":
    from isp.cameras.registry import resolve_source

    source = resolve_source(camera)
    return source if isinstance(source, isp.Sensor) else None


def _resolve_noise_option(
    name: str, iso: tuple[float, float] | None, ratio: tuple[float, float] | None
) -> "NoiseLike":
    """Return the `noise` argument for `--noise`, `--iso` and `--ratio`."""
    from isp.noise import NOISE_PRESETS
    from isp.noise.generation import AUTO_NOISE
    from isp.utils.validation import check_choice

    check_choice("noise", name, [*NOISE_PRESETS, "camera", AUTO_NOISE])
    if not iso and not ratio:
        return None if name == "camera" else name
    sampler = NOISE_PRESETS.get(name)
    if not isinstance(sampler, isp.EldNoise):
        raise ValueError(
            "--iso and --ratio require ELD noise, such as --noise eld, or a sensor as --camera; "
            f"got {name!r}"
        )
    return isp.EldNoise(sampler.cameras, iso=iso, ratio=ratio or sampler.ratio)
