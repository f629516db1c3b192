"""Distance matrices."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from scipy.spatial import distance
from sklearn.metrics import pairwise_distances

import tiledist as td

from .harness import (
    GEMM_TARGET_RATIO,
    Measurement,
    TimedCall,
    compute_speedup,
    format_duration,
    measure_best_times,
    measure_speedup,
)

SHAPE = (3000, 3000, 128)
ODD_SHAPES = ((1009, 7919, 67), (701, 809, 1531), (20011, 307, 300))

_OTHER_METRICS: list[tuple[str, dict[str, Any], int]] = [
    ("chebyshev", {}, faiss.METRIC_Linf),
    ("canberra", {}, faiss.METRIC_Canberra),
    ("braycurtis", {}, faiss.METRIC_BrayCurtis),
    ("minkowski", {"p": 3}, faiss.METRIC_Lp),
    ("minkowski", {"p": 2.5}, faiss.METRIC_Lp),
    ("minkowski", {"p": 2.7}, faiss.METRIC_Lp),
    ("jensenshannon", {}, faiss.METRIC_JensenShannon),
]


def _make_inputs(shape: tuple[int, int, int], dtype: str = "float32") -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((shape[0], shape[2])).astype(dtype), rng.random((shape[1], shape[2])).astype(dtype)


def _format_label(metric: str, params: dict[str, Any], shape: tuple[int, ...]) -> str:
    return " ".join([metric, *(f"{name}={value}" for name, value in params.items()), "x".join(map(str, shape))])


def _make_cdist_call(x: np.ndarray, y: np.ndarray, metric: str = "euclidean", **params: Any) -> TimedCall:
    return partial(td.cdist, x, y, metric, device="cpu", **params)


def _get_shape(metric: str) -> tuple[int, int, int]:
    """Return the shape for `metric`. Powers and logarithms get a fifth of the rows, or the peers would take 20 s."""
    return (600, *SHAPE[1:]) if metric in ("minkowski", "jensenshannon") else SHAPE


def _compute_faiss_cosine(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = x.copy(), y.copy()
    faiss.normalize_L2(x)
    faiss.normalize_L2(y)
    return faiss.pairwise_distances(x, y)


def time_gemm_metrics() -> Iterator[Measurement]:
    """float32, where FAISS uses an inexact matrix product"""
    for shape in (SHAPE, *ODD_SHAPES):
        x, y = _make_inputs(shape)
        for metric, faiss_function in (("euclidean", faiss.pairwise_distances), ("cosine", _compute_faiss_cosine)):
            peers = {"SciPy": partial(distance.cdist, x, y, metric), "FAISS": partial(faiss_function, x, y)}
            times = measure_best_times({"tiledist": _make_cdist_call(x, y, metric), **peers})
            yield compute_speedup(_format_label(metric, {}, shape), times, 20, "SciPy")
            yield compute_speedup(_format_label(metric, {}, shape), times, GEMM_TARGET_RATIO, "FAISS")


def time_cityblock() -> Iterator[Measurement]:
    """float32"""
    for shape in (SHAPE, *ODD_SHAPES):
        x, y = _make_inputs(shape)
        peers = {"FAISS": partial(faiss.pairwise_distances, x, y, faiss.METRIC_L1)}
        yield measure_speedup(_format_label("cityblock", {}, shape), _make_cdist_call(x, y, "cityblock"), peers, 2.5)


def time_other_metrics() -> Iterator[Measurement]:
    """float32, against the fastest of SciPy, scikit-learn and FAISS"""
    for metric, params, faiss_metric in _OTHER_METRICS:
        x, y = _make_inputs(shape := _get_shape(metric))
        peers: dict[str, TimedCall] = {
            "SciPy": partial(distance.cdist, x, y, metric, **params),
            "FAISS": partial(faiss.pairwise_distances, x, y, faiss_metric, params.get("p", 0)),
        }
        if metric != "jensenshannon":
            peers["scikit-learn"] = partial(pairwise_distances, x, y, metric, n_jobs=-1, **params)
        yield measure_speedup(
            _format_label(metric, params, shape), _make_cdist_call(x, y, metric, **params), peers, 10, round_count=2
        )


def time_float64() -> Iterator[Measurement]:
    """the same in float64, against SciPy"""
    for metric, params, _ in _OTHER_METRICS:
        x, y = _make_inputs(shape := _get_shape(metric), "float64")
        peers = {"SciPy": partial(distance.cdist, x, y, metric, **params)}
        yield measure_speedup(
            _format_label(metric, params, shape), _make_cdist_call(x, y, metric, **params), peers, 8, round_count=2
        )


def time_few_columns() -> Iterator[Measurement]:
    """float32 Euclidean: tiledist's time over that of filling a new array of the result's size"""
    for feature_count in (2, 8, 16, 31):
        x, y = _make_inputs(shape := (3000, 3000, feature_count))
        times = measure_best_times(
            {"tiledist": _make_cdist_call(x, y), "fill": partial(np.full, shape[:2], 1, np.float32)}
        )
        detail = f"{format_duration(times['tiledist'])} against {format_duration(times['fill'])}"
        yield Measurement(
            _format_label("euclidean", {}, shape), times["tiledist"] / times["fill"], "x", 2, True, detail
        )


def time_pdist() -> Iterator[Measurement]:
    """float32 Euclidean, against tiledist's cdist(X, X)"""
    for shape in (SHAPE, (5003, 5003, 67)):
        x, _ = _make_inputs(shape)
        yield measure_speedup(
            _format_label("pdist", {}, shape),
            partial(td.pdist, x, device="cpu"),
            {"cdist": _make_cdist_call(x, x)},
            1.6,
        )
        square_call = partial(td.pdist, x, square=True, device="cpu")
        yield measure_speedup(
            _format_label("pdist", {"square": True}, shape), square_call, {"cdist": _make_cdist_call(x, x)}, None
        )


