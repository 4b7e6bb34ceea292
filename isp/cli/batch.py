"""Batch conversion of files: output naming, progress, and per-file error handling."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import typer

from isp.cli.console import error_console, handle_user_errors, print_json, show_progress
from isp.io.extensions import CAMERA_SUFFIXES, IMAGE_SUFFIXES
from isp.utils.filesystem import (
    check_output_path,
    format_skipped_files,
    iterate_files,
    protect_inputs,
)

# An `--out` with one of these suffixes is a file, unless it exists as a directory.
FILE_SUFFIXES = {*IMAGE_SUFFIXES, *CAMERA_SUFFIXES, ".npy"}
# The peak memory of a conversion. It is about 20 for 16 bits on the Numba backend.
BYTES_PER_PIXEL = 48

type FileConverter = Callable[[Path, Path], None]


class BatchPlan(NamedTuple):
    """The output file of each input file, and the files that the directory scans skipped."""

    output_paths: dict[Path, Path]
    skipped_paths: list[Path]


class _InputFile(NamedTuple):
    path: Path  # As it appears in messages and in the report.
    absolute_path: Path
    relative_path: Path  # To the directory argument, or the bare name for a file argument.

    @property
    def collision_key(self) -> str:
        """Equal for inputs that would have the same output on a case-insensitive file system."""
        return str(self.relative_path.with_suffix("")).casefold()


def plan_batch(
    inputs: Sequence[Path],
    output_path: Path,
    input_suffixes: Collection[str],
    output_suffixes: Sequence[str],
    file_format: str | None,
) -> BatchPlan:
    """Map each input file to its output file.

    Args:
        inputs: Files, or directories whose structure is mirrored under `output_path`.
        output_path: A directory, or a file if there is a single input file.
        input_suffixes: The suffixes to search the directories for.
        output_suffixes: The supported output formats. The first is the default.
        file_format: The value of `--format`.
    """
    from isp.utils.validation import check_choice

    if file_format:
        requested_suffix = f".{file_format.lower().lstrip('.')}"
        check_choice("format", requested_suffix, output_suffixes)
        output_suffixes = [requested_suffix]
    if output_path.suffix.lower() in FILE_SUFFIXES and not output_path.is_dir():
        check_choice("format", output_path.suffix.lower(), output_suffixes)
        if len(inputs) > 1 or inputs[0].is_dir():
            raise ValueError(f"--out {output_path} is a file; pass a directory for several inputs")
        return BatchPlan({inputs[0]: output_path}, [])

    input_files, skipped_paths = _collect_input_files(inputs, output_path, input_suffixes)
    groups = defaultdict(list)
    for file in input_files:
        groups[file.collision_key].append(file)
    stems = {path: stem for files in groups.values() for path, stem in _choose_stems(files).items()}
    output_paths = {
        file.path: output_path / f"{stems[file.path]}{output_suffixes[0]}" for file in input_files
    }
    return BatchPlan(output_paths, skipped_paths)


def _collect_input_files(
    inputs: Sequence[Path], output_directory: Path, suffixes: Collection[str]
) -> tuple[list[_InputFile], list[Path]]:
    """Expand the directories among `inputs`; return the distinct files, and the skipped paths."""
    files: dict[Path, _InputFile] = {}
    skipped_paths: dict[Path, Path] = {}
    for source in inputs:
        is_directory = source.is_dir()
        paths = _search_directory(source, output_directory, suffixes) if is_directory else [source]
        for path in paths:
            # Unlike `Path.resolve`, this keeps a symbolic link distinct from its target.
            absolute_path = Path(os.path.abspath(path))  # noqa: PTH100
            if is_directory and path.suffix.lower() not in suffixes:
                skipped_paths.setdefault(absolute_path, path)
                continue
            relative_path = path.relative_to(source) if is_directory else Path(path.name)
            files.setdefault(absolute_path, _InputFile(path, absolute_path, relative_path))
    return list(files.values()), [path for key, path in skipped_paths.items() if key not in files]


def _choose_stems(files: list[_InputFile]) -> dict[Path, Path]:
    """Map the inputs of one `collision_key` to their relative output paths, without a suffix."""
    if len(files) == 1:
        return {files[0].path: files[0].relative_path.with_suffix("")}
    # Colliding inputs keep their suffix, and the directories that distinguish them.
    if len({file.absolute_path.parent for file in files}) == 1:
        return {file.path: file.relative_path for file in files}
    root = Path(os.path.commonpath([file.absolute_path for file in files]))
    return {file.path: file.absolute_path.relative_to(root) for file in files}


def _search_directory(
    directory: Path, output_directory: Path, suffixes: Collection[str]
) -> list[Path]:
    """List all files but hidden ones and a nested `output_directory`; one must have `suffixes`."""
    paths = list(iterate_files(directory))
    resolved_output = output_directory.resolve()
    if directory.resolve() in resolved_output.parents:
        paths = [path for path in paths if resolved_output not in path.resolve().parents]
    if not any(path.suffix.lower() in suffixes for path in paths):
        raise ValueError(
            f"{directory}: no file in this directory ends in {' '.join(sorted(suffixes))}"
        )
    return paths


def convert_files(
    plan: BatchPlan,
    convert_file: FileConverter,
    *,
    workers: int | None,
    is_model: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Call `convert_file(source, target)` for each file of `plan`, and print a summary.

    Args:
        plan: The files.
        convert_file: Must be picklable and thread-safe.
        workers: The most concurrent conversions, or None for one per core.
        is_model: Whether a network converts the files. It uses every core for one file at a time.
        overwrite: Whether to replace existing files.
        as_json: Whether to print the summary as JSON.

    Raises:
        typer.Exit: With status 1, after all files, if any conversion failed.
    """
    from isp.cli.scheduler import map_concurrently
    from isp.io.image_size import estimate_pixel_count
    from isp.utils.torch_compat import use_single_thread
    from isp.utils.workers import count_cores

    if plan.skipped_paths:
        suffix_counts = Counter(path.suffix for path in plan.skipped_paths)
        error_console.print(format_skipped_files(suffix_counts))
    protect_inputs(plan.output_paths)
    rejected = _check_targets(plan.output_paths, overwrite)
    tasks = [task for task in plan.output_paths.items() if task[0] not in rejected]
    # Rounding can depend on torch's thread count, so that does not depend on `workers`.
    is_single_threaded = not is_model and len(tasks) >= count_cores()
    written: dict[str, str] = {}
    failed: dict[str, str] = {}
    with (
        handle_user_errors(),
        use_single_thread() if is_single_threaded else nullcontext(),
        map_concurrently(
            partial(_run_conversion, convert_file, is_single_threaded),
            tasks,
            lambda task: BYTES_PER_PIXEL * estimate_pixel_count(task[0]),
            1 if is_model else workers,
        ) as errors,
        show_progress() as progress,
    ):
        for index, (source, target) in enumerate(plan.output_paths.items()):
            progress("Converting", index, len(plan.output_paths))
            if reason := rejected.get(source) or next(errors):
                failed[str(source)] = reason.removeprefix(f"{source}: ")
                error_console.print(f"error: {source}: {failed[str(source)]}", style="red")
            else:
                written[str(source)] = str(target)
        progress("Converting", len(plan.output_paths), len(plan.output_paths))
    if as_json:
        skipped = [str(path) for path in plan.skipped_paths]
        print_json({"written": written, "failed": failed, "skipped": skipped})
    else:
        print(f"{len(written)} written, {len(failed)} failed")
    if failed:
        raise typer.Exit(1)


def _check_targets(output_paths: dict[Path, Path], overwrite: bool) -> dict[Path, str]:
    """Return an error message for each source whose target must not be written."""
    from isp.utils.validation import format_error

    errors = {}
    resolved_targets: set[Path] = set()
    for source, target in output_paths.items():
        try:
            resolved_target = target.parent.resolve() / target.name
            if resolved_target in resolved_targets:
                raise FileExistsError(f"{target} is another output of this run")
            check_output_path(target, overwrite)
            resolved_targets.add(resolved_target)
        except OSError as error:
            errors[source] = format_error(error)
    return errors


def _run_conversion(
    convert_file: FileConverter, is_single_threaded: bool, task: tuple[Path, Path]
) -> str | None:
    """Convert one file in a worker, and return its error message, if any."""
    import torch

    from isp.utils.validation import format_error

    if is_single_threaded and torch.get_num_threads() > 1:  # Only in a new process.
        torch.set_num_threads(1)
    try:
        convert_file(*task)
    except Exception as error:  # No failure of one file may abort the others.
        return format_error(error)
    return None
