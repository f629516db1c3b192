"""The threads of one simulated block. Each runs alone until it has to wait, which exposes a missing barrier."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

_IDLE_CYCLES = 1 << 40
"""How far the clock advances when no thread can run: beyond any timeout."""


class _Aborted(Exception):
    """Another thread of the block has failed."""


class SimulatedBlock:
    """A cooperative scheduler, and the state that the block's threads share."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count, self.clock = thread_count, 0
        self.shared_arrays: dict[object, np.ndarray] = {}
        self.mbarriers: dict[int, Any] = {}
        self._wakeups = [threading.Semaphore(0) for _ in range(thread_count)]
        self._conditions: dict[int, Callable[[], bool]] = dict.fromkeys(range(thread_count), lambda: True)
        """What each unfinished thread waits for, the longest waiting first."""
        self._can_time_out: set[int] = set()
        self._exchanges: dict[tuple[int, int, int], dict[object, Any]] = {}
        self._exchange_counts: Counter[tuple[int, int]] = Counter()
        self._error: BaseException | None = None

    def run(self, body: Callable[[int], None]) -> None:
        """Call `body(index)` on every thread, and raise the first error."""

        def run_thread(index: int) -> None:
            self._wakeups[index].acquire()
            try:
                if self._error is None:
                    body(index)
                    self._switch_thread()
            except Exception as error:
                self._abort(error)

        thread_count = [threading.Thread(target=run_thread, args=[i], daemon=True) for i in range(self.thread_count)]
        try:
            for thread in thread_count:
                thread.start()
            self._switch_thread()
            for thread in thread_count:
                thread.join()
        except BaseException as error:
            self._abort(error)
        if self._error is not None:
            raise self._error

    def _abort(self, error: BaseException) -> None:
        self._error = self._error or error
        for wakeup in self._wakeups:
            wakeup.release()

    def _switch_thread(self) -> None:
        """Wake the next thread that can run."""
        if not self._conditions:
            return
        index = next((index for index, condition in self._conditions.items() if condition()), None)
        if index is None:
            if not self._can_time_out:
                raise RuntimeError(f"deadlock: the threads {sorted(self._conditions)} wait for each other")
            index, self.clock = min(self._can_time_out), self.clock + _IDLE_CYCLES
        del self._conditions[index]
        self._can_time_out.discard(index)
        self._wakeups[index].release()

    def wait_until(self, index: int, condition: Callable[[], bool], *, can_time_out: bool = False) -> bool:
        """Let other threads run until `condition` holds, or with `can_time_out` until none can. Return its value."""
        self._conditions[index] = condition
        if can_time_out:
            self._can_time_out.add(index)
        self._switch_thread()
        self._wakeups[index].acquire()
        if self._error is not None:
            raise _Aborted
        return condition()

    def exchange(self, index: int, group_size: int, value: Any, combine: Callable[[list[Any]], Any] = list) -> Any:
        """Wait for the `group_size` consecutive threads that include `index`, and return `combine` of their values."""
        group_size = min(group_size, self.thread_count)
        self._exchange_counts[index, group_size] += 1
        key = group_size, index // group_size, self._exchange_counts[index, group_size]
        values = self._exchanges.setdefault(key, {})
        values[index % group_size] = value
        if len(values) == group_size:
            values["result"] = combine([values[rank] for rank in range(group_size)])
            del self._exchanges[key]
        self.wait_until(index, lambda: "result" in values)
        return values["result"]
