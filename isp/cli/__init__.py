"""The `isp` command. Commands import torch and NumPy only when they run, so that help is fast."""

import logging
from collections.abc import Callable

import typer

from isp.cli.commands import (
    calibrate,
    cameras,
    convert,
    demo,
    fit_sensor,
    models,
    quality,
    synthesize,
    train,
    upscale,
)
from isp.cli.input_guard import guard_command

# In the order of `isp --help`. Each function's docstring is the help text of its command.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "cameras": cameras.list_cameras,
    "models": models.list_models,
    "rgb2raw": convert.run_rgb2raw,
    "raw2rgb": convert.run_raw2rgb,
    "calibrate": calibrate.run_calibration,
    "fit-sensor": fit_sensor.run_sensor_fit,
    "train": train.run_training,
    "evaluate": calibrate.run_evaluation,
    "contest": models.run_contest,
    "synthesize": synthesize.run_synthesis,
    "compare": quality.run_comparison,
    "study": quality.run_study,
    "upscale": upscale.run_upscaling,
    "evaluate-upscaling": upscale.run_upscaling_evaluation,
    "tally": upscale.run_tally,
}


def configure_logging() -> None:
    """Silence tifffile, whose log messages duplicate the errors that the commands print."""
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def build_app() -> typer.Typer:
    """Return the application, which calls `configure_logging` before any command."""
    application = typer.Typer(
        help="Turn sRGB images back into sensor RAW, and RAW into sRGB.",
        callback=configure_logging,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name, function in COMMANDS.items():
        application.command(name)(guard_command(function))
    return application


app = build_app()
