"""The forward model of a calibration."""

import torch

from isp.calibration.parameters import (
    CAMERA_COLUMNS,
    CAMERA_PARAMETER_COUNT,
    IMAGE_COLUMNS,
    IMAGE_PARAMETER_COUNT,
    PARAMETER_COUNT,
)
from isp.calibration.problem import CalibrationProblem
from tests.helpers import create_scene
from tests.isp.calibration.helpers import simulate_pair, summarise_pairs


def test_linearise_jacobian_matches_finite_differences():
    pairs = [simulate_pair(create_scene(seed)) for seed in range(2)]
    problem = CalibrationProblem(summarise_pairs(pairs, flow=None), fixed_blocks=set())
    camera_parameters = problem.prior_mean + 0.03 * torch.randn(CAMERA_PARAMETER_COUNT)
    image_parameters = 0.1 * torch.randn(2, IMAGE_PARAMETER_COUNT)

    def predict_with_offset(offset):
        return problem.predict_raw(
            camera_parameters + offset[CAMERA_COLUMNS], image_parameters + offset[IMAGE_COLUMNS]
        )

    _, jacobian = problem.linearise(camera_parameters, image_parameters)
    for index, step in enumerate(1e-3 * torch.eye(PARAMETER_COUNT)):
        expected = (predict_with_offset(step) - predict_with_offset(-step)) / 2e-3
        assert (expected - jacobian[..., index]).abs().mean() < 2e-4
