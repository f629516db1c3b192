"""The oracle of filtered searches: the admitted elements of `cdist`, ranked by (distance, index)."""

import numpy as np
from numpy.testing import assert_array_equal

import tiledist as td

FILTER_NAMES = "same", "different", "allow", "max_similarity"


def sample_filters(names, matrix, is_self, key_count=4, allowed_fraction=0.8):
    """Return random arguments for the filters `names`, and the mask of the pairs that they admit."""
    random, (query_count, row_count) = np.random.default_rng(1), matrix.shape
    arguments, is_admitted = {}, ~np.isnan(matrix)
    for name in "same", "different":
        labels, query_labels = (random.integers(-1, key_count, count) * 1.0 for count in (row_count, query_count))
        labels[labels < 0], query_labels[query_labels < 0] = np.nan, np.nan
        if name in names:
            arguments[name] = labels if is_self else (labels, query_labels)
            is_admitted &= ((labels if is_self else query_labels)[:, None] == labels) == (name == "same")
    if "allow" in names:
        arguments["allow"] = random.random(row_count) < allowed_fraction
        is_admitted &= arguments["allow"]
    if "max_similarity" in names:
        arguments["max_similarity"] = 0.61234
        is_admitted &= 1 - matrix <= 0.61234
    if "include_self" in names:
        arguments["include_self"] = True
    elif is_self:
        np.fill_diagonal(is_admitted, False)
    return arguments, is_admitted


def assert_lists_match(neighbors, within, matrix, is_admitted, r):
    k = neighbors.indices.shape[1]
    order = np.argsort(np.where(is_admitted, matrix, np.nan), axis=1, kind="stable")
    is_filled, distances = (np.take_along_axis(values, order, 1) for values in (is_admitted, matrix))
    assert_array_equal(neighbors.indices, np.where(is_filled, order, -1)[:, :k])
    assert_array_equal(neighbors.distances, np.where(is_filled, distances, np.nan)[:, :k])
    is_near = is_filled & (distances <= r)
    assert is_near.any()
    assert_array_equal(np.diff(within.offsets), is_near.sum(axis=1))
    assert_array_equal(within.indices, order[is_near])
    assert_array_equal(within.distances, distances[is_near])


def assert_filtered_searches_match(
    rows, queries, names, metric, *, k, wrap=None, sampling=None, params=None, **options
):
    params = {"metric": metric, **(params or {})}
    matrix = td.cdist(rows if queries is None else queries, rows, device="cpu", **params)
    arguments, is_admitted = sample_filters(names, matrix, queries is None, **sampling or {})
    r = float(np.quantile(matrix[is_admitted], 0.1, method="lower"))
    base, arguments = rows if wrap is None else wrap(rows), arguments | params | options
    neighbors = td.Neighbors(*map(np.asarray, td.knn(base, queries, k=k, **arguments)))
    assert_lists_match(neighbors, td.radius(base, queries, r=r, **arguments), matrix, is_admitted, r)
