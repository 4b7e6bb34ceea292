"""`isp compare` and `isp study`, and the sweep options that `isp evaluate` also has."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import isp
from isp.cli.console import handle_user_errors, print_json, show_progress
from isp.cli.input_guard import protect_images
from isp.cli.options import (
    JsonOption,
    LevelOption,
    OverwriteOption,
    PatternOption,
    add_dump_options,
)
from isp.utils.filesystem import protect_inputs

if TYPE_CHECKING:
    from isp.evaluation.results import SweepResult

SWEEP_PANEL = "Metrics and scales"
MetricsOption = Annotated[
    list[str] | None,
    Option(
        "--metric",
        help="psnr and ssim by default; or ssim-grey, ms-ssim, ms-ssim-grey, fsim, fsimc, "
        "ciede2000, lpips-vgg, lpips-alex, dists, pieapp. Repeat it for several. NAME=FILE gives "
        "your own copy of a network's weights.",
        rich_help_panel=SWEEP_PANEL,
    ),
]
ScalesOption = Annotated[
    list[float] | None,
    Option(
        "--scale", help="Resize by this factor. Repeat it for several.", rich_help_panel=SWEEP_PANEL
    ),
]
ShorterSidesOption = Annotated[
    list[int] | None,
    Option(
        "--shorter-side", help="Resize to so many pixels, likewise.", rich_help_panel=SWEEP_PANEL
    ),
]
SweepOption = Annotated[
    bool, Option("--sweep", help="Take five scales, from 1 to 0.25.", rich_help_panel=SWEEP_PANEL)
]
PlotOption = Annotated[
    Path | None,
    Option(help="Draw the sweep into this .png, .svg or .pdf.", rich_help_panel=SWEEP_PANEL),
]


@add_dump_options
def run_comparison(
    reference: Annotated[Path, Argument(help="An image or a RAW file, or a directory of them.")],
    test: Annotated[Path, Argument(help="The same; in a directory, with the references' names.")],
    metrics: MetricsOption = None,
    scales: ScalesOption = None,
    shorter_sides: ShorterSidesOption = None,
    sweep: SweepOption = False,
    plot: PlotOption = None,
    pattern: PatternOption = None,
    black: LevelOption = None,
    white: LevelOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Score images or RAW files against their references."""
    with handle_user_errors(), show_progress() as progress:
        protect_images(reference)
        protect_images(test)
        options = build_sweep_arguments(metrics, scales, shorter_sides, sweep, plot, overwrite)
        options |= {"pattern": pattern, "black": black, "white": white}
        result = isp.compare(reference, test, progress=progress, **options, **dump)
    report_result(result, plot, overwrite, as_json)
    if result.skipped:
        raise typer.Exit(1)


def run_study(
    opinions: Annotated[
        Path, Argument(help="A CSV file, or the directory of TID2013 or KADID-10k.")
    ],
    metrics: MetricsOption = None,
    scales: ScalesOption = None,
    shorter_sides: ShorterSidesOption = None,
    lower_is_better: Annotated[
        bool | None,
        Option(
            "--lower-is-better/--higher-is-better",
            help="Of the opinion scores; by default, as their column's name says.",
        ),
    ] = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure how well metrics agree with people's opinions, at each scale of the image."""
    from isp.datasets.opinion_scores import read_opinions

    with handle_user_errors(), show_progress() as progress:
        if plot:
            rows = read_opinions(opinions).items
            protect_inputs({path for row in rows for path in (row.reference, *row.tests)})
        options = build_sweep_arguments(
            metrics, scales, shorter_sides, sweep=False, plot_path=plot, overwrite=overwrite
        )
        result = isp.study(opinions, lower_is_better=lower_is_better, progress=progress, **options)
    report_result(result, plot, overwrite, as_json)
    if result.skipped:
        raise typer.Exit(1)


def build_sweep_arguments(
    metrics: list[str] | None,
    scales: list[float] | None,
    shorter_sides: list[int] | None,
    sweep: bool,
    plot_path: Path | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Convert the sweep options to keyword arguments. `--plot` without scales implies `--sweep`."""
    from isp.evaluation.results import check_plot_path
    from isp.evaluation.sweep import DEFAULT_SCALES

    has_explicit_scales = bool(scales or shorter_sides)
    if sweep and has_explicit_scales:
        raise ValueError("--sweep sets the scales, so it excludes --scale and --shorter-side")
    if plot_path:
        check_plot_path(plot_path, overwrite)
    if (sweep or plot_path) and not has_explicit_scales:
        scales = list(DEFAULT_SCALES)
    arguments: dict[str, Any] = {"scales": scales or [], "shorter_sides": shorter_sides or ()}
    if metrics:
        arguments["metrics"] = metrics
    return arguments


def report_result(
    result: "SweepResult", plot_path: Path | None, overwrite: bool, as_json: bool
) -> None:
    """Print `result` and then save its plot, so that a plotting error does not lose the scores."""
    if as_json:
        print_json(result.as_json())
    else:
        print(result)
    if plot_path:
        with handle_user_errors():
            result.save_plot(plot_path, overwrite=overwrite)
