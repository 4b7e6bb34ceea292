"""`isp calibrate` and `isp evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import isp
from isp.cli.commands.quality import (
    MetricsOption,
    PlotOption,
    ScalesOption,
    ShorterSidesOption,
    SweepOption,
    build_sweep_arguments,
    report_result,
)
from isp.cli.console import handle_user_errors, print_json, show_progress
from isp.cli.input_guard import read_protected_pairs
from isp.cli.options import (
    AlignOption,
    EnsembleOption,
    FittedLevelOption,
    HoldOutOption,
    JsonOption,
    LevelOption,
    LimitOption,
    MatchColoursOption,
    OverwriteOption,
    PairsArgument,
    PatternOption,
    PhoneOption,
    add_dump_options,
    resolve_camera_option,
    resolve_flow_option,
)
from isp.utils.filesystem import check_output_path, is_model_path, to_printable_name


@add_dump_options
def run_calibration(
    pairs: PairsArgument,
    output_path: Annotated[
        Path, Option("--out", "-o", help="The profile to write, ending in .json.")
    ],
    report: Annotated[
        Path | None, Option(help="The HTML report; by default, beside the profile.")
    ] = None,
    phone: PhoneOption = None,
    align: AlignOption = "dis",
    match_colours: MatchColoursOption = False,
    hold_out: HoldOutOption = None,
    limit: LimitOption = 200,
    pattern: PatternOption = None,
    black: FittedLevelOption = None,
    white: LevelOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Fit a camera to RAW and sRGB pairs, and report how good it is."""
    with handle_user_errors(), show_progress() as progress:
        report_path = report or output_path.parent / f"{output_path.stem}.html"
        _check_output_file(output_path, (".json",), overwrite)
        _check_output_file(report_path, (".html", ".htm"), overwrite)
        dataset = read_protected_pairs(
            pairs, phone=phone, pattern=pattern, black=black, white=white, **dump
        )
        if hold_out is not None:
            dataset, _ = dataset.split(hold_out)
        name = to_printable_name(output_path.stem)
        flow = resolve_flow_option(align, match_colours)
        calibration = isp.calibrate(dataset, name=name, flow=flow, limit=limit, progress=progress)
        calibration.camera.save(output_path, overwrite=overwrite)
        calibration.report.save(report_path, overwrite=overwrite)
    if as_json:
        paths = {"profile": str(output_path), "report": str(report_path)}
        print_json(paths | calibration.report.as_json())
    else:
        print(calibration.report)
        print(to_printable_name(f"Wrote {output_path} and {report_path}"))


def _check_output_file(path: Path, suffixes: tuple[str, ...], overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {suffixes[0]}")
    check_output_path(path, overwrite)


@add_dump_options
def run_evaluation(
    pairs: PairsArgument,
    cameras: Annotated[
        list[str], Option("--camera", help="A name, a profile or a model. Repeat it to rank some.")
    ],
    metadata: Annotated[bool, Option("--metadata", help="Use the as-shot white balance.")] = False,
    width: Annotated[int | None, Option(help="Average down to this width before scoring.")] = None,
    metrics: MetricsOption = None,
    scales: ScalesOption = None,
    shorter_sides: ShorterSidesOption = None,
    sweep: SweepOption = False,
    plot: PlotOption = None,
    phone: PhoneOption = None,
    align: AlignOption = "dis",
    match_colours: MatchColoursOption = False,
    ensemble: EnsembleOption = None,
    hold_out: HoldOutOption = None,
    submission: Annotated[
        Path | None, Option(help="Instead of scoring, write this AIM 2022 submission (.zip).")
    ] = None,
    extra_data: Annotated[
        bool, Option("--extra-data", help="Declare, in the submission, other training data.")
    ] = False,
    pattern: PatternOption = None,
    black: LevelOption = None,
    white: LevelOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Score a camera's RAW against real RAW, beside UPI; or rank several, across scales."""
    from isp.evaluation import write_submission

    is_ranking = len(cameras) > 1 or any((metrics, scales, shorter_sides, sweep, plot))
    with handle_user_errors(), show_progress() as progress:
        if is_ranking and (submission or width):
            raise ValueError(
                "--submission and --width require a single --camera, and no metric or scale options"
            )
        if ensemble and not any(map(is_model_path, cameras)):
            raise ValueError("--ensemble requires a --camera that is a model from `isp train`")
        cameras_by_name = {}
        for name in cameras:
            model_ensemble = ensemble if is_model_path(name) else None
            cameras_by_name[to_printable_name(name)] = resolve_camera_option(name, model_ensemble)
        first_camera = next(iter(cameras_by_name.values()))
        flow = resolve_flow_option(align, match_colours)
        if submission:
            tile_count = write_submission(
                pairs,
                first_camera,
                submission,
                extra_data=extra_data,
                overwrite=overwrite,
                progress=progress,
            )
            if as_json:
                print_json({"submission": str(submission), "tiles": tile_count})
            else:
                print(to_printable_name(f"Wrote {tile_count} tiles to {submission}"))
            return

        dataset = read_protected_pairs(
            pairs, phone=phone, pattern=pattern, black=black, white=white, **dump
        )
        if hold_out is not None:
            _, dataset = dataset.split(hold_out)
        options: dict[str, Any] = {"metadata": metadata, "flow": flow, "progress": progress}
        if is_ranking:
            options |= build_sweep_arguments(metrics, scales, shorter_sides, sweep, plot, overwrite)
            if len(cameras_by_name) == 1:
                cameras_by_name["upi"] = "upi"  # The baseline.
            ranking = isp.rank(dataset, cameras_by_name, **options)
        else:
            evaluation = isp.evaluate(dataset, first_camera, width=width, **options)
    if is_ranking:
        report_result(ranking, plot, overwrite, as_json)
    elif as_json:
        print_json(evaluation.as_json())
    else:
        print(evaluation)
