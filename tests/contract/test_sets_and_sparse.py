"""Sets and sparse rows give accurate distances, which are bitwise equal in every call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import distance

import tiledist as td
from tests.oracles import assert_accurate, compute_expected_neighbors, sample_parameters, sample_rows

SPARSE_METRICS = [name for name, info in td.metrics().items() if "sparse" in info.kinds and info.domain != "0 or 1"]


def assert_calls_agree(X, matrix, **options):
    """Assert that every other call agrees with `matrix`, the distances among the rows of X."""
    expected_indices = compute_expected_neighbors(matrix, exclude_self=True, k=3)
    neighbors = td.knn(X, k=3, **options)
    assert_array_equal(neighbors.indices, expected_indices)
    assert_array_equal(neighbors.distances, np.take_along_axis(matrix, np.array(expected_indices), 1))
    assert_array_equal(td.Index(X, **options).knn(X[:2], k=4).indices, compute_expected_neighbors(matrix[:2], k=4))
    r = np.median(neighbors.distances[:, 0])
    assert_array_equal(
        td.radius(X, r=r, **options).indices, np.concatenate(compute_expected_neighbors(matrix, exclude_self=True, r=r))
    )
    labels = connected_components(matrix <= r, directed=False)[1]
    assert_array_equal(
        td.duplicates(X, r=r, method="chain", **options), np.unique(labels, return_index=True)[1][labels]
    )
    assert_array_equal(td.pdist(X, **options), matrix[np.triu_indices(len(matrix), 1)])
    assert_array_equal(td.paired(X[:-1], X[1:], **options), matrix.diagonal(1))


@pytest.mark.parametrize(("metric", "bit_count"), [("jaccard", 166), ("hamming", 128)])
def test_bits_match_scipy_in_every_call(device, simulated, metric, bit_count):
    rng, row_count = np.random.default_rng(0), 13 if simulated else 600
    values = rng.random((row_count, bit_count)) < rng.random((row_count, 1))
    values[3], values[5] = False, values[4]
    X = td.Bits(np.packbits(values, axis=1), bit_count)
    matrix = td.pdist(X, metric, square=True, device=device)
    assert_array_equal(matrix, distance.cdist(values, values, metric))
    assert_array_equal(td.cdist(X, values[:1], metric, device=device), matrix[:, :1])
    assert_calls_agree(X, matrix, metric=metric, device=device)


def test_sparse_rows_match_scipy_in_every_call(device, simulated):
    rng, row_count = np.random.default_rng(0), 18 if simulated else 2300
    values = rng.random((row_count, 6 if simulated else 40))
    values *= rng.random(values.shape) < np.linspace(0.02, 0.7, values.shape[1])
    values[2], values[5], values[-1] = 0, values[4], values[4] * (1 + 1e-11)
    X = sparse.csr_array(values)
    matrix = td.pdist(X, square=True, device=device)
    assert_allclose(matrix, distance.cdist(values, values), rtol=1e-12)
    assert_array_equal(matrix, matrix.T)
    assert_calls_agree(X, matrix, device=device)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_every_sparse_metric_is_accurate(device, simulated, metric):
    X = abs(sample_rows(metric, 3 if simulated else 8, 7))
    X[1::2, 1:3] = X[::2, 5] = 0
    X[2] = X[0] * (1 + 1e-10 * X[1])
    params = sample_parameters(metric, 7)[0 if td.metrics()[metric].kinds[0] == "bits" else -1]
    sparse_rows = sparse.csr_array(X)
    matrix = td.cdist(sparse_rows, sparse_rows, metric, device=device, **params)
    assert_accurate(matrix, metric, X, X, **params)
    if simulated or metric in ("cosine", "chebyshev", "dice"):
        assert_array_equal(
            td.paired(sparse_rows[:-1], sparse_rows[1:], metric, device=device, **params), matrix.diagonal(1)
        )


@pytest.mark.parametrize(("metric", "convert"), [("jaccard", np.array), ("cosine", sparse.csr_array)])
def test_undefined_rows_have_no_neighbors(device, metric, convert):
    X = convert(np.array([[1, 0], [0, np.nan], [2, 1], [np.inf, 0]]))
    with pytest.warns(td.TiledistWarning, match="rows 1, 3 of X"):
        assert td.knn(X, k=2, metric=metric, device=device).indices.tolist() == [[2, -1], [-1, -1], [0, -1], [-1, -1]]
