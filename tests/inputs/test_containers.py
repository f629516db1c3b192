"""Distances do not depend on the container of the input, and the input is never modified."""

from collections import deque
from decimal import Decimal
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import METRICS, sample_rows

ROWS = np.random.default_rng(0).integers(0, 128, (37, 5))
COLUMNS = dict(zip("abcde", ROWS.T, strict=True))
LARGE = 2**60

CONTAINERS = {
    **{
        dtype: ROWS.astype(dtype)
        for dtype in ("i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", ">f4", ">f8", ">i8", "g", "O")
    },
    "fortran": np.asfortranarray(ROWS, np.float64),
    "strided": np.repeat(ROWS * 1.0, 2, axis=1)[:, ::2],
    "reversed": (ROWS[::-1] * 1.0)[::-1],
    "unaligned": np.frombuffer(b"\0" + (ROWS * 1.0).tobytes(), offset=1).reshape(ROWS.shape),
    "masked": np.ma.array(ROWS, mask=False),
    "list": ROWS.tolist(),
    "tuple of arrays": tuple(ROWS),
    "pandas": pd.DataFrame(COLUMNS),
    "pandas, mixed": pd.DataFrame(COLUMNS).astype({"a": "f4", "b": "Int64", "c": "int8[pyarrow]", "d": "Sparse[int]"}),
    "pandas, decimals": pd.DataFrame(COLUMNS | {"a": [Decimal(int(value)) for value in ROWS[:, 0]]}),
    "pandas, vectors": pd.Series(list(ROWS)),
    "arrow": pa.table(COLUMNS),
    "arrow, batch": pa.record_batch(COLUMNS | {"a": ROWS[:, 0] * 1.0}),
    "arrow, lists": pa.chunked_array([ROWS[:9].tolist(), ROWS[9:].tolist()]),
    "arrow, sliced": pa.array([[0] * 5, *ROWS.tolist()], pa.list_(pa.float32(), 5))[1:],
}


@pytest.mark.parametrize("rows", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_numpy_result(rows):
    expected = abs(ROWS[:, None] - ROWS).sum(axis=2)
    distances = td.cdist(rows, rows, "cityblock")
    assert type(distances) is np.ndarray
    assert_array_equal(distances, expected)
    assert_array_equal(td.Index(rows, "cityblock").knn(rows, k=3).distances, np.sort(expected)[:, :3])


def test_booleans_are_zeros_and_ones():
    assert_array_equal(td.pdist(ROWS > 60, "hamming"), td.pdist((ROWS > 60) * 1.0, "hamming"))


@pytest.mark.parametrize("metric", METRICS)
def test_inputs_are_not_modified(metric):
    rows = sample_rows(metric, 40, 5)
    before = rows.copy()
    expected = td.pdist(rows, metric), td.Index(rows, metric, copy=False).knn(rows, k=2).distances
    assert_array_equal(rows, before)
    rows.flags.writeable = False
    assert_array_equal(td.pdist(rows, metric), expected[0])
    assert_array_equal(td.knn(rows, rows, k=2, metric=metric).distances, expected[1])


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1], [3, None]],
        np.ma.masked_equal([[0, 1], [3, 9]], 9),
        list(np.ma.masked_equal([[0, 1], [3, 9]], 9)),
        ([0, 1], np.ma.masked_equal([3, LARGE + 1], LARGE + 1)),
        pd.Series(list(np.ma.masked_equal([[0, 1], [3, 9.5]], 9.5))),
        pd.DataFrame({"a": [0, 3], "b": pd.array([1, None], "Int64")}),
        pd.DataFrame({"a": [0, 3], "b": pd.array([True, None], "boolean")}),
        pd.DataFrame({"a": [0, 3], "b": [1, pd.NA]}),
        pa.table({"a": [0, 3], "b": [1, None]}),
        pa.table({"a": [0, 3], "b": [True, None]}),
        pa.table({"a": [0, 3], "b": [None, None]}),
        pa.array([[0, 1], [3, None]]),
    ],
)
def test_missing_values_become_nan(rows):
    assert td.pdist(rows, "nan_euclidean") == pytest.approx([18**0.5])


@pytest.mark.parametrize(
    "rows",
    [
        np.array([[LARGE], [LARGE + 1]]),
        np.array([[0], [2**64 - 1]], np.uint64),
        np.array([[0], [2**63 - 1]]),
        [[LARGE, 0.5], [LARGE + 1, 0.5]],
        [[0], [10**30]],
        np.ma.masked_equal([[LARGE], [LARGE + 1], [0]], 0),
        pd.DataFrame({"a": [LARGE, LARGE + 1], "b": 0.5}),
        pd.DataFrame({"a": pd.array([LARGE, LARGE + 1, None], "Int64")}),
        pa.table({"a": [LARGE, LARGE + 1], "b": [0.5, 0.5]}),
        pa.table({"a": [LARGE, LARGE + 1, None]}),
        deque([[LARGE, 0.5], [LARGE + 1, 0.5]]),
        list(np.ma.masked_equal([[LARGE], [LARGE + 1], [0]], 0)),
        np.array([[np.int64(LARGE)], [np.int64(LARGE + 1)]], object),
        *(
            convert([Decimal(first), Decimal(second)])
            for first, second in ((LARGE, LARGE + 1), (LARGE, "1152921504606847000"), ("0.1", "0.1000000000000000001"))
            for convert in (
                lambda values: [[value] for value in values],
                lambda values: pd.DataFrame({"a": values}),
                lambda values: pa.table({"a": values}),
                lambda values: pa.array([[value, Decimal(0)] for value in values]),
            )
        ),
        [[Fraction(1, 3)], [Fraction(1, 3) + Fraction(1, 10**30)]],
    ],
)
def test_values_that_float64_would_round_raise(rows):
    with pytest.raises(ValueError, match=r"in row 1, column (0|'a') of X has more digits than float64"):
        td.pdist(rows)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
