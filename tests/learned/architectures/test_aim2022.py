"""Behaviour specific to each AIM 2022 method. test_invariants.py tests what they share."""

import numpy as np
import pytest
import torch
from scipy.special import betainc

import isp
import learned
from learned.architectures.aim2022.base import MethodBatch, NetworkInput
from learned.architectures.aim2022.noahtcv import apply_curve_mixture
from learned.training import runner
from tests.helpers import assert_close, create_scene, randomise_zero_weights


def create_network_input(pixels):
    return NetworkInput(pixels, coordinates=torch.zeros_like(pixels[:, :2]), overview=pixels)


def test_invisp_is_exactly_invertible():
    network = randomise_zero_weights(learned.build("invisp")).correction.network
    srgb = create_scene(0, (24, 32))[None]
    linear = network.invert_couplings(srgb)
    assert (linear - srgb).abs().mean() > 0.01
    assert_close(network.predict_srgb(create_network_input(linear)), srgb, 1e-4)


def test_curve_mixture_matches_incomplete_beta_functions():
    weights = torch.rand(2, 8).softmax(-1)
    x = torch.linspace(0, 1, 50)
    curves = betainc(np.arange(1, 9)[:, None], np.arange(8, 0, -1)[:, None], x.numpy())
    actual = apply_curve_mixture(x.expand(2, 1, 1, -1), weights)
    assert_close(actual[:, 0, 0], weights.numpy() @ curves)


def test_mbispld_round_trips():
    image = create_scene(0, span=(0.2, 0.7))
    model = learned.build("mbispld")
    assert isp.metrics.psnr(isp.raw2rgb(isp.rgb2raw(image, model), model), image) > 33


def test_mialgo_receptive_field_covers_full_frame():
    image = create_scene(0, (32, 2400)).requires_grad_()
    model = randomise_zero_weights(learned.build("mialgo"))
    model(image)[..., :4].sum().backward()
    assert image.grad[..., -4:].any()
    assert learned.recipe_of("mialgo").crop == 0


def test_rispnet_uses_self_ensemble_by_default(tmp_path):
    path = tmp_path / "m.safetensors"
    randomise_zero_weights(learned.build("rispnet")).save(path)
    default_model = learned.load(path)
    single_pass_model = learned.load(path, ensemble=False)
    image = create_scene(0, (32, 32))

    def is_transpose_equivariant(model):
        transposed = isp.rgb2raw(image, model).transpose()
        difference = isp.rgb2raw(image.mT, model, shot=transposed.shot).mosaic - transposed.mosaic
        return difference.abs().max() < 1e-5

    assert is_transpose_equivariant(default_model)
    assert not is_transpose_equivariant(single_pass_model)
    single_pass_macs = learned.cost_of(single_pass_model).macs_per_pixel
    assert learned.cost_of(default_model).macs_per_pixel == 8 * single_pass_macs


def test_oemask_routes_overexposed_pixels_to_separate_network():
    model = learned.build("oemask").requires_grad_(False)
    image = torch.full((3, 16, 16), 0.97)
    image[..., 8:] = 0.985
    model.correction.network.bright[-1].bias += 0.5
    assert_close(model(image), 0.15 + 0.5 * (torch.arange(8) >= 4))


def test_ssdnet_target_noise_scales_with_prediction_error():
    network = learned.build("ssdnet").correction.network
    srgb = create_network_input(torch.rand(2, 3, 64, 64))
    planes = torch.rand(2, 4, 32, 32)
    targets = []

    def record_target(predicted, target):
        targets.append(target)
        return predicted.sum()

    mask = torch.ones(2, 1, 64, 64)
    network.compute_loss(MethodBatch(srgb, planes, None, mask, record_target, None))
    noise = (targets[0] - planes) / (network(srgb) - planes).abs()
    assert_close(torch.stack([noise.mean(), noise.std()]), [0, 1], 0.03)


@pytest.mark.parametrize("name", ["liteisp", "hit-nafnet"])
def test_hit_recipe_aligns_with_pwc_after_colour_transfer(name):
    aligner = runner.resolve_flow(learned.recipe_of(name), "recipe")
    assert (type(aligner.flow).__name__, aligner.match_colours) == ("PwcSmall", True)
