"""Neighbor search, preparation included, against the faster of FAISS flat and scikit-learn brute force."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import tiledist as td
from tiledist.runtime.context import RunContext
from tiledist_kernels.cpu.screen.byte_products import PRODUCT

from .harness import Measurement, TimedCall, measure_peak_megabytes, measure_speedup
from .peers import build_peer_calls
from .peers.libraries import map_faiss_partitions
from .peers.task import Task

QUERY_COUNT = 4096


def _get_vnni_target(target: float) -> float | None:
    """Return `target` on a processor with AVX-512 VNNI, and otherwise None."""
    return target if PRODUCT.name == "vnni" else None


def _make_normal_rows(row_count: int, feature_count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((row_count, feature_count), np.float32)


def _build_search_peers(
    base: np.ndarray, queries: np.ndarray, metric: str = "euclidean", k: int = 0, r: float = 0
) -> dict[str, TimedCall]:
    """Return the sweep's peer calls for a kNN search or, if `k` is 0, for a radius search."""
    task = Task("knn" if k else "radius", metric, "dense", "float32", (len(queries), *base.shape), k, r)
    # scikit-learn multiplies in float64, so on longer rows it is never the fastest and takes minutes.
    names = ("FAISS", "FAISS, split queries", *["scikit-learn"] * (base.shape[1] <= 128))
    return {
        name: partial(peer_call.run, queries, base)
        for name, peer_call in build_peer_calls(task).items()
        if name in names
    }


def _search_faiss_shards(base: np.ndarray, queries: np.ndarray, k: int) -> Any:
    """Search one shard of `base` on each core, for too few queries to split. The final merge is omitted."""
    return map_faiss_partitions(lambda shard: faiss.knn(queries, shard, k), base)


def _measure_knn_speedup(
    prefix: str, base: np.ndarray, queries: np.ndarray, k: int, metric: str, target: float | None
) -> Measurement:
    tiledist_call = partial(td.knn, base, queries, k=k, metric=metric, device="cpu")
    label = f"{prefix}{metric} {len(queries)}x{len(base)}x{base.shape[1]} k={k}"
    return measure_speedup(label, tiledist_call, _build_search_peers(base, queries, metric, k), target, round_count=2)


def time_knn() -> Iterator[Measurement]:
    """normal float32 rows"""
    for row_count, feature_count, metric in (
        (100_000, 16, "euclidean"),
        (100_000, 128, "euclidean"),
        (100_000, 128, "cosine"),
        (1_000_000, 67, "euclidean"),
        (100_000, 768, "cosine"),
        (100_000, 1536, "euclidean"),
    ):
        yield _measure_knn_speedup(
            "",
            _make_normal_rows(row_count, feature_count),
            _make_normal_rows(QUERY_COUNT, feature_count, 1),
            10,
            metric,
            _get_vnni_target(4) or 1.5,
        )


def time_embeddings() -> Iterator[Measurement]:
    """the token table of sentence-transformers/all-MiniLM-L6-v2, which is downloaded"""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))
    table = np.random.default_rng(0).permutation(weights["embeddings.word_embeddings.weight"])
    for metric in ("euclidean", "cosine"):
        yield _measure_knn_speedup("tokens ", table[QUERY_COUNT:], table[:QUERY_COUNT], 10, metric, _get_vnni_target(3))


def time_many_neighbors() -> Iterator[Measurement]:
    """large k, radius, and a self search"""
    base, queries = _make_normal_rows(100_000, 128), _make_normal_rows(QUERY_COUNT, 128, 1)
    yield _measure_knn_speedup("", base, queries, 100, "euclidean", _get_vnni_target(3))
    yield _measure_knn_speedup("", base, queries, 1000, "euclidean", _get_vnni_target(1))

    r = float(np.quantile(td.cdist(queries[:200], base, device="cpu"), 10 / len(base)))
    tiledist_call = partial(td.radius, base, queries, r=r, device="cpu")
    yield measure_speedup(
        "radius, 10 hits a query, 4096x100000x128",
        tiledist_call,
        _build_search_peers(base, queries, r=r),
        _get_vnni_target(3),
        round_count=2,
    )
    base = _make_normal_rows(100_000, 64)
    tiledist_call = partial(td.knn, base, k=10, device="cpu")
    yield measure_speedup(
        "self search 100000x64 k=10",
        tiledist_call,
        _build_search_peers(base, base, k=10),
        _get_vnni_target(5),
        round_count=2,
    )


