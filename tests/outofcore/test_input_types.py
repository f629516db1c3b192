"""An input's metadata, such as its integer type, bit order and labels, reaches worker processes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import distance

import tiledist as td


def test_wide_integers_are_compared_exactly_on_a_cluster(client):
    offsets = np.random.default_rng(0).integers(0, 3, (40, 4))
    result = td.pdist(da.from_array(offsets + 2**60, chunks=15), "hamming").compute()
    assert_array_equal(result, distance.pdist(offsets, "hamming"))


def test_the_bit_order_and_the_binary_domain_hold_on_a_cluster(client):
    rows = np.random.default_rng(0).random((40, 167)) < 0.5
    bits = td.Bits(da.from_array(np.packbits(rows, axis=1, bitorder="little"), chunks=15), 167, bitorder="little")
    assert_array_equal(td.cdist(bits, rows, "tanimoto").compute(), distance.cdist(rows, rows, "jaccard"))
    with pytest.raises(ValueError, match="neither 0 nor 1"):
        td.pdist(da.from_array(rows * 2, chunks=15), "tanimoto").compute()


def test_labeled_weights_are_aligned_on_a_cluster(client):
    frame, w = pd.DataFrame({"a": [0, 1], "b": [0, 10]}), pd.Series({"b": 0, "a": 1})
    assert td.cdist(frame, da.zeros((1, 2)), "cityblock", w=w).compute().tolist() == [[0], [1]]
