"""Adversarial rows for the screen and the tree, and a check of every search on them against the full matrix."""

from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches, compute_leader_clusters
from tiledist.engine import outputs
from tiledist.search.duplicates import DuplicateSearch

CASES = {
    "euclidean-f4": ("euclidean", "f4", False, None),
    "euclidean-f8": ("euclidean", "f8", False, None),
    "euclidean-f2": ("euclidean", "f2", False, None),
    "euclidean-i1": ("euclidean", "i1", False, None),
    "euclidean-u1": ("euclidean", "u1", False, None),
    "minkowski-weighted": ("minkowski", "f4", True, None),
    "seuclidean": ("seuclidean", "f4", False, None),
    "mahalanobis": ("mahalanobis", "f8", False, None),
    "sqeuclidean-weighted": ("sqeuclidean", "f8", True, None),
    "half_sqeuclidean-as-f2": ("half_sqeuclidean", "f4", False, "f2"),
    "cosine": ("cosine", "f4", False, None),
    "cosine-weighted-as-f4": ("cosine", "f8", True, "f4"),
    "correlation": ("correlation", "f4", False, None),
    "spearman": ("spearman", "f4", False, None),
    "hellinger": ("hellinger", "f4", False, None),
    "negative_dot": ("negative_dot", "f4", False, None),
    "negative_dot-as-f2": ("negative_dot", "f4", False, "f2"),
}
"""The metric, input dtype, whether it has weights, and result dtype. Many share kernels, which are slow to compile."""


