"""The sampled limit on the k-th distance changes no result, even if it is too low."""

from unittest import mock

import numpy as np
import pytest

import tiledist as td
from tiledist.engine.reductions import top_k


def select_nearest(matrix, k):
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, order, axis=1), order


@pytest.mark.parametrize("is_self", [False, True])
@pytest.mark.parametrize("is_sample_biased", [False, True])
def test_neighbor_lists_match_the_sorted_matrix(is_self, is_sample_biased):
    rng = np.random.default_rng(0)
    base = np.pad(rng.integers(0, 9, (1300, 5)).astype(float), [(0, 0), (0, 12)])  # Too wide for a tree.
    if is_sample_biased:  # The sampled rows form a cluster, whose members get too low a limit.
        base[::16] += 100
    queries = base if is_self else base[:200] + 0.5
    matrix = td.cdist(queries, base)
    if is_self:
        np.fill_diagonal(matrix, np.nan)
    with mock.patch.object(top_k, "_complete_short_lists", wraps=top_k._complete_short_lists) as complete_lists:
        neighbors = td.knn(base, None if is_self else queries, k=50)
    assert complete_lists.called
    np.testing.assert_array_equal(neighbors, select_nearest(matrix, 50))

    capped = td.radius(base, None if is_self else queries, r=7, k=50)
    np.testing.assert_array_equal(capped.indices, neighbors.indices[neighbors.distances <= 7])


def test_invalid_sampled_row_is_reported_by_its_input_index():
    base = np.ones((1300, 3))
    base[160, 1] = -1
    with pytest.raises(ValueError, match="row 160, column 1 of X"):
        td.knn(base, np.ones((64, 3)), k=50, metric="hellinger")
