"""The cores and memory that a job may use, and a process pool that ends with its parent."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_DEFAULT_MEMORY_BYTES = 8 * 2**30  # For Windows, which has no `os.sysconf`.
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_worker_function: Callable[[Any], Any]  # Set only in the processes of a pool.


def count_cores() -> int:
    """Return the number of cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the limit of the container if that is lower."""
    if not hasattr(os, "sysconf"):
        return _DEFAULT_MEMORY_BYTES
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # Without a limit, the file is missing or says "max".
            limit = min(limit, int(Path(path).read_text()))
    return limit


@contextmanager
def open_process_pool[T, R](
    function: Callable[[T], R], worker_count: int
) -> Iterator[Callable[[T], Future[R]]]:
    """Yield a function that submits one call of the picklable `function` to a worker process.

    Raises:
        OSError: If a worker process is killed.
    """
    tifffile_log_level = logging.getLogger("tifffile").level
    executor = ProcessPoolExecutor(
        worker_count, initializer=_initialise_worker, initargs=(function, tifffile_log_level)
    )
    try:
        yield lambda task: executor.submit(_run_worker_task, task)
    except BrokenProcessPool as error:
        raise OSError(
            "a worker process was killed, possibly because it ran out of memory; "
            f"resume with fewer than {worker_count} workers"
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def _initialise_worker(function: Callable[[Any], Any], tifffile_log_level: int) -> None:
    global _worker_function
    # Sent once per process: pickling the cameras with every task would cost more than the task.
    _worker_function = function
    # Only forked processes inherit the level that the `isp` command sets.
    logging.getLogger("tifffile").setLevel(tifffile_log_level)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_wait_for_parent_and_exit, daemon=True).start()


def _run_worker_task(task: object) -> Any:
    return _worker_function(task)


def _wait_for_parent_and_exit() -> None:
    """Terminate this worker when its parent exits, even if the parent was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