def test_long_doubles_that_float64_would_round_raise():
    with pytest.raises(ValueError, match="row 1, column 0"):
        td.pdist(1 + np.longdouble([[0], [1e-18]]))


def test_a_dask_frame_of_mixed_types_does_not_round_its_integers():
    frame = pd.DataFrame({"a": [1, 4, LARGE, LARGE + 1], "b": [0.5, 4.5, 0, 0]})
    assert td.pdist(dd.from_pandas(frame[:2], npartitions=2)).compute().tolist() == [5]
    with pytest.raises(ValueError, match="more digits than float64"):
        td.pdist(dd.from_pandas(frame, npartitions=2)).compute()


def test_decimals_that_float64_distinguishes_are_rounded_correctly():
    floats = np.random.default_rng(0).uniform(-99, 99, 300)
    floats[::2] = floats[::2].round(2)
    decimals = [Decimal(repr(value)) for value in floats.tolist()]
    for rows in ([[value] for value in decimals], pa.table({"a": pa.array(decimals, pa.decimal128(38, 20))})):
        assert not td.paired(rows, floats[:, None]).any()


def test_large_integers_exact_in_float64_are_accepted():
    assert td.pdist(np.array([[LARGE], [LARGE + 1024]])).tolist() == [1024]
    assert td.pdist(np.array([[-(2**63)], [0]])).tolist() == [2.0**63]


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_columns_are_matched_by_name(table):
    shuffled = table(dict(reversed(COLUMNS.items())))
    assert_array_equal(td.cdist(table(COLUMNS), shuffled), td.cdist(ROWS, ROWS))
    assert not td.Index(table(COLUMNS)).knn(shuffled, k=1).distances.any()


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([1, 2], ValueError, r"shape \(2,\); use \[X\] for one row"),
        (np.zeros((2, 2, 2)), ValueError, "two dimensions"),
        (np.zeros((2, 0)), ValueError, "no columns"),
        ([[1, 2], [3]], ValueError, "row 1 of X has 1 values, but row 0 has 2"),
        (pa.array([[1, 2], [3]]), ValueError, "row 1 of X has 1 values, but row 0 has 2"),
        (pa.array([None, [1, 2], [3]]), ValueError, "row 2 of X has 1 values, but row 1 has 2"),
        ([["1"], ["2"]], TypeError, "not text"),
        (np.array([[1], [np.str_("2")]], object), TypeError, r"X\[1, 0\] is .*not a number"),
        (np.array([[1], [np.complex64(1j)]], object), TypeError, r"X\[1, 0\] is .*not a number"),
        ([[1j]], TypeError, "not complex128"),
        ({"a": [1]}, TypeError, "not dict"),
        (pd.DataFrame({"a": [1], "name": ["x"]}), TypeError, "column 'name' of X"),
        (pd.DataFrame({"kind": pd.Categorical([1, 2])}), TypeError, "column 'kind' of X"),
        (pa.table({"a": [1], "name": ["x"]}), TypeError, "column 'name' of X"),
    ],
)
def test_invalid_matrix_raises(rows, error, message):
    with pytest.raises(error, match=message):
        td.pdist(rows)


def test_polars_inputs_match_numpy():
    pl = pytest.importorskip("polars")
    for rows in (pl.DataFrame(COLUMNS), pl.Series(ROWS.tolist()), pl.DataFrame({"vector": ROWS})):
        assert_array_equal(td.pdist(rows), td.pdist(ROWS))


def test_tensor_inputs_return_tensors():
    torch = pytest.importorskip("torch")
    expected = td.cdist(ROWS.astype(np.float32), ROWS.astype(np.float32), w=[1, 2, 3, 4, 5])
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        rows = torch.tensor(ROWS, dtype=dtype, requires_grad=True)
        assert torch.equal(td.cdist(rows, rows, w=torch.arange(1, 6)), torch.from_numpy(expected))
    neighbors, out = td.radius(rows, r=60), torch.empty(37, 37).T
    assert all(isinstance(member, torch.Tensor) for member in (*neighbors, *td.Index(rows).knn(k=2)))
    assert neighbors.to_sparse().nnz == len(neighbors.indices)
    assert td.cdist(rows, rows, w=[1, 2, 3, 4, 5], out=out) is out
    assert_array_equal(out.numpy(), expected)
