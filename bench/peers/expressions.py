"""NumPy expressions for the measures that no peer library provides."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from .task import Peer, Task, prepare_both, to_dense, to_float, to_packed_bytes

_MAX_TEMPORARY_ELEMENTS = 1 << 18
"""Expressions run on blocks of rows, so that their temporaries stay in the cache."""


def _dot(x: np.ndarray, y: np.ndarray, w: Any = None) -> np.ndarray:
    return np.einsum("...i,...i->...", x, y if w is None else y * w)


def _weighted_sum(terms: np.ndarray, w: Any = None) -> np.ndarray:
    return terms.sum(axis=-1) if w is None else terms @ w


def _sqeuclidean(x: np.ndarray, y: np.ndarray, w: Any = None) -> np.ndarray:
    return _dot(differences := x - y, differences, w)


def _cosine(x: np.ndarray, y: np.ndarray, w: Any = None) -> np.ndarray:
    return 1 - _dot(x, y, w) / np.sqrt(_dot(x, x, w) * _dot(y, y, w))


def _correlation(x: np.ndarray, y: np.ndarray, w: Any = None) -> np.ndarray:
    return _cosine(*(rows - np.average(rows, -1, w, keepdims=True) for rows in (x, y)), w)


def _normalize_l1(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=-1, keepdims=True)


def _relative_entropy(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return _dot(p, np.log(p / q))


def _jensen_shannon(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    p, q = _normalize_l1(x), _normalize_l1(y)
    return np.sqrt(np.maximum(_relative_entropy(p, mean := (p + q) / 2) + _relative_entropy(q, mean), 0) / 2)


def _nan_euclidean(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sqrt(np.nanmean(np.square(x - y), axis=-1) * x.shape[-1])


def _mahalanobis(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sqrt(
        _dot((differences := x - y) @ np.linalg.inv(np.atleast_2d(np.cov(np.vstack([x, y]).T))), differences)
    )


def _iou(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    width, height = (
        np.maximum(np.minimum(x[..., i + 2], y[..., i + 2]) - np.maximum(x[..., i], y[..., i]), 0) for i in (0, 1)
    )
    intersection, areas = width * height, [(box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (x, y)]
    return 1 - intersection / (areas[0] + areas[1] - intersection)


def _gower(x: Any, y: Any) -> np.ndarray:
    total = np.zeros(len(x))
    for name in x:
        a, b = x[name].to_numpy(), y[name].to_numpy()
        total += a != b if a.dtype == object else abs(a - b) / (max(a.max(), b.max()) - min(a.min(), b.min()))
    return total / x.shape[1]


_PAIR_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "sqeuclidean": _sqeuclidean,
    "euclidean": lambda x, y, w=None: np.sqrt(_sqeuclidean(x, y, w)),
    "cityblock": lambda x, y, w=None: _weighted_sum(abs(x - y), w),
    "chebyshev": lambda x, y, w=None: abs(x - y).max(axis=-1),
    "minkowski": lambda x, y, p, w=None: _weighted_sum(abs(x - y) ** p, w) ** (1 / p),
    "nan_euclidean": _nan_euclidean,
    "canberra": lambda x, y, w=None: _weighted_sum(np.nan_to_num(abs(x - y) / (abs(x) + abs(y)), copy=False), w),
    "braycurtis": lambda x, y, w=None: _weighted_sum(abs(x - y), w) / _weighted_sum(abs(x + y), w),
    "hamming": lambda x, y, w=None: _weighted_sum(x != y, w) / (x.shape[-1] if w is None else w.sum()),
    "cosine": _cosine,
    "correlation": _correlation,
    "negative_dot": lambda x, y: -_dot(x, y),
    "kl_divergence": lambda x, y: _relative_entropy(_normalize_l1(x), _normalize_l1(y)),
    "cross_entropy": lambda x, y: -_dot(_normalize_l1(x), np.log(_normalize_l1(y))),
    "jensenshannon": _jensen_shannon,
    "iou": _iou,
}
_FITTED_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "seuclidean": lambda x, y: np.sqrt(_sqeuclidean(x, y, 1 / np.vstack([x, y]).var(axis=0, ddof=1))),
    "mahalanobis": _mahalanobis,
}
_SET_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "hamming": lambda a, b, c, d: (b + c) / (a + b + c + d),
    "jaccard": lambda a, b, c, d: (b + c) / (a + b + c),
    "dice": lambda a, b, c, d: (b + c) / (2 * a + b + c),
    "rogerstanimoto": lambda a, b, c, d: 2 * (b + c) / (a + d + 2 * (b + c)),
    "russellrao": lambda a, b, c, d: (b + c + d) / (a + b + c + d),
    "sokalsneath": lambda a, b, c, d: 2 * (b + c) / (a + 2 * (b + c)),
    "yule": lambda a, b, c, d: 2 * b * c / (a * d + b * c),
    "tversky": lambda a, b, c, d, alpha, beta: (alpha * b + beta * c) / (a + alpha * b + beta * c),
}


def _evaluate_in_blocks(
    formula: Callable[..., np.ndarray], x: np.ndarray, y: np.ndarray, *, paired: bool
) -> np.ndarray:
    block_size = max(_MAX_TEMPORARY_ELEMENTS // (x.shape[1] if paired else max(y.size, 1)), 1)
    blocks = (slice(row_start, row_start + block_size) for row_start in range(0, len(x), block_size))
    return np.concatenate([formula(x[rows], y[rows]) if paired else formula(x[rows, None], y) for rows in blocks])


def _to_dense_float(rows: Any) -> np.ndarray:
    return to_float(to_dense(rows))


def _iter_set_peers(task: Task) -> Iterator[Peer]:
    params = dict(task.params)
    w = params.pop("w", None)

    def compute_distances(intersection_size: np.ndarray, x_size: np.ndarray, y_size: np.ndarray) -> np.ndarray:
        b, c = x_size - intersection_size, y_size - intersection_size
        neither = (task.shape[2] if w is None else w.sum()) - x_size - c
        return np.nan_to_num(_SET_FORMULAS[task.metric](intersection_size, b, c, neither, **params), copy=False)

    def compute_paired(x: Any, y: Any) -> np.ndarray:
        if w is not None:
            x, y = to_dense(x) != 0, to_dense(y) != 0
            return compute_distances(*(rows @ w for rows in (x & y, x, y)))
        x, y = to_packed_bytes(x), to_packed_bytes(y)
        return compute_distances(*(np.bitwise_count(rows).sum(axis=1, dtype=np.float64) for rows in (x & y, x, y)))

    def compute_matrix(x: Any, y: Any) -> np.ndarray:
        x, y = prepare_both(
            lambda rows: ((rows if task.input_type == "sparse" else to_dense(rows)) != 0).astype(np.float32), x, y
        )
        return compute_distances(to_dense(x @ y.T), x.sum(axis=1)[:, None], y.sum(axis=1))

    yield Peer("NumPy", compute_matrix if task.metric == "tversky" else None, paired=compute_paired)


def _compute_with_gemm(metric: str, x: Any, y: Any) -> np.ndarray:
    if metric == "negative_dot":
        return -to_dense(to_float(x) @ to_float(y).T)
    p, q = prepare_both(lambda rows: _normalize_l1(to_float(rows)), x, y)
    cross = p @ -np.log(q).T
    return cross if metric == "cross_entropy" else np.add(cross, _dot(p, np.log(p))[:, None], out=cross)


def iter_numpy_peers(task: Task) -> Iterator[Peer]:
    metric = task.metric
    if metric in _SET_FORMULAS and (metric != "hamming" or task.input_type == "bits"):
        yield from _iter_set_peers(task)
    elif metric == "gower":
        yield Peer("NumPy", paired=_gower)
    elif metric in _FITTED_FORMULAS:
        yield Peer("NumPy", paired=lambda x, y: _FITTED_FORMULAS[metric](_to_dense_float(x), _to_dense_float(y)))
    elif metric in _PAIR_FORMULAS and task.input_type != "strings":
        evaluate = partial(_evaluate_in_blocks, partial(_PAIR_FORMULAS[metric], **task.params))
        matrix = (
            (lambda x, y: evaluate(*prepare_both(_to_dense_float, x, y), paired=False)) if metric == "iou" else None
        )
        yield Peer("NumPy", matrix, paired=lambda x, y: evaluate(_to_dense_float(x), _to_dense_float(y), paired=True))
    if metric in ("negative_dot", "kl_divergence", "cross_entropy"):
        yield Peer("NumPy's product", partial(_compute_with_gemm, metric), uses_gemm=True)


def _center_rows(rows: Any) -> np.ndarray:
    return to_float(rows) - to_float(rows).mean(axis=1, keepdims=True)


def _compute_centered_ranks(rows: Any) -> np.ndarray:
    return _center_rows(import_module("scipy.stats").rankdata(rows, axis=1))


def find_equivalent_metric(
    task: Task,
) -> tuple[str, Callable[[Any], Any], Callable[[Any], Any], Callable[[Any], Any]] | None:
    """Return a more common metric, a row transform, and the maps from its distances to the task's and back; or None."""
    feature_count, identity = task.shape[2], lambda value: value

    def make_scaled(factor: float, metric: str, prepare: Callable[[Any], Any] = identity) -> Any:
        return metric, prepare, (lambda d: d * factor) if factor != 1 else identity, lambda r: r / factor

    if (w := task.params.get("w")) is not None and task.metric in ("cosine", "correlation"):

        def scale_rows(rows: Any) -> np.ndarray:
            rows = to_float(rows)
            weights = w.astype(rows.dtype)
            if task.metric == "correlation":
                rows = rows - np.average(rows, 1, weights, keepdims=True)
            return rows * np.sqrt(weights)

        return make_scaled(1, "cosine", scale_rows)
    return {
        "half_sqeuclidean": make_scaled(0.5, "sqeuclidean"),
        "hellinger": make_scaled(0.5**0.5, "euclidean", lambda rows: np.sqrt(_normalize_l1(to_float(rows)))),
        "correlation": make_scaled(1, "cosine", _center_rows),
        "spearman": make_scaled(1, "cosine", _compute_centered_ranks),
        "weighted_jaccard": ("braycurtis", identity, lambda d: 2 * d / (1 + d), lambda r: r / (2 - r)),
        "fuzzy_hamming": make_scaled(1, "cityblock"),
        "fuzzy_euclidean": make_scaled(1, "euclidean"),
        "fuzzy_relative_hamming": make_scaled(1 / feature_count, "cityblock"),
        "fuzzy_relative_euclidean": make_scaled(feature_count**-0.5, "euclidean"),
    }.get(task.metric)
