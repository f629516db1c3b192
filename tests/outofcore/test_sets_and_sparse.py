"""Sets and sparse rows give bitwise equal results through Dask and in memory."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tiledist as td


def to_dask(values):
    return da.from_array(values, chunks=(70, 5))


def to_bits(values, wrap=np.asarray):
    return td.Bits(wrap(np.packbits(values != 0, axis=1)), values.shape[1])


FORMS = {
    "booleans": ("hamming", lambda values: values != 0, lambda values: to_dask(values != 0)),
    "bits": ("jaccard", to_bits, lambda values: to_bits(values, lambda packed: da.from_array(packed, chunks=(70, 1)))),
    "sparse": ("euclidean", sparse.csr_array, lambda values: to_dask(values).map_blocks(sparse.csr_array)),
}


@pytest.mark.parametrize("memory", [None, "60kB"])
@pytest.mark.parametrize("form", FORMS)
def test_every_call_matches_in_memory(form, memory, rows, queries):
    metric, make_eager, make_lazy = FORMS[form]
    calls = (
        (lambda X, Q, **options: [td.cdist(Q, X, **options)], True),
        (lambda X, Q, **options: [td.pdist(X, **options), td.paired(Q, Q, **options)], True),
        (lambda X, Q, **options: td.knn(X, k=4, **options), True),
        (lambda X, Q, **options: td.Index(X, **options).knn(Q, k=4), False),
        (lambda X, Q, **options: td.radius(X, Q, r=3 if form == "sparse" else 0.1, **options), False),
        (lambda X, Q, **options: [td.duplicates(X, r=0, **options)], False),
    )
    for call, is_lazy in calls:
        actual = call(make_lazy(rows), make_lazy(queries), metric=metric, memory=memory)
        assert isinstance(actual[0], da.Array) or not is_lazy
        for array, expected in zip(actual, call(make_eager(rows), make_eager(queries), metric=metric), strict=True):
            assert_array_equal(np.asarray(array), expected, strict=True)


@pytest.mark.parametrize("form", ["bits", "sparse"])
def test_knn_on_a_cluster_matches_in_memory(form, client, rows, queries):
    metric, make_eager, make_lazy = FORMS[form]
    actual = td.knn(make_lazy(rows), make_eager(queries), k=4, metric=metric, memory="200kB").indices
    assert_array_equal(actual.compute(), td.knn(make_eager(rows), make_eager(queries), k=4, metric=metric).indices)


def test_dense_chunks_against_sparse_rows_give_a_lazy_result(rows, queries):
    actual = td.cdist(to_dask(rows), sparse.csr_array(queries))
    assert_array_equal(actual.compute(), td.cdist(rows, sparse.csr_array(queries)), strict=True)


def test_index_of_zarr_bits_matches_in_memory(rows, tmp_path):
    zarr = pytest.importorskip("zarr")
    X = to_bits(rows, lambda packed: zarr.create_array(tmp_path / "bits.zarr", data=packed, chunks=(50, 2)))
    assert_array_equal(td.Index(X, "dice", memory="60kB").knn(k=3), td.knn(rows != 0, k=3, metric="dice"))


@pytest.mark.parametrize("memory", [None, "60kB"])
def test_invalid_row_is_reported_by_its_input_index(rows, memory):
    values = rows.copy()
    values[301, 7] = -1
    actual = td.pdist(FORMS["sparse"][2](values), "ruzicka", memory=memory)
    with pytest.raises(ValueError, match="row 301, column 7 of X is negative"):
        actual.compute()
