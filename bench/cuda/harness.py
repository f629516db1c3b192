"""Inputs, peers and throughput measurements for the GPU suites."""

import functools
import importlib
import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np

from tiledist.runtime.devices import choose_backend, is_simulated

from ..harness import Measurement, TimedCall, format_duration, measure_best_times

BACKEND = choose_backend("cuda")


@functools.cache
def import_peer(name: str) -> Any:
    """Return a peer's module, or None if it is not installed. The simulator has no peers."""
    if is_simulated() or importlib.util.find_spec(name) is None:
        print(f"  {name} is not available, so it is not timed")
        return None
    return importlib.import_module(name)


def scale_count(count: int, simulated_count: int = 12) -> int:
    """Return `count`, or in the simulator a size that it can run."""
    return min(count, simulated_count) if is_simulated() else count


def make_rows(row_count: int, feature_count: int, seed: int = 0) -> Any:
    """Return uniform float32 rows on the GPU."""
    shape = scale_count(row_count), scale_count(feature_count, 3)
    return BACKEND.xp.random.default_rng(seed).random(shape, np.float32)


def measure_times(calls: Mapping[str, TimedCall]) -> dict[str, float]:
    """Return each call's best time, up to the end of the work that it has queued."""

    def run_and_wait(call: TimedCall) -> None:
        call()
        if not is_simulated():
            BACKEND.xp.cuda.Device().synchronize()

    return measure_best_times(
        {name: functools.partial(run_and_wait, call) for name, call in calls.items()}, 3, 0.5, 0.03
    )


def report_rate(name: str, seconds: float, pair_count: float, target: float | None = None) -> Measurement:
    """Return a throughput in 10^9 pairs a second. `target` is in pairs a second."""
    return Measurement(
        name, pair_count / seconds / 1e9, " G/s", target and target / 1e9, detail=format_duration(seconds)
    )


def measure_rate(name: str, call: TimedCall, pair_count: float, target: float | None = None) -> Measurement:
    """Time one call, and return its throughput."""
    return report_rate(name, measure_times({name: call})[name], pair_count, target)
