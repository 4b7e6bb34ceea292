"""The adversarial and perceptual losses of the published methods."""

import pytest
import torch
from torch.nn.functional import conv2d, max_pool2d

from benchmarks.random_weights import create_random_weights
from learned.training.losses import Loss
from tests.helpers import assert_close

VGG16_CONV_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


@pytest.mark.parametrize("name", ["wgan", "ragan"])
def test_adversarial_loss_trains_critic_and_moves_prediction_towards_target(name):
    loss = Loss(name)
    mask = torch.ones(4, 1, 16, 16, dtype=torch.bool)
    real = 0.6 + 0.1 * torch.rand(4, 1, 4, 16, 16)
    fake = 0.1 * torch.rand(4, 1, 4, 16, 16)
    optimiser = torch.optim.Adam(loss.parameters(), 1e-3)
    for _ in range(20):
        optimiser.zero_grad()
        loss(fake, real, mask).backward()
        optimiser.step()
    critic = loss.adversaries[name].critics["4"]
    assert critic(real[:, 0]).mean() > critic(fake[:, 0]).mean() + 0.5
    loss(fake.requires_grad_(), real, mask).backward()
    assert fake.grad.sum() < 0  # The real samples are brighter.


def test_ragan_loss_matches_formula():
    loss = Loss("ragan")
    real, fake = torch.rand(2, 3, 1, 3, 16, 16)
    critic = loss.adversaries["ragan"].critics["3"]
    real_logits = critic(real[:, 0])
    fake_logits = critic(fake[:, 0])
    real_term = (1 - (real_logits - fake_logits.mean()).sigmoid()).log().mean()
    fake_term = (fake_logits - real_logits.mean()).sigmoid().log().mean()
    mask = torch.ones(3, 1, 16, 16, dtype=torch.bool)
    assert_close(loss(fake, real, mask), -(real_term + fake_term) / 2)


def test_vgg_loss_matches_plain_convolutions(tmp_path):
    weights = create_random_weights("vgg")
    path = tmp_path / "vgg.pth"
    torch.save(weights, path)
    pair = torch.rand(2, 3, 32, 32)
    mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
    std = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    x = (pair - mean) / std
    distances = []
    for stage_indices in VGG16_CONV_INDICES:
        for index in stage_indices:
            key = f"features.{index}"
            x = conv2d(x, weights[f"{key}.weight"], weights[f"{key}.bias"], padding=1).relu()
        distances.append((x[0] - x[1]).abs().mean())
        x = max_pool2d(x, 2)
    predicted, target = pair[:, None, None]
    actual = Loss(f"vgg={path}")(predicted, target, torch.ones(1, 1, 32, 32, dtype=torch.bool))
    assert_close(actual, torch.stack(distances).mean(), 1e-4)
