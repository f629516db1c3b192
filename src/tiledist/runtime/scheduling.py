"""Where Dask tasks run, and how they share a machine."""

import os
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tiledist_kernels.contract import Backend

from .devices import choose_backend
from .diagnostics import TiledistWarning, warn
from .options import Options

Graph = dict[Any, Any]


def _reset_locks() -> None:
    global _worker_locks
    _worker_locks = defaultdict(threading.RLock)


_worker_locks: defaultdict[str | None, Any]
_reset_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)


def _get_worker() -> Any:
    """Return the `distributed` worker whose task this thread is running, if any."""
    try:
        return sys.modules["distributed"].get_worker()
    except (KeyError, AttributeError, ValueError):
        return None


def is_on_worker() -> bool:
    """Return whether this thread runs a task of a `distributed` cluster."""
    return _get_worker() is not None


def get_active_client() -> Any:
    """Return the `distributed` client that Dask would use. A task has none: waiting for others could deadlock."""
    if "distributed" not in sys.modules or is_on_worker():
        return None
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, sys.modules["distributed"].Client) and not client.asynchronous else None


def get_process_id() -> tuple[str, int]:
    """Return the host name and the process id."""
    import platform

    return platform.node(), os.getpid()


@contextmanager
def acquire_worker(options: Options, planner_id: tuple[str, int]) -> Iterator[Options]:
    """Wait for this process's or worker's other tasks, and yield the options with the threads that are then free.

    One task on all threads needs the memory of one, suits a GPU, and is the same under every scheduler.
    """
    worker = _get_worker()
    threads = worker.state.nthreads if worker else None if get_process_id() == planner_id else 1
    with _worker_locks[worker and worker.address]:
        yield options._replace(threads=options.threads or threads)


def warn_from_task(message: str) -> None:
    """Issue a warning in this process or, from a worker, in the client's."""
    if is_on_worker():
        sys.modules["distributed"].warn(message, TiledistWarning)
    else:
        warn(message)


def _get_device_type(device: str) -> str:
    return choose_backend(device).name.partition(":")[0]


class Cluster:
    """The workers that a job will have: those of the active client, or this process alone."""

    def __init__(self, options: Options, gpu_id: int | None = None, *, is_local: bool = False) -> None:
        client: Any = None if is_local else get_active_client()
        self.client = client
        self.worker_count, self.memory = 1, options.memory
        """`memory` is the host memory budget of one task."""
        if client is None:
            self.backend: Backend = choose_backend(options.device, gpu_id)
            self.device = self.backend.name
            return
        client.wait_for_workers(1)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        self.worker_count, self.memory = max(len(workers), 1), options.memory or min(limits, default=0) // 4 or None
        # Fits and checkpoints are tied to one kind of device, so "auto" takes GPUs only if every worker has one.
        device_types = set(client.run(_get_device_type, options.device, on_error="ignore").values())
        self.device = options.device if options.device != "auto" else "cuda" if device_types == {"cuda"} else "cpu"
        try:
            self.backend = choose_backend(self.device)
        except RuntimeError:
            if not device_types:
                raise
            self.backend = choose_backend("cpu")  # It only fits parameters and merges.

    @property
    def has_gpus(self) -> bool:
        return self.device.startswith("cuda")

    def run(self, graph: Graph, keys: Sequence[Any], consume: Callable[[Any, Any], object]) -> None:
        """Compute these keys, and call `consume(key, value)` on this thread for each, in any order."""
        if self.client is None:
            from dask.local import get_sync
            from dask.task_spec import Task, TaskRef

            sinks = [Task(("deliver", n), consume, key, TaskRef(key)) for n, key in enumerate(keys)]
            get_sync(graph | {sink.key: sink for sink in sinks}, [sink.key for sink in sinks])
            return
        from distributed import as_completed

        with ignore_large_graph_warning():
            futures = as_completed(self.client.get(graph, list(keys), sync=False))
        try:
            for future in futures:
                consume(future.key, future.result())
        finally:
            self.client.cancel(list(futures.futures))


@contextmanager
def ignore_large_graph_warning() -> Iterator[None]:
    """Rows in memory travel in the graph: unlike scattered ones, they then outlive any worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
