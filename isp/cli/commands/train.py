"""`isp train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from isp.cli.console import (
    handle_user_errors,
    print_json,
    print_resume_hint_on_interrupt,
    show_progress,
)
from isp.cli.input_guard import protect_images, read_protected_pairs
from isp.cli.options import (
    FittedLevelOption,
    HoldOutOption,
    JsonOption,
    LevelOption,
    LimitOption,
    MatchColoursOption,
    ModelSizeOption,
    OverwriteOption,
    PatternOption,
    PhoneOption,
    add_dump_options,
    drop_unset_options,
    resolve_camera_option,
    resolve_flow_option,
)
from isp.utils.filesystem import to_printable_name

RECIPE_PANEL = "In place of the model's own recipe"
UPSCALER_PANEL = "Upscalers"


def _build_upscaler_option(help_text: str, *flags: str) -> Any:
    return Option(*flags, help=help_text, rich_help_panel=UPSCALER_PANEL)


def _build_recipe_option(help_text: str) -> Any:
    return Option(help=help_text, rich_help_panel=RECIPE_PANEL)


@add_dump_options
def run_training(
    source: Annotated[
        Path, Argument(help="A directory of RAW and sRGB pairs; for an upscaler, of photographs.")
    ],
    output_path: Annotated[
        Path, Option("--out", "-o", help="The model to write: NAME.safetensors.")
    ],
    model: Annotated[str, Option(help="A name from `isp models`.")] = "adaptive",
    size: ModelSizeOption = "small",
    minutes: Annotated[float | None, Option(help="Of training; 15 without --steps.")] = None,
    steps: Annotated[int | None, Option(help="Stop after this many.")] = None,
    alone: Annotated[bool, Option("--alone", help="Not as a residual on the camera.")] = False,
    direction: Annotated[
        str | None, Option(help="reverse learns RAW; forward, sRGB. Some methods take both.")
    ] = None,
    align: Annotated[
        str | None,
        Option(help="dis, pwc, a flow network's file, or none; by default the recipe's."),
    ] = None,
    match_colours: MatchColoursOption = False,
    validation: Annotated[float, Option(help="The share of scenes that picks the weights.")] = 0.15,
    hold_out: HoldOutOption = None,
    phone: PhoneOption = None,
    limit: LimitOption = 200,
    seed: Annotated[int, Option(min=0, help="With --steps, it repeats the model.")] = 0,
    loss: Annotated[
        str | None,
        _build_recipe_option("l1, mse, log-mse, vgg, any metric, or a sum such as l1+0.1*ssim."),
    ] = None,
    learning_rate: Annotated[float | None, _build_recipe_option("At its peak.")] = None,
    crop: Annotated[
        int | None, _build_recipe_option("The side of a crop, in pixels; 0 for whole frames.")
    ] = None,
    frames: Annotated[int | None, _build_recipe_option("Images in each process's batch.")] = None,
    crops: Annotated[int | None, _build_recipe_option("Crops from each of them.")] = None,
    width: Annotated[
        int | None, _build_recipe_option("The channels of the network's finest level.")
    ] = None,
    scale: Annotated[
        int | None, _build_upscaler_option("From 2 to 16; 4, or 16 at the published size.")
    ] = None,
    raw: Annotated[
        bool, _build_upscaler_option("From RAW bursts to linear RAW, not sRGB.", "--raw")
    ] = False,
    burst: Annotated[
        int | None, _build_upscaler_option("The frames that it reads at once.")
    ] = None,
    camera: Annotated[str, _build_upscaler_option("Of the RAW bursts.")] = "random",
    noise: Annotated[
        str | None, _build_upscaler_option("Of the RAW bursts, as for synthesize.")
    ] = None,
    pattern: PatternOption = None,
    black: FittedLevelOption = None,
    white: LevelOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
    *,
    dump: dict[str, Any],
) -> None:
    """Train a model on pairs, or an upscaler on photographs. Run it again to resume."""
    import learned
    from learned.registry import CAMERA_MODEL_NAMES
    from learned.training.run_directory import TrainingDirectory
    from learned.training.runner import is_first_process

    overrides = drop_unset_options(
        loss=loss,
        learning_rate=learning_rate,
        crop=crop,
        frames=frames,
        crops=crops,
        width=width,
        direction=direction,
        scale=scale,
        raw=raw or None,
        burst=burst,
        alone=alone or None,
    )
    with handle_user_errors(), show_progress() as progress, print_resume_hint_on_interrupt():
        if align or match_colours:
            overrides["flow"] = resolve_flow_option(align or "pwc", match_colours)
        if noise is not None:
            overrides["noise"] = None if noise == "camera" else noise
        run_directory = TrainingDirectory(output_path).path
        dataset: Any = source
        if model in CAMERA_MODEL_NAMES:
            dataset = read_protected_pairs(
                source,
                run_directory,
                phone=phone,
                pattern=pattern,
                black=black,
                white=white,
                **dump,
            )
            if hold_out is not None:
                dataset, _ = dataset.split(hold_out)
        elif hold_out is not None:
            raise ValueError(f"--hold-out requires a model that trains on pairs, got {model!r}")
        else:
            protect_images(source, run_directory)
        result = learned.train(
            dataset,
            output_path,
            model,
            minutes=minutes,
            steps=steps,
            size=size,
            validation=validation,
            limit=limit,
            seed=seed,
            camera=resolve_camera_option(camera),
            overwrite=overwrite,
            progress=progress,
            **overrides,
        )
    if not is_first_process():
        return
    if as_json:
        print_json({"model": str(output_path)} | result.as_json())
    else:
        message = f"Wrote {output_path}, and its curves beside it as .csv and .png"
        print(result)
        print(to_printable_name(message))
