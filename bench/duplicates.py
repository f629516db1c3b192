"""The default method of `duplicates` against connected components, and its memory when every pair is near."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

import tiledist as td

from .harness import Measurement, format_duration, measure_best_times, measure_peak_megabytes

MAX_TIME_RATIO = 1.3

CaseFactory = Callable[[], tuple[Any, dict[str, Any]]]
"""Returns the rows, and the keyword arguments of `duplicates`."""


def _sample_group_labels(row_count: int, group_count: int, is_sorted: bool = False) -> np.ndarray:
    groups = np.random.default_rng(0).permutation(row_count) % group_count
    return np.sort(groups) if is_sorted else groups


def _make_vectors(
    shape: tuple[int, int], group_count: int, *, noise: float = 1e-5, is_sorted: bool = False, **options: Any
) -> tuple[Any, dict[str, Any]]:
    """Return normal centers, each repeated with `noise`. By default the radius covers exactly one group."""
    random = np.random.default_rng(1)
    rows = random.standard_normal((group_count, shape[1]), np.float32)[
        _sample_group_labels(shape[0], group_count, is_sorted)
    ]
    rows += noise * random.standard_normal(shape, np.float32)
    return da.from_array(rows) if "memory" in options else rows, {"r": 10 * noise * shape[1] ** 0.5, **options}


def _make_boolean_rows(row_count: int, column_count: int, group_count: int) -> np.ndarray:
    random = np.random.default_rng(2)
    members = (random.random((group_count, column_count), np.float32) < 0.05)[
        _sample_group_labels(row_count, group_count)
    ]
    members[np.arange(row_count), random.integers(column_count, size=row_count)] ^= True
    return members


def _make_strings() -> tuple[Any, dict[str, Any]]:
    random = np.random.default_rng(3)
    letters = random.integers(97, 123, (30_000, 12), np.uint8)[_sample_group_labels(50_000, 30_000)]
    letters[:, 5] = random.integers(97, 123, 50_000)
    return letters.view("S12").ravel().astype(str).tolist(), {"r": 1, "metric": "levenshtein"}


def _make_table() -> tuple[Any, dict[str, Any]]:
    rows = _make_vectors((15_000, 8), 10_000)[0]
    rows[:, 1:][np.random.default_rng(4).random((15_000, 7)) < 0.05] = np.nan
    return rows, {"r": 1e-3, "metric": "gower"}


def _make_mostly_missing_table() -> tuple[Any, dict[str, Any]]:
    """Return binary answers of which most are missing, so that many rows agree on all columns that both have."""
    random = np.random.default_rng(6)
    rows = np.where(random.random((15_000, 30)) < 0.55, np.nan, random.integers(0, 2, (15_000, 30)))
    return rows, {"r": 0, "metric": "gower"}


CASES: dict[str, CaseFactory] = {
    "60,000 x 384 cosine, 10% duplicates": partial(_make_vectors, (60_000, 384), 54_000, metric="cosine", r=0.2),
    "100,000 x 32, no duplicates": partial(_make_vectors, (100_000, 32), 100_000),
    "100,000 x 32, 10 exact copies of each": partial(_make_vectors, (100_000, 32), 10_000, noise=0),
    "100,000 x 32, identical": partial(_make_vectors, (100_000, 32), 1, noise=0),
    "100,000 x 32, nearly identical": partial(_make_vectors, (100_000, 32), 1),
    "100,000 x 32, 20 sorted groups": partial(_make_vectors, (100_000, 32), 20, is_sorted=True),
    "100,000 x 32, 1,000 groups": partial(_make_vectors, (100_000, 32), 1000),
    "100,000 x 32, 1,000 sorted groups": partial(_make_vectors, (100_000, 32), 1000, is_sorted=True),
    "100,000 x 32, 1% of the pairs near": partial(_make_vectors, (100_000, 32), 100_000, r=5.7),
    "100,000 x 32, 10% of the pairs near": partial(_make_vectors, (100_000, 32), 100_000, r=6.7),
    "100,000 x 128 cosine, 5% of the pairs near": partial(
        _make_vectors, (100_000, 128), 100_000, metric="cosine", r=0.855
    ),
    "100,000 x 32, half of the pairs near": partial(_make_vectors, (100_000, 32), 100_000, r=8),
    "1,000,000 x 3, few duplicates": partial(_make_vectors, (10**6, 3), 10**6, r=0.005),
    "1,000,000 x 3, 10 neighbors a row": partial(_make_vectors, (10**6, 3), 10**6, r=0.05),
    "1,000,000 x 3, 100 neighbors a row": partial(_make_vectors, (10**6, 3), 10**6, r=0.1),
    "1,000,000 x 3, sorted groups of 10": partial(_make_vectors, (10**6, 3), 10**5, is_sorted=True),
    "1,000,000 x 3, sorted groups of 100": partial(_make_vectors, (10**6, 3), 10**4, is_sorted=True),
    "1,000,000 x 3, nearly identical": partial(_make_vectors, (10**6, 3), 1),
    "1,000,000 x 3, 50 sorted groups": partial(_make_vectors, (10**6, 3), 50, is_sorted=True),
    "1,000,000 x 2, a random walk": lambda: (np.random.default_rng(5).normal(size=(10**6, 2)).cumsum(axis=0), {"r": 4}),
    "500 x 16, 10% duplicates": partial(_make_vectors, (500, 16), 450),
    "5,000 x 16, 10% duplicates": partial(_make_vectors, (5000, 16), 4500),
    "50,000 fingerprints of 1,024 bits": lambda: (
        _make_boolean_rows(50_000, 1024, 30_000),
        {"r": 0.2, "metric": "jaccard"},
    ),
    "30,000 sparse rows": lambda: (sparse.csr_array(_make_boolean_rows(30_000, 1000, 20_000), dtype="f4"), {"r": 1.5}),
    "50,000 strings": _make_strings,
    "15,000 table rows with missing values": _make_table,
    "15,000 table rows, mostly missing": _make_mostly_missing_table,
    "100,000 fingerprints, 3 groups": lambda: (_make_boolean_rows(100_000, 1024, 3), {"r": 0.2, "metric": "jaccard"}),
    "20,000 x 32 kl_divergence, 1,000 groups": lambda: (
        abs(_make_vectors((20_000, 32), 1000)[0]),
        {"r": 1e-3, "metric": "kl_divergence"},
    ),
    "Dask, 100,000 x 32, 10% duplicates": partial(_make_vectors, (100_000, 32), 90_000, memory="20MB"),
    "Dask, 100,000 x 32, 1,000 groups": partial(_make_vectors, (100_000, 32), 1000, memory="20MB"),
    "Dask, 100,000 x 32, half of the pairs near": partial(_make_vectors, (100_000, 32), 100_000, r=8, memory="20MB"),
    "Dask, 100,000 x 32, 1% of the pairs near": partial(_make_vectors, (100_000, 32), 100_000, r=5.7, memory="20MB"),
    "Dask, 300,000 x 3, few duplicates": partial(_make_vectors, (300_000, 3), 300_000, r=0.005, memory="50MB"),
    "Dask, 300,000 x 3, 30 neighbors a row": partial(_make_vectors, (300_000, 3), 300_000, r=0.1, memory="50MB"),
    "Dask, 100,000 x 32, nearly identical": partial(_make_vectors, (100_000, 32), 1, memory="20MB"),
}


def time_leader_method() -> Iterator[Measurement]:
    """the time of method="leader" over that of method="chain" on the same rows"""
    for name, make_case in CASES.items():
        rows, options = make_case()
        calls = {
            method: partial(td.duplicates, rows, method=method, device="cpu", **options)
            for method in ("leader", "chain")
        }
        times = measure_best_times(calls)
        detail = f"{format_duration(times['leader'])} against {format_duration(times['chain'])}"
        yield Measurement(
            name, times["leader"] / times["chain"], "x", MAX_TIME_RATIO, is_upper_bound=True, detail=detail
        )


def measure_memory() -> Iterator[Measurement]:
    """beyond the input, for 100,000 x 32 rows with half of the pairs within r (as edges, 40,000 MB)"""
    setup = """
        import numpy as np, tiledist as td
        rows = np.random.default_rng(0).standard_normal((100_000, 32), np.float32)
        td.duplicates(rows[:5000], r=8, method="butina", device="cpu")
    """
    for method in ("leader", "butina"):
        statement = f'td.duplicates(rows, r=8, method="{method}", device="cpu")'
        yield Measurement(method, measure_peak_megabytes(setup, statement), " MB", 200, is_upper_bound=True)


BENCHMARKS = (time_leader_method, measure_memory)
