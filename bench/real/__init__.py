"""Self searches of real vectors, preparation included: each .npy file in --data. `datasets` builds four."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import tiledist as td
from tiledist.runtime.context import RunContext

from ..harness import Measurement, compute_speedup, measure_speedup, time_once

_K, _SAMPLE_SIZE, _MIN_RECALL = 10, 2000, 0.99
_GRAPH_DEGREES = (_K + 1, 15, 20, 30)
"""PyNNDescent's `n_neighbors`, tried in order until the recall is reached."""


def _measure_each_set(
    directory: Path | None, measure: Callable[[str, np.ndarray], Measurement], target: float
) -> Iterator[Measurement]:
    ratios = []
    for path in sorted(directory.glob("*.npy")) if directory else []:
        rows = np.load(path)
        yield (measurement := measure(f"{path.stem} {len(rows)}x{rows.shape[1]}", rows))
        ratios.append(measurement.value)
    if ratios:
        yield Measurement("geometric mean", statistics.geometric_mean(ratios), "x", target)
    else:
        print("  skipped: --data names no directory with .npy files; bench/real/datasets.py builds them")


def _compare_with_screen(label: str, search: Callable[..., object]) -> Measurement:
    peers = {"the screen": partial(search, device="cpu", context=RunContext(strategy="screen"))}
    return measure_speedup(label, partial(search, device="cpu"), peers, None, round_count=2)


def _compare_radius_search(function: Callable[..., object], label: str, rows: np.ndarray) -> Measurement:
    r = float(np.quantile(td.knn(rows, rows[:_SAMPLE_SIZE], k=2, device="cpu").distances[:, 1], 0.05))
    return _compare_with_screen(label, partial(function, rows, r=r))


def _compare_with_pynndescent(label: str, rows: np.ndarray) -> Measurement:
    from pynndescent import NNDescent

    search = partial(td.knn, rows, k=_K, device="cpu")
    seconds, limits = time_once(search)[0], search().distances[:, -1:] * (1 + 1e-5)
    NNDescent(rows[:5000], n_jobs=-1)  # Compiles its kernels.
    for degree in _GRAPH_DEGREES:
        peer_seconds, graph = time_once(partial(NNDescent, rows, n_neighbors=degree, n_jobs=-1, random_state=0))
        if (recall := np.mean(graph.neighbor_graph[1][:, 1 : _K + 1] <= limits)) >= _MIN_RECALL:
            break
    measurement = compute_speedup(label, {"tiledist": seconds, "PyNNDescent": peer_seconds}, None)
    return replace(measurement, detail=f"{measurement.detail}, {degree} neighbors, recall {recall:.3f}")


def time_knn(data: Path | None) -> Iterator[Measurement]:
    """k=10, against the screen alone"""
    return _measure_each_set(data, lambda label, rows: _compare_with_screen(label, partial(td.knn, rows, k=_K)), 3)


def time_approximate_graph(data: Path | None) -> Iterator[Measurement]:
    """k=10, against PyNNDescent with the fewest neighbors, up to 30, that give 99% recall"""
    return _measure_each_set(data, _compare_with_pynndescent, 2)


def time_radius(data: Path | None) -> Iterator[Measurement]:
    """r at the 5% quantile of the distance to the nearest row, against the screen alone"""
    return _measure_each_set(data, partial(_compare_radius_search, td.radius), 8)


def time_duplicates(data: Path | None) -> Iterator[Measurement]:
    """the same r, against the screen alone"""
    return _measure_each_set(data, partial(_compare_radius_search, td.duplicates), 8)


BENCHMARKS = (time_knn, time_approximate_graph, time_radius, time_duplicates)
