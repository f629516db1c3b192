"""The sweep's Python jobs at two sizes, ten times apart."""

import re
import tracemalloc
import warnings
from collections.abc import Iterator
from dataclasses import replace

from ..harness import Measurement, TimedCall, format_duration, measure_best_times
from .cases import MAX_ELEMENTS, MAX_ROWS, Case, generate_cases
from .interfaces import build_python_calls
from .rows import make_inputs

_MAX_GROWTH_RATIO = 2
"""It exceeds 1 because the larger job may overflow a cache that holds the smaller one."""
_MIN_PEAK_BYTES = 4e6
"""The approximate size of one thread's buffers. A small job uses only one thread."""
_MAX_PAIRS = 3e7
_REPORTED_CASE_COUNT = 10


def _resize_case(case: Case, factor: float) -> Case:
    """Return `case` with the row count of its longer input, or of both if they are equal, scaled by `factor`."""
    n, m, feature_count = case.task.shape
    shape = int(n * factor) if n >= m else n, int(m * factor) if m >= n else m, feature_count
    return replace(case, task=replace(case.task, shape=shape))


def _count_pairs(case: Case) -> int:
    n, m, _ = case.task.shape
    return n if case.task.operation in ("paired", "cmeans") else n * m


def _choose_sizes(case: Case) -> tuple[Case, Case] | None:
    small, large = _resize_case(case, 0.1), _resize_case(case, 10)
    *row_counts, feature_count = large.task.shape
    if max(row_counts) <= min(MAX_ROWS, MAX_ELEMENTS // feature_count) and _count_pairs(large) <= _MAX_PAIRS:
        return case, large
    min_rows = max(case.task.k + 1, 3 * feature_count if case.task.metric == "mahalanobis" else 50)
    return (small, case) if max(small.task.shape[:2]) >= min_rows else None


def _build_call(case: Case) -> TimedCall:
    x, y, r = make_inputs(case)
    return build_python_calls(replace(case.task, r=r), x, y, None).tiledist_call


def _measure_peak_bytes(call: TimedCall) -> float:
    tracemalloc.start()
    try:
        call()
        return max(tracemalloc.get_traced_memory()[1], _MIN_PEAK_BYTES)
    finally:
        tracemalloc.stop()


def measure_growth(seed: int, pattern: str) -> Iterator[Measurement]:
    """at ten times the rows: time over the growth of the pairs, and peak memory over that of the rows or the matrix"""
    time_ratios, memory_ratios = [], []
    with warnings.catch_warnings(action="ignore"):
        for case in generate_cases(seed):
            if case.interface == "python" and re.search(pattern, str(case)) and (sizes := _choose_sizes(case)):
                calls = dict(zip(("small", "large"), map(_build_call, sizes), strict=True))
                small_seconds, large_seconds = measure_best_times(calls, 2, repeat_seconds=0.02).values()
                small_bytes, large_bytes = map(_measure_peak_bytes, calls.values())
                pair_ratio = _count_pairs(sizes[1]) / _count_pairs(sizes[0])
                detail = f"{format_duration(large_seconds)} against {format_duration(small_seconds)}"
                time_ratios.append(
                    Measurement(
                        f"time, {sizes[1]}",
                        large_seconds / small_seconds / pair_ratio,
                        "x",
                        _MAX_GROWTH_RATIO,
                        True,
                        detail,
                    )
                )
                detail = f"{large_bytes / 1e6:.0f} MB against {small_bytes / 1e6:.0f}"
                expected_memory_ratio = pair_ratio if case.task.operation == "matrix" else 10
                memory_ratios.append(
                    Measurement(
                        f"memory, {sizes[1]}",
                        large_bytes / small_bytes / expected_memory_ratio,
                        "x",
                        _MAX_GROWTH_RATIO,
                        True,
                        detail,
                    )
                )
    for measurements in time_ratios, memory_ratios:
        measurements.sort(key=lambda measurement: -measurement.value)
        yield from measurements[
            : max(_REPORTED_CASE_COUNT, sum(measurement.misses_target for measurement in measurements))
        ]
    yield Measurement("jobs timed at both sizes", len(time_ratios), "")
