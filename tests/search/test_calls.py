"""Searches equal the sorted rows of `cdist`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import METRICS, assert_knn_matches, assert_radius_matches, sample_parameters, sample_rows


def make_tied_rows(row_count, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).integers(0, 4, (row_count, 3)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_searches_match_the_sorted_matrix(metric, dtype):
    X, queries = sample_rows(metric, 290, 6, dtype), sample_rows(metric, 70, 6, dtype, seed=1)
    X[200:230] = X[:30]
    params = sample_parameters(metric, 6)[-1 if metric == "minkowski" or dtype == np.float32 else 0]
    index = td.Index(X, metric, **params)
    for query_rows in (queries, None):
        is_self = query_rows is None
        matrix = td.cdist(X if is_self else query_rows, X, **index.params)
        r = np.sort(matrix[0])[20]
        for memory in (None, "30kB"):
            assert_knn_matches(td.knn(X, query_rows, k=9, metric=metric, memory=memory, **params), matrix, 9, is_self)
            assert_radius_matches(
                td.radius(X, query_rows, r=r, metric=metric, memory=memory, **params), matrix, r, exclude_self=is_self
            )
        assert_knn_matches(index.knn(query_rows, k=9), matrix, 9, is_self)
        assert_radius_matches(index.radius(query_rows, r=r, k=5), matrix, r, 5, is_self)


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_with_ties_and_undefined_rows_match_the_matrix(seed):
    rng = np.random.default_rng(seed)
    row_count, query_count = (int(rng.choice([1, 2, 15, 33, 64, 65, 257, 600, 1300])) for _ in range(2))
    metric, dtype = rng.choice(["euclidean", "kl_divergence", "negative_dot"]), rng.choice(["f4", "f8"])
    X, query_rows = (
        make_tied_rows(row_count + 1, seed, dtype),
        make_tied_rows(query_count, seed + 1, dtype) if seed % 3 else None,
    )
    X[rng.random(len(X)) < 0.05, 1] = np.nan
    is_self, result_dtype = query_rows is None, rng.choice([dtype, dtype, "f2"])
    options = {
        "metric": metric,
        "dtype": result_dtype,
        "threads": rng.integers(1, 6),
        "memory": rng.choice([2e4, 3e5, 1e9]),
    }
    matrix = td.cdist(X if is_self else query_rows, X, metric, dtype=result_dtype)
    index = td.Index(X, **options)
    for k in {1, int(rng.integers(1, row_count + 1)), len(X) - is_self}:
        assert_knn_matches(td.knn(X, query_rows, k=k, **options), matrix, k, is_self)
    assert_knn_matches(index.knn(query_rows, k=1), matrix, 1, is_self)
    for r, k in ((0, None), (1.4142, 7), (1, len(X) + 5), (np.inf, int(rng.integers(1, 99)))):
        assert_radius_matches(td.radius(X, query_rows, r=r, k=k, **options), matrix, r, k, is_self)
    assert_radius_matches(index.radius(query_rows, r=0.7), matrix, 0.7, exclude_self=is_self)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_single_query_with_large_k_matches_the_matrix(threads):
    X = make_tied_rows(200_000, dtype=np.float32)
    matrix = td.cdist(X[:1] + 0.25, X)
    assert_knn_matches(td.knn(X, X[:1] + 0.25, k=4000, threads=threads), matrix, 4000)
    assert_radius_matches(td.radius(X, X[:1] + 0.25, r=1, k=4000, threads=threads), matrix, 1, 4000)


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("metric", ["euclidean", "negative_dot", "jaccard"])
def test_queries_identical_to_the_base_use_a_symmetric_plan(metric):
    X = np.random.default_rng(0).integers(0, 2, (150, 3000 * 64 if metric == "jaccard" else 3000)).astype("f4")
    X[100:120], X[7, 3], X[9] = X[30], np.nan, 0
    matrix, options = td.cdist(X, X, metric), {"metric": metric, "device": "cpu"}
    for k in (1, 5, 150):
        assert td.explain(td.knn, X, X, k=k, **options).is_symmetric
        assert_knn_matches(td.knn(X, X, k=k, **options), matrix, k)
    for r, k in ((0, None), (np.nanmedian(matrix), None), (np.nanmedian(matrix), 4)):
        assert td.explain(td.radius, X, X, r=r, k=k, **options).is_symmetric
        assert_radius_matches(td.radius(X, X, r=r, k=k, **options), matrix, r, k)


def test_ties_are_broken_by_the_lower_index():
    X = [[1, 0], [0, 1], [-1, 0], [0, -1], [1, 0], [0, 1], [0.5, 0]]
    assert td.knn(X, [[0, 0]], k=3).indices.tolist() == [[6, 0, 1]]


def test_self_search_excludes_the_query_row_but_not_its_duplicates():
    assert td.knn([[2, 2]] * 4 + [[9, 9]], k=1).indices.ravel().tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize("query_count", [1, 999, 1000])
def test_small_differences_at_a_large_offset_are_exact_for_any_query_count(query_count):
    X = np.full((3, 128), 4096, np.float32)
    X[:, 0] += [3, 2, 1]
    distances, indices = td.knn(X, np.full((query_count, 128), 4096, np.float32), k=3)
    assert (indices == [2, 1, 0]).all() and (distances == [1, 2, 3]).all()


def test_radius_is_inclusive_and_rounded_to_the_result_dtype():
    assert td.radius([[3, 4]], [[0, 0]], r=5).indices.tolist() == [0]
    assert td.radius([[3, 4]], [[0, 0]], r=np.nextafter(5, 0)).indices.tolist() == []
    assert td.radius(np.float32([[0.1]]), np.float32([[0]]), r=0.1).indices.tolist() == [0]
    assert td.radius(np.float32([[0.1]]), np.float32([[0]]), r=1e300).indices.tolist() == [0]
    assert td.radius([[1], [3]], [[2]], r=-4, metric="negative_dot").indices.tolist() == [1]


def test_integer_distances_are_compared_as_they_are_returned():
    neighbors = td.radius([[1], [2], [3]], [[0]], r=2.5, metric="cityblock", dtype=np.uint8)
    assert_array_equal(neighbors.distances, np.uint8([1, 2]), strict=True)


def test_row_at_infinite_distance_is_a_neighbor():
    distances, indices = td.knn([[1, 0], [1, 1]], [[1, 1]], k=2, metric="kl_divergence")
    assert indices.tolist() == [[1, 0]] and distances.tolist() == [[0, np.inf]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_to_sparse_stores_zeros_and_does_not_modify_the_result(dtype):
    neighbors = td.radius([[2], [0], [0], [9]], [[0], [50]], r=2, dtype=dtype)
    sparse = pickle.loads(pickle.dumps(neighbors)).to_sparse()
    assert (sparse.format, sparse.shape, sparse.nnz) == ("csr", (2, 4), 3)
    assert sparse.toarray().tolist() == [[2, 0, 0, 0], [0] * 4]
    assert neighbors._replace(distances=neighbors.distances + 1).to_sparse().sum() == 5
    neighbors.to_sparse().sort_indices()
    assert neighbors.indices.tolist() == [1, 2, 0]


def test_empty_queries_and_empty_base_give_empty_results():
    X = make_tied_rows(5)
    assert [array.shape for array in td.knn(X, X[:0], k=2)] == [(0, 2)] * 2
    assert td.radius(X, X[:0], r=1).to_sparse().shape == (0, 5)
    for k in (None, 2):
        assert td.radius(X[:0], X, r=1, k=k).offsets.tolist() == [0] * 6
        assert td.Index(X[:0]).radius(r=1, k=k).offsets.tolist() == [0]
        assert td.radius(X[:1], r=1, k=k).offsets.tolist() == [0, 0]


def test_index_copies_its_rows_and_parameters():
    X, w = sample_rows("euclidean", 50, 3), np.array([1.0, 2, 3])
    index, expected = td.Index(X, w=w), td.knn(X, k=3, w=w)
    queries = X.copy()
    X[:], w[:], index.params["w"][:] = 0, 1, 1
    assert_array_equal(index.knn(k=3), expected)
    assert_array_equal(index.knn(queries, k=4).distances[:, 1:], expected.distances)
    assert index.params["w"].tolist() == [1, 2, 3] and len(index) == 50


def test_index_does_not_copy_a_memory_map(tmp_path):
    np.save(tmp_path / "rows.npy", X := sample_rows("euclidean", 500, 3))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    index = td.Index(mapped, memory="4kB")
    assert_array_equal(index.knn(X, k=3), td.knn(X, X, k=3))
    mapped[7] = 100
    assert index.knn([[100, 100, 100]], k=1).indices.tolist() == [[7]]


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_unpickled_index_accepts_queries_of_another_dtype(metric):
    X, queries = sample_rows(metric, 80, 3, np.float32), sample_rows(metric, 9, 3, seed=1)
    index = pickle.loads(pickle.dumps(td.Index(X, metric)))
    for query_rows in (queries, queries.astype(np.float32)):
        assert_knn_matches(index.knn(query_rows, k=4), td.cdist(query_rows, X, **index.params), 4)
