"""A batch of `NoisyPhotos` holds the samples of its transform, wherever the images are stored."""

import pickle

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import isp
import learned
from isp.backends import record_selections, use_backend
from isp.io.image_input import as_array
from tests.helpers import assert_close, create_scene
from tests.parity import TRITON_DEVICE, requires_cuda, requires_triton


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Files of several sizes and dtypes, with clipped highlights."""
    directory = tmp_path_factory.mktemp("photos")
    names = {"0.jpg": (70, 131), "1.png": (64, 75), "2.png": (40, 90), "3.tif": (66, 70)}
    for index, (name, size) in enumerate(names.items()):
        scene = (1.7 * create_scene(index, size)).clamp(0, 1).permute(1, 2, 0).numpy()
        if name == "3.tif":
            tifffile.imwrite(directory / name, (scene * 65535).astype(np.uint16))
        else:
            image = Image.fromarray((scene * 255).astype(np.uint8))
            image.convert("L" if name == "2.png" else "RGB").save(directory / name)
    return sorted(directory.iterdir())


def assert_samples_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        assert torch.equal(actual[key], values), key


def create_dataset(paths, **options):
    return isp.NoisyPhotos(paths, isp.NoisyPairs(crop=16), seed=0, **options)


BIASED_NOISE = isp.Noise((0.01, 0.02, 0.03), 1e-4, bias=(0.01, 0.02, 0.03, 0.04))
TRANSFORMS = {
    "default": (lambda: isp.NoisyPairs(crop=(24, 32)), True),
    "eld": (lambda: isp.NoisyPairs("upi-random", "eld", 22, crops=3, flip=False), True),
    "fixed": (lambda: isp.NoisyPairs("generic", BIASED_NOISE, 32, crops=2), True),
    "dither": (lambda: isp.NoisyPairs(crop=32, dither=True, crops=2), False),
    "predictor": (lambda: isp.NoisyPairs("p20", crop=32), True),
    "predictor-crops": (lambda: isp.NoisyPairs("canon-s40", crop=32, crops=2), True),
    "varied": (lambda: isp.NoisyPairs(isp.VariedCamera(isp.load_camera("p20")), crop=32), False),
    "predictor-dither": (lambda: isp.NoisyPairs("p20", crop=32, dither=True), False),
    "model": (lambda: isp.NoisyPairs(learned.build("adaptive"), crop=32), False),
    "whole": (lambda: isp.NoisyPairs(crop=None), False),
    "bursts": (lambda: isp.NoisyBursts(crop=16, frames=2, scale=2, shift=2), False),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_samples_equal_those_of_decoded_images(paths, tmp_path, name):
    create_transform, is_fused = TRANSFORMS[name]
    transform = create_transform()
    indices = [1, 0, 3, 2, 0]
    expected = [transform(as_array(paths[index]), seed=(5, 2, index)) for index in indices]
    for options in ({}, {"cache_directory": tmp_path}, {"device": "cpu"}):
        dataset = isp.NoisyPhotos(paths, transform, seed=5, **options)
        dataset.set_epoch(2)
        with record_selections() as selections:
            samples = dataset.__getitems__(indices)
        assert (selections[0].operation == "NoisyPairs") == is_fused
        for sample, expected_sample in zip(samples, expected, strict=True):
            assert_samples_equal(sample, expected_sample)
        assert_samples_equal(dataset[-1], expected[2])


def test_unseeded_samples_do_not_depend_on_storage(paths, tmp_path, monkeypatch):
    monkeypatch.setattr("isp.synthesis.batches._MAX_RESIDENT_BYTES", 1)
    batches = []
    for options in ({}, {"cache_directory": tmp_path}, {"device": "cpu"}):
        torch.manual_seed(1)
        dataset = isp.NoisyPhotos(paths * 2, isp.NoisyPairs(crop=16), **options)
        batches.extend(DataLoader(dataset, batch_size=8))
    assert len(batches[0]["noisy"].unique(dim=0)) == 8
    assert_samples_equal(batches[1], batches[0])
    assert_samples_equal(batches[2], batches[0])


def test_default_collate_copies_nothing(paths):
    samples = create_dataset(paths).__getitems__([0, 1, 2])
    batch = default_collate(samples)
    assert type(batch) is type(pickle.loads(pickle.dumps(samples[0]))) is dict
    assert all(batch[key].data_ptr() == samples[0][key].data_ptr() for key in batch)
    assert all(values.is_contiguous() for values in batch.values())


def test_worker_sends_batch_in_two_storages(paths):
    dataset = create_dataset(paths[:3])
    (batch,) = DataLoader(dataset, batch_size=3, num_workers=1, multiprocessing_context="fork")
    assert_samples_equal(batch, default_collate([dataset[index] for index in range(3)]))
    assert len({values.untyped_storage().data_ptr() for values in batch.values()}) == 2


@pytest.mark.parametrize(
    "edit",
    [
        list.reverse,
        list.pop,
        lambda samples: samples[1].update(noisy=samples[1]["clean"]),
        lambda samples: samples[1]["noisy"].zero_(),
        lambda samples: [sample.update(label=torch.ones(1)) for sample in samples],
        lambda samples: [sample.pop("variance") for sample in samples],
    ],
)
def test_custom_collate_function_may_edit_samples(paths, edit):
    def collate_edited(samples):
        edit(samples)
        return default_collate(samples)

    dataset = create_dataset(paths[:3])
    (batch,) = DataLoader(dataset, batch_size=3, collate_fn=collate_edited)
    assert_samples_equal(batch, collate_edited([dataset[index] for index in range(3)]))


def test_overridden_methods_are_called(paths, tmp_path):
    class IndexedPhotos(isp.NoisyPhotos):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"index": index}

    class WidthPairs(isp.NoisyPairs):
        def __call__(self, img, *, seed=None):
            return super().__call__(img, seed=seed) | {"width": as_array(img).shape[1]}

    (batch,) = DataLoader(IndexedPhotos(paths, isp.NoisyPairs(crop=16)), batch_size=4)
    assert batch["index"].tolist() == [0, 1, 2, 3]
    dataset = isp.NoisyPhotos(paths, WidthPairs(crop=16), cache_directory=tmp_path)
    (batch,) = DataLoader(dataset, batch_size=4)
    assert batch["width"].tolist() == [131, 75, 90, 70]


def test_batches_respect_forced_torch_backend(paths):
    dataset = create_dataset(paths)
    with use_backend("torch"):
        assert_samples_equal(dataset.__getitems__([0, 1])[1], dataset[1])


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}])
def test_image_smaller_than_crop_is_named(paths, options):
    with pytest.raises(ValueError, match=r"2\.png: the image is 90x40, smaller than the crop"):
        isp.NoisyPhotos(paths, isp.NoisyPairs(crop=48), **options).__getitems__([0, 1, 2])


@requires_triton
def test_triton_samples_do_not_depend_on_batch(paths, monkeypatch):
    if TRITON_DEVICE == "cpu":  # The interpreter's cost is for each tile.
        monkeypatch.setattr("isp.backends.cuda.backend.TILE_SHAPE", (4, 4))
    transform = isp.NoisyPairs("upi-random", "random", 8, crops=2)
    dataset = isp.NoisyPhotos(paths[:2], transform, seed=0, device=TRITON_DEVICE)
    with use_backend("triton"), record_selections() as selections:
        samples = dataset.__getitems__([0, 1])
        assert len(selections) == 1
        assert_samples_equal(samples[1], dataset[1])
    assert_close(samples[0]["clean"].cpu(), transform(paths[0], seed=(0, 0, 0))["clean"], 1e-4)


@requires_cuda
def test_device_store_gives_batches_on_gpu(paths):
    (batch,) = DataLoader(create_dataset(paths, device="cuda"), batch_size=4)
    (expected,) = DataLoader(create_dataset(paths), batch_size=4)
    assert all(values.is_cuda for values in batch.values())
    assert_close(batch["clean"].cpu(), expected["clean"], 1e-4)
