"""The axioms that the catalog declares hold, bitwise where that is possible."""

import numpy as np
import pytest

import tiledist as td
from tests.oracles import METRICS, sample_parameters, sample_rows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_declared_axioms_hold(metric, dtype):
    info = METRICS[metric]
    symmetric = True
    for feature_count, offset in ((3, 0), (150, 0), (16, 0 if info.kinds[0] == "bits" else 1000)):
        rows = sample_rows(metric, 170, feature_count, dtype) + offset
        for params in sample_parameters(metric, feature_count):
            result = td.cdist(rows, rows.copy(), metric, **params)
            assert not np.isnan(result).any()
            symmetric &= np.array_equal(result, result.T)
            assert (not result.diagonal().any() and not np.signbit(result).any()) == info.zero_on_identical
            if info.triangle_inequality:
                two_step_distances = (result[:40, None, :40].astype(float) + result[:40, :40]).min(axis=2)
                assert (result[:40, :40] <= two_step_distances * (1 + 3e-5) + 3e-6).all()
    assert symmetric == info.symmetric


@pytest.mark.parametrize(
    ("metric", "max_distance"),
    [("cosine", 2), ("correlation", 2), ("hellinger", 1), ("weighted_jaccard", 1), ("hamming", 1)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_never_exceeds_the_maximum_distance(metric, max_distance, dtype):
    rows = sample_rows(metric, 200, 30, dtype)
    even = np.arange(30) % 2
    X, Y = (
        (rows, -rows) if max_distance == 2 else ((rows + 1) * even.astype(dtype), (rows + 1) * (1 - even).astype(dtype))
    )
    result = td.cdist(X, Y, metric).diagonal()
    assert max_distance - 1e-5 < result.min() <= result.max() <= max_distance
