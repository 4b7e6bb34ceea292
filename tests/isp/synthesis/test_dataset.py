"""The `NoisyPhotos` data set in a DataLoader."""

import copy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import isp
from tests.helpers import create_scene


@pytest.fixture
def image_directory(tmp_path):
    for index in range(4):
        isp.write_image(tmp_path / f"{index}.png", create_scene(0))
    return tmp_path


def load_two_epochs(dataset, **loader_options):
    """Return the "noisy" tensors of two epochs, concatenated."""
    loader = DataLoader(dataset, batch_size=2, **loader_options)
    batches = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        batches.extend(batch["noisy"] for batch in loader)
    return torch.cat(batches)


def count_distinct(samples):
    return len(samples.unique(dim=0))


def get_persistent_worker_options(start_method, worker_count=2):
    return {
        "num_workers": worker_count,
        "multiprocessing_context": start_method,
        "persistent_workers": True,
    }


def test_noisy_photos_without_seed_gives_distinct_reproducible_samples(image_directory):
    dataset = isp.NoisyPhotos(image_directory, isp.NoisyPairs(crop=32))
    dataset[0]  # Workers must also function after the parent has run the kernels.
    runs = []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append(load_two_epochs(dataset, **get_persistent_worker_options("fork")))
    assert count_distinct(runs[0]) == 8
    assert torch.equal(runs[0], runs[-1])


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_noisy_photos_with_seed_does_not_depend_on_workers(image_directory, start_method):
    dataset = isp.NoisyPhotos(image_directory, isp.NoisyPairs(crop=32), seed=7)
    expected = load_two_epochs(dataset)
    assert count_distinct(expected) == 8
    actual = load_two_epochs(dataset, **get_persistent_worker_options(start_method))
    assert torch.equal(actual, expected)


def test_noisy_photos_gives_distinct_samples_with_non_persistent_workers(image_directory):
    dataset = isp.NoisyPhotos(image_directory, isp.NoisyPairs(crop=32))
    assert count_distinct(load_two_epochs(dataset, num_workers=2)) == 8


def test_noisy_photos_copy_propagates_epoch_to_persistent_workers(image_directory):
    dataset = isp.NoisyPhotos(image_directory, isp.NoisyPairs(crop=np.int64(32)), seed=7)
    options = get_persistent_worker_options("fork", worker_count=1)
    assert count_distinct(load_two_epochs(copy.deepcopy(dataset), **options)) == 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_noisy_photos_supports_pinned_memory(image_directory):
    dataset = isp.NoisyPhotos(image_directory, isp.NoisyPairs(crop=32))
    batch = next(iter(DataLoader(dataset, batch_size=4, pin_memory=True)))
    assert batch["noisy"].is_pinned()


def test_noisy_photos_names_image_that_is_smaller_than_crop(image_directory):
    with pytest.raises(ValueError, match=r"0\.png: the image is 160x120, smaller than the crop"):
        isp.NoisyPhotos(image_directory)[0]


def test_noisy_photos_rejects_missing_directory(tmp_path):
    with pytest.raises(FileNotFoundError):
        isp.NoisyPhotos(tmp_path / "missing")


def test_seeded_data_set_accepts_tensor_indices(image_directory):
    dataset = isp.NoisyPhotos(image_directory, isp.NoisyPairs(crop=16), seed=0)
    subset = torch.utils.data.Subset(dataset, torch.tensor([2, 0]))
    (batch,) = DataLoader(subset, batch_size=2)
    assert torch.equal(batch["noisy"][0], dataset[2]["noisy"])
    assert torch.equal(subset[1]["noisy"], dataset[0]["noisy"])
