"""The thread pool."""

import threading
import weakref

import numpy as np
import pytest

from tiledist.runtime import threads
from tiledist.runtime.threads import run_tasks


def test_workers_run_concurrently_and_nested_calls_complete():
    barrier, results = threading.Barrier(3, timeout=60), []

    def run_outer(worker, task):
        barrier.wait()
        run_tasks(lambda _, inner: results.append((worker, inner)), range(4), 2)

    run_tasks(run_outer, range(3), 3)
    assert sorted(results) == [(worker, inner) for worker in range(3) for inner in range(4)]


def test_error_of_the_earliest_failed_task_is_raised():
    later_has_failed = threading.Event()

    def fail(_, task):
        later_has_failed.set() if task else later_has_failed.wait(60)
        raise LookupError(task)

    with pytest.raises(LookupError, match="0"):
        run_tasks(fail, range(2), 2)


def test_error_of_the_task_iterator_in_a_pool_thread_is_raised():
    has_failed = threading.Event()

    def generate_tasks():
        while threading.current_thread() is threading.main_thread():
            yield
        has_failed.set()
        raise LookupError

    with pytest.raises(LookupError):
        run_tasks(lambda *_: has_failed.wait(60), generate_tasks(), 2)


def test_calling_thread_runs_all_tasks_if_the_pool_is_full(monkeypatch):
    monkeypatch.setattr(threads, "_pool", threads._ThreadPool())
    monkeypatch.setattr(threads, "MAX_THREADS", 0)
    results = []
    run_tasks(lambda *arguments: results.append(arguments), range(3), 4)
    assert results == [(0, 0), (0, 1), (0, 2)]


def test_idle_threads_do_not_retain_the_tasks():
    barrier, is_released, tasks = threading.Barrier(2, timeout=60), threading.Event(), [np.ones(1), np.ones(1)]
    weakref.finalize(tasks[1], is_released.set)
    run_tasks(lambda *_: barrier.wait(), tasks, 2)
    del tasks
    assert is_released.wait(60)
