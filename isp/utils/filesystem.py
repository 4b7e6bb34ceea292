"""File input with errors that name the path, atomic output, and checksums."""

import json
import os
import re
import secrets
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from isp.utils.types import FilePath

MODEL_SUFFIX = ".safetensors"  # Distinguishes a learned model from a camera profile.
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{16}\.partial")  # Of `write_atomically`'s temporary file.
_CHECKSUM_BLOCK_BYTES = 2**20
_MAX_LISTED_SUFFIXES = 10

type _FileIdentity = tuple[int, int]  # The device and the inode.

# Inside `guard_inputs`: each protected file and each directory above one, with that file's path.
_protected_inputs: ContextVar[dict[_FileIdentity, Path] | None] = ContextVar(
    "protected_inputs", default=None
)


def is_model_path(path: FilePath) -> bool:
    """Return whether `path` has the suffix of a learned model."""
    return Path(path).suffix.lower() == MODEL_SUFFIX


@contextmanager
def open_input(path: FilePath) -> Iterator[BinaryIO]:
    """Open `path` for binary reading.

    Raises:
        ValueError: If the file is empty or the block fails to decode it. The message starts with
            `path`. MemoryError and ImportError propagate unchanged.
    """
    with Path(path).open("rb") as file:
        if not file.peek(1):
            raise ValueError(f"{path}: the file is empty")
        with annotate_decode_errors(path):
            yield file


@contextmanager
def annotate_decode_errors(name: FilePath) -> Iterator[None]:
    """Convert a decoder's exception in the block to a ValueError that starts with `name`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Each decoder has its own exception types for corrupt input.
        raise ValueError(f"{name}: the file is damaged or truncated: {error}") from error


def iterate_files(
    directory: Path, skip: Callable[[Path], bool] = lambda _: False
) -> Iterator[Path]:
    """Yield the files under `directory` recursively, in sorted order.

    Symbolic links are followed. Hidden files and directories are excluded.

    Args:
        directory: The root of the search.
        skip: Returns True for each subdirectory to exclude.
    """
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:  # A symbolic link can form a cycle.
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not _is_hidden(name) and not skip(Path(parent, name))
        )
        yield from (Path(parent, name) for name in sorted(file_names) if not _is_hidden(name))


def filter_by_suffix(paths: Iterable[Path], suffixes: Collection[str]) -> Iterator[Path]:
    """Yield the `paths` that have one of `suffixes`, then warn about the others."""
    skipped_suffixes: Counter[str] = Counter()
    for path in paths:
        if path.suffix.lower() in suffixes:
            yield path
        else:
            skipped_suffixes[path.suffix] += 1
    if skipped_suffixes:
        warnings.warn(format_skipped_files(skipped_suffixes), stacklevel=1)


def format_skipped_files(suffix_counts: Counter[str]) -> str:
    """Return one line about the files that a directory scan skipped, counted by suffix.

    >>> format_skipped_files(Counter([".xmp", "", ".xmp"]))
    'skipped 3 files of other types: .xmp (2), no suffix (1)'
    """
    counts = [
        f"{to_printable_name(suffix) or 'no suffix'} ({count})"
        for suffix, count in suffix_counts.most_common(_MAX_LISTED_SUFFIXES)
    ]
    ellipsis = ", ..." if len(suffix_counts) > _MAX_LISTED_SUFFIXES else ""
    noun = "file of another type" if suffix_counts.total() == 1 else "files of other types"
    return f"skipped {suffix_counts.total()} {noun}: {', '.join(counts)}{ellipsis}"


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def to_printable_name(name: str) -> str:
    """Return a file name with any bytes that are not valid UTF-8 escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def normalise_name(name: str) -> str:
    """Return `name` in NFC and case-folded, which is how Windows and macOS compare file names."""
    return unicodedata.normalize("NFC", name).casefold()


@contextmanager
def guard_inputs() -> Iterator[None]:
    """Within the block, make every output check and write reject the files of `protect_inputs`."""
    token = _protected_inputs.set({})
    try:
        yield
    finally:
        _protected_inputs.reset(token)


def protect_inputs(paths: Iterable[FilePath]) -> None:
    """Protect the files among `paths` until the enclosing `guard_inputs` ends, if there is one."""
    protected = _protected_inputs.get()
    if protected is None:
        return
    for path in paths:
        real_path = Path(os.path.realpath(path))
        if not os.path.isfile(real_path):  # noqa: PTH113 - On Python 3.12, `is_file` can raise.
            continue
        for entry in (real_path, *real_path.parents):
            identity = _get_file_identity(entry)
            if identity is None or identity in protected:
                break
            protected[identity] = Path(path)


def _get_file_identity(path: FilePath) -> _FileIdentity | None:
    """Return a value that is equal for all links to a file and spellings of its path, or None."""
    try:
        # "new/../a.png" is "a.png" as soon as a writer has created the directory "new".
        status = Path(os.path.realpath(path)).stat()
    except OSError:
        return None
    # Some network file systems have no inode numbers.
    return status.st_dev, status.st_ino or hash(os.path.normcase(os.path.realpath(path)))


def check_output_path(path: FilePath, overwrite: bool) -> None:
    """Raise FileExistsError if `path` must not be replaced.

    That is so if it is or contains a protected input, or if it exists and `overwrite` is False.
    """
    protected = _protected_inputs.get()
    if protected and (identity := _get_file_identity(path)) and identity in protected:
        raise FileExistsError(
            f"the input {protected[identity]} would be replaced by the output {path}; "
            "use another output path"
        )
    if not overwrite and os.path.lexists(path):
        raise FileExistsError(
            f"{path} already exists; replace it with overwrite=True (--overwrite in a command)"
        )


@contextmanager
def write_atomically(path: FilePath, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file, and rename it to `path` if the block succeeds."""
    path = Path(path)
    check_output_path(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial_path.open("wb") as file:
            yield file
        if not overwrite:
            path.touch(exist_ok=False)  # Another process may have created `path` since the check.
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files that `write_atomically` leaves when its process is killed.

    Only `directory` and its immediate subdirectories are searched.
    """
    subdirectories = [path for path in directory.iterdir() if path.is_dir()]
    for parent in (directory, *subdirectories):
        with os.scandir(parent) as entries:
            for entry in entries:
                if _PARTIAL_NAME.fullmatch(entry.name):
                    Path(entry).unlink(missing_ok=True)


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of a file's contents."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def hash_files(paths: Iterable[Path]) -> str:
    """Return a hexadecimal digest that depends on the contents and the order of the files."""
    checksums = [compute_checksum(path) for path in paths]
    return sha256(json.dumps(checksums).encode()).hexdigest()


def write_html_page(path: FilePath, html: str, overwrite: bool) -> None:
    """Write an HTML fragment as a UTF-8 page."""
    with write_atomically(path, overwrite) as file:
        file.write(f'<!doctype html>\n<meta charset="utf-8">\n{html}'.encode())
