"""Binary fingerprints on each back end and through Dask: bit order, padding, counts and empty rows."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import distance

import tiledist as td

parametrize_input_forms = pytest.mark.parametrize(
    ("convert", "params"),
    [
        (np.asarray, {}),
        (lambda rows: rows.astype(np.uint8), {}),
        (lambda rows: rows.astype(np.float32), {}),
        (lambda rows: da.from_array(rows, chunks=2), {}),
        (sparse.csr_array, {}),
        (np.asarray, {"w": [1, 1, 1]}),
    ],
    ids=["int64", "uint8", "float32", "dask", "sparse", "weighted"],
)


@pytest.mark.parametrize("bit_count", [5, 128, 167])
@pytest.mark.parametrize("convert", [np.asarray, lambda packed: da.from_array(packed, chunks=3)], ids=["numpy", "dask"])
def test_little_bit_order_matches_unpacked_rows(device, bit_count, convert):
    rows = np.random.default_rng(0).random((5, bit_count)) < 0.5
    rows[:, -1] = True
    bits = td.Bits(convert(np.packbits(rows, axis=1, bitorder="little")), bit_count, bitorder="little")
    assert_array_equal(bits, rows)
    for other in (rows, bits, td.Bits(np.packbits(rows, axis=1), bit_count)):
        assert_array_equal(td.cdist(bits, other, "tanimoto", device=device), distance.cdist(rows, rows, "jaccard"))
    assert td.Index(bits, "hamming", device=device).knn(rows, k=1).indices.ravel().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("last_bytes", "bitorder"), [([1, 0], "big"), ([128, 0], "little"), ([0, 16], "big"), ([0, 16], "little")]
)
def test_set_padding_bit_raises(device, last_bytes, bitorder):
    packed = np.ones((4, 22), np.uint8)
    packed[:, 20:], packed[3, 20:] = 0, last_bytes
    with pytest.raises(ValueError, match=r"set bit past n_bits=167.*bitorder"):
        td.Bits(packed, 167, bitorder)
    lazy = td.Bits(da.from_array(packed, chunks=2), 167, bitorder)
    for metric in ("jaccard", "cityblock"):
        with pytest.raises(ValueError, match="set bit past n_bits=167"):
            np.asarray(td.pdist(lazy, metric, device=device))


@parametrize_input_forms
@pytest.mark.parametrize(
    ("metric", "advice"), [("tanimoto", "Bits.*weighted_jaccard"), ("sorensen", "dice.*braycurtis")]
)
def test_counts_raise_under_binary_metrics(device, convert, params, metric, advice):
    rows = convert(np.array([[1, 1, 0], [0, 1, 1], [1, 3, 0]]))
    with pytest.raises(ValueError, match=rf"the value 3(\.0)? in row 2 of X is neither 0 nor 1.*{advice}"):
        np.asarray(td.pdist(rows, metric, device=device, **params))


@pytest.mark.parametrize("value", [-1, 0.5, 1e-320])
def test_non_binary_value_raises(device, value):
    for params in ({}, {"w": [1, 2]}):
        with pytest.raises(ValueError, match="in row 0 of queries is neither 0 nor 1"):
            td.knn([[1, 1]], [[0, value]], k=1, metric="tanimoto", device=device, **params)


@parametrize_input_forms
def test_an_empty_fingerprint_is_undefined_only_for_tanimoto(device, convert, params):
    dense = np.array([[0, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 0]])
    rows, options = convert(dense), {"device": device, **params}
    with pytest.warns(td.TiledistWarning, match=r"no set bit.*rows 0, 2 of X"):
        assert_array_equal(td.pdist(rows, "tanimoto", **options), [np.nan] * 4 + [0.5, np.nan])
    with pytest.warns(td.TiledistWarning):
        assert td.duplicates(rows, r=0.5, metric="tanimoto", **options).tolist() == [0, 1, 2, 1]
    assert_array_equal(td.pdist(rows, "jaccard", **options), distance.pdist(dense, "jaccard"))
    assert_allclose(td.pdist(rows, "sorensen", **options), [1, 0, 1, 1, 1 / 3, 1], rtol=1e-7)


@pytest.mark.parametrize("convert", [sparse.csr_array, lambda rows: td.Bits(np.packbits(rows, axis=1), 300)])
def test_an_empty_tversky_query_has_no_neighbors(device, convert):
    rows = np.zeros((3, 300), bool)
    rows[1, 299] = rows[2, 298:] = True
    with pytest.warns(td.TiledistWarning, match="row 0 of queries"):
        hits = td.radius(convert(rows[1:]), convert(rows[:2]), r=0, metric="tversky", beta=0, device=device)
    assert (hits.offsets.tolist(), hits.indices.tolist()) == ([0, 0, 2], [0, 1])
