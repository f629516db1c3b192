"""Lazy frames, in-memory data sets, arrays that have only an exchange protocol, and Dask's expressions."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import tiledist as td

ROWS = np.array([[0.0, 1], [3, 5], [2, 2]])


class DLPackArray:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("convert", [pl.LazyFrame, lambda columns: ds.dataset(pa.table(columns))])
def test_lazy_tables_are_read_like_their_collected_form(convert):
    rows, swapped = convert({"x": ROWS[:, 0], "y": ROWS[:, 1]}), convert({"y": ROWS[:, 1], "x": ROWS[:, 0]})
    for metric in "euclidean", "hamming", "jaccard", "gower":
        assert_array_equal(td.cdist(rows, swapped, metric), td.cdist(ROWS, ROWS, metric))
    assert td.Index(rows).knn(swapped, k=1).indices.tolist() == [[0], [1], [2]]
    assert td.duplicates(rows, r=2.5).tolist() == [0, 1, 0]
    words = convert({"word": ["ab", "ac"]})
    assert [td.pdist(words, metric).tolist() for metric in ("levenshtein", "gower")] == [[1], [1]]


def test_array_with_only_dlpack_is_read():
    for metric in "euclidean", "hamming", "jaccard", "gower":
        assert_array_equal(td.cdist(DLPackArray(ROWS), DLPackArray(ROWS), metric), td.cdist(ROWS, ROWS, metric))
    assert td.pdist(td.Bits(DLPackArray(np.uint8([[3], [1]])), 8), "jaccard").tolist() == [0.5]


@pytest.mark.parametrize("list_type", [pa.list_, pa.list_view, pa.large_list_view])
def test_null_vector_is_an_undefined_row(list_type):
    with pytest.warns(td.TiledistWarning, match="row 1 of X"):
        distances = td.cdist(pa.table({"v": pa.array([[0, 1], None, [2, 2]], list_type(pa.int32()))}), ROWS)
    assert_allclose(distances, cdist([ROWS[0], [np.nan, np.nan], ROWS[2]], ROWS))


QUERY_PLANNING_SCRIPT = """
    import dask, dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd, tiledist as td

    rows = np.random.default_rng(0).random((600, 3))
    expression = (da.from_array(rows, chunks=(250, 3)) * 1).rechunk({0: 200, 1: 2})
    for lazy_rows in expression, dd.from_pandas(pd.DataFrame(rows), npartitions=2):
        for memory in None, "1MB":
            distances, neighbors = td.cdist(lazy_rows, lazy_rows, memory=memory), td.knn(lazy_rows, k=2, memory=memory)
            assert type(distances) is type(neighbors.indices) is da.Array
            assert np.array_equal((distances + 1)[5:].max(axis=1).compute(), (td.cdist(rows, rows) + 1)[5:].max(axis=1))
            assert np.array_equal(dask.compute(*neighbors), td.knn(rows, k=2))
    assert np.array_equal(td.duplicates(expression, r=0.05), td.duplicates(rows, r=0.05))
    print(da.array_expr_enabled())
"""


def test_dask_query_planning_inputs_give_expressions(run_python):
    assert run_python(QUERY_PLANNING_SCRIPT, DASK_ARRAY__QUERY_PLANNING="True") == "True"
