"""`find` and `Metric`."""

import pytest
import torch

from isp import metrics
from tests.helpers import assert_close


def test_psnr_loss_is_finite_with_identical_image_in_batch():
    test = torch.tensor([0.0, 0.1])[:, None, None, None].repeat(1, 3, 4, 4).requires_grad_()
    loss = metrics.find("psnr").loss(test, torch.zeros(3, 4, 4))
    loss.backward()
    assert_close(loss, -(107 + 20) / 2, 1e-4)
    assert test.grad.isfinite().all()


def test_find_rejects_weights_for_metric_without_network():
    with pytest.raises(ValueError, match="psnr takes no weights file"):
        metrics.find("psnr=a.pth")
