"""Each library's functions for a measure. Libraries are imported on first use, as a user's script loads only one."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from .task import (
    CORE_COUNT,
    Peer,
    RadiusResult,
    Task,
    concatenate_radius_lists,
    prepare_both,
    to_dense,
    to_float,
    to_packed_bytes,
)

HAS_NUMKONG = find_spec("numkong") is not None
"""NumKong has no wheels for Python 3.15."""

SET_METRICS = {"jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}
MINKOWSKI_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf, "minkowski": None}
_SCIPY_METRICS = {
    *SET_METRICS,
    *MINKOWSKI_ORDERS,
    "sqeuclidean",
    "seuclidean",
    "mahalanobis",
    "canberra",
    "braycurtis",
    "hamming",
}
_SCIPY_METRICS |= {"cosine", "correlation", "jensenshannon"}
_GEMM_METRICS = {"euclidean", "sqeuclidean", "cosine", "negative_dot", "nan_euclidean"}
_FAISS_METRICS = {
    **dict.fromkeys(("euclidean", "sqeuclidean"), "L2"),
    **dict.fromkeys(("cosine", "negative_dot"), "INNER_PRODUCT"),
    "cityblock": "L1",
    "chebyshev": "Linf",
    "minkowski": "Lp",
    "canberra": "Canberra",
    "braycurtis": "BrayCurtis",
}
_NUMKONG_METRICS = {"euclidean": "euclidean", "sqeuclidean": "sqeuclidean", "cosine": "angular", "negative_dot": "dot"}
_NUMKONG_METRICS |= {"jensenshannon": "jensenshannon", "kl_divergence": "kullbackleibler"}
_RAPIDFUZZ_METRICS = {"levenshtein": "Levenshtein", "osa": "OSA", "indel": "Indel", "jaro": "Jaro"}
_RAPIDFUZZ_METRICS |= {"jaro_winkler": "JaroWinkler", "hamming": "Hamming"}


def _import_lazily(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: getattr(import_module(module), name)(*arguments, **options)


def map_row_partitions(call: Callable[[Any], Any], rows: Any) -> list[Any]:
    """Split `rows` into one partition for each core, and return the results of `call` on them, run in parallel."""
    thread_count = min(CORE_COUNT, len(rows))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(call, np.array_split(rows, thread_count)))


def map_faiss_partitions(call: Callable[[Any], Any], rows: Any) -> list[Any]:
    """Run `map_row_partitions` with single-threaded FAISS, which on some machines is faster than its own threads."""

    def call_single_threaded(partition: Any) -> Any:
        import_module("faiss").omp_set_num_threads(1)
        return call(partition)

    return map_row_partitions(call_single_threaded, rows)


def _fit_parameters(task: Task, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    if task.metric not in ("seuclidean", "mahalanobis"):
        return task.params
    rows = to_dense(np.vstack([x, y]) if task.operation == "matrix" and x is not y else y, np.float64)
    if task.metric == "seuclidean":
        return {"V": rows.var(axis=0, ddof=1)}
    return {"VI": np.linalg.inv(np.atleast_2d(np.cov(rows.T)))}


def iter_scipy_peers(task: Task) -> Iterator[Peer]:
    if task.metric not in _SCIPY_METRICS or task.input_type == "strings":
        return
    if task.metric in ("cosine", "correlation") and "w" in task.params:  # SciPy calls a Python function for each pair.
        return
    metric, convert_rows = task.metric, partial(to_dense, dtype=bool if task.metric in SET_METRICS else None)
    cdist, pdist = (_import_lazily("scipy.spatial.distance", name) for name in ("cdist", "pdist"))

    def compute_matrix(x: Any, y: Any) -> np.ndarray:
        x, y = prepare_both(convert_rows, x, y)
        return cdist(x, y, metric, **_fit_parameters(task, x, y))

    yield Peer("SciPy", compute_matrix, lambda x: pdist(convert_rows(x), metric, **task.params))


def iter_kd_tree_peers(task: Task) -> Iterator[Peer]:
    if task.metric not in MINKOWSKI_ORDERS or task.input_type != "dense" or "w" in task.params or task.shape[2] > 12:
        return
    p, build_tree = MINKOWSKI_ORDERS[task.metric] or task.params["p"], _import_lazily("scipy.spatial", "cKDTree")

    def search_radius(base: Any, queries: Any, r: float) -> RadiusResult:
        query_tree, base_tree = prepare_both(build_tree, queries, base)
        result = query_tree.sparse_distance_matrix(base_tree, r, p, output_type="coo_matrix").tocsr()
        return result.indptr, result.indices, result.data

    yield Peer(
        "cKDTree", knn=lambda base, q, k: build_tree(base).query(q, k, p=p, workers=CORE_COUNT), radius=search_radius
    )


def iter_scikit_learn_peers(task: Task) -> Iterator[Peer]:
    metric = task.metric
    keeps_sparse = task.input_type == "sparse" and task.metric in ("euclidean", "cityblock", "cosine")
    if (
        metric not in _SCIPY_METRICS | {"nan_euclidean", "haversine"}
        or metric == "jensenshannon"
        or task.input_type == "strings"
    ):
        return
    if "w" in task.params:  # scikit-learn would delegate to SciPy, or raise.
        return
    pairwise = _import_lazily("sklearn.metrics", "pairwise_distances")
    unit = 6_371_008.8 if metric == "haversine" else 1

    def convert_rows(data: Any) -> Any:
        data = data if keeps_sparse else to_dense(data, bool if metric in SET_METRICS else None)
        return np.radians(data) if metric == "haversine" else data if data.dtype == bool else to_float(data)

    def scale_distances(distances: np.ndarray) -> np.ndarray:
        return distances if unit == 1 else distances * unit

    def compute_matrix(n_jobs: int, x: Any, y: Any) -> np.ndarray:
        x, y = prepare_both(convert_rows, x, y)
        return scale_distances(pairwise(x, y, metric=metric, n_jobs=n_jobs, **_fit_parameters(task, x, y)))

    def build_index(algorithm: str, base: Any, queries: Any) -> tuple[Any, Any]:
        base, queries = prepare_both(convert_rows, base, queries)
        metric_params = dict(_fit_parameters(task, base, base))
        options = {
            "algorithm": algorithm,
            "metric": metric,
            "p": metric_params.pop("p", 2),
            "metric_params": metric_params or None,
        }
        return import_module("sklearn.neighbors").NearestNeighbors(n_jobs=CORE_COUNT, **options).fit(base), queries

    def search_knn(algorithm: str, base: Any, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        index, queries = build_index(algorithm, base, queries)
        distances, indices = index.kneighbors(queries, k)
        return scale_distances(distances), indices

    def search_radius(algorithm: str, base: Any, queries: Any, r: float) -> RadiusResult:
        index, queries = build_index(algorithm, base, queries)
        offsets, indices, distances = concatenate_radius_lists(*index.radius_neighbors(queries, r / unit)[::-1])
        return offsets, indices, scale_distances(distances)

    def bind_searches(algorithm: str) -> dict[str, Any]:
        return {"knn": partial(search_knn, algorithm), "radius": partial(search_radius, algorithm)}

    uses_gemm = metric in _GEMM_METRICS - {"sqeuclidean"} and not keeps_sparse
    yield Peer(
        "scikit-learn",
        partial(compute_matrix, 1 if uses_gemm else CORE_COUNT),
        **bind_searches("brute"),
        uses_gemm=uses_gemm,
    )
    if metric == "haversine":
        yield Peer("BallTree", **bind_searches("ball_tree"))
    if metric in ("euclidean", "cityblock", "cosine") and task.operation == "paired" and not keeps_sparse:
        paired = _import_lazily("sklearn.metrics.pairwise", "paired_distances")
        yield Peer("scikit-learn", paired=lambda x, y: paired(convert_rows(x), convert_rows(y), metric=metric))


def _concatenate_results(results: list[Any]) -> Any:
    """Concatenate the corresponding arrays of the partitions' `results`."""
    return results[0] if len(results) == 1 else map(np.concatenate, zip(*results, strict=True))


