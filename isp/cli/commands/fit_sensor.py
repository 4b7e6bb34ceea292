"""`isp fit-sensor`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import isp
from isp.cli.console import handle_user_errors, print_json, show_progress
from isp.cli.input_guard import protect_images
from isp.cli.options import (
    METADATA_PANEL,
    JsonOption,
    LevelOption,
    OverwriteOption,
    PatternOption,
    add_dump_options,
)
from isp.utils.filesystem import check_output_path, to_printable_name


@add_dump_options
def run_sensor_fit(
    images: Annotated[
        list[Path], Argument(metavar="RAW...", help="Files or directories from one camera.")
    ],
    output_path: Annotated[
        Path, Option("--out", "-o", help="The profile to write, ending in .json.")
    ],
    dark: Annotated[
        list[Path] | None, Option(help="A dark frame, or a directory of them. Repeatable.")
    ] = None,
    flat: Annotated[
        list[Path] | None, Option(help="A flat frame, or a directory of them. Repeatable.")
    ] = None,
    photos: Annotated[
        Path | None, Option(help="The photographs that RAW will be synthesised from.")
    ] = None,
    pattern: PatternOption = None,
    black: LevelOption = None,
    white: LevelOption = None,
    iso: Annotated[
        float | None, Option(help="Such as 800.", rich_help_panel=METADATA_PANEL)
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Measure a sensor's levels, lights, exposure, noise and blur from its RAW files alone."""
    dark, flat = dark or [], flat or []
    with handle_user_errors(), show_progress() as progress:
        if output_path.suffix.lower() != ".json":
            raise ValueError(f"{output_path} must end in .json")
        for path in (*images, *dark, *flat, *([photos] if photos else [])):
            protect_images(path)
        check_output_path(output_path, overwrite)
        metadata: dict[str, Any] = {"pattern": pattern, "black": black, "white": white, **dump}
        sensor = isp.fit_sensor(
            images, dark=dark, flat=flat, photos=photos, iso=iso, progress=progress, **metadata
        )
        sensor.save(output_path, overwrite=overwrite)
    if as_json:
        print_json({"profile": str(output_path)} | sensor.get_settings())
    else:
        print(sensor.report)
        print(to_printable_name(f"Wrote {output_path}"))
