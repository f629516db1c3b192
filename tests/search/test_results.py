import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tiledist as td

ROWS = np.random.default_rng(0).integers(1, 4, (40, 2)) * 1.0


@pytest.mark.parametrize("metric", ["euclidean", "kl_divergence"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_symmetric_graph_is_the_union_of_both_directions_with_its_zeros(metric, wrap):
    neighbors = td.knn(wrap(ROWS), k=6, metric=metric, allow=np.arange(40) % 9 == 0)
    expected, indices = np.full((40, 41), np.nan), np.asarray(neighbors.indices)
    np.put_along_axis(expected, indices, np.asarray(neighbors.distances), 1)
    expected = expected[:, :40]
    for symmetric in False, True:
        graph, actual = neighbors.to_sparse(symmetric=symmetric).tocoo(), np.full((40, 40), np.nan)
        actual[graph.coords] = graph.data
        assert_array_equal(actual, np.fmin(expected, expected.T) if symmetric else expected)
        assert graph.nnz == np.isfinite(actual).sum()


def test_symmetric_graph_needs_a_square_result():
    with pytest.raises(ValueError, match=r"shape \(3, 40\)"):
        td.radius(ROWS, ROWS[:3], r=1).to_sparse(symmetric=True)
    assert td.radius([[0], [9]], r=1).to_sparse(symmetric=True).nnz == 0


def test_data_frame_takes_ids_by_position_and_omits_padding():
    ids = pd.Series(["a", "b", "c"], index=[2, 1, 0])
    neighbors = pickle.loads(pickle.dumps(td.knn([[0], [1], [5]], k=2, same=[0, 1, 0])))
    assert neighbors.to_pandas(ids=ids).values.tolist() == [["a", "c", 1, 5], ["c", "a", 1, 5]]
    within = td.radius([[0], [1], [5]], [[9], [0], [4]], r=1)
    assert within.to_pandas(ids=ids).values.tolist() == [[1, "a", 1, 0], [1, "b", 2, 1], [2, "c", 1, 1]]
    with pytest.raises(ValueError, match="query_ids must have 3 elements"):
        within.to_pandas(query_ids=["x"])
