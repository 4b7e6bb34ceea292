"""Demosaicing and its inverse, mosaicking. Each method is a formula for `isp.stages.stencil`."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from isp.core import cfa
from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Form, Stage
from isp.stages.stencil import (
    ColourLookup,
    Estimator,
    Expression,
    Field,
    Formula,
    cache_field,
    record_blend,
    record_choice,
    run_program,
    trace_formula,
)
from isp.utils.validation import check_choice

Axis = tuple[int, int]  # A unit step (dy, dx).

RED, GREEN, BLUE = range(3)
HORIZONTAL: Axis = (0, 1)
VERTICAL: Axis = (1, 0)
AXES = (HORIZONTAL, VERTICAL)


def _average_pair(field: Field, y: int, x: int, axis: Axis, distance: int = 1) -> Expression:
    """Return the mean of the two neighbours at `distance` along `axis`."""
    dy, dx = axis[0] * distance, axis[1] * distance
    return 0.5 * (field(y - dy, x - dx) + field(y + dy, x + dx))


def _average_cross(field: Field, y: int, x: int, distance: int = 1) -> Expression:
    """Return the mean of the four horizontal and vertical neighbours at `distance`."""
    horizontal = _average_pair(field, y, x, HORIZONTAL, distance)
    vertical = _average_pair(field, y, x, VERTICAL, distance)
    return 0.5 * (horizontal + vertical)


def _average_diagonals(field: Field, y: int, x: int) -> Expression:
    """Return the mean of the four diagonal neighbours."""
    return 0.5 * (_average_pair(field, y, x, (1, 1)) + _average_pair(field, y, x, (1, -1)))


def _find_axis(colour: int, get_colour: ColourLookup, y: int, x: int) -> Axis:
    """Return the axis along which the green pixel (y, x) has neighbours of `colour`."""
    return HORIZONTAL if get_colour(y, x + 1) == colour else VERTICAL


def build_bilinear(mosaic: Field, get_colour: ColourLookup) -> Estimator:
    """Estimate each colour as the mean of the nearest pixels that measure it."""

    def estimate_colour(colour: int, y: int, x: int) -> Expression:
        if colour == get_colour(y, x):
            return mosaic(y, x)
        if colour == GREEN:
            return _average_cross(mosaic, y, x)
        if get_colour(y, x) == GREEN:
            return _average_pair(mosaic, y, x, _find_axis(colour, get_colour, y, x))
        return _average_diagonals(mosaic, y, x)

    return estimate_colour


def build_malvar(mosaic: Field, get_colour: ColourLookup) -> Estimator:
    """Malvar, He and Cutler 2004: bilinear, plus a fraction of the measured colour's Laplacian."""
    estimate_bilinear = build_bilinear(mosaic, get_colour)

    def estimate_colour(colour: int, y: int, x: int) -> Expression:
        centre = mosaic(y, x)
        if colour == get_colour(y, x):
            return centre
        bilinear = estimate_bilinear(colour, y, x)
        if get_colour(y, x) == GREEN:
            axis = _find_axis(colour, get_colour, y, x)
            parallel = _average_pair(mosaic, y, x, axis, 2)
            perpendicular = _average_pair(mosaic, y, x, axis[::-1], 2)
            diagonal = _average_diagonals(mosaic, y, x)
            detail = 5 * centre - 4 * diagonal - 2 * parallel + perpendicular
            return bilinear + 1 / 8 * detail
        weight = 1 / 2 if colour == GREEN else 3 / 4
        return bilinear + weight * (centre - _average_cross(mosaic, y, x, 2))

    return estimate_colour


