"""`ReadOut` in torch."""

import torch
from torch import Tensor

from isp.backends.operations import ReadOut
from isp.core import cfa
from isp.core.noise_model import broadcast_per_image
from isp.core.shot import Shot

# A clean value within this fraction of the white level was clipped there, up to rounding.
SATURATION_TOLERANCE = 1e-5


def read_out(operation: ReadOut) -> Tensor:
    """Update the planes in place. Gradients pass through the rounding."""
    noisy, noise, shot = operation.source, operation.noise, operation.state.geometry
    if noise.dark_shading is not None:
        noisy += _interpolate_dark_shading(noise.dark_shading, noisy, shot)
    gain: Tensor | float = 1.0
    if noise.amplification is not None:
        gain = broadcast_per_image(noise.amplification, noisy).detach()
    if operation.dark_crops is not None:
        noisy += operation.dark_crops.to(noisy, non_blocking=True) * gain
    if noise.whole_counts:
        levels = operation.state.template.sensor_levels
        black, white = (
            shot.broadcast_to_cfa(level[..., None, None], noisy).detach()
            for level in (levels.black, levels.white)
        )
        scale = (white - black) / gain
        noisy.detach().mul_(scale).add_(black).round_().clamp_(min=0).sub_(black).div_(scale)
    if noise.saturates:
        # Clean RAW ends at 1, but the light in a saturated pixel is far more than its noise.
        noisy.masked_fill_(operation.clean >= gain * (1 - SATURATION_TOLERANCE), torch.inf)
        noisy.clamp_(max=gain)
    if operation.variance is not None:
        operation.variance.copy_(noise.variance(noisy))
    return noisy


def _interpolate_dark_shading(grid: Tensor, planes: Tensor, shot: Shot) -> Tensor:
    """Return the offsets for `planes`. Those of a Bayer cell are taken at its centre."""
    if planes.shape[-3] == 3:
        return shot.interpolate_grid(cfa.as_colours(grid), planes)
    centres = [torch.arange(0.5, 2 * count, 2, device=planes.device) for count in planes.shape[-2:]]
    if shot.frame is None:
        shot = shot.with_values(frame=2 * torch.tensor(planes.shape[-2:], dtype=torch.float32))
    return shot.broadcast_to_cfa(shot.interpolate_grid(grid, planes, centres), planes)