def iter_faiss_peers(task: Task) -> Iterator[Peer]:
    """Yield FAISS's calls. It computes in float32, so it is a peer only for dtypes that float32 represents."""
    if task.metric not in _FAISS_METRICS or "w" in task.params or not np.can_cast(task.dtype, np.float32):
        return
    metric, p = task.metric, task.params.get("p", 0)
    to_faiss_radius, from_faiss_distances = {
        "euclidean": (np.square, lambda d: np.sqrt(np.maximum(d, 0, out=d), out=d)),
        "cosine": (lambda r: 1 - r, lambda d: np.subtract(1, d, out=d)),
        "negative_dot": (np.negative, lambda d: np.negative(d, out=d)),
        "minkowski": (lambda r: r**p, lambda d: np.power(d, 1 / p, out=d)),
    }.get(metric, (float, np.asarray))

    def convert_rows(data: Any) -> np.ndarray:
        data = np.array(to_dense(data), np.float32, order="C", copy=metric == "cosine" or None)
        if metric == "cosine":
            import_module("faiss").normalize_L2(data)
        return data

    def call_faiss(name: str, *arguments: Any) -> Any:
        library = import_module("faiss")
        return getattr(library, name)(*arguments, getattr(library, f"METRIC_{_FAISS_METRICS[metric]}"), *[p] * bool(p))

    def search_knn(
        map_queries: Callable[..., list[Any]], base: Any, queries: Any, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        base, queries = prepare_both(convert_rows, base, queries)
        distances, indices = _concatenate_results(
            map_queries(lambda partition: call_faiss("knn", partition, base, k), queries)
        )
        return from_faiss_distances(distances), indices

    def search_radius(map_queries: Callable[..., list[Any]], base: Any, queries: Any, r: float) -> RadiusResult:
        base, queries = prepare_both(convert_rows, base, queries)
        index = call_faiss("IndexFlat", base.shape[1])
        index.add(base)
        results = map_queries(lambda partition: index.range_search(partition, float(to_faiss_radius(r))), queries)
        counts, distances, indices = _concatenate_results([(np.diff(offsets), *hits) for offsets, *hits in results])
        return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]), indices, from_faiss_distances(distances)

    def bind_searches(map_queries: Callable[..., list[Any]]) -> dict[str, Any]:
        return {
            "knn": partial(search_knn, map_queries),
            "radius": partial(search_radius, map_queries) if uses_gemm else None,
        }

    uses_gemm = metric in _GEMM_METRICS

    def compute_matrix(x: Any, y: Any) -> np.ndarray:
        return from_faiss_distances(call_faiss("pairwise_distances", *prepare_both(convert_rows, x, y)))

    yield Peer("FAISS", compute_matrix, **bind_searches(lambda search, queries: [search(queries)]), uses_gemm=uses_gemm)
    if task.shape[0] > 1:
        yield Peer("FAISS, split queries", **bind_searches(map_faiss_partitions))


