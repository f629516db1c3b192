"""Sparse rows: accuracy under cancellation, and non-canonical matrices."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import distance

import tiledist as td
from tests.allocations import measure_peak_bytes
from tests.oracles import assert_accurate, compute_expected_neighbors
from tiledist_kernels.cpu.sparse.producer import _SparseBlock

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
requires_reference_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the published matrices are not in ../shared/data"
)

VECTOR_METRICS = [
    "euclidean",
    "cosine",
    "cityblock",
    "braycurtis",
    "weighted_jaccard",
    "canberra",
    "negative_dot",
    "chebyshev",
]
ignore_undefined = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")


def make_count_matrix(row_count, column_count, density=0.2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(1, 9, (row_count, column_count)) * (rng.random((row_count, column_count)) < density)


def assert_matches_oracle(metric, X, **params):
    assert_accurate(
        td.cdist(sparse.csr_array(X[:2]), sparse.csr_array(X), metric, **params), metric, X[:2], X, **params
    )


@ignore_undefined
@pytest.mark.parametrize("metric", VECTOR_METRICS)
def test_accuracy_at_any_distance_scale_or_sign(metric):
    rng = np.random.default_rng(0)
    row = rng.random(8) * [1, 1, 0, 1, 0, 1, 1, 0]
    X = np.array([row, row[::-1], row * 0, row, *(row * (1 + rng.random(8) * 10.0**-e) for e in range(0, 16, 2))])
    for scale in (1, 1e-320, 1e-160, 1e160, 8e307, 10.0 ** rng.uniform(-300, 300, 8)):
        assert_matches_oracle(metric, X * scale)
    assert_matches_oracle(metric, X + 1.7e9 * (X != 0))
    if metric != "weighted_jaccard":
        assert_matches_oracle(metric, X * rng.choice([-1, 1], X.shape))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "braycurtis"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy_on_long_rows_of_constant_terms_at_any_distance(metric, dtype):
    for length in (50, 3000, 200_000):
        X = np.repeat(
            dtype([[0.1 + difference, 0.7] for difference in (0, *np.geomspace(1e-7, 30, 40))]), length // 2, axis=1
        )
        result = td.cdist(sparse.csr_array(X[:1]), sparse.csr_array(X), metric)
        assert result.dtype == dtype
        assert_accurate(result, metric, X[:1, [0, -1]], X[:, [0, -1]], w=[length // 2] * 2)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_accuracy_with_extreme_weights(metric):
    X = np.array([[1e-200, 1, 0], [3e-200, 0, 2], [0, 1, 1e150]])
    for w in ([1e300, 1e-120, 0], [1, 1e-300, 1e-300]):
        assert_matches_oracle(metric, X, w=w)


def test_cosine_is_accurate_for_close_rows_and_exactly_1_for_disjoint_ones():
    X = sparse.csr_array([[3, 4, 0, 0], [3, 4, 5e-9, 0], [0, 0, 0.1, 0.7]])
    assert_allclose(td.pdist(X, "cosine")[0], 5e-19, rtol=1e-6)
    assert td.pdist(X, "cosine")[1] == 1


def test_integer_rows_give_exact_distances():
    X = make_count_matrix(30, 40)
    result = td.pdist(sparse.csr_array(X), "sqeuclidean", w=np.arange(40), dtype=np.int64)
    assert_array_equal(result, distance.pdist(X, "sqeuclidean", w=np.arange(40)))
    assert td.pdist(sparse.csr_array(np.uint8([[10, 200], [250, 100]]))) == 260


@pytest.mark.parametrize("metric", ["euclidean", "jaccard"])
def test_unsorted_repeated_and_zero_entries_match_toarray(metric):
    arrays = np.array([2.0, 1, 0, 3, 5, -5, 4, 0]), np.int32([3, 0, 1, 3, 2, 2, 0, 1]), np.int32([0, 4, 7, 8])
    X, before = sparse.csr_matrix(arrays, shape=(3, 4)), [array.copy() for array in arrays]
    expected = td.pdist(X.toarray(), metric)
    for converted in (X, X.tocoo(copy=True), X.copy().tocsc(), X.copy().tolil(), X.copy().todok(), X.copy().tobsr()):
        assert_array_equal(td.pdist(converted, metric), expected)
    for array, original in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert_array_equal(array, original)


def test_memory_depends_on_the_nonzero_count_not_the_column_count():
    narrow = sparse.csr_array(make_count_matrix(1500, 300, 0.03))
    column_indices = np.sort(np.random.default_rng(0).choice(2**31 - 1, 300, replace=False))
    column_indices[-1] = 2**31 - 2
    wide = sparse.csr_array((narrow.data, column_indices[narrow.indices], narrow.indptr), shape=(1500, 2**31 - 1))
    expected = td.knn(narrow, k=3)
    result, peak = measure_peak_bytes(lambda: td.knn(wide, k=3))
    assert_array_equal(result, expected)
    assert peak < 10e6


def test_results_are_bitwise_invariant_to_block_size_and_threads():
    X = sparse.csr_array(np.sqrt(make_count_matrix(1300, 50, np.linspace(0.01, 1, 50))))
    matrix = td.cdist(X, X, "cosine")
    for options in ({"memory": "2MB", "threads": 3}, {"threads": 1}):
        assert_array_equal(td.pdist(X, "cosine", square=True, **options), matrix)
        assert_array_equal(
            td.knn(X, k=4, metric="cosine", **options).indices,
            compute_expected_neighbors(matrix, exclude_self=True, k=4),
        )


@pytest.mark.parametrize("p", [1.01, 3, 40.7])
def test_minkowski_accuracy_at_any_distance_scale_or_sign(p):
    rng = np.random.default_rng(0)
    row = rng.normal(size=11) * (rng.random(11) < 0.8)
    X = np.array([row, -row, row[::-1], *(row * (1 + rng.random(11) * 10.0**-e) for e in range(0, 16, 2))])
    for scale in (1, 1e-320, 1e-100, 1e100, 1e307, 10.0 ** rng.uniform(-300, 300, 11)):
        assert_matches_oracle("minkowski", X * scale, p=p, w=np.arange(11))


@pytest.mark.parametrize(
    ("metric", "params"),
    [("chebyshev", {}), ("minkowski", {"p": 3, "w": np.arange(60)}), ("tversky", {"alpha": 0.9, "beta": 0.1})],
)
def test_table_inverted_list_and_paired_kernels_are_bitwise_equal(metric, params, monkeypatch):
    X = make_count_matrix(70, 60, np.linspace(0, 0.6, 60)) * np.random.default_rng(1).normal(size=60)
    X[1], X[2], X[20] = 0, X[3], X[3] * (1 + 1e-9)
    X[1, 0] = metric == "tversky"  # It is undefined on an empty row.
    S, matrices = sparse.csr_array(X), []
    for use_inverted_lists in (False, True):
        monkeypatch.setattr(
            _SparseBlock, "_is_index_profitable", lambda *_, use_inverted_lists=use_inverted_lists: use_inverted_lists
        )
        matrices.append(matrix := td.cdist(S, S, metric, **params))
        assert_array_equal(td.cdist(S, S[:19], metric, **params), matrix[:, :19])
        assert_array_equal(
            td.knn(S, S[:19], k=3, metric=metric, **params).indices, compute_expected_neighbors(matrix[:19], k=3)
        )
    assert_array_equal(*matrices)
    assert_array_equal(td.paired(S[:-1], S[1:], metric, **params), matrix.diagonal(1))
    monkeypatch.setattr("tiledist_kernels.cpu.sparse.producer._MAX_MAPPED_FEATURES", 0)
    assert_array_equal(td.paired(S[:-1], S[1:], metric, **params), matrix.diagonal(1))


def test_dense_rows_are_converted_if_the_other_input_is_sparse():
    X = np.sqrt(make_count_matrix(20, 30, 0.5))
    S = sparse.csr_array(X)
    matrix = td.cdist(S, S)
    assert_array_equal(td.cdist(X, S), matrix)
    for base, queries in (X, S), (S, X):
        index = pickle.loads(pickle.dumps(td.Index(base)))
        assert_array_equal(index.knn(queries, k=20).distances, np.sort(matrix))
    bits = td.Bits(np.packbits(X != 0, axis=1), 30)
    assert_array_equal(td.cdist(bits, S, "jaccard"), td.cdist(X, X, "jaccard"))


@pytest.mark.parametrize(
    ("kind", "metric"), [(sparse.csr_array, "cosine"), (sparse.csr_array, "jaccard"), (np.array, "jaccard")]
)
def test_duplicates_with_many_identical_rows(kind, metric):
    distinct = make_count_matrix(150, 12, 0.6)
    row_indices = np.random.default_rng(0).zipf(1.5, 2500) % len(distinct)
    labels = connected_components(td.pdist(kind(distinct[row_indices]), metric, square=True) <= 0.13)[1]
    first_indices = np.unique(labels, return_index=True)[1]
    assert 10 < len(first_indices) < len(set(row_indices))
    assert_array_equal(
        td.duplicates(kind(distinct[row_indices]), r=0.13, metric=metric, method="chain"), first_indices[labels]
    )


def test_inputs_without_rows_or_nonzeros_are_accepted():
    assert td.cdist(sparse.csr_array((0, 5)), sparse.csr_array((3, 5))).shape == (0, 3)
    assert td.pdist(sparse.csr_array((3, 5)), "braycurtis").tolist() == [0, 0, 0]


def make_corrupt_matrix(matrix_type, attribute, value):
    matrix = matrix_type(np.eye(2))
    getattr(matrix, attribute)[1] = value
    return matrix


@pytest.mark.parametrize(
    ("X", "params", "error", "message"),
    [
        (sparse.eye_array(2), {"metric": "spearman"}, TypeError, r"spearman takes no sparse rows.*X\.toarray\(\)"),
        (sparse.eye_array(2), {"metric": "dice", "w": [1, 2]}, TypeError, "dice with w takes no sparse rows"),
        (sparse.eye_array(2) * 1j, {}, TypeError, "real numbers"),
        (sparse.coo_array([1, 2]), {}, ValueError, "two dimensions"),
        (sparse.coo_array((2, 2**31)), {}, ValueError, "can have 1 to 2,147,483,647"),
        (make_corrupt_matrix(sparse.csc_array, "indices", 9), {}, ValueError, "damaged"),
        *((make_corrupt_matrix(sparse.csr_array, "indices", column), {}, ValueError, "damaged") for column in (-1, 2)),
        *((make_corrupt_matrix(sparse.csr_array, "indptr", offset), {}, ValueError, "damaged") for offset in (-1, 3)),
        (sparse.csr_array([[0, 1], [0, 2**53 + 1]]), {}, ValueError, "row 1, column 1 of X has more digits"),
        (sparse.csr_array([[0, 1], [0, -2]]), {"metric": "ruzicka"}, ValueError, "-2 in row 1, column 1 of X is neg"),
    ],
)
def test_invalid_input_raises_a_specific_error(X, params, error, message):
    with pytest.raises(error, match=message):
        td.pdist(X, **params)


@requires_reference_data
def test_braycurtis_matches_the_vegan_reference_matrix():
    import pandas as pd

    X = sparse.csr_array(pd.read_csv(DATA_DIRECTORY / "skbio" / "varespec.csv", index_col=0).to_numpy())
    expected = np.loadtxt(DATA_DIRECTORY / "skbio" / "mantel_veg_dm_vegan.txt")
    assert_allclose(td.pdist(X, "braycurtis", square=True), expected, rtol=1e-12)
