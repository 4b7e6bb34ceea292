"""A prior that constrains the colours that the pairs do not contain.

Without it, noise in a nearly grey scene can move the colour matrix in any direction at no cost.
"""

import torch
from torch import Tensor

from isp.stages import Gamma

UNOBSERVED_COLOUR_STD = 0.01  # Of an unobserved colour about its value under the prior mean.
OUT_OF_RANGE_STD = 0.003  # Of any colour's distance outside [0, MAX_CHANNEL_VALUE].
MAX_CHANNEL_VALUE = 0.97  # Above this, `Highlights` would saturate one channel of a bright colour.

# Linear sRGB (12, 3): the primaries, the secondaries, and the hues between them.
_RGB_GRID = torch.cartesian_prod(*[torch.tensor([0, 0.3, 1])] * 3)
PURE_COLOURS = _RGB_GRID[(_RGB_GRID.amin(1) == 0) & (_RGB_GRID.amax(1) == 1)]


def compute_unobserved_fractions(rgb: Tensor) -> Tensor:
    """Return the fraction (12,) of the chroma of each pure colour that sRGB samples (n, 3) miss."""

    def compute_chroma(colours: Tensor) -> Tensor:
        return (colours - colours.mean(-1, keepdim=True)) / (colours.amax(-1, keepdim=True) + 0.1)

    pure_chroma = compute_chroma(Gamma().encode(PURE_COLOURS))
    projections = compute_chroma(rgb) @ pure_chroma.T / pure_chroma.square().sum(-1)
    observed_fractions = projections.quantile(0.995, 0)
    return (1 - observed_fractions / 0.6).clamp(0, 1)


def compute_gamut_residuals(
    colours: Tensor, prior_colours: Tensor, unobserved_fractions: Tensor
) -> Tensor:
    """Return the residuals (..., 72) of the prior, in standard deviations.

    Args:
        colours: (..., 12, 3) `PURE_COLOURS` as balanced camera RGB, under the current parameters.
        prior_colours: (12, 3) the same under the prior mean.
        unobserved_fractions: (12,) from `compute_unobserved_fractions`.
    """
    deviations = (colours - prior_colours) * unobserved_fractions[:, None] / UNOBSERVED_COLOUR_STD
    range_violations = (colours - colours.clamp(0, MAX_CHANNEL_VALUE)) / OUT_OF_RANGE_STD
    return torch.cat([deviations, range_violations], -1).flatten(-2)
