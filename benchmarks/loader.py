"""Time `NoisyPhotos` against UPI through a DataLoader: python -m benchmarks.loader [DIRECTORY]

The photographs in DIRECTORY, or else a test image, are saved as 1080p JPEG files of quality 95. All
the loaders run in turn on one thread, and the allocator keeps its memory, so that page faults do
not slow the baseline. Run it on an idle machine.
"""

import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset

import isp
from benchmarks import baseline
from benchmarks.speed import create_test_image, restart_in_environment
from benchmarks.tables import print_header, print_row

IMAGE_SIZE = (1080, 1920)
CROP_SIZE = 256
BATCH_SIZE = 16
FILE_COUNT = 32
ROUND_COUNT = 9
MIN_ROUND_SECONDS = 0.2


class UpiPhotos(Dataset):
    """UPI's samples of files, which Pillow decodes at each access, or of arrays."""

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        if isinstance(image, Path):
            image = np.asarray(Image.open(image))
        return baseline.generate_training_sample(image, CROP_SIZE)


def write_photos(output_directory, source_directory):
    """Write `FILE_COUNT` JPEG files, and return their paths."""
    if source_directory is None:
        images = [Image.fromarray(create_test_image(*IMAGE_SIZE))]
    else:
        sources = isp.NoisyPhotos(source_directory).files[:FILE_COUNT]
        images = [ImageOps.fit(Image.open(p).convert("RGB"), IMAGE_SIZE[::-1]) for p in sources]
    paths = [output_directory / f"{index}.jpg" for index in range(FILE_COUNT)]
    for index, path in enumerate(paths):
        images[index % len(images)].save(path, quality=95)
    return paths


def measure_sample_seconds(datasets):
    """Return the median time of a sample of each data set, from epochs that alternate."""
    durations = {name: [] for name in datasets}
    for round_index in range(ROUND_COUNT + 1):
        for name, dataset in datasets.items():
            loader = DataLoader(dataset, BATCH_SIZE, shuffle=True)
            deadline = time.process_time() + MIN_ROUND_SECONDS
            while (start := time.process_time()) < deadline:
                if isinstance(dataset, isp.NoisyPhotos):
                    dataset.set_epoch(len(durations[name]))
                deque(loader, maxlen=0)
                if round_index:  # The first round compiles the kernels and fills the cache.
                    durations[name].append((time.process_time() - start) / len(dataset))
    return {name: statistics.median(samples) for name, samples in durations.items()}


def run_benchmark(source_directory=None):
    with tempfile.TemporaryDirectory() as directory:
        paths = write_photos(Path(directory), source_directory)

        def create_dataset(camera="random", noise="random", **options):
            return isp.NoisyPhotos(paths, isp.NoisyPairs(camera, noise, CROP_SIZE), **options)

        cache = {"cache_directory": Path(directory, "cache")}
        datasets = {
            "Pillow and UPI": UpiPhotos(paths),
            "UPI on arrays in memory": UpiPhotos([np.asarray(Image.open(p)) for p in paths]),
            "`NoisyPhotos`": create_dataset(),
            "With `cache_directory`": create_dataset(**cache),
            "The same with `seed`": create_dataset(seed=0, **cache),
            "The same with `eld` noise": create_dataset(noise="eld", **cache),
            "The same with the camera `p20`": create_dataset("p20", **cache),
        }
        seconds = measure_sample_seconds(datasets)
    baselines = [seconds["Pillow and UPI"], seconds["UPI on arrays in memory"]]
    print_header("Loader", "Samples per second", "Against Pillow and UPI", "Against UPI on arrays")
    for name, sample_seconds in seconds.items():
        ratios = (f"{baseline_seconds / sample_seconds:.1f}x" for baseline_seconds in baselines)
        print_row(name, f"{1 / sample_seconds:.0f}", *ratios)


if __name__ == "__main__":
    restart_in_environment()
    run_benchmark(*sys.argv[1:])
