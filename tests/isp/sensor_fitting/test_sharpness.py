"""The sharpness of an ideal edge does not depend on the Bayer pattern or the edge's direction."""

import pytest
import torch

from isp.core import cfa
from isp.sensor_fitting.sharpness import compute_sharpness, measure_edges


@pytest.mark.parametrize("pattern", cfa.PATTERNS)
@pytest.mark.parametrize("direction", [(1, 0.382), (0.382, -1)])
def test_ideal_edge_is_one_third_and_ramp_one_ninth(pattern, direction):
    y, x = torch.meshgrid(torch.arange(-64, 64), torch.arange(-64, 64), indexing="ij")
    distance = direction[0] * y + direction[1] * x
    for image, expected in [(0.5 + 0.02 * (distance > 0), 1 / 3), (0.5 + distance / 400, 1 / 9)]:
        edges = measure_edges(cfa.pack_mosaic(image[None], pattern), pattern)
        assert compute_sharpness(edges) == pytest.approx(expected, rel=0.1)
