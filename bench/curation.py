"""Filtered searches, incremental deduplication, and updating and loading an index."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tiledist as td

from .harness import Measurement, format_duration, measure_best_times, measure_speedup, time_once

_FEATURE_COUNT = 128


def _sample_rows(row_count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((row_count, _FEATURE_COUNT), np.float32)


def measure_filters() -> Iterator[Measurement]:
    """Cosine kNN of 5,000 queries in 100,000 rows, filtered and not."""
    rows, queries, random = _sample_rows(100_000), _sample_rows(5_000, 1), np.random.default_rng(2)

    def sample_labels(label_count: int) -> tuple[np.ndarray, ...]:
        return tuple(random.permutation(len(side)) % label_count for side in (rows, queries))

    def measure_filter(label: str, target: float | None, **arguments: Any) -> Measurement:
        search = partial(td.knn, rows, queries, k=10, metric="cosine")
        return measure_speedup(f"knn, {label}", partial(search, **arguments), {"unfiltered": search}, target)

    labels = sample_labels(10)
    yield measure_filter("different= with 10 labels", 0.8, different=labels)
    yield measure_filter("allow= with 90% admitted", 0.8, allow=random.random(len(rows)) < 0.9)
    yield measure_filter("max_similarity=0.9", 0.8, max_similarity=0.9)
    yield measure_filter("allow= with 1% admitted", 20, allow=random.random(len(rows)) < 0.01)
    yield measure_filter("same= with 1,000 even groups (bound by gathering)", None, same=sample_labels(1000))
    search = partial(td.knn, rows, k=10, metric="cosine")
    keyed_search = partial(search, same=sample_labels(1000)[0])
    yield measure_speedup("self knn, same= with 1,000 even groups", keyed_search, {"unfiltered": search}, 20)
    centers = _sample_rows(10, 3)
    rows, queries = rows + centers[labels[0]], queries + centers[labels[1]]
    yield measure_filter("different= with 10 labels that are clusters", None, different=labels)


def measure_search_by_key() -> Iterator[Measurement]:
    """Cosine kNN of 10,000 queries in 1,000,000 rows."""
    inputs, random = (_sample_rows(1_000_000), _sample_rows(10_000, 1)), np.random.default_rng(2)
    search = partial(td.knn, *inputs, k=10, metric="cosine")
    keyed_search = partial(search, same=[random.permutation(len(side)) % 1000 for side in inputs])
    yield measure_speedup("knn, same= with 1,000 even groups", keyed_search, {"unfiltered": search}, 20)


def measure_incremental_deduplication() -> Iterator[Measurement]:
    """10,000 new rows, a tenth of them duplicates, against 1,000,000 kept."""
    kept, new = _sample_rows(1_000_000), _sample_rows(10_000, 1)
    new[::10] = kept[::1000] + 0.01 * new[::10]
    arguments: dict[str, Any] = {"metric": "cosine", "min_similarity": 0.95}
    calls = {
        "duplicates": partial(td.duplicates, new, against=kept, **arguments),
        "radius": partial(td.radius, kept, new, **arguments),
    }
    times = measure_best_times(calls)
    detail = f"{format_duration(times['duplicates'])} against radius {format_duration(times['radius'])}"
    ratio = times["duplicates"] / times["radius"]
    yield Measurement("time of duplicates, 10,000 against 1,000,000", ratio, "x", 1.3, True, detail)


def measure_index_updates() -> Iterator[Measurement]:
    """An index of 1,000,000 x 128."""
    rows, new, build_times, add_times = _sample_rows(1_000_000), _sample_rows(10_000, 1), [], []
    for _ in range(4):
        seconds, index = time_once(partial(td.Index, rows, "cosine", device="cpu"))
        assert isinstance(index, td.Index)
        build_times.append(seconds)
        add_times.append(time_once(partial(index.add, new))[0])
    detail = f"{format_duration(min(add_times))} against {format_duration(min(build_times))}"
    yield Measurement(
        "add of 1% more rows, of a rebuild", 100 * min(add_times) / min(build_times), "%", 5, True, detail
    )
    with tempfile.TemporaryDirectory() as directory:
        index.save(directory)
        times = measure_best_times({"load": lambda: td.Index.load(directory, device="cpu").knn(new[:1], k=10)})
    yield Measurement("load and a first query, from the page cache", times["load"], "s", 0.2, True)


BENCHMARKS = (measure_filters, measure_search_by_key, measure_incremental_deduplication, measure_index_updates)
