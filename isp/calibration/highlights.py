"""Selecting how far a camera's clipped regions saturate its sensor."""

import torch
from torch import Tensor

from isp.calibration.objective import SolverState
from isp.calibration.problem import CalibrationProblem
from isp.calibration.sampling import PIXEL_SAMPLES
from isp.core.shot import Shot
from isp.stages import Highlights
from isp.stages.reconstruction import ClippingMaps

TOLERANCE = 0.005  # As a fraction of the squared error of the pixel samples.


def select_highlights(problem: CalibrationProblem, state: SolverState, shot: Shot) -> Highlights:
    """Select the highest `white` that fits the clipped pixel samples nearly optimally.

    Args:
        problem: The samples, without sharpening.
        state: Its solution.
        shot: The white balance of each image, and the saturation that its exposure implies.
    """
    samples = problem.samples
    components = problem.predict_components(state.camera_parameters, state.image_parameters)
    balanced, scale, black, raw, weight, clipping = (
        values.expand(*samples.raw.shape[:2], -1)[:, PIXEL_SAMPLES, :, None, None]
        for values in (*components, samples.raw, samples.weight, samples.clipping)
    )
    maps = ClippingMaps(*clipping.split([1, 3, 1], -3))

    def compute_squared_error(stage: Highlights) -> Tensor:
        light = stage.reconstruct(balanced, shot, (1 - black) / scale, maps)
        return (((light * scale + black).clamp(max=1) - raw) * weight).square().sum()

    candidates = [Highlights(white=tenths / 10) for tenths in range(10, -1, -1)]
    errors = torch.stack([compute_squared_error(stage) for stage in candidates])
    return candidates[int((errors <= errors.min() * (1 + TOLERANCE)).int().argmax())]
