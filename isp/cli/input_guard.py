"""Declaring a command's inputs, which no output may replace, even with `--overwrite`.

Every write goes through `check_output_path`, which rejects the declared files. The files that the
arguments name are declared for every command. A command declares those that it finds in a directory
or in a list.
"""

from collections.abc import Callable, Collection, Iterator
from functools import wraps
from os.path import expanduser, realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import isp
from isp.io.extensions import SOURCE_SUFFIXES, get_raw_suffixes
from isp.utils.filesystem import guard_inputs, iterate_files, protect_inputs, to_printable_name

if TYPE_CHECKING:
    from isp.datasets import Pairs

# The parameters of the commands that name an output. Any other that names a file is an input.
OUTPUT_PARAMETERS = {"output_path", "output_directory", "report", "plot", "submission"}


def guard_command(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with the files that its arguments name protected from its outputs."""

    @wraps(command)
    def run_guarded(**arguments: Any) -> None:
        with guard_inputs():
            for name in arguments.keys() - OUTPUT_PARAMETERS:
                protect_inputs(_iterate_named_paths(arguments[name]))
            command(**arguments)

    return run_guarded


def _iterate_named_paths(value: object) -> Iterator[str | Path]:
    """Yield each part of an argument that may be a path, including the FILE of NAME=FILE."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_named_paths(item)
    elif isinstance(value, Path):
        yield value
    elif isinstance(value, str):
        yield value
        loss_terms = [term for phase in value.split(" then ") for term in phase.split("+")]
        for term in (value, *loss_terms):
            if weights_path := term.partition("=")[2].strip():
                yield expanduser(weights_path)  # noqa: PTH111 - `Path.expanduser` can raise.


def protect_images(
    directory: Path, excluded_directory: Path | None = None, unused_names: Collection[str] = ()
) -> None:
    """Protect the image and RAW files under `directory`.

    Args:
        directory: An input directory. Any other path is ignored.
        excluded_directory: A subdirectory that belongs to the command's own run.
        unused_names: The relative names of the files that the command does not read.
    """
    excluded = excluded_directory and realpath(excluded_directory)
    suffixes = SOURCE_SUFFIXES | get_raw_suffixes(has_size=True, has_sensor=True)
    protect_inputs(
        path
        for path in iterate_files(directory, skip=lambda path: realpath(path) == excluded)
        if path.suffix.lower() in suffixes
        and to_printable_name(path.relative_to(directory).as_posix()) not in unused_names
    )


def read_protected_pairs(
    source: Path, excluded_directory: Path | None = None, **options: Any
) -> "Pairs":
    """Call `isp.read_pairs` with `options`, and protect the files of the pairs."""
    pairs = isp.read_pairs(source, **options)
    protect_images(source, excluded_directory, pairs.skipped)
    return pairs
