"""Exact neighbor search, and groups of duplicates."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from ..runtime.context import RunContext
from ..runtime.options import Memory, ProgressOption, validate_options
from .base import SearchBase
from .filters import FilterArguments
from .results import Neighbors, RadiusNeighbors


def knn(
    X: Any,
    queries: Any = None,
    *,
    k: int,
    same: Any = None,
    different: Any = None,
    allow: Any = None,
    include_self: bool = False,
    min_similarity: float | None = None,
    max_similarity: float | None = None,
    metric: str = "euclidean",
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> Neighbors:
    """Find each query's k nearest rows of X, exactly.

    Parameters
    ----------
    X : array-like of shape (n, d)
    queries : array-like of shape (q, d), optional
        By default the rows of X, each leaving out its own index but not its duplicates.
    k : int
    same, different : array-like of shape (n,), or a pair of array-likes, optional
        Labels, which a neighbor must share with its query, or must not. With `queries`, pass (labels of X, labels of
        the queries). Labels are numbers or text, and a missing one equals no other.
    allow : array-like of bool, of shape (n,), optional
        The rows of X that may be neighbors.
    include_self : bool
        Without `queries`, let each row be its own neighbor.
    min_similarity, max_similarity : float, optional
        Inclusive bounds on the metric's natural similarity. Edit distances are then normalized.
    metric, device, dtype, threads, memory, progress, context, **params
        As for `cdist`. Missing variances are fitted on X.

    Returns
    -------
    Neighbors
        `distances` and `indices`, of shape (q, k), ordered by (distance, index). A short list ends in NaN and -1.

    Examples
    --------
    >>> knn([[0], [1], [5]], k=1, different=["a", "a", "b"]).indices.ravel()
    array([2, 2, 1])
    >>> knn([[0], [1], [5]], k=1).indices
    array([[1],
           [0],
           [1]])
    """
    options = validate_options(device, dtype, threads, memory, progress, context)
    filters = FilterArguments(same, different, allow, include_self, min_similarity, max_similarity)
    base = SearchBase(X, metric, filters.complete_parameters(metric, params, X, queries), options, queries)
    return base._find_nearest(base._rows if queries is X else queries, k, options, filters)


def radius(
    X: Any,
    queries: Any = None,
    *,
    r: float | None = None,
    k: int | None = None,
    same: Any = None,
    different: Any = None,
    allow: Any = None,
    include_self: bool = False,
    min_similarity: float | None = None,
    max_similarity: float | None = None,
    metric: str = "euclidean",
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> RadiusNeighbors:
    """Find the rows of X at distance r or less from each query, exactly.

    Parameters
    ----------
    X : array-like of shape (n, d)
    queries : array-like of shape (q, d), optional
        By default the rows of X, each leaving out its own index but not its duplicates.
    r : float, optional
        It is rounded to the result's type, and compared with the distances as they are returned.
    k : int, optional
        Keep only each query's k nearest.
    same, different, allow, include_self, min_similarity, max_similarity
        As for `knn`. Either `r` or `min_similarity` is required.
    metric, device, dtype, threads, memory, progress, context, **params
        As for `cdist`. Missing variances are fitted on X.

    Returns
    -------
    RadiusNeighbors
        `offsets`, `indices` and `distances`, each query's ordered by (distance, index).

    Examples
    --------
    >>> radius([[3, 4], [6, 8], [0, 1]], [[0, 0]], r=5)
    RadiusNeighbors(offsets=array([0, 2]), indices=array([2, 0]), distances=array([1., 5.]))
    """
    options = validate_options(device, dtype, threads, memory, progress, context)
    filters = FilterArguments(same, different, allow, include_self, min_similarity, max_similarity)
    base = SearchBase(X, metric, filters.complete_parameters(metric, params, X, queries), options, queries)
    return base._find_within(base._rows if queries is X else queries, r, k, options, filters)


def duplicates(
    X: Any,
    *,
    r: float | None = None,
    min_similarity: float | None = None,
    method: str = "leader",
    priority: Any = None,
    same: Any = None,
    against: Any = None,
    metric: str | None = None,
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> Any:
    """Choose the rows to keep among near duplicates, and return each row's kept row.

    With "leader" and "butina", every dropped row is within r of its kept row, and no two kept rows are within r of
    each other. The exception is for missing values (gower, nan_euclidean): a row joins only a kept row that has a
    value wherever it has one. Under an asymmetric metric either direction counts. An undefined row is kept.

    Parameters
    ----------
    X : array-like of shape (n, d)
    r : float, optional
        The largest distance between duplicates, as for `radius`.
    min_similarity : float, optional
        In place of r: the smallest natural similarity between duplicates, inclusive. Edit distances are normalized.
    method : {"leader", "butina", "chain"}
        "leader" visits the rows in order. A row joins the first visited kept row within r, and is kept if there is
        none. "butina" visits them by descending number of neighbors, with ties to the later row, as RDKit does.
        "chain" keeps the lowest row of each connected component, which can be far from the other rows in it.
    priority : array-like of shape (n,), optional
        Numbers or dates. "leader" visits the rows by descending priority, with ties in row order.
    same : array-like of shape (n,), optional
        Labels, as for `knn`: only rows with equal ones are duplicates. With `against`, pass (labels of X, labels of
        `against`).
    against : array-like of shape (m, d) or Index, optional
        Rows that count as kept before X, and are not compared with each other. An `Index` supplies the metric.
    metric, device, dtype, threads, memory, progress, context, **params
        As for `cdist`, and Euclidean by default. Missing variances are fitted on the rows of `against` and X. `dtype`
        is that of the distances which r is compared with.

    Returns
    -------
    array of int64, of shape (n,)
        The index of each row's kept row. A kept row has its own, so `X[result == numpy.arange(n)]` is deduplicated.
        A row that joins row j of `against` has n + j.

    Examples
    --------
    >>> duplicates([[0], [1], [2], [3]], r=1)
    array([0, 0, 2, 2])
    >>> duplicates([[0], [1], [2], [3]], r=1, priority=[0, 9, 0, 0])
    array([1, 1, 1, 3])
    >>> duplicates([[0], [1], [2], [3]], r=1, method="chain")
    array([0, 0, 0, 0])
    >>> duplicates([[0], [1], [2], [3]], r=1, against=[[9], [-1]])
    array([5, 1, 1, 3])
    >>> duplicates(["apple", "apply", "pear"], min_similarity=0.8, metric="levenshtein")
    array([0, 0, 2])
    """
    from .duplicates import DuplicateSearch  # Its modules would slow the start of the other searches.

    options = validate_options(device, dtype, threads, memory, progress, context)._asdict()
    search = DuplicateSearch(
        X,
        r=r,
        min_similarity=min_similarity,
        method=method,
        priority=priority,
        same=same,
        against=against,
        metric=metric,
        **options,
        **params,
    )
    return search.find_kept_rows()
