"""`NoisyPhotos(cache_directory=...)`: sharing, invalidation, interruption and errors."""

import copy
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from torch.utils.data import DataLoader

import isp
from isp.io.image_input import as_pixels
from isp.synthesis import image_cache
from tests.helpers import create_scene


@pytest.fixture
def photo_directory(tmp_path):
    for index in range(2):
        isp.write_image(tmp_path / f"photos/{index}.png", create_scene(index, (40, 70)))
    return tmp_path / "photos"


@pytest.fixture
def decode_log(tmp_path, monkeypatch):
    """A file that gains one byte whenever any forked process decodes an image for the cache."""
    log_path, decode_image = tmp_path / "decodes", image_cache.DecodedImage

    def log_decode(path):
        with log_path.open("ab") as file:
            file.write(b".")
        return decode_image(path)

    monkeypatch.setattr(image_cache, "DecodedImage", log_decode)
    return log_path


def create_dataset(photos, cache_directory=None):
    transform = isp.NoisyPairs("generic", crop=16)
    return isp.NoisyPhotos(photos, transform, seed=0, cache_directory=cache_directory)


def load_epoch(dataset, **options):
    return torch.cat([batch["noisy"] for batch in DataLoader(dataset, batch_size=2, **options)])


def test_workers_and_later_runs_decode_each_file_once(photo_directory, tmp_path, decode_log):
    paths = sorted(photo_directory.iterdir()) * 4
    expected = load_epoch(create_dataset(paths))
    dataset = create_dataset(paths, tmp_path / "cache")
    assert torch.equal(load_epoch(dataset, num_workers=2, multiprocessing_context="fork"), expected)
    assert torch.equal(load_epoch(dataset), expected)
    assert torch.equal(load_epoch(copy.deepcopy(dataset)), expected)
    assert torch.equal(load_epoch(create_dataset(paths, tmp_path / "cache")), expected)
    assert decode_log.stat().st_size == 2


def test_edit_that_keeps_size_and_modification_time_is_noticed(tmp_path):
    path = tmp_path / "photo.tif"
    tifffile.imwrite(path, np.full((20, 20, 3), 50, np.uint8))
    dataset, status = create_dataset([path], tmp_path / "cache"), path.stat()
    original = load_epoch(dataset)
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # The clock has a finite resolution.
        tifffile.imwrite(path, np.full((20, 20, 3), 200, np.uint8))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.equal(load_epoch(dataset), original)
    assert torch.equal(load_epoch(dataset), load_epoch(create_dataset([path])))
    assert len(list(tmp_path.rglob("*.strips"))) == 1


def test_cache_survives_kill_during_write(photo_directory, tmp_path):
    def write_until_killed():
        def truncate_and_kill(path, _):
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

        dataset = create_dataset(photo_directory, tmp_path / "cache")
        Path.replace = truncate_and_kill
        dataset[0]

    process = multiprocessing.get_context("fork").Process(target=write_until_killed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(tmp_path.rglob(".partial"))
    actual = load_epoch(create_dataset(photo_directory, tmp_path / "cache"))
    assert torch.equal(actual, load_epoch(create_dataset(photo_directory)))
    assert not list(tmp_path.rglob(".partial"))


@pytest.mark.parametrize("length", [0, 10, 1000, 55000])
def test_truncated_entry_is_written_again(photo_directory, tmp_path, length):
    expected = load_epoch(create_dataset(photo_directory, tmp_path / "cache"))
    for path in tmp_path.rglob("*.strips"):
        os.truncate(path, length)
    assert torch.equal(load_epoch(create_dataset(photo_directory, tmp_path / "cache")), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("shape", [(20, 130), (20, 128, 3)])
def test_entry_has_the_pixels_and_the_estimated_size(tmp_path, monkeypatch, rng, dtype, shape):
    path = tmp_path / "photo.tif"
    values = (rng.random(shape) * (1 if dtype is np.float32 else 255)).astype(dtype)
    tifffile.imwrite(path, values, photometric="rgb" if len(shape) == 3 else "minisblack")
    cache, estimates = image_cache.ImageCache(tmp_path / "cache"), []
    monkeypatch.setattr(cache, "_require_space", estimates.append)
    cache.check_free_space([str(path)])
    pixels = cache.open_image(str(path)).read_pixels()
    assert pixels.dtype == dtype
    assert np.array_equal(pixels, as_pixels(path))
    assert estimates[0] == next(tmp_path.rglob("*.strips")).stat().st_size


def test_free_space_is_checked_for_missing_entries(photo_directory, tmp_path, monkeypatch):
    load_epoch(create_dataset(photo_directory, tmp_path / "complete"))
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)  # Enough for one of the two.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"cache_directory .*new requires 0\.1 MB more"):
        create_dataset(photo_directory, tmp_path / "new")
    load_epoch(create_dataset(photo_directory, tmp_path / "complete"))


def test_directory_with_other_files_is_rejected_unchanged(photo_directory):
    with pytest.raises(FileExistsError, match="contains other files"):
        create_dataset(photo_directory, photo_directory)
    assert sorted(path.name for path in photo_directory.iterdir()) == ["0.png", "1.png"]


@pytest.mark.filterwarnings("error")
def test_cache_among_photographs_is_not_searched(photo_directory):
    load_epoch(create_dataset(photo_directory, photo_directory / "cache"))
    assert len(create_dataset(photo_directory, photo_directory / "cache")) == 2


def test_corrupt_file_is_named_and_not_cached(photo_directory, tmp_path):
    (photo_directory / "1.png").write_bytes(b"not an image")
    dataset = create_dataset(photo_directory, tmp_path / "cache")
    with pytest.raises(ValueError, match=r"1\.png: not a JPEG"):
        load_epoch(dataset)
    assert len(list(tmp_path.rglob("*.strips"))) == 1


def test_cache_deleted_during_run_is_accepted_by_next_run(photo_directory, tmp_path):
    dataset = create_dataset(photo_directory, tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    expected = dataset[0]["noisy"]
    assert torch.equal(create_dataset(photo_directory, tmp_path / "cache")[0]["noisy"], expected)
