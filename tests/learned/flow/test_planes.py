"""Flow smoothing by local planes."""

import torch

from learned.flow.ops import create_pixel_grid
from learned.flow.planes import fit_local_planes
from tests.helpers import assert_close


def test_fit_local_planes_restores_affine_flow_in_low_weight_region():
    matrix = torch.tensor([[0.1, -0.05], [0.02, 0.07]])
    flow = torch.einsum("ab,bhw->ahw", matrix, create_pixel_grid(torch.empty(40, 50)))[None] + 3
    corrupted = flow.clone()
    corrupted[..., 10:20, 15:30] = 9
    weights = torch.ones(1, 1, 40, 50)
    weights[..., 10:20, 15:30] = 1e-6
    assert_close(fit_local_planes(corrupted, weights, 3), flow, 0.05)
