"""An Index pickled by version 0.1.0 keeps its meaning where the reading of its input has changed since.

The file holds a dict of these, with COUNTS, PACKED and COORDINATES as below:

    tanimoto: Index(COUNTS, "tanimoto")
    padded:   Index(Bits(PACKED, 5), "jaccard")
    tversky:  Index([[1, 1, 0], [0, 0, 1]], "tversky", alpha=0, beta=0)
    other:    Index(DataFrame(COORDINATES, columns=["p", "q"]), "haversine")
    xy:       Index(DataFrame(COORDINATES, columns=["x", "y"]), "haversine")
    lon_lat:  Index(DataFrame(COORDINATES, columns=["lon", "lat"]), "haversine")
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tiledist as td
from tiledist import migrate

COUNTS, PACKED, COORDINATES = [[3, 1, 0], [0, 0, 0]], [[0b11000111], [0b10000001]], [[10.0, 20.0], [30.0, 40.0]]


@pytest.fixture
def indexes():
    return migrate.load(Path(__file__).with_name("indexes-0.1.0.pickle"))


def test_tanimoto_on_counts_stays_jaccard(indexes):
    assert indexes["tanimoto"].knn([[2, 0, 0]], k=2).distances.tolist() == [[0.5, 1]]


def test_set_padding_bits_stay_ignored(indexes):
    assert indexes["padded"].knn(td.Bits([[0b10000000]], 5), k=2).distances.tolist() == [[0, 0.5]]


def test_coordinates_keep_their_column_order(indexes):
    assert not indexes["lon_lat"].knn(pd.DataFrame(COORDINATES, columns=["lon", "lat"]), k=1).distances.any()
    assert not indexes["xy"].knn(np.array(COORDINATES), k=1).distances.any()


@pytest.mark.parametrize(("key", "columns"), [("xy", ["x", "y"]), ("other", ["p", "q"])])
def test_coordinate_index_accepts_the_indexed_frame(indexes, key, columns):
    frame = pd.DataFrame(COORDINATES, columns=columns)
    for index in indexes[key], pickle.loads(pickle.dumps(indexes[key])):
        for queries in frame, frame[columns[::-1]], pd.DataFrame(COORDINATES, columns=["lat", "lon"]):
            assert index.knn(queries, k=1).distances.tolist() == [[0], [0]]


def test_tversky_with_zero_penalties_loads(indexes):
    assert indexes["tversky"].knn([[1, 0, 0]], k=2).distances.tolist() == [[0, 0]]