def iter_faiss_binary_peers(task: Task) -> Iterator[Peer]:
    if (task.metric, task.input_type) != ("hamming", "bits") or "w" in task.params:
        return
    bit_count = task.shape[2]

    def search_knn(base: Any, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        counts, indices = import_module("faiss").knn_hamming(*prepare_both(to_packed_bytes, queries, base), k)
        return counts / bit_count, indices

    def search_radius(base: Any, queries: Any, r: float) -> RadiusResult:
        base, queries = prepare_both(to_packed_bytes, base, queries)
        index = import_module("faiss").IndexBinaryFlat(8 * base.shape[1])
        index.add(base)
        offsets, counts, indices = index.range_search(queries, int(r * bit_count) + 1)
        return offsets.astype(np.int64), indices, counts / bit_count

    yield Peer("FAISS", knn=search_knn, radius=search_radius)


def iter_numkong_peers(task: Task) -> Iterator[Peer]:
    metric, is_binary = task.metric, task.metric == "jaccard" or (task.metric, task.input_type) == ("hamming", "bits")
    if not HAS_NUMKONG or "w" in task.params or not (is_binary or metric in _NUMKONG_METRICS):
        return
    name, options = (metric, {"dtype": "uint1"}) if is_binary else (_NUMKONG_METRICS[metric], {})
    factor = {"hamming": 1 / task.shape[2], "negative_dot": -1}.get(metric)

    def convert_rows(data: Any) -> np.ndarray:
        if is_binary:
            return to_packed_bytes(data)
        data = to_dense(data)
        if metric in ("jensenshannon", "kl_divergence"):
            data = to_float(data) / to_float(data).sum(axis=1, keepdims=True)
        return to_dense(data, data.dtype if data.dtype.kind == "f" or data.itemsize == 1 else np.float64)

    def call_numkong(function: str, extra_options: dict[str, Any], x: Any, y: Any) -> np.ndarray:
        result = np.asarray(
            getattr(import_module("numkong"), function)(*prepare_both(convert_rows, x, y), **options, **extra_options)
        )
        return result if factor is None else result * factor

    matrix = partial(call_numkong, "cdist", {"metric": name, "threads": CORE_COUNT})
    yield Peer("NumKong", matrix, paired=partial(call_numkong, name, {}), uses_gemm=metric in _GEMM_METRICS)


def iter_rapidfuzz_peers(task: Task) -> Iterator[Peer]:
    if task.input_type != "strings":
        return

    def call_rapidfuzz(name: str, *strings: Any, **options: Any) -> Any:
        scorer = getattr(import_module("rapidfuzz.distance"), _RAPIDFUZZ_METRICS[task.metric]).distance
        return getattr(import_module("rapidfuzz.process"), name)(*strings, scorer=scorer, **options)

    def search_knn(base: Any, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        result = call_rapidfuzz("Matcher", base).topk(None if queries is base else queries, k=k, workers=CORE_COUNT)
        return result.scores, result.indices

    def search_radius(base: Any, queries: Any, r: float) -> RadiusResult:
        cutoff = r if task.metric.startswith("jaro") else int(r)
        return tuple(
            call_rapidfuzz("Matcher", base).within(
                None if queries is base else queries, score_cutoff=cutoff, workers=CORE_COUNT
            )
        )

    matrix, paired = (partial(call_rapidfuzz, name, workers=CORE_COUNT) for name in ("cdist", "cpdist"))
    yield Peer("RapidFuzz", matrix, None, paired, search_knn, search_radius)


def iter_geodesy_peers(task: Task) -> Iterator[Peer]:
    if task.input_type != "places":
        return

    def compute_with_numkong(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        angles = (np.radians(rows[:, i], dtype=np.float64) for rows in (x, y) for i in (0, 1))
        return np.asarray(getattr(import_module("numkong"), task.metric)(*angles))

    def compute_with_pyproj(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        inverse = import_module("pyproj").Geod(ellps="WGS84").inv
        return np.concatenate(
            map_row_partitions(lambda partition: inverse(*partition.T)[2], np.hstack([x[:, ::-1], y[:, ::-1]]))
        )

    def compute_all_pairs(paired: Callable[..., np.ndarray], x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return paired(x.repeat(len(y), axis=0), np.tile(y, (len(x), 1))).reshape(len(x), len(y))

    if HAS_NUMKONG:
        yield Peer("NumKong", partial(compute_all_pairs, compute_with_numkong), paired=compute_with_numkong)
    if task.metric == "vincenty":
        yield Peer("pyproj", partial(compute_all_pairs, compute_with_pyproj), paired=compute_with_pyproj)


def iter_statistics_peers(task: Task) -> Iterator[Peer]:
    if task.metric == "gower":
        matrix = _import_lazily("gower", "gower_matrix")
        yield Peer("gower", lambda x, y: matrix(x, None if y is x else y))
    if task.metric == "kendall":
        tau = partial(_import_lazily("scipy.stats", "kendalltau"), axis=-1, method="asymptotic")
        yield Peer("SciPy", lambda x, y: 1 - tau(x[:, None], y).statistic, paired=lambda x, y: 1 - tau(x, y).statistic)


PEER_FACTORIES = (
    iter_faiss_peers,
    iter_faiss_binary_peers,
    iter_numkong_peers,
    iter_kd_tree_peers,
    iter_scikit_learn_peers,
    iter_scipy_peers,
    iter_rapidfuzz_peers,
    iter_geodesy_peers,
    iter_statistics_peers,
)
