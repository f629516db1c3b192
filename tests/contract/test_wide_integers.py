"""The Hamming distance compares 64-bit integers exactly, on each back end and through Dask."""

import pickle
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches

LARGE = 2**60


def compute_expected(x, y):
    """Return the fraction of unequal elements, by Python's exact comparison."""
    return np.array([[sum(a != b for a, b in zip(p, q, strict=True)) / len(p) for q in y] for p in x])


def make_rows(dtype, row_count, column_count):
    limits = np.iinfo(dtype)
    values = [0, 1, 2**53, 2**53 + 1, LARGE, LARGE + 1, limits.max - 1, limits.max, limits.min, limits.min + 1]
    return np.random.default_rng(0).choice(np.array(values, dtype), (row_count, column_count))


@pytest.mark.parametrize(("dtype", "column_count"), [("i8", 3), ("u8", 131)])
def test_every_call_compares_exactly(device, simulated, dtype, column_count):
    rows = make_rows(dtype, 5 if simulated else 90, column_count)
    expected, options = compute_expected(rows.tolist(), rows.tolist()), {"metric": "hamming", "device": device}
    assert_array_equal(td.pdist(rows, square=True, **options), expected)
    assert_array_equal(td.cdist(rows, rows[:1], **options), expected[:, :1])
    assert_array_equal(td.paired(rows[:-1], rows[1:], **options), expected.diagonal(1))
    assert_knn_matches(td.knn(rows, k=2, **options), expected, 2, exclude_self=True)
    index = pickle.loads(pickle.dumps(td.Index(rows, **options)))
    assert_radius_matches(index.radius(rows[:2].copy(), r=0.9), expected[:2], 0.9)


def test_duplicates_keep_integers_that_differ_by_one(device, simulated):
    distinct_count = 3 if simulated else 1100
    rows = LARGE + np.arange(2 * distinct_count)[:, None] % distinct_count
    assert td.duplicates(rows, r=0, metric="hamming", device=device).tolist() == [*range(distinct_count)] * 2


def test_inputs_of_different_types_are_compared_by_value(device):
    inputs = [
        np.array([[-1], [LARGE + 1], [LARGE]]),
        np.array([[2**64 - 1], [LARGE + 1], [1]], np.uint64),
        np.array([[2.0**64], [LARGE], [-1]]),
        np.array([[1], [-1]]),
    ]
    for x in inputs:
        index = td.Index(x, "hamming", device=device)
        for y in inputs:
            expected = compute_expected(y.tolist(), x.tolist())
            assert_array_equal(td.cdist(y, x, "hamming", device=device), expected)
            assert_knn_matches(index.knn(y, k=2), expected, 2)


def test_weighted_results_are_bitwise_equal_to_the_float_formula(device, simulated):
    rng = np.random.default_rng(0)
    rows, w = rng.integers(0, 3, (3 if simulated else 20, 300)), rng.random(300)
    for params in ({"w": w}, {"w": w, "normalize": False}, {"scale": "range"}):
        expected = td.pdist(rows, "hamming", device=device, **params)
        assert_array_equal(td.pdist(rows + LARGE, "hamming", device=device, **params), expected)


def test_dask_arrays_and_frames_are_compared_exactly(device):
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    rows = make_rows("u8", 6, 2)
    expected, lazy = compute_expected(rows.tolist(), rows.tolist()), da.from_array(rows, chunks=4)
    for X in (lazy, dd.from_dask_array(lazy, columns=["a", "b"])):
        assert_array_equal(td.cdist(X, rows, "hamming", device=device).compute(), expected)
    frame = dd.from_dict({"a": [LARGE, LARGE + 1], "b": np.int8([1, 1])}, npartitions=2)
    assert td.pdist(frame, "hamming", device=device).compute().tolist() == [0.5]


def test_large_integers_in_mixed_columns_are_compared_exactly(device):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    columns = {
        "signed": [LARGE, LARGE + 1, -1],
        "unsigned": np.array([2**64 - 1, 2**64 - 1, 2**64 - 2], np.uint64),
        "float": [0.5, 0.5, 0.25],
        "decimal": [Decimal(LARGE + 1), Decimal(LARGE + 2), Decimal(LARGE + 1)],
    }
    rows = pd.DataFrame(columns).astype(object).to_numpy().tolist()
    for X in (rows, np.array(rows, object), pd.DataFrame(columns), pa.table(columns)):
        assert_array_equal(td.cdist(X, X, "hamming", device=device), compute_expected(rows, rows))
    assert not td.paired(pa.table(columns), pd.DataFrame(columns).iloc[:, ::-1], "hamming", device=device).any()


def test_null_among_large_integers_makes_its_row_undefined(device):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    values, masked = [LARGE, LARGE + 1, None], np.ma.masked_equal([[LARGE], [LARGE + 1], [0]], 0)
    vectors = [[value] for value in values]
    for X in (vectors, pa.array(vectors), pd.DataFrame({"a": pd.array(values, "Int64")}), masked, list(masked)):
        with pytest.warns(td.TiledistWarning, match="row 2 of X"):
            assert_array_equal(td.pdist(X, "hamming", device=device), [1, np.nan, np.nan])


@pytest.mark.parametrize("value", [10**40 + 1, Decimal("0.1000000000000000001")])
def test_value_beyond_double_double_precision_raises(device, value):
    with pytest.raises(ValueError, match="row 1, column 0 of X has more digits"):
        td.pdist([[LARGE + 1], [value]], "hamming", device=device)
