"""The controls of each stage, and the edits that they apply."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import interpolate

from isp import stages
from isp.core.shot import Shot
from isp.stages import Stage
from isp.stages.colour_look import HUES
from isp.stages.demosaic import PROGRAMS

MAX_SLIDERS_PER_TENSOR = 18  # A custom stage's tensor with more elements gets no sliders.


class ControlSpec(NamedTuple):
    """The description of one slider or dropdown.

    Attributes:
        label: The text beside the control.
        initial_value: The value for the unedited stage.
        choices: (minimum, maximum) for a slider, or the options of a dropdown.
        apply_value: Maps (stage, shot, value) to an edited copy of the stage or of the shot.
    """

    label: str
    initial_value: float | str
    choices: tuple[float, float] | list[str]
    apply_value: Callable[[Any, Shot, Any], Stage | Shot]


def iterate_control_specs(stage: Stage, shot: Shot) -> Iterator[ControlSpec]:
    """Yield the controls of `stage`, with initial values from `stage` and `shot`."""
    match stage:
        case stages.Levels():
            black, white = float(stage.black.mean()), float(stage.white.mean())
            white_range = (white / 2, min(2 * white, 65535))
            yield ControlSpec("Black", black, (0, white / 4), partial(_set_mean, name="black"))
            yield ControlSpec("White", white, white_range, partial(_set_mean, name="white"))
        case stages.LensShading():
            yield ControlSpec("Strength", 1.0, (0, 2), _set_shading_strength)
            yield ControlSpec("More in corners", 1.0, (0.5, 4), _add_radial_gain)
        case stages.WhiteBalance():
            stops = math.log2(float(shot.exposure or 1))
            yield ControlSpec("Exposure, stops", stops, (stops - 3, stops + 3), _set_exposure)
            for label, channel in (("Red gain", 0), ("Blue gain", 2)):
                gain = 1.0 if shot.white_balance is None else float(shot.white_balance[channel])
                set_gain = partial(_set_channel_gain, channel=channel)
                yield ControlSpec(label, gain, (gain / 3, gain * 3), set_gain)
        case stages.Highlights():
            ranges = {"steepness": (1, max(stage.steepness, 128)), "white": (0, 1)}
            for name, value_range in ranges.items():
                value = float(getattr(stage, name))
                yield ControlSpec(name.title(), value, value_range, partial(_set_field, name=name))
        case stages.Demosaic():
            set_method = partial(_set_field, name="method")
            yield ControlSpec("Method", stage.method, list(PROGRAMS), set_method)
        case stages.ColourMatrix():
            labels = [f"{row} from {column}" for row in "RGB" for column in "RGB"]
            yield from _iterate_element_specs(stage, "srgb_to_camera", labels)
        case stages.ColourLook():
            columns = ("hue", "saturation", "lightness")
            labels = [f"{hue.title()} {column}" for hue in HUES for column in columns]
            yield from _iterate_element_specs(stage, "changes", labels)
        case stages.LocalTone():
            yield ControlSpec("Shadows, stops", 0.0, (-2, 2), _scale_local_tone)
        case stages.ToneCurve():
            for region_index, region in enumerate(("Shadow", "Midtone", "Highlight")):
                adjust_slope = partial(_adjust_slope, region_index=region_index)
                yield ControlSpec(f"{region} slope", 0.0, (-2, 2), adjust_slope)
        case stages.Gamma():
            power = 0.0 if stage.power is None else float(stage.power)
            yield ControlSpec("Power (0 is sRGB)", power, (0, max(power, 4)), _set_power)
        case _:
            for name, tensor in stage.get_tensors().items():
                if tensor.numel() <= MAX_SLIDERS_PER_TENSOR:
                    labels = [f"{name} {index}" for index in range(tensor.numel())]
                    yield from _iterate_element_specs(stage, name, labels)


def _iterate_element_specs(stage: Stage, name: str, labels: Sequence[str]) -> Iterator[ControlSpec]:
    """Yield one slider for each element of the stage's tensor `name`."""
    values: Sequence[float] = getattr(stage, name).flatten().tolist()
    for index, (label, value) in enumerate(zip(labels, values, strict=True)):
        half_range = max(abs(value), 0.5)
        set_element = partial(_set_element, name=name, index=index)
        yield ControlSpec(label, value, (value - half_range, value + half_range), set_element)


def _set_field(stage: Stage, _: Shot, value: float | str, name: str) -> Stage:
    return stage.replace(**{name: value})


def _set_mean(stage: Stage, _: Shot, mean: float, name: str) -> Stage:
    """Set the mean of the tensor `name`, preserving the differences between its elements."""
    tensor = getattr(stage, name)
    return stage.replace(**{name: tensor - tensor.mean() + mean})


def _set_element(stage: Stage, _: Shot, value: float, name: str, index: int) -> Stage:
    tensor = getattr(stage, name).clone(memory_format=torch.contiguous_format)
    tensor.view(-1)[index] = value
    return stage.replace(**{name: tensor})


def _set_shading_strength(stage: stages.LensShading, _: Shot, exponent: float) -> Stage:
    return stage.replace(gains=stage.gains**exponent)


def _add_radial_gain(stage: stages.LensShading, _: Shot, corner_gain: float) -> Stage:
    grids = (stage.gains, stages.LensShading.radial(corner_gain).gains)
    size = [max(grid.shape[axis] for grid in grids) for axis in (1, 2)]
    stage_gains, radial_gains = (
        interpolate(grid[None], size, mode="bilinear", align_corners=True)[0] for grid in grids
    )
    return stage.replace(gains=stage_gains * radial_gains)


def _set_exposure(_: Stage, shot: Shot, stops: float) -> Shot:
    return shot.replace(exposure=2**stops)


def _set_channel_gain(_: Stage, shot: Shot, gain: float, channel: int) -> Shot:
    gains = [1.0] * 3 if shot.white_balance is None else shot.white_balance.tolist()
    gains[channel] = gain
    return shot.replace(white_balance=gains)


def _scale_local_tone(_: Stage, shot: Shot, stops: float) -> Shot:
    grid = torch.ones(1, 1) if shot.local_tone is None else shot.local_tone
    return shot.replace(local_tone=grid * 2**stops)


def _adjust_slope(stage: stages.ToneCurve, _: Shot, log_change: float, region_index: int) -> Stage:
    """Add to the log slopes, with a triangular window at the start, middle or end of the curve."""
    positions = torch.linspace(0, 2, len(stage.log_slopes))
    window = (1 - (positions - region_index).abs()).relu()
    return stage.replace(log_slopes=stage.log_slopes + log_change * window)


def _set_power(stage: Stage, _: Shot, power: float) -> Stage:
    return stage.replace(power=power or None)
