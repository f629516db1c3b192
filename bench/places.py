"""Geographic coordinates and bounding boxes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from pyproj import Geod
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import BallTree

import tiledist as td
from tiledist_kernels.cpu.backend import CPU

from .harness import Measurement, compute_speedup, measure_best_times, measure_speedup

_CORE_COUNT = CPU.get_worker_count(None)


def _make_coordinates(row_count: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.column_stack([np.degrees(np.arcsin(rng.uniform(-1, 1, row_count))), rng.uniform(-180, 180, row_count)])


def time_haversine() -> Iterator[Measurement]:
    """matrices, against the faster of scikit-learn on one core and on all"""
    x, y = _make_coordinates(3000), _make_coordinates(3000, 1)
    a, b = np.radians(x), np.radians(y)
    peers = {
        "scikit-learn": partial(haversine_distances, a, b),
        "scikit-learn's threads": partial(pairwise_distances, a, b, metric="haversine", n_jobs=_CORE_COUNT),
    }
    yield measure_speedup("haversine 3000x3000", partial(td.cdist, x, y, "haversine", device="cpu"), peers, 10)


def time_geodesic() -> Iterator[Measurement]:
    """matrices, against pyproj on a thread for each core"""
    x, y, ellipsoid = _make_coordinates(1000), _make_coordinates(1000, 1), Geod(ellps="WGS84")
    columns = np.array(
        [x[:, 1].repeat(len(y)), x[:, 0].repeat(len(y)), np.tile(y[:, 1], len(x)), np.tile(y[:, 0], len(x))]
    )
    partitions = [partition.copy() for partition in np.array_split(columns, _CORE_COUNT, axis=1)]
    with ThreadPoolExecutor(_CORE_COUNT) as pool:
        peers = {"pyproj": lambda: list(pool.map(lambda partition: ellipsoid.inv(*partition), partitions))}
        yield measure_speedup(
            "geodesic 1000x1000", partial(td.cdist, x, y, "geodesic", device="cpu"), peers, 3, round_count=3
        )


def time_knn() -> Iterator[Measurement]:
    """10 nearest of 100,000 queries in 1,000,000 points, against BallTree on a thread for each core"""
    base, queries = _make_coordinates(1_000_000), _make_coordinates(100_000, 1)
    radians, partitions = np.radians(base), np.array_split(np.radians(queries), _CORE_COUNT)

    def search_ball_tree() -> object:
        return list(pool.map(partial(BallTree(radians, metric="haversine").query, k=10), partitions))

    with ThreadPoolExecutor(_CORE_COUNT) as pool:
        calls = {
            name: partial(td.knn, base, queries, k=10, metric=name, device="cpu") for name in ("haversine", "geodesic")
        }
        times = measure_best_times({**calls, "BallTree": search_ball_tree}, round_count=2)
    for name, target in (("haversine", 3), ("geodesic", None)):
        yield compute_speedup(
            f"{name} kNN, building included", {"tiledist": times[name], "BallTree": times["BallTree"]}, target
        )


def _compute_iou_with_numpy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return IoU distances one axis at a time, which is several times faster than the usual (n, m, 2) arrays."""
    width, height = (
        np.maximum(np.minimum(x[:, i + 2, None], y[:, i + 2]) - np.maximum(x[:, i, None], y[:, i]), 0) for i in (0, 1)
    )
    intersection, areas = width * height, [(corners[:, 2:] - corners[:, :2]).prod(axis=1) for corners in (x, y)]
    return 1 - intersection / (areas[0][:, None] + areas[1] - intersection)


def time_iou() -> Iterator[Measurement]:
    """matrices, against NumPy's broadcasting"""
    for dtype in ("float32", "float64"):
        x, y = np.sort(np.random.default_rng(0).random((2, 3000, 2, 2)), axis=2).reshape(2, -1, 4).astype(dtype)
        tiledist_call = partial(td.cdist, x, y, "iou", device="cpu")
        yield measure_speedup(
            f"iou {dtype} 3000x3000", tiledist_call, {"NumPy": partial(_compute_iou_with_numpy, x, y)}, 5
        )


BENCHMARKS = (time_haversine, time_geodesic, time_knn, time_iou)
