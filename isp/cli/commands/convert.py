"""`isp rgb2raw` and `isp raw2rgb`."""

import os
import secrets
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import isp
from isp.cli.batch import convert_files, plan_batch
from isp.cli.console import handle_user_errors
from isp.cli.options import (
    METADATA_PANEL,
    CameraOption,
    EnsembleOption,
    JsonOption,
    LevelOption,
    OverwriteOption,
    PatternOption,
    add_dump_options,
    resolve_camera_option,
)
from isp.io import extensions
from isp.utils.filesystem import is_model_path

if TYPE_CHECKING:
    from isp.cameras.registry import CameraLike

OutputOption = Annotated[
    Path, Option("--out", "-o", help="A directory, or a file for a single input.")
]
OutputPatternOption = Annotated[str | None, Option(help="Bayer pattern: RGGB, GRBG, GBRG or BGGR.")]
WorkersOption = Annotated[
    int | None, Option(min=1, help="The most files to convert at once; by default one per core.")
]

COUNT_IMAGE_SUFFIXES = {".png", ".tif", ".tiff"}  # `raw2rgb` reads these images as counts.


def run_rgb2raw(
    images: Annotated[list[Path], Argument(help="Images, or directories of them.")],
    output_path: OutputOption,
    camera: CameraOption = "generic",
    file_format: Annotated[
        str | None, Option("--format", help="dng (default), npy or png.")
    ] = None,
    pattern: OutputPatternOption = None,
    seed: Annotated[int | None, Option(min=0, help="Repeats the draws of --camera random.")] = None,
    ensemble: EnsembleOption = None,
    workers: WorkersOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Turn photographs, or scene-linear EXR and Radiance files, into sensor RAW."""
    with handle_user_errors():
        resolved_camera = resolve_camera_option(camera, ensemble)
        validated_pattern = isp.Shot(pattern=pattern).pattern
        plan = plan_batch(
            images,
            output_path,
            extensions.SOURCE_SUFFIXES,
            extensions.RAW_OUTPUT_SUFFIXES,
            file_format,
        )
    input_indices = {path: index for index, path in reversed(list(enumerate(images)))}
    convert_file = partial(
        _convert_to_raw, resolved_camera, validated_pattern, seed, input_indices, overwrite
    )
    is_model = is_model_path(camera)
    convert_files(
        plan, convert_file, workers=workers, is_model=is_model, overwrite=overwrite, as_json=as_json
    )


def _convert_to_raw(
    camera: "CameraLike",
    pattern: str | None,
    seed: int | None,
    input_indices: dict[Path, int],
    overwrite: bool,
    source: Path,
    target: Path,
) -> None:
    file_seed = [secrets.randbits(32) for _ in range(4)]  # Forked workers inherit one generator.
    if seed is not None:
        file_seed = _derive_file_seed(seed, source, input_indices)
    isp.rgb2raw(source, camera, pattern=pattern, seed=file_seed).save(target, overwrite=overwrite)


def _derive_file_seed(seed: int, source: Path, input_indices: dict[Path, int]) -> list[int]:
    """Combine `seed` with the relative path of `source`, so that other inputs do not affect it."""
    roots = [parent for parent in source.parents if parent in input_indices]
    root = min(roots, key=input_indices.__getitem__, default=source.parent)
    return [seed, *os.fsencode(source.relative_to(root).as_posix())]


@add_dump_options
def run_raw2rgb(
    raws: Annotated[list[Path], Argument(help="RAW files, or directories of them.")],
    output_path: OutputOption,
    camera: Annotated[
        str | None, Option(help="A camera or a model in place of each file's own.")
    ] = None,
    file_format: Annotated[
        str | None, Option("--format", help="png (default), jpg, tif or webp.")
    ] = None,
    demosaic: Annotated[
        str | None, Option(help="bilinear, malvar, menon or soft-menon (default).")
    ] = None,
    bits: Annotated[str, Option(help="8, or 16 for PNG and TIFF.")] = "8",
    pattern: PatternOption = None,
    black: LevelOption = None,
    white: LevelOption = None,
    white_balance: Annotated[
        tuple[float, float, float] | None,
        Option(help="Gains for R G B.", rich_help_panel=METADATA_PANEL),
    ] = None,
    workers: WorkersOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Develop RAW files into upright sRGB images."""
    import torch

    from isp.cameras.camera_model import CameraModel
    from isp.core.quad_cfa import split_pattern
    from isp.utils.validation import check_choice

    with handle_user_errors():
        check_choice("number of bits", bits, ("8", "16"))
        if demosaic:
            isp.stages.Demosaic(demosaic)  # Validates the name before any file is converted.
        isp.Shot(pattern=split_pattern(pattern)[0])  # Likewise.
        resolved_camera = resolve_camera_option(camera) if camera else None
        model = resolved_camera if isinstance(resolved_camera, CameraModel) else None
        metadata: dict[str, Any] = {
            "camera": None if resolved_camera is None else isp.load_camera(resolved_camera),
            "pattern": pattern,
            "black": black,
            "white": white,
            "white_balance": white_balance,
            **dump,
        }
        suffixes = COUNT_IMAGE_SUFFIXES | extensions.get_raw_suffixes(
            has_size="size" in dump, has_sensor=bool(pattern or camera)
        )
        plan = plan_batch(
            raws, output_path, suffixes, extensions.IMAGE_OUTPUT_SUFFIXES, file_format
        )
        if bits == "16":
            for target in plan.output_paths.values():
                check_choice("16-bit format", target.suffix.lower(), extensions.SUFFIXES_16_BIT)
    dtype = torch.uint8 if bits == "8" else torch.uint16
    options = {"camera": model, "demosaic": demosaic, "dtype": dtype}
    convert_file = partial(_convert_to_rgb, metadata, options, overwrite)
    is_model = model is not None
    convert_files(
        plan, convert_file, workers=workers, is_model=is_model, overwrite=overwrite, as_json=as_json
    )


def _convert_to_rgb(
    metadata: dict[str, Any], options: dict[str, Any], overwrite: bool, source: Path, target: Path
) -> None:
    """Read `source` with the arguments `metadata`, and develop it with the arguments `options`."""
    from isp.io.image_writer import prepare_for_display

    raw = isp.read_raw(source, **metadata, bare_only=True)
    rgb = isp.raw2rgb(raw, **options)
    upright_rgb = prepare_for_display(rgb, int(raw.shot.orientation or 1), raw.pixel_aspect)
    isp.write_image(target, upright_rgb, overwrite=overwrite)
