"""Options that several commands have, and their conversion to library objects."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import isp
from isp.utils.filesystem import is_model_path

if TYPE_CHECKING:
    from isp.alignment import Flow
    from isp.cameras.registry import CameraLike

OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace files that already exist.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]

DUMP_PANEL = "Dumps: headerless files and byte buffers"
METADATA_PANEL = "Metadata, for files that have none"
PatternOption = Annotated[str | None, Option(help="Such as RGGB.", rich_help_panel=METADATA_PANEL)]
LevelOption = Annotated[float | None, Option(help="In counts.", rich_help_panel=METADATA_PANEL)]
FittedLevelOption = Annotated[
    float | None, Option(help="In counts; fitted if left out.", rich_help_panel=METADATA_PANEL)
]

CameraOption = Annotated[
    str, Option(help="A name from `isp cameras`, a profile, or a model from `isp train`.")
]
EnsembleOption = Annotated[
    bool | None,
    Option(help="Average a model over 8 turns, at 8 times the cost; by default only rispnet."),
]
ModelSizeOption = Annotated[
    str, Option(help="small suits a CPU; published is that of a method's source.")
]

PairsArgument = Annotated[
    Path, Argument(help="A directory of RAW and sRGB pairs, or of a known data set.")
]
PhoneOption = Annotated[str | None, Option(help="Which camera, of a data set that has several.")]
LimitOption = Annotated[int, Option(min=1, help="The most pairs to take.")]
HoldOutOption = Annotated[
    float | None, Option(help="A share of the scenes: fits skip it, and evaluate scores only it.")
]
AlignOption = Annotated[
    str, Option(help="dis, pwc, a flow network's file, or none for pairs that are aligned already.")
]
MatchColoursOption = Annotated[
    bool, Option("--match-colours", help="Map colours and histograms before a flow network.")
]


def _build_dump_parameter(name: str, value_type: Any, flag: str, help_text: str) -> Parameter:
    option = Option(flag, help=help_text, rich_help_panel=DUMP_PANEL)
    annotation = Annotated[value_type | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def add_dump_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword-only parameter `dump` of a command by the options that describe a dump.

    `dump` receives the options that are set, as keyword arguments of `isp.read_raw`. The size is
    `--raw-size` in a command whose `--size` is that of a model.
    """
    parameters = dict(signature(command).parameters)
    del parameters["dump"]
    size_flag = "--raw-size" if "size" in parameters else "--size"
    dump_parameters = {
        name: _build_dump_parameter(f"dump_{name}", value_type, flag, help_text)
        for name, value_type, flag, help_text in (
            ("size", tuple[int, int], size_flag, "Height and width, in pixels."),
            ("packing", str, "--packing", "raw10, raw12 or raw14, for MIPI CSI-2."),
            ("stride", int, "--stride", "Bytes from one row to the next, if they are padded."),
            ("dtype", str, "--dtype", "Such as uint8 or '>u2'; little-endian 16 bits by default."),
            ("offset", int, "--offset", "Bytes to skip at the start."),
        )
    }

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(item.name) for name, item in dump_parameters.items()}
        command(**arguments, dump=drop_unset_options(**values))

    # Typer builds the options from the signature.
    run_command.__dict__["__signature__"] = Signature(
        [*parameters.values(), *dump_parameters.values()]
    )
    return run_command


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, so that the library's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


def resolve_camera_option(value: str, ensemble: bool | None = None) -> "CameraLike":
    """Load the model or profile that `--camera` names.

    A built-in name and a sensor are returned as such, so that a camera is sampled for each image.
    """
    if is_model_path(value):
        import learned

        model = learned.load(value, ensemble=ensemble)
        if not isinstance(model, learned.Model):
            raise ValueError(f"{value} is a flow network or an upscaler, expected a camera model")
        return model
    if ensemble:
        raise ValueError("--ensemble requires --camera to be a model from `isp train`")
    if value in isp.camera_names():
        return value
    from isp.cameras.registry import resolve_source

    source = resolve_source(value)
    return source.copy() if isinstance(source, isp.Camera) else source


def resolve_flow_option(value: str, match_colours: bool = False) -> "Flow | None":
    """Return the flow estimator that `--align` names, or None for "none"."""
    from isp.utils.validation import check_choice

    if not is_model_path(value):
        check_choice("alignment", value, ("dis", "pwc", "none"))
    if value in ("dis", "none"):
        if match_colours:
            raise ValueError("--match-colours requires a flow network, such as --align pwc")
        return isp.alignment.estimate_dis_flow if value == "dis" else None
    import learned

    network = learned.load("pwc-small" if value == "pwc" else value)
    if isinstance(network, learned.Model | learned.Upscaler):
        raise ValueError(f"{value} is a camera model or an upscaler, expected a flow network")
    return learned.Aligner(network, match_colours)