def make_aligned_error_rows(rng, row_count, feature_count):
    """Return rows whose rounding errors are parallel to the other rows, where the bound is tight."""
    rows = np.ones((row_count, feature_count))
    rows[:, min(feature_count // 2, 64) :] = rng.uniform(0.3, 1, (row_count, 1))
    return rows * rng.choice([-1, 1], (row_count, 1))


def make_extreme_code_rows(rng, row_count, feature_count):
    """Return rows that maximize the sums of codes: concentrated in a few elements or uniform, of one sign or both."""
    spans = 2 ** rng.integers(0, 8, (row_count, 1))
    columns = np.arange(feature_count) // spans == rng.integers(0, 2, (row_count, 1))
    signs = np.where(
        rng.random((row_count, 1)) < 0.7, rng.choice([-1, 1], (row_count, 1)), (-1) ** np.arange(feature_count)
    )
    return columns * signs * rng.choice([1, 1, 1.001, 0.9], (row_count, 1))


def _generate_float_rows(rng, row_count, feature_count, limits):
    rows, eps, max_value = rng.normal(size=(row_count, feature_count)), float(limits.eps), float(limits.max)
    is_selected, first_column = rng.random((row_count, 1)) < 0.05, np.arange(feature_count) == 0
    yield "normal", rows
    yield "outlying column", rows + first_column * rng.choice([-1e3, 1e3], (row_count, 1))
    yield "outlying rows", np.where(is_selected, rows * max_value**0.45, rows)
    yield "tight clusters", rows[rng.integers(0, 5, row_count)] + rows * 30 * eps
    yield "offset", rows + 0.01 / eps
    yield "mixed columns", rows * 10 ** rng.uniform(-3, 3, feature_count)
    yield "ties", np.round(rows / 2)
    yield "copies", rows[rng.geometric(0.1, row_count) % row_count]
    yield "sorted", rows[np.argsort(rows[:, 0])] * np.linspace(9, 1, row_count)[:, None]
    yield "aligned errors", make_aligned_error_rows(rng, row_count, feature_count)
    yield "extreme codes", make_extreme_code_rows(rng, row_count, feature_count)
    yield "undefined", np.where(is_selected & first_column, rng.choice([np.nan, np.inf], (row_count, 1)), rows)
    yield "zero rows", rows * ~is_selected
    yield "all scales", rows * 2.0 ** rng.uniform(limits.minexp - 10, limits.maxexp - 3, (row_count, 1))
    yield "largest values", np.where(is_selected, np.sign(rows) * max_value, rows)
    for power in (-1, -0.52, -0.3, 0.3, 0.52):
        yield f"scale {power}", rows * max_value**power
    yield "beyond float16", (rows + 3) * 60
    yield "below float16", rows * 2e-4


def make_adversarial_rows(dtype, row_count, feature_count, seed=0):
    """Return a list of (name, rows) of this `dtype`."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return [
            (name, rows.astype(dtype))
            for name, rows in _generate_float_rows(rng, row_count, feature_count, np.finfo(dtype))
        ]
    low, high, shape = np.iinfo(dtype).min, np.iinfo(dtype).max, (row_count, feature_count)
    choices = {"any": np.arange(low, high + 1), "extremes": [low, high], "ties": [high - 1, high]}
    return [(name, rng.choice(values, shape).astype(dtype)) for name, values in choices.items()]


def compute_components(matrix, r):
    """Return the lowest row of each row's connected component, computed by SciPy."""
    labels = connected_components(matrix <= matrix.dtype.type(r), directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def compute_duplicates_matrix(rows, r, **params):
    """Return the distances in the type that `duplicates` compares with `r`, which is wider if `r` could underflow."""
    dtype = DuplicateSearch(rows, r=r, device="cpu", **params)._options.dtype
    return td.cdist(rows, rows, device="cpu", **params | {"dtype": dtype})


# Searches raise for overflowed distances. This patch returns them, to check the bounds at the ends of the float range.
allow_overflow = mock.patch.object(outputs, "reject_overflow", lambda *_: None)


@allow_overflow
def check_searches(rows, metric, k, **options):
    """Compare each search of all but the last 30 rows with the matrix, for the last 45 rows and as a self search."""
    X, queries, options = rows[:-30], rows[-45:], {"device": "cpu", **options}
    index = td.Index(X, metric, **options)
    for query_rows in (queries, None):
        is_self = query_rows is None
        matrix = td.cdist(X if is_self else query_rows, X, device="cpu", **index.params)
        nearest = td.knn(X, query_rows, k=k, metric=metric, **options)
        assert_knn_matches(nearest, matrix, k, is_self)
        r = np.nan_to_num(np.sort(nearest.distances[:, -1])[9], nan=1, posinf=np.inf, neginf=-np.inf)
        assert_radius_matches(td.radius(X, query_rows, r=r, metric=metric, **options), matrix, r, exclude_self=is_self)
        if is_self:
            matrix = compute_duplicates_matrix(X, r, **index.params)
            for method, oracle in (("chain", compute_components), ("leader", compute_leader_clusters)):
                assert_array_equal(td.duplicates(X, r=r, method=method, metric=metric, **options), oracle(matrix, r))
        else:
            assert_knn_matches(index.knn(query_rows, k=k), matrix, k)
            assert_radius_matches(index.radius(query_rows, r=r, k=3), matrix, r, 3)


def check_adversarial_case(case, row_count, feature_counts):
    """Run `check_searches` on each set of adversarial rows, with a random feature count, k and block size."""
    metric, dtype, is_weighted, result_dtype = CASES[case]
    rng = np.random.default_rng(list(CASES).index(case))
    for candidates in zip(
        *(make_adversarial_rows(dtype, row_count, feature_count) for feature_count in feature_counts), strict=True
    ):
        name, rows = candidates[rng.integers(len(candidates))]
        feature_count, options = rows.shape[1], {"dtype": result_dtype}
        if is_weighted:
            options["w"] = 10 ** rng.uniform(-3, 3, feature_count) * (np.arange(feature_count) != 2)
        resource_options = [{}, {"threads": 3, "memory": 9000 * (feature_count + 8)}, {"threads": 1}][rng.integers(3)]
        try:
            rows = abs(rows) if metric == "hellinger" else rows
            check_searches(rows, metric, [1, 6, 25][rng.integers(3)], **options, **resource_options)
        except AssertionError as error:
            error.add_note(f"{name}, {feature_count} features, {resource_options}")
            raise
