"""Searches through the k-d tree equal the sorted matrix."""

import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.allocations import measure_peak_bytes
from tests.oracles import assert_knn_matches, assert_radius_matches
from tests.search.adversarial_rows import CASES, check_adversarial_case, check_searches, make_adversarial_rows

ignore_undefined_rows = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")


def make_points(row_count, feature_count=3, seed=0):
    return np.random.default_rng(seed).random((row_count, feature_count))


def assert_sampled_neighbors_match(neighbors, X, k, **params):
    """Compare 40 rows of a large self search with the matrix."""
    sample = np.arange(0, len(X), len(X) // 40)
    matrix = td.cdist(X[sample], X, device="cpu", **params)
    matrix[np.arange(len(sample)), sample] = np.nan
    assert_knn_matches(td.Neighbors(*(array[sample] for array in neighbors)), matrix, k)


@ignore_undefined_rows
@pytest.mark.parametrize("case", [case for case in CASES if "dot" not in case])
def test_tree_matches_the_matrix_on_adversarial_rows(case, forced_tree, tree_counts):
    check_adversarial_case(case, 230, (2, 4))
    assert tree_counts["queries"]


@ignore_undefined_rows
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("cityblock", {}),
        ("chebyshev", {"w": [1, 0, 2]}),
        ("minkowski", {"p": 3, "w": [3, 0.01, 1]}),
        ("minkowski", {"p": 1.5}),
    ],
)
def test_tree_matches_the_matrix_under_non_euclidean_norms(metric, params, forced_tree, tree_counts):
    for _, rows in make_adversarial_rows("f4", 230, 3):
        check_searches(rows, metric, 6, **params)
    assert tree_counts["queries"]


def test_minkowski_with_p_below_one_builds_no_tree(forced_tree, tree_counts):
    check_searches(make_points(230).astype("f4"), "minkowski", 6, p=0.5)
    assert not tree_counts


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_tree_is_exact_at_any_scale_and_offset(scale, offset, tree_counts):
    X = (make_points(30_000) + offset) * scale
    X[::1000] = 1e300 * make_points(30, seed=1)
    assert_sampled_neighbors_match(td.knn(X, k=4, device="cpu"), X, 4)
    assert tree_counts["queries"] == len(X)


def test_weighted_tree_is_exact_far_from_the_center(forced_tree, tree_counts):
    X = make_points(400) * 2e-3 + (np.arange(400) % 3 == 0)[:, None] * 1e12
    check_searches(X, "sqeuclidean", 5, w=[3, 0.7, 11])
    assert tree_counts["queries"]


def test_tree_is_exact_with_many_exact_copies(tree_counts):
    X = make_points(40)[np.random.default_rng(0).integers(0, 40, 100_000)]
    assert_sampled_neighbors_match(td.knn(X, k=5, device="cpu"), X, 5)
    assert tree_counts == Counter(trees=1, queries=len(X))


def test_tree_breaks_lattice_ties_by_index(tree_counts):
    X = np.indices((32, 32, 32)).reshape(3, -1).T.astype(np.float64)
    assert_sampled_neighbors_match(td.knn(X, k=7, device="cpu"), X, 7)
    assert tree_counts == Counter(trees=1, queries=len(X))


@ignore_undefined_rows
def test_tree_is_exact_for_a_query_equidistant_from_all_rows(forced_tree, tree_counts):
    angles = np.linspace(0, 6, 3000)
    X = np.column_stack([np.cos(angles), np.sin(angles)])
    queries = np.vstack([X[:20], [[0, 0], [np.nan, 0], [1e30, 0]], X[20:40]])
    assert_knn_matches(td.knn(X, queries, k=3, device="cpu"), td.cdist(queries, X, device="cpu"), 3)
    assert tree_counts["queries"] == len(queries)


def test_leaf_count_sample_falls_back_to_the_scan_for_a_large_radius(tree_counts):
    X = make_points(3000)
    td.radius(X, r=0.5, device="cpu")
    assert tree_counts == Counter(trees=1)
    td.radius(X, r=0.01, device="cpu")
    assert tree_counts == Counter(trees=2, queries=len(X))


def test_index_builds_and_caches_a_tree_once_it_is_amortized(tree_counts):
    X, queries = make_points(30_000), make_points(100, seed=1)
    index, matrix = td.Index(X, device="cpu"), td.cdist(queries, X, device="cpu")
    assert_knn_matches(index.knn(queries, k=3), matrix, 3)
    assert not tree_counts
    for _ in range(30):
        index.knn(queries, k=3)
    previous_query_count = tree_counts["queries"]
    assert_knn_matches(index.knn(queries, k=3), matrix, 3)
    assert_radius_matches(index.radius(queries, r=0.04), matrix, 0.04)
    assert_knn_matches(pickle.loads(pickle.dumps(index)).knn(queries, k=3), matrix, 3)
    assert (tree_counts["trees"], tree_counts["queries"]) == (1, previous_query_count + 200)


def test_undefined_rows_are_listed_in_one_warning(forced_tree):
    X, queries = make_points(20_000), make_points(9_000, seed=1)
    X[[5, 19_000], 1], queries[8_500] = np.nan, np.inf
    with pytest.warns(td.TiledistWarning, match=r"3 rows .*row 8500 of queries; rows 5, 19000 of X") as caught:
        neighbors = td.knn(X, queries, k=2, device="cpu")
    assert len(caught) == 1 and (neighbors.indices[8_500] == -1).all()
    with pytest.warns(td.TiledistWarning, match="20000 rows"):
        assert (td.knn(X * np.nan, k=1, device="cpu").indices == -1).all()
    with pytest.raises(ValueError, match="row 19999, column 0 of X"):
        td.knn(np.vstack([make_points(19_999), -make_points(1)]).astype("f4"), k=1, metric="hellinger", device="cpu")


def test_progress_is_monotonic_and_its_callback_can_cancel(tree_counts):
    X, reports = make_points(30_000), []
    X[:300] *= 1e30
    td.knn(X, k=8, device="cpu", threads=2, progress=lambda *report: reports.append(report))
    done, totals = zip(*reports, strict=True)
    assert tree_counts["queries"] and len(done) > 2 and list(done) == sorted(done)
    assert set(totals) == {done[-1]} and done[-2] < done[-1]

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        td.knn(X, k=8, device="cpu", progress=interrupt)


def test_tree_is_built_only_within_the_memory_budget(tree_counts):
    X, queries = make_points(20_000), make_points(100_000, seed=1)
    expected = td.knn(X, queries, k=1, device="cpu")
    neighbors, peak_bytes = measure_peak_bytes(lambda: td.knn(X, queries, k=1, device="cpu", memory="7MB", threads=2))
    assert_array_equal(neighbors.indices, expected.indices)
    assert tree_counts["trees"] == 3 and peak_bytes < 7e6 + 2 * neighbors.indices.nbytes
    td.Index(X, device="cpu", memory="1MB").knn(queries[:5000], k=1)
    assert tree_counts["trees"] == 3
