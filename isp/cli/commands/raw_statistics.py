"""`isp compare-raw`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import isp
from isp.cli.console import handle_user_errors, print_json, show_progress
from isp.cli.input_guard import protect_images
from isp.cli.options import JsonOption, OverwriteOption
from isp.utils.filesystem import check_output_path, to_printable_name


def run_raw_comparison(
    real: Annotated[Path, Argument(help="A RAW file of the real sensor, or a directory of them.")],
    synthetic: Annotated[Path, Argument(help="The same, or the output of `isp synthesize`.")],
    output_path: Annotated[
        Path | None, Option("--out", "-o", help="The report to write, ending in .html.")
    ] = None,
    limit: Annotated[int, Option(min=1, help="The most images to read from each.")] = 200,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Test whether synthetic RAW passes for the RAW of a real sensor."""
    with handle_user_errors(), show_progress() as progress:
        if output_path:
            if output_path.suffix.lower() not in (".html", ".htm"):
                raise ValueError(f"{output_path} must end in .html")
            protect_images(real)
            protect_images(synthetic)
            check_output_path(output_path, overwrite)
        comparison = isp.compare_raw_statistics(real, synthetic, limit=limit, progress=progress)
        if output_path:
            comparison.save(output_path, overwrite=overwrite)
    if as_json:
        print_json({"report": output_path and str(output_path)} | comparison.as_json())
    else:
        print(comparison)
        if output_path:
            print(to_printable_name(f"Wrote {output_path}"))
