"""Progress reporting."""

import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from .options import ProgressOption

Report = Callable[[int, int], object]

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10.0
_MIN_ESTIMATE_SECONDS = 4.0
_MAX_SETTLING_RATIO, _MAX_SETTLED_RATIO = 1.25, 3.0
"""How far two consecutive rates may differ for the first estimate, and for a later one."""
_SAMPLE_SPACING = 1.02


class _RateEstimator:
    """The rate over the later half of the elapsed time, which excludes the start: compilation, and cold caches."""

    def __init__(self) -> None:
        self._samples: list[tuple[float, int]] = []
        self._is_settled = False

    def add_sample(self, seconds: float, done: int) -> None:
        """Record the progress after `seconds`. The samples are spaced geometrically, so they stay few."""
        if not self._samples or seconds > self._samples[-1][0] * _SAMPLE_SPACING:
            self._samples.append((seconds, done))

    def estimate_rate(self) -> float | None:
        """Return the rate, or None unless the two parts of that half agree on it."""
        samples, (stop_seconds, stop_done) = self._samples, self._samples[-1]
        start_index = bisect_right(samples, (stop_seconds / 2, stop_done)) - 1
        start_index = min(start_index, len(samples) - 3)  # Partitions on a cluster may report rarely.
        if start_index < 0 or stop_seconds < _MIN_ESTIMATE_SECONDS:
            return None
        start_seconds, start_done = samples[start_index]
        middle_seconds, middle_done = samples[(start_index + len(samples) - 1) // 2]
        slower_rate, faster_rate = sorted(
            [
                (middle_done - start_done) / (middle_seconds - start_seconds),
                (stop_done - middle_done) / (stop_seconds - middle_seconds),
            ]
        )
        max_ratio = _MAX_SETTLED_RATIO if self._is_settled else _MAX_SETTLING_RATIO
        self._is_settled = 0 < faster_rate <= slower_rate * max_ratio
        return (stop_done - start_done) / (stop_seconds - start_seconds) if self._is_settled else None


class _ProgressDisplay:
    """A bar on a terminal, and plain lines in a log. Short jobs show nothing."""

    def __init__(self, unit: str, cleanup: ExitStack) -> None:
        self.unit, self.cleanup = unit, cleanup
        self.start_time = time.monotonic()
        self.next_update_time = self.start_time + _QUIET_SECONDS
        self.show: Callable[[int, str], object] | None = None
        self.estimator = _RateEstimator()

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done:
            self.estimator.add_sample(now - self.start_time, done)
        # Completion is shown only if earlier progress was.
        if not done or (now < self.next_update_time if done < total else self.show is None):
            return
        is_terminal = sys.stderr.isatty()
        self.next_update_time = now + (0.1 if is_terminal else _SECONDS_BETWEEN_LINES)
        if self.show is None:
            self.show = (
                self._start_bar(total) if is_terminal else lambda _, text: print(text, file=sys.stderr, flush=True)
            )
        text = f"{done / total:4.0%} of {total:,} {self.unit}"
        if rate := self.estimator.estimate_rate() if done < total else done / (now - self.start_time):
            text += f", {rate:,.0f} a second, {timedelta(seconds=round((total - done) / rate))} left"
        self.show(done, text)

    def _start_bar(self, total: int) -> Callable[[int, str], object]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        bar = Progress(BarColumn(20), "{task.description}", console=Console(stderr=True), redirect_stdout=False)
        task = self.cleanup.enter_context(bar).add_task("", total=total)
        return lambda done, text: bar.update(task, completed=done, description=text)


@contextmanager
def report_progress(progress: ProgressOption, unit: str) -> Iterator[Report | None]:
    """Yield the function to call with (done, total), or None if `progress` is off."""
    with ExitStack() as cleanup:
        yield _ProgressDisplay(unit, cleanup) if progress is True else progress or None


class ProgressCounter:
    """The progress of a job in stages, which may count in other units."""

    def __init__(self, report: Report | None, total: int) -> None:
        self._report, self._total, self._done, self._lock = report, total, 0.0, threading.Lock()

    def add(self, amount: float, *, report: bool = True) -> None:
        """Count some work. Only the thread that started the job may report it."""
        with self._lock:
            self._done += amount
        if report and self._report is not None and (done := int(self._done)) < self._total:
            self._report(done, self._total)

    def advance_to(self, done: float) -> None:
        """Count work up to `done`, unless more is counted already."""
        self.add(max(done - self._done, 0))

    def create_stage(self, amount: float) -> Report | None:
        """Return the `progress` option of a call that does `amount` of the work."""
        start = self._done
        return self._report and (lambda done, total: self.advance_to(start + amount * done / total))


@contextmanager
def count_progress(progress: ProgressOption, total: int) -> Iterator[ProgressCounter]:
    """Yield a counter of `total` pairs, and report completion when the block ends."""
    with report_progress(progress, "pairs") as report:
        yield ProgressCounter(report, total)
        if report is not None and total:
            report(total, total)