def build_menon(
    mosaic: Field, get_colour: ColourLookup, combine: Callable[..., Expression] = record_choice
) -> Estimator:
    """Menon, Andriani and Calvagno 2007, with its refining step.

    The method interpolates chroma (red or blue minus green) along the axis on which it varies
    less. `combine` takes the horizontal and vertical costs, and then the two estimates.
    """

    def estimate_chroma(axis: Axis, y: int, x: int) -> Expression:
        detail = mosaic(y, x) - _average_pair(mosaic, y, x, axis, 2)
        green = _average_pair(mosaic, y, x, axis) + 0.5 * detail
        return mosaic(y, x) - green

    def compute_gradient(axis: Axis, y: int, x: int) -> Expression:
        chroma = directional_chromas[axis]
        return abs(chroma(y, x) - chroma(y + 2 * axis[0], x + 2 * axis[1]))

    def compute_cost(axis: Axis, y: int, x: int) -> Expression:
        def read_gradient(parallel: int, perpendicular: int) -> Expression:
            dy, dx = (perpendicular, parallel) if axis == HORIZONTAL else (parallel, perpendicular)
            return gradients[axis](y + dy, x + dx)

        on_axis = read_gradient(-2, 0) + read_gradient(0, 0)
        off_axis = read_gradient(-1, -1)
        for parallel, perpendicular in ((-1, 1), (-2, -2), (0, -2), (-2, 2), (0, 2)):
            off_axis += read_gradient(parallel, perpendicular)
        return 3 * on_axis.reduce_taps() + off_axis

    directional_chromas = {axis: cache_field(partial(estimate_chroma, axis)) for axis in AXES}
    gradients = {axis: cache_field(partial(compute_gradient, axis)) for axis in AXES}
    costs = {axis: cache_field(partial(compute_cost, axis)) for axis in AXES}

    def combine_axes(y: int, x: int, estimate: Callable[[Axis], Expression]) -> Expression:
        return combine(
            costs[HORIZONTAL](y, x), costs[VERTICAL](y, x), estimate(HORIZONTAL), estimate(VERTICAL)
        )

    def interpolate_at_green(chroma: Field, colour: int, y: int, x: int) -> Expression:
        return _average_pair(chroma, y, x, _find_axis(colour, get_colour, y, x))

    @cache_field
    def compute_initial_chroma(y: int, x: int) -> Expression:
        return combine_axes(y, x, lambda axis: directional_chromas[axis](y, x))

    @cache_field
    def compute_refined_chroma(y: int, x: int) -> Expression:
        chroma_at_green = partial(interpolate_at_green, compute_initial_chroma, get_colour(y, x))

        def smooth_chroma(axis: Axis) -> Expression:
            neighbours = _average_pair(chroma_at_green, y, x, axis)
            return 1 / 3 * compute_initial_chroma(y, x) + 2 / 3 * neighbours

        return combine_axes(y, x, smooth_chroma)

    @cache_field
    def compute_red_minus_blue(y: int, x: int) -> Expression:
        initial, refined = (
            interpolate_at_green(chroma, RED, y, x) - interpolate_at_green(chroma, BLUE, y, x)
            for chroma in (compute_initial_chroma, compute_refined_chroma)
        )
        return 1 / 3 * initial + 2 / 3 * refined

    def estimate_colour(colour: int, y: int, x: int) -> Expression:
        centre = mosaic(y, x)
        if colour == get_colour(y, x):
            return centre
        if colour == GREEN:
            return centre - compute_refined_chroma(y, x)
        if get_colour(y, x) == GREEN:
            return centre + interpolate_at_green(compute_refined_chroma, colour, y, x)
        sign = 1 if colour == RED else -1
        return combine_axes(
            y, x, lambda axis: centre + sign * _average_pair(compute_red_minus_blue, y, x, axis)
        )

    return estimate_colour


def build_soft_menon(mosaic: Field, get_colour: ColourLookup) -> Estimator:
    """Menon's method on square roots, blending the two axes instead of selecting one.

    Across an edge, colour differences vary far less in square roots than in linear light. The
    blend also makes the output continuous in the input, which suits gradient descent.
    """
    root_mosaic = cache_field(lambda y, x: mosaic(y, x).apply_root())
    estimate_root = build_menon(root_mosaic, get_colour, record_blend)

    def estimate_colour(colour: int, y: int, x: int) -> Expression:
        if colour == get_colour(y, x):
            return mosaic(y, x)
        return estimate_root(colour, y, x).invert_root()

    return estimate_colour


_FORMULAS: dict[str, Formula] = {
    "bilinear": build_bilinear,
    "malvar": build_malvar,
    "menon": build_menon,
    "soft-menon": build_soft_menon,
}
PROGRAMS = {
    method: {pattern: trace_formula(formula, pattern) for pattern in cfa.PATTERNS}
    for method, formula in _FORMULAS.items()
}


class Demosaic(Stage):
    """Interpolate a mosaic (..., 1, H, W) to RGB (..., 3, H, W), with reflection padding.

    The shot gives the Bayer pattern. `forward` returns a three-channel (linear RAW) input
    unchanged. `inverse` keeps the channel that each pixel measures, so it undoes `forward`
    exactly, whereas `forward` only estimates the values that `inverse` discards.

    Args:
        method: "bilinear", "malvar", "menon" or "soft-menon", from fastest to most accurate.

    Raises:
        ValueError: If `method` is unknown.
    """

    form = Form.STENCIL
    receptive_radius = 2 * max(by_pattern["RGGB"].margin for by_pattern in PROGRAMS.values())

    def __init__(self, method: str = "soft-menon") -> None:
        super().__init__()
        check_choice("demosaic method", method, PROGRAMS)
        self.method = method

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        if x.ndim < 3 or x.shape[-3] not in (1, 3):
            raise ValueError(f"demosaicing requires shape (..., 1, H, W), got {tuple(x.shape)}")
        if x.shape[-3] == 3:
            return x
        return run_program(PROGRAMS[self.method][shot.bayer_pattern], x, shot.bayer_pattern)

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        if x.ndim < 3 or x.shape[-3] != 3:
            raise ValueError(f"mosaicking requires shape (..., 3, H, W), got {tuple(x.shape)}")
        return cfa.sample_mosaic(x, shot.bayer_pattern, (x.shape[-2], x.shape[-1]))
