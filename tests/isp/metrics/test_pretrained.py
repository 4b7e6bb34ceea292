"""Downloading and validating pretrained weights. Downloads use local file URLs or a mock."""

import huggingface_hub
import numpy as np
import pytest
import torch

from benchmarks.random_weights import create_distorted_pairs, create_random_weights
from isp import metrics
from isp.metrics import _lpips, backbones, pretrained
from tests.helpers import assert_close


@pytest.fixture(scope="module")
def alexnet_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "alex.pth"
    torch.save(create_random_weights("alex"), path)
    return path


@pytest.fixture(scope="module")
def pair():
    return create_distorted_pairs(64, 66)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return tmp_path / "hub" / "checkpoints"


def set_alexnet_source(monkeypatch, path, **overrides):
    backbone = backbones.ALEX._replace(url=path.as_uri(), **overrides)
    monkeypatch.setitem(_lpips.BACKBONES, "alex", backbone)


def test_failed_download_reports_url(pair, cache_directory, tmp_path, monkeypatch):
    set_alexnet_source(monkeypatch, tmp_path / "absent.pth")
    with pytest.raises(OSError, match=r"cannot download AlexNet's .* Get file:.*absent\.pth"):
        metrics.lpips(*pair, net="alex")
    assert not any(cache_directory.iterdir())


def test_download_with_wrong_hash_is_not_cached(pair, alexnet_path, cache_directory, monkeypatch):
    set_alexnet_source(monkeypatch, alexnet_path)
    with pytest.raises(OSError, match="invalid hash"):
        metrics.lpips(*pair, net="alex")
    assert not any(cache_directory.iterdir())


def test_download_is_cached_in_torch_home(pair, alexnet_path, cache_directory, monkeypatch):
    set_alexnet_source(monkeypatch, alexnet_path, hash_prefix=None)
    expected = metrics.lpips(*pair, net="alex", weights=alexnet_path)
    assert_close(metrics.lpips(*pair, net="alex"), expected)
    assert [path.name for path in cache_directory.iterdir()] == ["alex.pth"]


def test_unreachable_hugging_face_reports_url(pair, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    pretrained._load_cached_weights.cache_clear()
    with pytest.raises(OSError, match=r"offline.* Get https://huggingface.co/timm/vgg16"):
        metrics.dists(*pair)


def test_load_pretrained_rejects_other_network(pair, alexnet_path):
    with pytest.raises(ValueError, match="not VGG16's weights"):
        metrics.dists(*pair, weights=alexnet_path)


def test_load_pretrained_rejects_pickled_object(pair, tmp_path):
    path = tmp_path / "code.pth"
    torch.save({"features.0.weight": np.random.default_rng}, path)
    with pytest.raises(ValueError, match=r"code\.pth: not a file of plain tensors"):
        metrics.dists(*pair, weights=path)
