"""Running tasks on a thread pool that survives `fork` and responds to Ctrl-C."""

import math
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from .options import MAX_THREADS


class _ThreadPool:
    """Threads that start on demand. `concurrent.futures` would add a twentieth to a short command, by its imports."""

    def __init__(self) -> None:
        self._idle_queues: list[SimpleQueue[Callable[[], object]]] = []
        self._thread_count = 0

    def submit(self, job: Callable[[], object]) -> None:
        """Start `job`, which must not raise, on an idle or a new thread. Raise RuntimeError if there is neither."""
        try:
            jobs = self._idle_queues.pop()
        except IndexError:
            if self._thread_count >= MAX_THREADS:
                raise RuntimeError("the thread pool is full") from None
            jobs = SimpleQueue()
            name = f"tiledist_{self._thread_count}"
            threading.Thread(target=self._run_jobs, args=(jobs,), name=name, daemon=True).start()
            self._thread_count += 1
        jobs.put(job)

    def _run_jobs(self, jobs: SimpleQueue[Callable[[], object]]) -> None:
        while True:
            jobs.get()()
            self._idle_queues.append(jobs)


def _reset_pool() -> None:
    """Create the pool. A forked child has none of its parent's threads."""
    global _pool
    _pool = _ThreadPool()


_pool: _ThreadPool
_reset_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)


def run_tasks[Task](run_task: Callable[[int, Task], object], tasks: Iterable[Task], thread_count: int) -> None:
    """Call `run_task(worker, task)` for each task, starting them in order. The calling thread is worker 0.

    After a failure no more tasks start, and the error of the earliest one that failed is raised, whatever the timing.
    """
    if thread_count == 1:
        for task in tasks:
            run_task(0, task)
        return
    indexed_tasks, lock, stopped = enumerate(tasks), threading.Lock(), threading.Event()
    failures: dict[float, BaseException] = {}
    worker_locks = {worker: threading.Lock() for worker in range(1, thread_count)}

    def run_worker(worker: int) -> None:
        while not stopped.is_set():
            with lock:
                item = next(indexed_tasks, None)
            if item is None:
                return
            try:
                run_task(worker, item[1])
            except Exception as error:
                failures[item[0]] = error
                stopped.set()

    def run_pooled_worker(worker: int) -> None:
        with worker_locks[worker]:
            try:
                run_worker(worker)
            except BaseException as error:  # Such as an error of the iterator `tasks`.
                failures[math.inf] = error
                stopped.set()

    try:
        with suppress(RuntimeError):  # The interpreter is exiting, or allows no more threads: this one does the rest.
            for worker in worker_locks:
                _pool.submit(partial(run_pooled_worker, worker))
        run_worker(0)
    finally:
        stopped.set()
        for worker_lock in worker_locks.values():
            with worker_lock:  # Wait for a running worker. One that starts later finds `stopped` set.
                pass
    if failures:
        raise failures[min(failures)]
