"""Undefined rows give one warning, and invalid arguments raise an error that names the value and its location."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import METRICS, sample_rows

X = sample_rows("euclidean", 6, 3)


def call_with_one_warning(call, *arguments, **options):
    """Return the result of `call`, and the message of the single warning that it must issue."""
    with pytest.warns(td.TiledistWarning) as caught:
        result = call(*arguments, **options)
    assert len(caught) == 1 and caught[0].filename == __file__
    return result, str(caught[0].message)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_undefined_row_affects_only_its_distances(metric, dtype):
    rows, undefined = sample_rows(metric, 90, 4, dtype), [3, 40, 89]
    params = td.Index(rows, metric).params
    expected = td.cdist(rows, rows, **params)
    expected[undefined] = expected[:, undefined] = np.nan
    rows[3, 0], rows[40, 3], rows[89] = np.inf, -np.inf, np.nan
    for memory in (None, "4kB"):
        actual, message = call_with_one_warning(td.pdist, rows, square=True, memory=memory, **params)
        assert_array_equal(actual, expected)
        assert "3 rows" in message and "rows 3, 40, 89 of X" in message
    (distances, indices), _ = call_with_one_warning(td.knn, rows, k=88, **params)
    assert (indices[undefined] == -1).all() and (indices[:, 86:] == -1).all() and not np.isin(indices, undefined).any()
    assert_array_equal(np.isnan(distances), indices == -1)


@pytest.mark.parametrize(
    ("metric", "row", "params"),
    [
        ("chebyshev", [1, np.nan, 3], {}),
        ("hamming", [1, np.nan, 3], {}),
        ("euclidean", [1, np.nan, 3], {"w": [1, 0, 1]}),
        ("cosine", [0, 0, 0], {}),
        ("cosine", [0, 5, 0], {"w": [1, 0, 1]}),
        ("correlation", [0.1, 0.1, 0.1], {}),
        ("correlation", [0.1, 5, 0.1], {"w": [0.3, 0, 0.7]}),
        ("spearman", [7, 7, 7], {}),
        ("spearman", [1, np.nan, 3], {}),
        *((metric, [0, 0, 0], {}) for metric in ("kl_divergence", "cross_entropy", "jensenshannon", "hellinger")),
    ],
)
def test_each_type_of_undefined_row_gives_nan_and_a_warning(metric, row, params):
    actual, message = call_with_one_warning(td.cdist, [[2, 5, 3]], [[1, 2, 4], row], metric, **params)
    assert np.isnan(actual).tolist() == [[False, True]]
    assert f"{metric} is undefined on 1 row " in message and "(row 1 of Y)" in message


def test_warning_counts_all_undefined_rows_and_lists_the_first_five():
    undefined_rows = np.full((20, 3), np.nan)
    assert "21 rows" in (message := call_with_one_warning(td.cdist, undefined_rows, [[0, 0, 0], [np.inf] * 3])[1])
    assert "rows 0, 1, 2, 3, 4, ... of X; row 1 of Y" in message
    assert "40 rows" in call_with_one_warning(td.paired, undefined_rows, undefined_rows, memory=1)[1]
    actual, message = call_with_one_warning(td.radius, X, undefined_rows, r=np.inf)
    assert not actual.offsets.any() and "of queries" in message


def test_index_warns_of_undefined_base_rows_once():
    index, _ = call_with_one_warning(td.Index, [[1, 0], [0, 0]], "cosine")
    assert index.knn([[1, 1]], k=2).indices.tolist() == [[0, -1]]
    assert "(row 0 of queries)" in call_with_one_warning(index.knn, [[0, 0]], k=1)[1]


@pytest.mark.parametrize("metric", [name for name, info in METRICS.items() if info.domain == "non-negative"])
def test_error_locates_the_first_negative_value(metric):
    rows = sample_rows(metric, 400, 3)
    rows[[205, 390], 2] = -0.5
    rows[0, 2] = -0.0
    for call in (td.pdist, td.Index, lambda *arguments, **options: td.cdist(rows[:2], *arguments, **options)):
        with pytest.raises(ValueError, match=r"-0\.5 in row 205, column 2 of [XY] is negative"):
            call(rows, metric, memory="20kB", threads=3)


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: td.cdist(X, X[:, :2]), ValueError, "Y has 2 columns, but X has 3"),
        (lambda: td.knn(X, X[:, :2], k=1), ValueError, "queries has 2 columns, but X has 3"),
        (lambda: td.paired(X, X[:2]), ValueError, "6 and 2"),
        (lambda: td.pdist(X, "euclidian"), ValueError, "did you mean 'euclidean'"),
        (lambda: td.pdist(X, "zzzzzz"), ValueError, r"metrics\(\) lists them"),
        (lambda: td.pdist(X, len), TypeError, r"custom\(\) compiles"),
        (lambda: td.pdist(X, p=3), TypeError, "euclidean has no parameter 'p'"),
        (lambda: td.pdist(X, weights=[1, 2, 3]), ValueError, "did you mean 'w'"),
        (lambda: td.pdist(X, thread=2), TypeError, "did you mean 'threads'"),
        (lambda: td.pdist(X, "mahalanobis", vi=1), TypeError, "did you mean 'VI'"),
        (lambda: td.pdist(X, "spearman", w=[1, 2, 3]), ValueError, "it takes none"),
        (lambda: td.pdist(X, w=[1, -2, 3]), ValueError, r"w\[1\] is -2.0"),
        (lambda: td.pdist(X, w=[1, np.nan, 3]), ValueError, r"w\[1\] is not a finite"),
        (lambda: td.pdist(X, w=np.ma.masked_equal([1, 2, 3], 2)), ValueError, r"w\[1\] is not a finite"),
        (lambda: td.pdist(X, w=[1, 2]), ValueError, r"w has shape \(2,\).* 3 columns"),
        (lambda: td.pdist(X, w=[0, 0, 0]), ValueError, "every weight"),
        (lambda: td.pdist(X, w=["a", "b", "c"]), TypeError, "w must hold real numbers"),
        (lambda: td.pdist(X, "minkowski", p=0), ValueError, "p must be greater than 0"),
        (lambda: td.pdist(X, "minkowski", p=np.nan), ValueError, "p must be greater than 0"),
        (lambda: td.pdist(X, "minkowski", p="3"), TypeError, "p must be a number"),
        (lambda: td.pdist(X, "hamming", normalize="no"), TypeError, "True or False"),
        (lambda: td.pdist(abs(X), "jensenshannon", base=1), ValueError, "base must be greater than 1"),
        (lambda: td.pdist(X, "seuclidean", V=[1, -1, 1]), ValueError, r"V\[1\]"),
        (lambda: td.pdist(X[:1], "seuclidean"), ValueError, "at least 2 rows"),
        (lambda: td.pdist(X, "mahalanobis", VI=np.eye(3), cov=np.eye(3)), ValueError, "not both"),
        (lambda: td.pdist(X, "mahalanobis", VI=np.eye(2)), ValueError, r"need \(3, 3\)"),
        (lambda: td.pdist(X, "mahalanobis", VI=np.diag([1, -1, 1])), ValueError, "positive semi-definite"),
        (lambda: td.pdist(X, "mahalanobis", cov=np.tri(3)), ValueError, "not symmetric"),
        (lambda: td.pdist(np.ones((2, 10**5)), "mahalanobis"), ValueError, "at most 8,192 columns"),
        (lambda: td.knn(X, k=6), ValueError, "k=6.* 6 rows.* only 5 others"),
        (lambda: td.knn(X, X, k=7), ValueError, "k=7.* only 6 rows"),
        (lambda: td.knn(X, k=0), ValueError, "k must be at least 1"),
        (lambda: td.knn(X, k=2.0), TypeError, "k must be a whole number"),
        (lambda: td.radius(X, r=-1), ValueError, "r is -1"),
        (lambda: td.radius(X, r=np.nan), ValueError, "r is nan"),
        (lambda: td.radius(X, r="1"), TypeError, "r must be a number"),
        (lambda: td.Index(X).knn(k=1, thread=1), TypeError, "did you mean 'threads'"),
        (lambda: td.pdist(X, device="gpu"), ValueError, "did you mean 'cuda'"),
        (lambda: td.pdist(X, threads=0), ValueError, "threads must be at least 1"),
        (lambda: td.pdist(X, threads=10**6), ValueError, "threads must be at most"),
        (lambda: td.pdist(X, memory="lots"), ValueError, "such as '2GB'"),
        (lambda: td.pdist(X, memory=-1), ValueError, "positive number of bytes"),
        (lambda: td.pdist(X, progress="yes"), TypeError, "progress must be"),
        (lambda: td.pdist(X, dtype=complex), TypeError, "cannot be complex128"),
        (lambda: td.pdist(X, out=np.empty(14)), ValueError, r"\(14,\).*\(15,\)"),
        (lambda: td.pdist(X, out=[0] * 15), TypeError, "not list"),
        (lambda: td.pdist(X, out=make_read_only(np.empty(15))), ValueError, "read-only"),
        (lambda: td.pdist(X, out=np.empty(15), dtype="f4"), ValueError, "out holds float64"),
        (lambda: td.cdist(X, X[:3].copy(), out=X), ValueError, "shares memory"),
        (lambda: td.pdist(np.broadcast_to(1.0, (10**7, 2))), MemoryError, r"400\.0 TB.*memory map"),
        (lambda: td.knn(np.broadcast_to(1.0, (10**7, 2)), k=10**6), MemoryError, "TB.*lower k"),
    ],
)
def test_invalid_arguments_raise_specific_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
