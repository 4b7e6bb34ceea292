"""The default downsampling of FSIM, and its computation in chunks."""

from unittest import mock

import pytest
import torch

from benchmarks.random_weights import create_distorted_pairs
from isp import metrics
from isp.metrics import reduction
from tests.helpers import assert_close


def test_fsim_downsamples_like_matlab_unless_scale_is_given():
    # 640 / 256 rounds to blocks of 3, which are centred on every third pixel from the first.
    small_pair = [batch[0] for batch in create_distorted_pairs(214, 216)]
    large_pair = []
    for image in small_pair:
        image[:, [0, -1], :] = 0
        image[:, :, [0, -1]] = 0
        large_pair.append(image.repeat_interleave(3, 1).repeat_interleave(3, 2)[:, 1:-1, 1:-1])
    expected = metrics.fsimc(*small_pair)
    assert_close(metrics.fsimc(*large_pair), expected, 1e-4)
    assert abs(metrics.fsimc(*large_pair, scale=1) - expected) > 0.01


@pytest.mark.parametrize("is_masked", [False, True])
def test_chunked_fsim_equals_unchunked(is_masked, monkeypatch):
    test, reference = (batch[:2] for batch in create_distorted_pairs(45, 62))
    mask = (torch.arange(45)[:, None] < torch.arange(62)).expand(2, -1, -1) if is_masked else None
    expected = metrics.fsimc(test.clone().requires_grad_(), reference, mask).detach()
    monkeypatch.setattr(reduction, "CHUNK_PIXELS", 256)
    with mock.patch("torch.addcmul", wraps=torch.addcmul) as addcmul:
        assert_close(metrics.fsimc(test, reference, mask), expected, 1e-6)
    assert max(call.args[0].shape[-2] for call in addcmul.call_args_list) == 8  # One chunk's rows.
