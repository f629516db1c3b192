"""Every measure through every interface, on random inputs, against its fastest peer."""

import re
import statistics
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..harness import GEMM_TARGET_RATIO, Measurement, compute_speedup, measure_best_times, time_once
from ..peers import build_peer_calls
from .cases import Case, generate_cases
from .curation import CURATION_INTERFACES
from .growth import measure_growth
from .interfaces import INTERFACES as CALL_INTERFACES
from .rows import make_inputs

INTERFACES = CALL_INTERFACES | CURATION_INTERFACES
_MIN_TARGET_SECONDS = 1e-3
"""A job that tiledist finishes in less time has no target."""


def _summarize_result(case: Case, result: Any) -> float:
    """Return a statistic of `result` that is equal for all correct results."""
    operation, (n, _, _) = case.task.operation, case.task.shape
    if result is None or operation == "cmeans":
        return 0.0
    if operation == "duplicates":
        return len(np.unique(result))
    if hasattr(result, "nnz"):
        return result.nnz
    if operation == "radius":
        return len(result[1]) if hasattr(result, "to_sparse") or not case.is_self else max(len(result[1]) - n, 0)
    if operation == "knn":
        return np.nanmean(np.reshape(result[0], (n, -1))[:, -1], dtype=np.float64)
    if operation == "matrix" and case.is_self:
        result = result[: n - 1] if result.ndim == 1 else result[0, 1:]
    return np.nanmean(result, dtype=np.float64)


def _measure_case(case: Case) -> Measurement:
    """Return the speedup for `case`. Only peers whose first time is within twice the best are timed again."""
    x, y, r = make_inputs(case)
    task = replace(case.task, r=r)
    peer_calls = build_peer_calls(task)
    with tempfile.TemporaryDirectory() as directory:
        calls = INTERFACES[case.interface](task, x, y, Path(directory))
        expected, peers, first_times, mismatched_peers = _summarize_result(case, calls.tiledist_call()), {}, {}, set()
        if case.interface == "command":  # Each process takes a second, so the peers are compared in this one.
            seconds = {
                name: time_once(lambda peer_call=peer_call: peer_call.run(x, y))[0]
                for name, peer_call in peer_calls.items()
            }
            peer_calls = {name: peer_calls[name] for name in peer_calls if seconds[name] < min(seconds.values()) + 0.5}
        for name, peer_call in peer_calls.items():
            peers[name] = calls.make_peer_call(name, peer_call.run)
            first_times[name], result = time_once(peers[name])
            if not np.isclose(_summarize_result(case, result), expected, 0.03, 1e-3):
                mismatched_peers.add(name)
        fastest_peers = {
            name: peers[name] for name in peers if first_times[name] < 2 * min(first_times.values()) + 0.02
        }
        if case.interface == "command":
            fastest_peers = {(name := min(first_times, key=first_times.__getitem__)): peers[name]}
        times = measure_best_times(
            {"tiledist": calls.tiledist_call, **fastest_peers},
            1 if case.interface == "command" else 2,
            repeat_seconds=0.02,
        )
    times |= {name: min(times[name], first_times[name]) for name in fastest_peers}

    def get_target(name: str) -> float:
        return GEMM_TARGET_RATIO if peer_calls[name].uses_gemm else 0.8 if name == "cKDTree" else 1

    peers_over_target = [name for name in fastest_peers if times[name] < get_target(name) * times["tiledist"]]
    peer = min(peers_over_target or fastest_peers, key=times.__getitem__)
    measurement = compute_speedup(
        str(case), times, get_target(peer) if times["tiledist"] > _MIN_TARGET_SECONDS else None, peer
    )
    return replace(measurement, detail=measurement.detail + " (different result)" * (peer in mismatched_peers))


def time_jobs(seed: int, pattern: str) -> Iterator[Measurement]:
    """worst first; --seed generates the jobs, and --jobs filters them"""
    results = []
    with warnings.catch_warnings(action="ignore"):
        for case in generate_cases(seed):
            if re.search(pattern, str(case)):
                results.append((case.interface, _measure_case(case)))
                print(results[-1][1], file=sys.stderr, flush=True)
    yield from sorted((measurement for _, measurement in results), key=lambda measurement: measurement.value)
    for interface in (*INTERFACES, "every interface"):
        if selected := [
            measurement for case_interface, measurement in results if interface in (case_interface, "every interface")
        ]:
            ratios = [measurement.value for measurement in selected]
            detail = f"{len(ratios)} jobs, median {statistics.median(ratios):.2f}x, "
            detail += f"{sum(measurement.misses_target for measurement in selected)} missed"
            target = {"command": 1.2, "every interface": 5}.get(interface)
            yield Measurement(
                f"geometric mean, {interface}", statistics.geometric_mean(ratios), "x", target, detail=detail
            )


BENCHMARKS = (time_jobs, measure_growth)
