"""The training losses, against their formulas."""

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from learned.training.losses import LOSS_FUNCTIONS, Loss
from tests.helpers import assert_close

FULL_MASK = torch.ones(2, 1, 16, 16, dtype=torch.bool)
LEFT_HALF_MASK = FULL_MASK & (torch.arange(16) < 8)


@pytest.fixture
def images():
    """A prediction and a target, each (2 frames, 1 crop, 1 channel, 16, 16)."""
    return 0.02 + 0.98 * torch.rand(2, 2, 1, 1, 16, 16)


def test_masked_losses_match_formulas(images):
    predicted, target = images
    errors = (predicted - target)[..., :8].numpy().reshape(2, -1)
    expected_values = {
        "l1": abs(errors).mean(),
        "charbonnier": np.hypot(errors, 1e-3).mean(),
        "log-mse": np.log((errors**2).mean(1) + 1e-5).mean(),
        "mse": (errors**2).mean(),
        "log-l1": abs(np.log((predicted / target)[..., :8].numpy())).mean(),
        "tv": sum(abs(np.diff(predicted[..., :8].numpy(), axis=axis)).mean() for axis in (-2, -1)),
        "2*l1 + 0.5 * l1": 2.5 * abs(errors).mean(),
    }
    for expression, expected in expected_values.items():
        assert_close(Loss(expression)(predicted, target, LEFT_HALF_MASK), expected)


@pytest.mark.parametrize("name", [*LOSS_FUNCTIONS, "psnr", "ssim", "ciede2000", "ragan"])
def test_loss_ignores_masked_pixels_and_frames(name):
    predicted, target = torch.rand(2, 2, 1, 3, 16, 16)
    mask = LEFT_HALF_MASK.clone()
    mask[1] = False
    loss = Loss(name)
    expected = loss(predicted[:1], target[:1], mask[:1])
    predicted, target = (x.where(mask.unsqueeze(-3), torch.nan) for x in (predicted, target))
    actual = loss(predicted.requires_grad_(), target, mask)
    assert_close(actual, expected)
    actual.backward()
    assert predicted.grad.isfinite().all()
    assert torch.equal(predicted.grad.any(-3), mask)
    empty_loss = loss(predicted, target, torch.zeros_like(mask))
    assert empty_loss == 0
    assert not torch.autograd.grad(empty_loss, predicted)[0].any()


def test_metric_loss_averages_over_valid_pixels(images):
    predicted, target = images
    mse = (predicted - target)[..., :8].square().flatten(1).mean(1)
    assert_close(Loss("psnr")(predicted, target, LEFT_HALF_MASK), 10 * mse.log10().mean())


def test_loss_phase_follows_progress_fraction(images):
    predicted, target = images
    errors = (predicted - target)[..., :8].numpy()
    loss = Loss("l1 then mse")
    assert_close(loss(predicted, target, LEFT_HALF_MASK), abs(errors).mean())
    loss.progress_fraction = 0.5
    assert_close(loss(predicted, target, LEFT_HALF_MASK), (errors**2).mean())


def test_ssim_loss_matches_scikit_image(images):
    predicted, target = images
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    scores = [
        structural_similarity(first[0, 0].numpy(), second[0, 0].numpy(), **options)
        for first, second in zip(predicted, target, strict=True)
    ]
    assert_close(Loss("ssim")(predicted, target, FULL_MASK), 1 - np.mean(scores), 1e-4)
