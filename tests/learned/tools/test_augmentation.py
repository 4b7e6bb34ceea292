"""MBISPLD's dictionary augmentation."""

import pytest
import torch

import isp
import learned
from tests.helpers import assert_close, create_scene, randomise_zero_weights


@pytest.fixture
def model():
    return learned.build("mbispld").requires_grad_(False)


@pytest.fixture
def image():
    return create_scene(0, span=(0.2, 0.7))


def test_varied_returns_seeded_invertible_copy(model, image):
    original_output = model(image)
    perturbed = learned.varied(model, 2, seed=1)
    assert torch.equal(model(image), original_output)
    assert torch.equal(perturbed(image), learned.varied(model, 2, seed=1)(image))
    for other_output in (original_output, learned.varied(model, 2, seed=2)(image)):
        assert 0.01 < (perturbed(image) / other_output).log().abs().mean() < 0.7
    assert isp.metrics.psnr(isp.raw2rgb(isp.rgb2raw(image, perturbed), perturbed), image) > 33


def test_varied_without_encoders_ignores_image(model, image):
    perturbed = learned.varied(randomise_zero_weights(model), encoders=False, seed=1)
    encoder = perturbed.correction.network.to_raw.colour
    assert_close(encoder(image[None]), encoder(1 - image[None]))


def test_varied_rejects_model_without_dictionaries():
    with pytest.raises(ValueError, match="only mbispld and noahtcv"):
        learned.varied(learned.build("risp"))
