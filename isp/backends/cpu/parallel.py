"""Running a kernel once for each image, or for each thread's strip of one."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from operator import mod
from typing import Any

import torch

from isp.utils.types import Array, Shape

MIN_PIXELS_PER_THREAD = 2**18  # With fewer, starting a thread costs more than it saves.


def select_batch_item(array: Array, event_ndim: int, index: Shape) -> Array:
    """Return one image's values from an array whose batch axes may be fewer, or of length 1."""
    if array.ndim == event_ndim:
        return array
    item: Array = array[tuple(map(mod, index, array.shape[: array.ndim - event_ndim]))]
    return item


def launch_kernel(
    kernel: Callable[..., None], jobs: list[Any], row_count: int, pixels_per_job: int
) -> None:
    """Call `kernel(*job, start, stop)` over each job's rows, on at most torch's thread count."""
    thread_count = min(torch.get_num_threads(), len(jobs) * pixels_per_job // MIN_PIXELS_PER_THREAD)
    if thread_count <= 1:
        for job in jobs:
            kernel(*job, 0, row_count)
        return
    strip_count = 1 if len(jobs) % thread_count == 0 else thread_count
    strips = list(pairwise(row_count * strip // strip_count for strip in range(strip_count + 1)))
    calls = [(*job, *strip) for job in jobs for strip in strips]

    def run_calls(thread_index: int) -> None:
        for arguments in calls[thread_index::thread_count]:
            kernel(*arguments)

    # The threads end with the call, so a later fork inherits none.
    with ThreadPoolExecutor(thread_count - 1) as pool:
        results = pool.map(run_calls, range(1, thread_count))
        run_calls(0)
        list(results)
