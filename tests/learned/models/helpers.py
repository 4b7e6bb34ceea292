"""Helpers for the tests of camera models."""

import torch

import learned
from tests.helpers import randomise_zero_weights

NETWORK_NAMES = ["tiny", "unet", "nafnet", "localnet"]
MODEL_NAMES = ["adaptive", "adaptive-lite", *NETWORK_NAMES]


def build_randomised_model(name="adaptive", camera="p20", **settings):
    """Return a model in which every module affects the output."""
    model = randomise_zero_weights(learned.build(name, camera, **settings))
    if model.shots is not None:
        exposure_head = model.shots.meter
        exposure_head.rule += torch.rand_like(exposure_head.rule).softmax(0)
        exposure_head.weights += torch.tensor([0.1, 0.1, 0.5, -0.2])
        exposure_head.limits += torch.tensor([-0.3, 0.3])
        exposure_head.is_fitted += 1
    return model
