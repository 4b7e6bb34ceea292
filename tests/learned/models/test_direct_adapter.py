"""The RAW that a published method returns through its adapter."""

import pytest
import torch

import isp
import learned
from tests.helpers import PATTERNS, assert_close, create_scene


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("size", [(12, 16), (13, 15)])
def test_direct_adapter_preserves_pixel_positions_and_colours(pattern, size):
    """An untrained InvISP is the identity, so its RAW is the mosaic of the input."""
    image = torch.rand(3, *size)
    model = learned.build("invisp")
    raw = isp.rgb2raw(image, model, pattern=pattern)
    for site, colour in enumerate(pattern):
        row, column = divmod(site, 2)
        expected = image["RGB".index(colour), row::2, column::2]
        assert_close(raw.mosaic[0, row::2, column::2], expected)
    assert_close(isp.raw2rgb(raw, model), isp.stages.Demosaic("bilinear")(raw.mosaic, raw.shot))


def test_method_raw_metadata_reproduces_mean_colour():
    """An untrained MBISPLD applies gains that differ from those of its camera."""
    image = create_scene(0, span=(0.2, 0.7))[None]
    raw = isp.rgb2raw(image, learned.build("mbispld"), shot=isp.Shot(exposure=3))
    assert_close(isp.raw2rgb(raw).mean((2, 3)), image.mean((2, 3)), 0.03)
