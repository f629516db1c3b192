"""Each dense metric is accurate, and its distances are bitwise equal in every call."""

import numpy as np
import pytest

import tiledist as td
from tests.cuda.availability import EVERY_VARIANT
from tests.oracles import assert_accurate, sample_parameters, sample_rows


def list_variants():
    for metric in (name for name, info in td.metrics().items() if "dense" in info.kinds):
        parameter_indices = range(len(sample_parameters(metric, 3)))
        for dtype, default_indices in (("float32", parameter_indices[-1:]), ("float64", parameter_indices[1:2] or [0])):
            yield from (
                (metric, dtype, parameter_index)
                for parameter_index in (parameter_indices if EVERY_VARIANT else default_indices)
            )


def assert_calls_agree(metric, X, Y, device, **params):
    params = params or td.Index(np.vstack([X, Y]), metric, device=device).params  # Fitted once, for all the calls.
    params.pop("metric", None)
    matrix = td.cdist(X, Y, metric, device=device, **params)
    assert_accurate(matrix, metric, X, Y, **params)
    np.testing.assert_array_equal(td.paired(X, Y, metric, device=device, **params), matrix.diagonal(), strict=True)
    np.testing.assert_array_equal(td.cdist(X[:1], Y, metric, device=device, **params), matrix[:1])
    return matrix, params


@pytest.mark.parametrize(("metric", "dtype", "parameter_index"), list(list_variants()))
def test_distances_are_accurate_and_equal_in_every_call(device, simulated, metric, dtype, parameter_index):
    row_count, feature_count = (4, 9) if simulated else (18, 19)
    X, Y = (sample_rows(metric, row_count, feature_count, dtype, seed) for seed in (1, 2))
    Y[1] = X[2]
    matrix, params = assert_calls_agree(
        metric, X, Y, device, **sample_parameters(metric, feature_count)[parameter_index]
    )
    if td.metrics()[metric].symmetric:
        np.testing.assert_array_equal(td.cdist(Y, X, metric, device=device, **params), matrix.T)


@pytest.mark.parametrize(
    ("metric", "feature_count"),
    [("euclidean", 1), ("cityblock", 128), ("euclidean", 137), ("braycurtis", 131)],
)
def test_feature_counts_around_the_summation_run_length_are_accurate(device, simulated, metric, feature_count):
    X, Y = (sample_rows(metric, 3 if simulated else 17, feature_count, np.float32, seed) for seed in (1, 2))
    assert_calls_agree(metric, X, Y, device)


@pytest.mark.parametrize(("dtype", "scales"), [("float32", (1e-30, 1, 1e25)), ("float64", (1e-200, 1, 1e200))])
def test_scaled_fallback_fills_both_triangles(device, simulated, dtype, scales):
    row_count = 18 if simulated else 135
    X = sample_rows("euclidean", row_count, 2, dtype) * np.resize(scales, row_count).astype(dtype)[:, None]
    matrix = td.pdist(X, square=True, device=device)
    assert_accurate(matrix[-6:], "euclidean", X[-6:], X)
    np.testing.assert_array_equal(matrix, matrix.T)


def test_undefined_rows_give_nan_and_invalid_rows_raise(device):
    X = sample_rows("hellinger", 20, 3)
    X[2], X[17, 1] = 0, np.inf
    with pytest.warns(RuntimeWarning, match="rows 2, 17 of X"):
        matrix = td.cdist(X, X[3:6], "hellinger", device=device)
    assert np.flatnonzero(np.isnan(matrix).any(axis=1)).tolist() == [2, 17]
    assert np.isnan(matrix[[2, 17]]).all()
    X[18, 2] = -1
    with pytest.raises(ValueError, match="row 18, column 2"):
        td.pdist(X, "hellinger", device=device)


@pytest.mark.parametrize(("input_dtype", "result_dtype"), [("f4", "f2"), ("f8", "f4")])
def test_narrow_result_equals_the_rounded_wide_result(device, simulated, input_dtype, result_dtype):
    X = sample_rows("euclidean", 9 if simulated else 70, 3, input_dtype)
    wide = td.pdist(X, device=device)
    np.testing.assert_array_equal(
        td.pdist(X, dtype=result_dtype, device=device), wide.astype(result_dtype), strict=True
    )


def test_subnormal_values_and_distances_are_not_flushed(device):
    X = np.array([[0], [7], [3], [1]], np.float32) * np.finfo(np.float32).smallest_subnormal
    expected = abs(X.astype(float) - X.T)
    for dtype in ("f4", "f8"):
        np.testing.assert_array_equal(td.cdist(X, X, "cityblock", dtype=dtype, device=device), expected)
    assert td.radius(X, X[:1], r=1, metric="cityblock", device=device).indices.tolist() == [0, 3, 2, 1]


def test_results_are_bitwise_invariant_to_the_memory_budget(device, simulated):
    X = sample_rows("euclidean", 20 if simulated else 700, 2, np.float32)
    calls = (
        lambda **options: [td.pdist(X, **options)],
        lambda **options: td.knn(X, k=4, **options),
        lambda **options: td.radius(X, r=0.5, **options),
    )
    for call in calls:
        limited = call(device=device, memory=20_000 if simulated else 2_000_000)
        for actual, expected in zip(limited, call(device=device), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