def time_index() -> Iterator[Measurement]:
    """few queries of 1,000,000 x 128 rows, against indexes that are already built"""
    base = _make_normal_rows(1_000_000, 128)
    tiledist_index, faiss_index = td.Index(base, device="cpu"), faiss.IndexFlatL2(128)
    faiss_index.add(base)
    sklearn_index = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(base)
    for query_count in (1, 32):
        queries = _make_normal_rows(query_count, 128, 1)
        peers: dict[str, TimedCall] = {
            "FAISS": partial(faiss_index.search, queries, 10),
            "FAISS, split queries": partial(map_faiss_partitions, partial(faiss_index.search, k=10), queries),
            "FAISS, split rows": partial(_search_faiss_shards, base, queries, 10),
            "scikit-learn": partial(sklearn_index.kneighbors, queries),
        }
        yield measure_speedup(
            f"Index.knn, {query_count} at a time",
            partial(tiledist_index.knn, queries, k=10),
            peers,
            _get_vnni_target(2),
        )
    query = queries[:1]
    peers = {
        **_build_search_peers(base, query, k=10),
        "FAISS, split rows": partial(_search_faiss_shards, base, query, 10),
    }
    yield measure_speedup("knn, 1 query, no index", partial(td.knn, base, query, k=10, device="cpu"), peers, 1)


def _generate_adversarial_rows(row_count: int, feature_count: int) -> Iterator[tuple[str, np.ndarray]]:
    rng, noise = np.random.default_rng(2), _make_normal_rows(row_count, feature_count)
    for cluster_count in (2, 8, 20, 50):
        centers = _make_normal_rows(cluster_count, feature_count, 3)
        yield f"{cluster_count} tight clusters", centers[rng.integers(cluster_count, size=row_count)] + noise / 1000
    yield (
        "one row apart in each column",
        np.eye(feature_count, dtype=np.float32)[rng.integers(feature_count, size=row_count)] + noise / 1e6,
    )
    yield (
        "an outlying two-valued column",
        noise + (np.arange(feature_count) == 0) * rng.choice(np.float32([-1e3, 1e3]), (row_count, 1)),
    )
    yield (
        "sorted by decreasing norm",
        noise[np.argsort(-np.linalg.norm(noise, axis=1))] * np.linspace(9, 1, row_count, dtype="f4")[:, None],
    )


def time_adversarial_rows() -> Iterator[Measurement]:
    """rows on which the screen discards little, against tiledist's direct scan"""

    def run_scan(*arguments: Any) -> Any:
        return td.knn(*arguments, k=10, device="cpu", context=RunContext(strategy="scan"))

    for feature_count in (16, 128):
        for name, rows in _generate_adversarial_rows(52_048, feature_count):
            base, queries = rows[:-2048], rows[-2048:]
            tiledist_call = partial(td.knn, base, queries, k=10, device="cpu")
            yield measure_speedup(
                f"{name}, 2048x50000x{feature_count}",
                tiledist_call,
                {"direct": partial(run_scan, base, queries)},
                0.85,
                round_count=3,
            )


def time_low_dimensions() -> Iterator[Measurement]:
    """1,000,000 points in 3-d, k=10, against SciPy's tree on all cores"""
    base, queries = (np.random.default_rng(seed).random((1_000_000, 3)) for seed in (0, 1))
    worker_count = os.cpu_count()
    peers: dict[str, TimedCall] = {"cKDTree": lambda: cKDTree(base).query(base, 11, workers=worker_count)}
    yield measure_speedup("self search", partial(td.knn, base, k=10, device="cpu"), peers, 0.8, round_count=2)
    peers = {"cKDTree": lambda: cKDTree(base).query(queries, 10, workers=worker_count)}
    yield measure_speedup(
        "1,000,000 queries", partial(td.knn, base, queries, k=10, device="cpu"), peers, 0.8, round_count=2
    )


def measure_memory() -> Iterator[Measurement]:
    """beyond the inputs, for 10,000 queries in 1,000,000 x 128 float32 rows (512 MB)"""
    setup = """
        import numpy as np, tiledist as td
        rows = np.random.default_rng(0).standard_normal((1_010_000, 128), np.float32)
        td.knn(rows[:10_000], rows[:1000], k=10, device="cpu")
    """
    statement = 'td.knn(rows[10_000:], rows[:10_000], k=10, device="cpu")'
    yield Measurement("knn", measure_peak_megabytes(setup, statement), " MB", 512 + 200, is_upper_bound=True)


BENCHMARKS = (
    time_knn,
    time_embeddings,
    time_many_neighbors,
    time_index,
    time_adversarial_rows,
    time_low_dimensions,
    measure_memory,
)
