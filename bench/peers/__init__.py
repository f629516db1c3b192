"""The peers' calls for each task. This package does not import tiledist, so a peer's process can be timed alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .expressions import find_equivalent_metric, iter_numpy_peers
from .libraries import PEER_FACTORIES
from .task import Peer, RadiusResult, Task, prepare_both, to_dense

CMEANS_PASS_COUNT = 10
"""The number of passes in a c-means task."""


class PeerCall(NamedTuple):
    """A peer's call for a complete task. It takes X (or the queries) and Y (or the rows to search), which may be X."""

    run: Callable[[Any, Any], Any]
    uses_gemm: bool = False


def _adapt_peer(
    peer: Peer, prepare: Callable[..., Any], finish: Callable[..., Any], convert_radius: Callable[..., Any]
) -> Peer:
    def search_knn(base: Any, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        distances, indices = peer.knn(*prepare_both(prepare, base, queries), k)
        return finish(distances), indices

    def search_radius(base: Any, queries: Any, r: float) -> RadiusResult:
        offsets, indices, distances = peer.radius(*prepare_both(prepare, base, queries), convert_radius(r))
        return offsets, indices, finish(distances)

    return peer._replace(
        matrix=peer.matrix and (lambda x, y: finish(peer.matrix(*prepare_both(prepare, x, y)))),
        condensed=peer.condensed and (lambda x: finish(peer.condensed(prepare(x)))),
        paired=peer.paired and (lambda x, y: finish(peer.paired(prepare(x), prepare(y)))),
        knn=peer.knn and search_knn,
        radius=peer.radius and search_radius,
    )


def _iter_peers(task: Task) -> Iterator[Peer]:
    if (equivalent := find_equivalent_metric(task)) is not None:
        equivalent_task = replace(
            task, metric=equivalent[0], input_type="dense" if task.input_type == "memberships" else task.input_type
        )
        if equivalent[0] == "cosine":  # The row transform has applied any weights.
            equivalent_task = replace(equivalent_task, params={})
        equivalent_task = replace(equivalent_task, dtype="float64") if task.metric == "spearman" else equivalent_task
        yield from (_adapt_peer(peer, *equivalent[1:]) for peer in _iter_peers(equivalent_task))
    for iter_library_peers in (*PEER_FACTORIES, iter_numpy_peers):
        yield from iter_library_peers(task)


def _search_knn_by_matrix(
    compute_matrix: Callable[..., np.ndarray], base: Any, queries: Any, k: int
) -> tuple[np.ndarray, np.ndarray]:
    distances = compute_matrix(queries, base)
    indices = distances.argmin(axis=1)[:, None] if k == 1 else distances.argpartition(k - 1, axis=1)[:, :k]
    distances = np.take_along_axis(distances, indices, 1)
    order = distances.argsort(axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)


def _search_radius_by_matrix(
    compute_matrix: Callable[..., np.ndarray], base: Any, queries: Any, r: float
) -> RadiusResult:
    distances = compute_matrix(queries, base)
    flat_indices, column_count = np.flatnonzero(distances <= r), distances.shape[1]
    return (
        flat_indices.searchsorted(np.arange(len(distances) + 1) * column_count),
        flat_indices % column_count,
        distances.ravel()[flat_indices],
    )


def _find_components(search_radius: Callable[..., RadiusResult], r: float, rows: Any, _: Any) -> np.ndarray:
    offsets, indices, _ = search_radius(rows, rows, r)
    row_count = len(offsets) - 1
    graph = import_module("scipy.sparse").csr_array(
        (np.ones(len(indices), bool), indices, offsets), (row_count, row_count)
    )
    return import_module("scipy.sparse.csgraph").connected_components(graph, directed=False)[1]


def _iter_search_calls(task: Task, peers: list[Peer]) -> Iterator[tuple[str, PeerCall]]:
    field, from_matrix = (
        ("knn", _search_knn_by_matrix) if task.operation == "knn" else ("radius", _search_radius_by_matrix)
    )
    for peer in peers:
        search = getattr(peer, field)
        if search is None and peer.matrix:
            search = partial(from_matrix, peer.matrix)
        if search is None:
            continue
        if task.operation == "duplicates":
            yield peer.name, PeerCall(partial(_find_components, search, task.r))
        elif task.operation == "radius":
            yield peer.name, PeerCall(lambda x, y, search=search: search(y, x, task.r))
        else:  # A self search also returns the query row.
            yield peer.name, PeerCall(lambda x, y, search=search: search(y, x, task.k + (x is y)))


def _compute_matrix(peer: Peer, x: Any, y: Any) -> np.ndarray:
    """Return the distance matrix, in condensed form if `x is y` and the peer supports that."""
    return peer.condensed(x) if x is y and peer.condensed else peer.matrix(x, y)


def _iter_cmeans_calls(task: Task) -> Iterator[tuple[str, PeerCall]]:
    def fit_scikit_fuzzy(x: Any, _: Any) -> np.ndarray:
        cmeans, rows, metric = import_module("skfuzzy").cmeans, to_dense(x), task.metric
        if metric == "nan_euclidean":  # It takes no missing values, so they are imputed.
            rows, metric = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows), "euclidean"
        return cmeans(rows.T, task.k, task.params["m"], 0, CMEANS_PASS_COUNT + 1, metric, seed=0)[1].argmax(axis=0)

    def fit_fuzzy_c_means(x: Any, _: Any) -> np.ndarray:
        options = {"n_clusters": task.k, "m": task.params["m"], "max_iter": CMEANS_PASS_COUNT, "error": 1e-9}
        model = import_module("fcmeans").FCM(distance=task.metric, random_state=0, **options)
        model.fit(to_dense(x, np.result_type(x.dtype, np.float32)))
        return model.u.argmax(axis=1)

    yield "scikit-fuzzy", PeerCall(fit_scikit_fuzzy)
    if task.metric == "euclidean":
        yield "fuzzy-c-means", PeerCall(fit_fuzzy_c_means)


def build_peer_calls(task: Task) -> dict[str, PeerCall]:
    """Return the peers' calls for `task`, by name."""
    peers = list(_iter_peers(task))
    if task.operation == "cmeans":
        calls = list(_iter_cmeans_calls(task))
    elif task.operation == "paired":
        calls = [(peer.name, PeerCall(peer.paired)) for peer in peers if peer.paired]
    elif task.operation == "matrix":
        calls = [(peer.name, PeerCall(partial(_compute_matrix, peer), peer.uses_gemm)) for peer in peers if peer.matrix]
    else:
        calls = list(_iter_search_calls(task, peers))
    calls_by_name: dict[str, PeerCall] = {}
    for name, peer_call in calls:
        calls_by_name[f"{name}, native" if name in calls_by_name else name] = peer_call
    return calls_by_name
