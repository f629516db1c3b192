"""Custom formulas, and mixed-type tables."""

import math
from collections.abc import Iterator
from functools import partial

import gower
import numpy as np
import pandas as pd
from scipy.spatial import distance

import tiledist as td

from .harness import Measurement, format_duration, measure_best_times, measure_speedup

_BOUNDED_FORMULA = td.custom(lambda x, y: abs(x - y) / (1 + abs(x - y)))


def time_custom_formulas() -> Iterator[Measurement]:
    """a formula's time over that of a similar built-in measure, 2000x2000x128"""
    formulas_by_metric = {
        "cityblock": td.custom(lambda x, y: abs(x - y)),
        "euclidean": td.custom(lambda x, y: (x - y) ** 2, finish=math.sqrt),
        "chebyshev": td.custom(lambda x, y: abs(x - y), reduce="max"),
        "canberra": _BOUNDED_FORMULA,
    }
    for dtype in ("float32", "float64"):
        x, y = np.random.default_rng(0).random((2, 2000, 128)).astype(dtype)
        for name, formula in formulas_by_metric.items():
            calls = {
                key: partial(td.cdist, x, y, metric, device="cpu")
                for key, metric in (("custom", formula), (name, name))
            }
            times = measure_best_times(calls, round_count=4)
            detail = f"{format_duration(times['custom'])} against {format_duration(times[name])}"
            yield Measurement(
                f"like {name}, {dtype}", times["custom"] / times[name], "x", 1.5, is_upper_bound=True, detail=detail
            )


def time_scipy_callables() -> Iterator[Measurement]:
    """against SciPy with a NumPy function of two rows"""
    for dtype, feature_count in (("float64", 32), ("float64", 128), ("float32", 128)):
        x, y = np.random.default_rng(0).random((2, 400, feature_count)).astype(dtype)
        peer = partial(distance.cdist, x, y, lambda u, v: ((difference := abs(u - v)) / (1 + difference)).sum())
        tiledist_call = partial(td.cdist, x, y, _BOUNDED_FORMULA, device="cpu")
        yield measure_speedup(
            f"abs(x - y) / (1 + abs(x - y)), {dtype} 400x400x{feature_count}",
            tiledist_call,
            {"SciPy": peer},
            100,
            round_count=2,
        )


def time_mixed_tables() -> Iterator[Measurement]:
    """square matrices of 2,000 rows, against the gower package, which has one thread"""
    rng = np.random.default_rng(0)
    for numeric_count, nominal_count in ((10, 10), (6, 2)):
        columns = {f"number {i}": rng.normal(size=2000) for i in range(numeric_count)}
        columns |= {
            f"text {i}": pd.Series(rng.choice(list("abcdefg"), 2000), dtype=object) for i in range(nominal_count)
        }
        frame = pd.DataFrame(columns)
        tiledist_call = partial(td.pdist, frame, "gower", square=True, device="cpu")
        peers = {"gower": partial(gower.gower_matrix, frame)}
        yield measure_speedup(
            f"gower, {numeric_count} numeric and {nominal_count} text columns", tiledist_call, peers, 30, round_count=2
        )


BENCHMARKS = (time_custom_formulas, time_scipy_callables, time_mixed_tables)
