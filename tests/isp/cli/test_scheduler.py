"""Concurrency, the memory budget and cancellation of a batch."""

import threading
import time

import pytest

from isp.cli import scheduler
from isp.cli.scheduler import map_concurrently


def test_tasks_run_concurrently_and_return_in_order():
    barrier = threading.Barrier(3, timeout=10)

    def wait_for_others(task):
        barrier.wait()
        return task

    with map_concurrently(wait_for_others, range(30), lambda _: 1, 3) as results:
        assert list(results) == list(range(30))


def test_running_tasks_fit_in_memory_budget(monkeypatch):
    monkeypatch.setattr(scheduler, "get_memory_limit", lambda: 100 / scheduler.MEMORY_FRACTION)
    running = []

    def list_running(task_bytes):
        running.append(task_bytes)
        time.sleep(0.005)
        sizes = list(running)
        running.remove(task_bytes)
        return sizes

    with map_concurrently(list_running, [40, 40, 40, 500, 60, 60, 10], int, 8) as results:
        assert all(sum(sizes) <= 100 or sizes == [500] for sizes in results)


def test_interrupt_cancels_tasks_that_have_not_started():
    started, finished = [], []

    def run_task(task):
        started.append(task)
        time.sleep(0.02)
        finished.append(task)

    def raise_interrupt_in_batch():
        with map_concurrently(run_task, range(100), lambda _: 1, 2) as results:
            next(results)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        raise_interrupt_in_batch()
    assert sorted(finished) == sorted(started)
    assert len(started) <= 2 * scheduler.PENDING_TASKS_PER_WORKER
