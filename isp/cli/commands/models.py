"""`isp models` and `isp contest`."""

from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Column, Table
from typer import Option

from isp.cli.console import (
    handle_user_errors,
    print_json,
    print_resume_hint_on_interrupt,
    show_progress,
)
from isp.cli.input_guard import read_protected_pairs
from isp.cli.options import (
    AlignOption,
    FittedLevelOption,
    JsonOption,
    LevelOption,
    LimitOption,
    MatchColoursOption,
    ModelSizeOption,
    PairsArgument,
    PatternOption,
    PhoneOption,
    add_dump_options,
    drop_unset_options,
    resolve_flow_option,
)
from isp.utils.filesystem import to_printable_name
from isp.utils.types import Json


def list_models(as_json: JsonOption = False) -> None:
    """List the architectures, with their sizes and sources. --json describes them too."""
    from learned.tools.catalogue import read_catalogue

    catalogue = read_catalogue()
    if as_json:
        print_json(catalogue)
        return
    headers = ("Small", "kMAC", "Published", "kMAC")
    numeric_columns = [Column(header, justify="right", no_wrap=True) for header in headers]
    name_column = Column("Model", no_wrap=True)
    table = Table(name_column, *numeric_columns, "Source", "Layers follow", box=None)
    for name, entry in catalogue.items():
        small_cells = _format_complexity(entry)
        published_cells = _format_complexity(entry["published"])
        table.add_row(name, *small_cells, *published_cells, entry["source"], entry["follows"])
    Console(markup=False, width=100).print(table)
    print("Sizes are parameters, and thousands of multiply-accumulates for each pixel of a result.")
    print("No weights come with the methods, and none is a reproduction of a published score.")


def _format_complexity(variant: Json | None) -> tuple[str, str]:
    """Return the table cells for millions of parameters and thousands of MACs per pixel."""
    if variant is None:
        return "", ""
    return f"{variant['parameters'] / 1e6:,.3f}M", f"{variant['macs_per_pixel'] / 1000:,.1f}"


@add_dump_options
def run_contest(
    pairs: PairsArgument,
    output_directory: Annotated[
        Path, Option("--out", "-o", help="A new directory, or one to resume or add to.")
    ],
    model_names: Annotated[
        list[str] | None,
        Option("--model", help="Repeat it for several; by default adaptive and all of AIM 2022."),
    ] = None,
    test: Annotated[Path | None, Option(help="The pairs to score, if not some of PAIRS.")] = None,
    hold_out: Annotated[
        float, Option(help="The share of the scenes to score, if there is no test part.")
    ] = 0.2,
    minutes: Annotated[float | None, Option(help="For each model; 3 without --steps.")] = None,
    steps: Annotated[int | None, Option(help="For each model.")] = None,
    size: ModelSizeOption = "small",
    align: AlignOption = "dis",
    match_colours: MatchColoursOption = False,
    phone: PhoneOption = None,
    limit: LimitOption = 200,
    seed: Annotated[int, Option(min=0, help="With --steps, it repeats the models.")] = 0,
    pattern: PatternOption = None,
    black: FittedLevelOption = None,
    white: LevelOption = None,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Train and score several models with an equal budget. Run it again to resume."""
    import learned

    read_options = drop_unset_options(
        phone=phone, pattern=pattern, black=black, white=white, **dump
    )
    with handle_user_errors(), show_progress() as progress, print_resume_hint_on_interrupt():
        flow = resolve_flow_option(align, match_colours)
        test_pairs = (
            None if test is None else read_protected_pairs(test, output_directory, **read_options)
        )
        leaderboard = learned.contest(
            read_protected_pairs(pairs, output_directory, **read_options),
            output_directory,
            test=test_pairs,
            hold_out=hold_out,
            minutes=minutes,
            steps=steps,
            size=size,
            flow=flow,
            limit=limit,
            seed=seed,
            progress=progress,
            **drop_unset_options(models=model_names or None),
        )
    if as_json:
        print_json(leaderboard.as_json())
    else:
        message = f"Wrote the models, the standings and their plot to {output_directory}"
        print(leaderboard)
        print(to_printable_name(message))
