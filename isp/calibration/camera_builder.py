"""Building a `Camera` and its predictor from the solution of a calibration problem."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import torch
from torch import Tensor

from isp.calibration.diagnostics import find_undetermined_blocks
from isp.calibration.highlights import select_highlights
from isp.calibration.objective import SolverState
from isp.calibration.parameters import (
    CAMERA_SLICES,
    EXPOSURE_INDEX,
    IMAGE_GAINS,
    IMAGE_GLOBALS,
    IMAGE_TONE_GRID,
    IMAGE_WHITE_BALANCE,
)
from isp.calibration.problem import (
    CalibrationProblem,
    build_colour_stages,
    compute_log_shading,
    compute_tone_grid_basis,
    get_colour_blocks,
)
from isp.calibration.regression import compute_limits, fit_global_weights, fit_local_weights
from isp.calibration.sampling import build_sensor_grid
from isp.calibration.shrinkage import shrink_contrast
from isp.calibration.solver import solve_problem
from isp.calibration.summary import PairSummary
from isp.cameras.camera import Camera
from isp.cameras.presets import standard_camera
from isp.cameras.state import CameraState
from isp.core.batching import stack_batched
from isp.core.shot import Shot
from isp.predictor import (
    GRID_SIZE,
    Predictor,
    build_shot,
    compute_local_statistics,
    compute_statistics,
)
from isp.stages import LensShading, Levels

SHADING_GRID_SIZE = 17


class CameraFit(NamedTuple):
    """A fitted camera, the optimal shot of each pair, and the final solver state."""

    camera: Camera
    shots: list[Shot]
    state: SolverState


def fit_camera(pairs: Sequence[PairSummary], fixed_blocks: Set[str]) -> CameraFit:
    """Fit the stages, the per-image parameters, and the predictor of those parameters.

    Args:
        pairs: One summary for each image.
        fixed_blocks: Names of the blocks of camera parameters that are not fitted.
    """
    problem = CalibrationProblem(pairs, fixed_blocks | find_undetermined_blocks(pairs))
    state = solve_problem(problem, [pair.scene for pair in pairs])
    if not torch.equal(problem.samples.rgb, problem.samples.observed_rgb):
        state.camera_parameters = shrink_contrast(state.camera_parameters, problem.samples)
    mean_shot, colour_cast, global_values = _extract_mean_shot(problem, state)
    predictor, log_tones = _fit_predictor(pairs, state, mean_shot, global_values)
    stages = build_colour_stages(*get_colour_blocks(state.camera_parameters))
    source_camera = pairs[0].camera
    levels = source_camera.sensor_levels
    black = torch.lerp(levels.black, levels.white, state.camera_parameters[CAMERA_SLICES["black"]])
    camera = standard_camera(
        levels=Levels(black, levels.white),
        shading=_build_shading(problem, state, colour_cast),
        matrix=stages.matrix,
        look=stages.look,
        tone=stages.tone,
        shot=mean_shot.replace(pattern=pairs[0].pattern),
        predictor=predictor,
        noise=source_camera.noise,
        pixel_aspect=source_camera.pixel_aspect,
    )
    shots = [
        build_shot(mean_shot, values, log_tone)
        for values, log_tone in zip(global_values, log_tones, strict=True)
    ]
    gains = stack_batched([Shot(shot.white_balance, shot.exposure) for shot in shots], ())
    gains = CameraState(camera, gains).with_relative_saturation().shot
    return CameraFit(
        camera.replace(highlights=select_highlights(problem, state, gains)), shots, state
    )


def _extract_mean_shot(
    problem: CalibrationProblem, state: SolverState
) -> tuple[Shot, Tensor, Tensor]:
    """Return the mean shot, the colour cast (3,), and the global values (N, 4) about that shot."""
    as_shot_red_blue, as_shot_green = problem.as_shot_gains[:, ::2], problem.as_shot_gains[:, 1]
    global_values = state.image_parameters[:, IMAGE_GLOBALS].clone()
    global_values[:, IMAGE_WHITE_BALANCE] += as_shot_red_blue.log() - as_shot_green[:, None].log()
    mean_log_gains = global_values[:, IMAGE_GAINS].mean(0)
    global_values[:, IMAGE_GAINS] -= mean_log_gains

    camera_log_gains = state.camera_parameters[CAMERA_SLICES["gains"]]
    total_log_gains = camera_log_gains + mean_log_gains
    exposure = total_log_gains[EXPOSURE_INDEX].exp()
    if not problem.has_white_balance:
        return Shot(_to_white_balance(total_log_gains), exposure), torch.ones(3), global_values
    # A camera may render its as-shot white slightly warm or cool. The cast is stored in the
    # shading, so that it still applies when a file's white balance overrides the predicted one.
    colour_cast = _to_white_balance(camera_log_gains)
    white_balance = _to_white_balance(mean_log_gains) * as_shot_green.log().mean().exp()
    return Shot(white_balance, exposure), colour_cast, global_values


def _to_white_balance(log_gains: Tensor) -> Tensor:
    """Convert the logs of (exposure, red gain, blue gain) to RGB gains with green at 1."""
    _, log_red, log_blue = log_gains
    return torch.stack([log_red, torch.zeros(()), log_blue]).exp()


def _build_shading(
    problem: CalibrationProblem, state: SolverState, colour_cast: Tensor
) -> LensShading:
    """Sample the fitted shading on a grid, which has a single node if the shading is disabled."""
    basis = problem.compute_shading_basis(build_sensor_grid(SHADING_GRID_SIZE))
    gains = compute_log_shading(state.camera_parameters, basis).exp()
    if (gains == 1).all():
        gains = gains[:1, :1]
    return LensShading((gains * colour_cast).permute(2, 0, 1).contiguous())


def _fit_predictor(
    pairs: Sequence[PairSummary], state: SolverState, mean_shot: Shot, global_values: Tensor
) -> tuple[Predictor, Tensor]:
    """Return the predictor, and the log of each image's optimal local tone, (N, h, w)."""
    thumbnails = torch.stack([pair.thumbnails for pair in pairs], 1)
    is_full_frame = torch.stack([pair.is_full_frame for pair in pairs])
    local_statistics = compute_local_statistics(thumbnails) * is_full_frame[:, None, None, None]
    rgb_local_statistics, raw_local_statistics = local_statistics
    rgb_local_weights = state.camera_parameters[CAMERA_SLICES["local"]]
    log_tones = rgb_local_statistics.movedim(1, -1) @ rgb_local_weights
    raw_local_weights = fit_local_weights(raw_local_statistics, log_tones)
    grid_basis = compute_tone_grid_basis(build_sensor_grid(GRID_SIZE))
    log_tones += (grid_basis @ state.image_parameters[:, IMAGE_TONE_GRID].T).movedim(-1, 0)

    full_frames = is_full_frame.nonzero()[:, 0]
    scenes = [pairs[index].scene for index in full_frames]
    hessians = state.global_hessians[full_frames]
    global_weights = [
        fit_global_weights(statistics[full_frames], global_values[full_frames], hessians, scenes)
        for statistics in compute_statistics(thumbnails)
    ]
    predictor = Predictor(
        spread=global_values.T @ global_values / max(len(global_values) - 1, 1),
        limits=compute_limits(global_values, mean_shot),
        weights=torch.stack(global_weights),
        local_weights=torch.stack([rgb_local_weights, raw_local_weights]),
    )
    return predictor, log_tones
