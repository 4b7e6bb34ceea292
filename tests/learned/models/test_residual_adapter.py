"""The padding, tiling and self-ensembling of residual networks."""

import pytest
import torch

import isp
import learned
from learned.inference import tiling
from learned.inference.self_ensemble import DIHEDRAL_TRANSFORMS
from tests.helpers import PATTERNS, assert_close, create_asymmetric_camera, create_scene
from tests.learned.models.helpers import NETWORK_NAMES, build_randomised_model


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("size", [(12, 16), (13, 15)])
def test_output_channels_map_to_cfa_colours(pattern, ensemble, size):
    model = learned.build("unet", alone=True).requires_grad_(False)
    model.correction.network.head.bias += torch.tensor([0.4, 0.8, 0.8, 1.2])
    model.ensemble = ensemble
    # With alone=True, the RAW value is (0.4 + bias / 4) ** 2 - 0.01.
    expected = torch.tensor([0.24, 0.35, 0.48])[:, None, None]
    image = torch.rand(3, *size)
    assert_close(isp.rgb2raw(image, model, pattern=pattern).packed, expected[[0, 1, 1, 2]])
    assert_close(isp.rgb2raw(image, model, mosaic=False).planes, expected)


@pytest.mark.parametrize("transform", DIHEDRAL_TRANSFORMS[1:])
def test_self_ensemble_is_equivariant(transform):
    model = build_randomised_model("tiny", create_asymmetric_camera())
    image = create_scene(1, (21, 30))
    model.ensemble = True
    expected = transform(isp.rgb2raw(image, model))
    with_ensemble = isp.rgb2raw(transform(image), model, shot=expected.shot)
    assert_close(with_ensemble.mosaic, expected.mosaic, 1e-4)
    model.ensemble = False
    without_ensemble = isp.rgb2raw(transform(image), model, shot=expected.shot)
    assert (without_ensemble.mosaic - expected.mosaic).std() > 1e-3


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_tiled_output_equals_untiled_output(name, monkeypatch):
    model = build_randomised_model(name, width=4, crop=32)
    image = create_scene(2, (70, 1500))
    expected = isp.rgb2raw(image, model, pattern="GBRG").mosaic
    assert (expected - isp.rgb2raw(image, "p20", pattern="GBRG").mosaic).abs().mean() > 1e-3
    monkeypatch.setattr(tiling, "MIN_TILE_SIZE", 32)
    monkeypatch.setattr(tiling, "MAX_TILE_SIZE", 64)
    tolerance = 5e-4 if model.correction.network.window else 1e-5
    assert_close(isp.rgb2raw(image, model, pattern="GBRG").mosaic, expected, tolerance)


def test_detail_only_preserves_mean_colour():
    image = create_scene(0, span=(0.1, 0.7))
    model = build_randomised_model("tiny", detail_only=True)
    residual = model(image) - isp.rgb2raw(image, "p20").packed
    assert residual.mean((1, 2)).abs().max() < 0.05 * residual.std()