def time_overheads() -> Iterator[Measurement]:
    """the latency of a small call, and the startup time of a command"""
    x, y = _make_inputs((10, 10, 10), "float64")
    times = measure_best_times({"tiledist": lambda: td.cdist(x, y), "scikit-learn": lambda: pairwise_distances(x, y)})
    detail = f"scikit-learn {times['scikit-learn'] * 1e6:.0f} us"
    yield Measurement("cdist 10x10x10, warm", times["tiledist"] * 1e6, " us", 40, True, detail)
    iris_path = Path(__file__).parent.parent / "examples" / "iris.csv"
    for command in (["knn", str(iris_path), "-k", "3"], ["cmeans", str(iris_path), "-c", "3"]):
        with tempfile.TemporaryDirectory() as cache_directory:
            durations = []
            for _ in range(4):
                start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache_directory}
                subprocess.run(
                    [sys.executable, "-m", "tiledist", *command], env=environment, check=True, capture_output=True
                )
                durations.append(time.perf_counter() - start)
        has_target = command[0] == "knn"
        yield Measurement(
            f"tiledist {command[0]} on Iris, cold kernel cache", durations[0], " s", 10 if has_target else None, True
        )
        yield Measurement(
            f"tiledist {command[0]} on Iris, warm", min(durations[1:]), " s", 2.5 if has_target else None, True
        )


def check_past_32_bits() -> Iterator[Measurement]:
    """full results of more than 2^31 elements (9 GB each): the count of wrong or unwritten elements"""
    x = np.arange(46_341, dtype=np.float32)[:, None]
    out = np.full((len(x), len(x)), np.nan, np.float32)
    td.cdist(x, x, out=out, device="cpu")
    error_count = sum(np.count_nonzero(row != abs(x[:, 0] - i)) for i, row in enumerate(out))
    yield Measurement(f"cdist, {out.size:,} elements", error_count, "", 0, True)
    del out
    x = np.arange(65_537, dtype=np.float32)[:, None]
    out = np.full(len(x) * (len(x) - 1) // 2, np.nan, np.float32)
    td.pdist(x, out=out, device="cpu")
    rows = np.split(out, np.cumsum(np.arange(len(x) - 1, 1, -1)))
    error_count = sum(np.count_nonzero(row != x[1 : len(row) + 1, 0]) for row in rows)
    yield Measurement(f"pdist, {out.size:,} elements", error_count, "", 0, True)


BENCHMARKS = (
    time_gemm_metrics,
    time_cityblock,
    time_other_metrics,
    time_float64,
    time_few_columns,
    time_pdist,
    time_overheads,
    check_past_32_bits,
)
