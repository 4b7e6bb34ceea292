"""Running the conversions of a batch on every core, within a memory budget."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from isp.utils.workers import count_cores, get_memory_limit, open_process_pool

# Codecs and kernels release the GIL, but each file holds it for a few milliseconds. From this many
# files, that costs more than the seconds in which a process imports torch.
MIN_TASKS_FOR_PROCESSES = 1000
PENDING_TASKS_PER_WORKER = 4
MEMORY_FRACTION = 0.5  # Of the memory limit, for the pending tasks and the worker processes.
PROCESS_BYTES = 2**29  # An idle worker process, without the libraries that it shares.


@contextmanager
def map_concurrently[T, R](
    function: Callable[[T], R],
    tasks: Sequence[T],
    estimate_bytes: Callable[[T], int],
    workers: int | None,
) -> Iterator[Iterator[R]]:
    """Yield an iterator over `function(task)` for each task, in order.

    On leaving the block, the running tasks finish and the others are cancelled.

    Args:
        function: Must be picklable.
        tasks: The argument of each call.
        estimate_bytes: Returns the peak memory of a task. One that exceeds the budget runs alone.
        workers: The most concurrent tasks, or None for one per core.
    """
    budget = int(MEMORY_FRACTION * get_memory_limit())
    worker_count = min(workers or count_cores(), len(tasks))
    process_count = min(worker_count, budget // 2 // PROCESS_BYTES)
    if worker_count <= 1:
        yield map(function, tasks)
        return
    if len(tasks) >= MIN_TASKS_FOR_PROCESSES and process_count > 1:
        pool = open_process_pool(function, process_count)
        worker_count = process_count
        budget -= process_count * PROCESS_BYTES
    else:
        pool = _open_thread_pool(function, worker_count)
    max_pending = PENDING_TASKS_PER_WORKER * worker_count

    def iterate_results(submit_task: Callable[[T], Future[R]]) -> Iterator[R]:
        pending: deque[tuple[Future[R], int]] = deque()
        for task in tasks:
            task_bytes = estimate_bytes(task)
            free_bytes = budget - task_bytes
            while pending and (
                len(pending) >= max_pending or sum(size for _, size in pending) > free_bytes
            ):
                yield pending.popleft()[0].result()
            pending.append((submit_task(task), task_bytes))
        for future, _ in pending:
            yield future.result()

    with pool as submit_task:
        yield iterate_results(submit_task)


@contextmanager
def _open_thread_pool[T, R](
    function: Callable[[T], R], worker_count: int
) -> Iterator[Callable[[T], Future[R]]]:
    executor = ThreadPoolExecutor(worker_count)
    try:
        yield lambda task: executor.submit(function, task)
    finally:
        executor.shutdown(cancel_futures=True)
