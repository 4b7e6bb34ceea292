"""A map-style data set that synthesizes training samples from image files on demand."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from isp.backends.operations import UnsupportedError
from isp.io.extensions import SOURCE_SUFFIXES
from isp.io.image_encoding import Encoding
from isp.io.image_input import as_image
from isp.io.image_windows import DecodedImage, LazyImage, open_lazy_image
from isp.synthesis.batches import can_generate_batches, generate_samples
from isp.synthesis.device_store import DeviceImage, upload_images
from isp.synthesis.export.manifest import is_export_directory
from isp.synthesis.image_cache import ImageCache, is_cache_directory
from isp.synthesis.pairs import NoisyPairs, accepts_lazy_images
from isp.utils.filesystem import filter_by_suffix, iterate_files
from isp.utils.rng import Seed, create_rng
from isp.utils.types import FilePath


class NoisyPhotos(Dataset[dict[str, Tensor]]):
    """A data set with one sample of `transform` per photograph.

    Args:
        photos: A directory, which is searched recursively, or a list of files.
        transform: Converts a photograph to a sample. Defaults to `NoisyPairs()`.
        seed: Makes a sample depend only on `seed`, its index and the epoch (see `set_epoch`), for
            any number of workers. Defaults to the seed of `transform`. If both are None, every
            access gives a new sample from torch's global generator.
        cache_directory: Stores each photograph uncompressed when it is first used, so that it is
            decoded only once. The samples are the same. Any number of processes may share it.
        device: Loads every photograph into the memory of this device now, and generates the samples
            there. Use it with `num_workers=0`.

    Raises:
        FileExistsError: If `cache_directory` contains other files.
        OSError: If the disk of `cache_directory` has too little free space.
        FileNotFoundError: If the path `photos` does not exist.
        ValueError: If `photos` contains no images, or `seed` is invalid.
    """

    def __init__(
        self,
        photos: FilePath | Iterable[FilePath],
        transform: NoisyPairs | None = None,
        *,
        seed: int | None = None,
        cache_directory: FilePath | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        paths: Iterable[FilePath]
        if isinstance(photos, str | os.PathLike):
            paths = iterate_image_files(Path(photos))
        else:
            paths = photos
        self.files = [os.fspath(path) for path in paths]
        if not self.files:
            raise ValueError(f"found no photographs in {photos}")
        create_rng(seed)  # Validates the seed.
        self.transform = transform or NoisyPairs()
        self.seed = self.transform.seed if seed is None else seed
        # Persistent workers have a copy of this object, so the epoch must be in shared memory.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._cache = None
        if cache_directory is not None:
            self._cache = ImageCache(cache_directory)
            self._cache.check_free_space(self.files)
        self._device = torch.device("cpu" if device is None else device)
        self._device_images = [] if device is None else self._load_images()

    def set_epoch(self, epoch: int) -> None:
        """Select the samples of a seeded data set. Call this before iterating over the loader.

        Args:
            epoch: The epoch index, which is combined with the seed.
        """
        self._epoch.fill_(epoch)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # Copying or unpickling a tensor gives private memory.

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        (seed,) = self._list_seeds([index])
        if self._cache is None and not self._device_images:
            return self.transform(self.files[index], seed=seed)
        image = self._open_image(index)
        if image.encoding is not Encoding.SRGB:  # An array cannot declare its encoding.
            is_accepted = accepts_lazy_images(self.transform)
            return self.transform(image if is_accepted else self.files[index], seed=seed)
        if isinstance(image, DeviceImage):
            return self.transform(image.get_tensor(), seed=seed)
        if accepts_lazy_images(self.transform):
            return self.transform(image, seed=seed)
        return self.transform(as_image(image.read_pixels()), seed=seed)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Tensor]]:
        """Return the samples of a DataLoader's batch; if possible, as views of one batch."""
        is_overridden = type(self).__getitem__ is not NoisyPhotos.__getitem__
        if not is_overridden and can_generate_batches(self.transform, self._device):
            images = map(self._open_image, indices)
            with suppress(UnsupportedError):
                return generate_samples(self.transform, images, self._list_seeds(indices))
        return [self[index] for index in indices]

    def _list_seeds(self, indices: Sequence[int]) -> list[Seed]:
        if self.seed is None:
            return [None] * len(indices)
        epoch = int(self._epoch)
        return [(self.seed, epoch, int(index) % len(self.files)) for index in indices]

    def _open_image(self, index: int) -> LazyImage:
        if self._device_images:
            if self._device.type != "cpu" and get_worker_info() is not None:
                raise ValueError(f"NoisyPhotos(device='{self._device}') requires num_workers=0")
            return self._device_images[index]
        path = self.files[index]
        if self._cache is not None:
            return self._cache.open_image(path)
        # A predictor reads the whole image.
        has_predictor = getattr(self.transform.camera, "predictor", None) is not None
        return DecodedImage(path) if has_predictor else open_lazy_image(path)

    def _load_images(self) -> list[DeviceImage]:
        def decode_image(path: str) -> LazyImage:
            if self._cache is None:
                image = DecodedImage(path)
            else:
                entry = self._cache.open_image(path)
                image = DecodedImage(path, entry.read_pixels(), entry.encoding)
            if isinstance(self.transform, NoisyPairs):
                self.transform.get_crop_size((image.shape[1], image.shape[2]), f"{path}: ")
            return image

        torch.empty(0, device=self._device)  # Raises before decoding if it is not available.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return upload_images(list(pool.map(decode_image, self.files)), self._device)


def iterate_image_files(source: Path, exclude: Path | None = None) -> Iterator[Path]:
    """Yield the image files under a directory in sorted order, or `source` if it is a file.

    Output directories of `synthesize`, cache directories, and the subdirectory that resolves to
    `exclude` are skipped.
    """
    if not source.is_dir():
        source.stat()  # Raises FileNotFoundError with the path.
        yield source
        return

    def is_skipped(directory: Path) -> bool:
        is_generated = is_export_directory(directory) or is_cache_directory(directory)
        return is_generated or directory.resolve() == exclude

    yield from filter_by_suffix(iterate_files(source, is_skipped), SOURCE_SUFFIXES)
