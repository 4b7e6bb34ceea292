"""Task execution in the current process, in a process pool, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from isp.utils.workers import count_cores, open_process_pool

PENDING_TASKS_PER_SLOT = 2
MIN_CLUSTER_SLOTS = 8


class _WorkerPool(NamedTuple):
    submit_task: Callable[[Any], Future[None]]
    count_slots: Callable[[], int]  # The number of concurrent tasks, which varies on a cluster.


def run_tasks[T](
    function: Callable[[T], None], tasks: Iterable[T], workers: int | None, scheduler: str | None
) -> Iterator[T]:
    """Call `function` on each task, and yield the tasks in order of completion.

    `tasks` is consumed lazily: at most `PENDING_TASKS_PER_SLOT` tasks per worker stay pending.

    Args:
        function: Must be picklable, unless `workers` is 1.
        tasks: The argument of each call.
        workers: The number of processes, or None for one per core. 1 uses the current process.
        scheduler: The address of a Dask scheduler, which takes precedence over `workers`.
    """
    worker_count = workers or count_cores()
    if scheduler is not None:
        pool_context = _open_cluster_pool(function, scheduler)
    elif worker_count > 1:
        pool_context = _open_process_pool(function, worker_count)
    else:
        for task in tasks:
            function(task)
            yield task
        return

    pending: dict[Future[None], T] = {}

    def collect_completed(max_pending: int) -> Iterator[T]:
        while len(pending) > max_pending:
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                future.result()  # Re-raises the worker's exception.
                yield pending.pop(future)

    with pool_context as pool:
        for task in tasks:
            pending[pool.submit_task(task)] = task
            yield from collect_completed(PENDING_TASKS_PER_SLOT * pool.count_slots())
        yield from collect_completed(0)


@contextmanager
def _open_cluster_pool(function: Callable[[Any], None], address: str) -> Iterator[_WorkerPool]:
    from distributed import Client

    with Client(address, set_as_default=False) as client:
        executor = client.get_executor(pure=False)
        yield _WorkerPool(
            submit_task=lambda task: executor.submit(function, task),
            count_slots=lambda: max(sum(client.nthreads().values()), MIN_CLUSTER_SLOTS),
        )


@contextmanager
def _open_process_pool(function: Callable[[Any], None], worker_count: int) -> Iterator[_WorkerPool]:
    with open_process_pool(function, worker_count) as submit_task:
        yield _WorkerPool(submit_task, count_slots=lambda: worker_count)
