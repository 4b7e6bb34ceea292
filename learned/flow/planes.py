"""Flow smoothing by local linear regression, which fills in pixels of low confidence."""

import torch
from torch import Tensor

from isp.utils.torch_compat import disable_autocast
from learned.flow.ops import create_pixel_grid

MAX_DISTANCE = 20  # In radii. Smaller kernel values would yield denormal numbers, which are slow.
RIDGE = 0.02  # Added to the coordinates' variances, to bound the slopes if weights are collinear.
MIN_DETERMINANT = 4e-4  # RIDGE squared.


def fit_local_planes(flow: Tensor, weights: Tensor, radius: float) -> Tensor:
    """Evaluate at each pixel the weighted least-squares plane through its neighbourhood.

    Unlike a weighted mean, this preserves an affine flow, including at the borders.

    Args:
        flow: (B, 2, H, W).
        weights: (B, 1, H, W), positive.
        radius: The distance in pixels over which a neighbour's weight decays by a factor of e.
    """
    height, width = flow.shape[-2:]
    columns, rows = create_pixel_grid(flow)
    x = (columns - width / 2) / radius
    y = (rows - height / 2) / radius
    vertical_kernel = _build_exponential_kernel(y[:, 0])
    horizontal_kernel = _build_exponential_kernel(x[0])
    monomials = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])
    terms = torch.cat([monomials.expand(len(flow), -1, -1, -1), flow, flow * x, flow * y], 1)
    with disable_autocast(flow):
        sums = vertical_kernel @ (terms * weights) @ horizontal_kernel
    moments = (sums[:, 1:] / sums[:, :1]).split([1, 1, 1, 1, 1, 2, 2, 2], 1)
    mean_x, mean_y, mean_xx, mean_xy, mean_yy, mean_flow, mean_flow_x, mean_flow_y = moments

    var_x = (mean_xx - mean_x * mean_x).clamp(min=0) + RIDGE
    var_y = (mean_yy - mean_y * mean_y).clamp(min=0) + RIDGE
    cov_xy = mean_xy - mean_x * mean_y
    cov_flow_x = mean_flow_x - mean_flow * mean_x
    cov_flow_y = mean_flow_y - mean_flow * mean_y
    dx = x - mean_x
    dy = y - mean_y
    numerator = cov_flow_x * (var_y * dx - cov_xy * dy) + cov_flow_y * (var_x * dy - cov_xy * dx)
    determinant = (var_x * var_y - cov_xy * cov_xy).clamp(min=MIN_DETERMINANT)
    fitted: Tensor = mean_flow + numerator / determinant
    return fitted


def _build_exponential_kernel(coordinates: Tensor) -> Tensor:
    """Return the matrix (N, N) of exp(-distance) between `coordinates` (N,)."""
    distances = (coordinates[:, None] - coordinates).abs()
    return distances.clamp(max=MAX_DISTANCE).neg().exp()
