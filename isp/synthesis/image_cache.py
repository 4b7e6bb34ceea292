"""A directory of decoded images, which processes share through memory maps.

Each image is one file: a header, its thumbnail, and its pixels as vertical strips. A crop is then a
few contiguous runs of bytes, and not one short run for each row.
"""

import errno
import mmap
import os
import shutil
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from isp.io.image_encoding import Encoding
from isp.io.image_windows import DecodedImage, LazyImage, Region
from isp.predictor import THUMBNAIL_SIZE
from isp.utils.run_directory import LOCK_NAME, RunDirectory
from isp.utils.types import Array, FilePath

STRIP_WIDTH = 128  # In pixels.

_VERSION = 2  # Increment it if the layout, or the pixels that a file decodes to, change.
_MARKER_NAME = "reverse-isp-cache"
_PARTIAL_NAME = ".partial"
_LOCK_POLL_SECONDS = 0.002
# The source's `Signature`; the height, the width, the channel count and the `Encoding`; and NumPy's
# dtype string.
_HEADER = struct.Struct("<4q4q8s")
_THUMBNAIL_SHAPE = (3, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
_PIXELS_OFFSET = _HEADER.size + 4 * 3 * THUMBNAIL_SIZE**2
if sys.version_info >= (3, 13) and sys.platform != "win32":
    _MAP_OPTIONS, _MAX_OPEN_ENTRIES = {"trackfd": False}, 8192
else:  # Each map holds a file descriptor.
    _MAP_OPTIONS, _MAX_OPEN_ENTRIES = {}, 64

type Signature = tuple[int, ...]  # The version, and the source's size and its two timestamps.


class CachedImage(LazyImage):
    """An entry of an `ImageCache`.

    Raises:
        ValueError: If the entry is shorter than its header declares.
    """

    def __init__(self, path: FilePath, entry_path: Path) -> None:
        with entry_path.open("rb", buffering=0) as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **_MAP_OPTIONS)
        *signature, height, width, channel_count, encoding, dtype_code = _HEADER.unpack_from(
            self._map
        )
        self.encoding = Encoding(encoding)
        self.signature: Signature = tuple(signature)
        dtype = np.dtype(dtype_code.rstrip(b"\0"))
        shape = (-(-width // STRIP_WIDTH), height, STRIP_WIDTH, channel_count)
        self._strips: Array = np.frombuffer(self._map, dtype, offset=_PIXELS_OFFSET).reshape(shape)
        super().__init__(path, (height, width), dtype, 0)

    def read_pixels(self) -> Array:
        pixels = np.empty((*self.shape[1:], 3), self.dtype)
        self._read_regions([(0, 0, pixels)])
        return pixels.transpose(2, 0, 1)

    def read_thumbnail(self) -> Tensor:
        thumbnail: Array = np.ndarray(_THUMBNAIL_SHAPE, "<f4", self._map, _HEADER.size)
        return torch.from_numpy(thumbnail.astype(np.float32))

    def _read_regions(self, regions: list[Region]) -> None:
        for top, left, output in regions:
            height, width, _ = output.shape
            strips = self._strips[:, top : top + height]
            column = 0
            while column < width:
                strip_index, start = divmod(left + column, STRIP_WIDTH)
                length = min(STRIP_WIDTH - start, width - column)
                output[:, column : column + length] = strips[strip_index, :, start : start + length]
                column += length


class ImageCache:
    """Decodes each image file on first use, and again whenever the file changes.

    Raises:
        FileExistsError: If `directory` is neither empty nor such a cache.
    """

    def __init__(self, directory: FilePath) -> None:
        self.directory = Path(directory).absolute()
        self._open_entries: dict[str, CachedImage] = {}
        self._claim_directory()

    def _claim_directory(self) -> None:
        run_directory = RunDirectory(
            self.directory, "cache.json", "reverse-isp image cache", _VERSION, _MARKER_NAME
        )
        run_directory.check_ownership()
        if not run_directory.record_path.exists():  # A complete cache may be read-only.
            run_directory.create_directory()
            run_directory.write_record({})

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open_entries": {}}

    def check_free_space(self, paths: Iterable[str]) -> None:
        """Raise an OSError unless the disk has space for those of `paths` that have no entry."""
        from isp.io.image_size import estimate_decoded_layout  # The codecs are slow to import.

        required_bytes = 0
        for path in set(paths):
            if not self._get_entry_path(path).exists():
                with suppress(OSError, ValueError):  # Sampling that file reports the error.
                    (height, width), pixel_bytes = estimate_decoded_layout(path)
                    padded_width = width + -width % STRIP_WIDTH
                    required_bytes += _PIXELS_OFFSET + height * padded_width * pixel_bytes
        self._require_space(required_bytes)

    def open_image(self, path: str) -> CachedImage:
        """Return the entry of the image file `path`, after writing it if it is missing or stale."""
        status = os.stat(path)  # noqa: PTH116 - Creating a Path costs more than the system call.
        # The change time also reveals an edit that preserves the size and the modification time.
        signature = (_VERSION, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        image = self._open_entries.get(path)
        if image is None or image.signature != signature:
            self._open_entries.pop(path, None)  # Windows cannot replace a mapped file.
            del image
            image = self._load_entry(path, signature)
            if len(self._open_entries) >= _MAX_OPEN_ENTRIES:
                self._open_entries.popitem()  # For a cyclic scan, evicting the oldest never hits.
            self._open_entries[path] = image
        return image

    def _get_entry_path(self, path: str) -> Path:
        digest = sha256(os.fsencode(os.path.realpath(path))).hexdigest()
        return self.directory / f"{digest[:2]}/{digest[2:32]}.strips"

    def _load_entry(self, path: str, signature: Signature) -> CachedImage:
        entry_path = self._get_entry_path(path)
        if image := _open_entry(path, entry_path, signature):
            return image
        self._claim_directory()  # If it was deleted during this run, the next would reject it.
        entry_path.parent.mkdir(exist_ok=True)
        # The operating system releases the lock of a killed process.
        with FileLock(entry_path.with_name(LOCK_NAME)).acquire(poll_interval=_LOCK_POLL_SECONDS):
            if image := _open_entry(path, entry_path, signature):
                return image
            self._write_entry(DecodedImage(path), entry_path, signature)
            return CachedImage(path, entry_path)

    def _write_entry(self, image: LazyImage, entry_path: Path, signature: Signature) -> None:
        pixels = image.read_pixels().transpose(1, 2, 0)
        if pixels.strides[2] == 0:  # Grey.
            pixels = pixels[..., :1]
        height, width, channel_count = pixels.shape
        self._require_space(_PIXELS_OFFSET + pixels.nbytes)
        # The lock covers this name, so the next writer reuses the file that a killed one left.
        partial_path = entry_path.with_name(_PARTIAL_NAME)
        try:
            with partial_path.open("wb") as file:
                dtype_code = pixels.dtype.str.encode()
                file.write(_HEADER.pack(*signature, *pixels.shape, image.encoding, dtype_code))
                file.write(np.ascontiguousarray(image.read_thumbnail(), "<f4").data)
                strip = np.zeros((height, STRIP_WIDTH, channel_count), pixels.dtype)
                for left in range(0, width, STRIP_WIDTH):
                    strip[:, : width - left] = pixels[:, left : left + STRIP_WIDTH]
                    file.write(strip.data)
            partial_path.replace(entry_path)
        finally:
            partial_path.unlink(missing_ok=True)

    def _require_space(self, required_bytes: int) -> None:
        free_bytes = shutil.disk_usage(self.directory).free
        if required_bytes > free_bytes:
            raise OSError(
                errno.ENOSPC,
                f"cache_directory {self.directory} requires {required_bytes / 1e6:,.1f} MB more "
                f"for the decoded images, but its disk has {free_bytes / 1e6:,.1f} MB free",
            )


def is_cache_directory(directory: Path) -> bool:
    """Return whether `directory` belongs to an `ImageCache`."""
    return (directory / _MARKER_NAME).is_file()


def _open_entry(path: str, entry_path: Path, signature: Signature) -> CachedImage | None:
    """Return an entry, or None if it is missing, stale or incomplete."""
    try:
        image = CachedImage(path, entry_path)
    except (FileNotFoundError, ValueError, TypeError, struct.error):
        return None
    return image if image.signature == signature else None
