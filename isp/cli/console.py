"""Terminal output of the commands: results, progress bars, and errors without tracebacks."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID

from isp.utils.types import ProgressCallback

# Markup is disabled so that a file name with [brackets] is printed verbatim.
error_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

USER_ERRORS = (OSError, ValueError, TypeError, MemoryError, FloatingPointError, ModuleNotFoundError)


def print_json(document: object) -> None:
    """Print `document` to standard output as indented JSON."""
    print(json.dumps(document, indent=2))


@contextmanager
def handle_user_errors() -> Iterator[None]:
    """Convert any of `USER_ERRORS` into a message and exit status 1."""
    from isp.utils.validation import format_error

    try:
        yield
    except USER_ERRORS as error:
        error_console.print(f"error: {format_error(error)}", style="red")
        raise typer.Exit(1) from error


@contextmanager
def print_resume_hint_on_interrupt() -> Iterator[None]:
    """On KeyboardInterrupt, print how to resume the command, and re-raise."""
    try:
        yield
    except KeyboardInterrupt:
        error_console.print("Stopped. Run the same command again to resume.")
        raise


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws one progress bar per step, if standard error is a terminal."""
    task_ids: dict[str, TaskID] = {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=error_console, disable=not error_console.is_terminal) as bars:

        def update_bar(step: str, completed: int, total: int) -> None:
            if step not in task_ids:
                task_ids[step] = bars.add_task(step)
            bars.update(task_ids[step], completed=completed, total=total)

        yield update_bar
