"""Searches whose distances or radius exceed the range of the result type."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array

import tiledist as td
from tiledist_kernels.measures import CATALOG

CASES = {
    "float32": (np.float32([[3e19], [2e19]]), np.float32([[0]]), {"metric": "sqeuclidean"}, "float64"),
    "float16": (np.array([[1e9], [1e5]]), np.zeros((1, 1)), {"dtype": "f2"}, "float32"),
    "negative": (np.float32([[2e19], [3e19]]), np.float32([[3e19]]), {"metric": "negative_dot"}, "float64"),
}
"""Two rows, a query nearer to the second, options under which both distances overflow, and a type that suffices."""

SEARCHES = {
    "knn": lambda rows, query, **options: td.knn(rows, query, k=1, **options),
    "radius": lambda rows, query, **options: td.radius(rows, query, r=np.inf, **options),
    "capped radius": lambda rows, query, **options: td.radius(rows, query, r=1e300, k=1, **options),
    "index": lambda rows, query, **options: td.Index(rows, **options).knn(query, k=2),
}


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, csr_array])
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("case", CASES)
def test_overflowed_neighbors_are_an_error_that_names_a_sufficient_dtype(case, search, wrap):
    rows, query, options, wider_dtype = CASES[case]

    def find_nearest(**more_options):
        return dask.compute(SEARCHES[search](wrap(rows), query, **options | more_options).indices)[0].flat[0]

    with pytest.raises(ValueError, match=f"overflows float.*use dtype {wider_dtype}"):
        find_nearest()
    assert find_nearest(dtype=wider_dtype) == 1


def test_overflow_in_a_search_by_key_is_an_error():
    rows, query, options, _ = CASES["float32"]
    with pytest.raises(ValueError, match="overflows float32"):
        td.knn(rows, query, k=1, same=([0, 0], [0]), **options)


def test_overflow_of_float64_is_an_error():
    with pytest.raises(ValueError, match=r"overflows float64.*scale the rows down"):
        td.knn([[3e200], [2e200]], [[0]], k=1, metric="sqeuclidean")


def test_overflow_outside_the_result_does_not_raise():
    rows, query = np.float32([[3e19], [2], [1]]), np.float32([[0]])
    assert td.knn(rows, query, k=2, metric="sqeuclidean").indices.tolist() == [[2, 1]]
    assert td.radius(rows, query, r=1e38, metric="sqeuclidean").indices.tolist() == [2, 1]
    assert td.radius(rows[1:], query, r=1e300, metric="sqeuclidean").indices.tolist() == [1, 0]


def test_a_radius_beyond_the_range_admits_no_farther_row():
    with pytest.raises(ValueError, match="overflows float16"):
        td.radius([[1e9]], [[0]], r=66000, dtype="f2")


@pytest.mark.parametrize("metric", ["kl_divergence", "cross_entropy"])
def test_exact_infinities_are_returned_and_exceed_every_finite_radius(metric):
    rows, query = np.float32([[1, 0], [1, 2]]), np.float32([[1, 1]])
    neighbors = td.knn(rows, query, k=2, metric=metric)
    assert neighbors.indices.tolist() == [[1, 0]] and neighbors.distances[0, 1] == np.inf
    assert td.radius(rows, query, r=1e300, metric=metric).indices.tolist() == [1]
    assert td.radius(rows, query, r=np.inf, metric=metric).indices.tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
def test_only_metrics_that_declare_it_are_infinite_on_small_integers():
    infinite_metrics = set()
    for name, info in td.metrics().items():
        if info.kinds[0] == "dense":
            values = {"real": [-1, 0, 1], "non-negative": [0, 1, 2]}.get(info.domain, [0, 1])
            if np.isinf(td.pdist(list(itertools.product(values, repeat=3)), name, square=True)).any():
                infinite_metrics.add(name)
    assert infinite_metrics == {name for name, measure in CATALOG.items() if measure.infinity != "overflow"}


def test_a_custom_formula_may_be_infinite_only_in_float64():
    metric, rows, query = td.custom(lambda x, y: 1 / abs(x - y)), np.float32([[0], [1]]), np.float32([[0]])
    with pytest.raises(ValueError, match="use dtype float64"):
        td.knn(rows, query, k=2, metric=metric)
    assert td.knn(rows, query, k=2, metric=metric, dtype="f8").distances.tolist() == [[1, np.inf]]


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("method", ["leader", "butina", "chain"])
def test_duplicates_compare_in_a_type_that_holds_the_threshold(method, wrap):
    def count_groups(rows, **options):
        return len(set(td.duplicates(wrap(rows), method=method, **options)))

    assert count_groups(np.array([[0], [1e5], [1e9]]), r=66000, dtype="f2") == 3
    assert count_groups(np.array([[0], [65900], [1e9]]), r=66000, dtype="f2") == 2
    assert count_groups(np.arange(3000.0)[:, None] * 1e5, r=np.inf, dtype="f2") == 1
    assert count_groups(np.float32([[0], [2e19], [9e19]]), r=5e38, metric="sqeuclidean") == 2
    assert count_groups(np.array([[280], [300], [340]]), min_similarity=1e5, metric="negative_dot", dtype="f2") == 2


@pytest.mark.parametrize("method", ["leader", "butina", "chain"])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([[3e-10], [2e-10]], {"dtype": "f2"}),
        ([[3e-60], [2e-60]], {"dtype": "f4", "metric": "cityblock"}),
        (np.float32([[3e-30], [2e-30]]), {"metric": "sqeuclidean"}),
    ],
)
def test_underflowed_distance_is_not_a_duplicate(rows, options, method):
    assert td.duplicates(rows, r=0, method=method, **options).tolist() == [0, 1]
