"""Geographic coordinates, boxes, mixed tables and custom formulas, on every back end."""

import math

import numpy as np
import pytest

import tiledist as td
from tests.oracles import (
    compute_box_distance,
    compute_expected_neighbors,
    compute_gower_matrix,
    compute_great_circle_distance,
)

COORDINATES = np.array([[0, 0], [0, 180], [0, 179.5], [90, 5], [48.85, 2.35], [48.850001, 2.35], [-48.8, -177.7]])


def assert_calls_agree(rows, metric, device):
    """Assert that `cdist`, `paired` and `knn` are bitwise equal to the square `pdist` matrix, and return it."""
    index = td.Index(rows, metric, device=device)
    params = index.params | {"device": device}
    matrix = td.pdist(rows, square=True, **params)
    np.testing.assert_array_equal(td.cdist(rows, rows[:2], **params), matrix[:, :2])
    np.testing.assert_array_equal(td.paired(rows[1:], rows[:-1], **params), matrix.diagonal(-1))
    np.testing.assert_array_equal(index.knn(k=2).indices, compute_expected_neighbors(matrix, exclude_self=True, k=2))
    return matrix


def test_haversine_matches_the_oracle(device):
    expected = [[compute_great_circle_distance(x, y) for y in COORDINATES] for x in COORDINATES]
    np.testing.assert_allclose(assert_calls_agree(COORDINATES, "haversine", device), expected, rtol=0, atol=1e-6)


def test_vincenty_matches_reference_distances(device):
    matrix = assert_calls_agree(COORDINATES, "vincenty", device)
    np.testing.assert_allclose(matrix[0, :4], [0, 20003931.458625, 19980861.908891, 10001965.729313], rtol=0, atol=1e-4)
    np.testing.assert_array_equal(matrix, matrix.T)
    with pytest.raises(ValueError, match=r"latitude 180.0 in row 1 of X"):
        td.pdist(COORDINATES[:, ::-1], "vincenty", device=device)


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f8", 1e200)])
def test_iou_matches_the_oracle(device, dtype, scale):
    boxes = np.array([[0, 0, 2, 2], [1, 1, 3, 3], [0, 0, 2, 2.00001], [1, 1, 1, 1], [5, 5, 6, 6]], dtype) * scale
    expected = [[compute_box_distance(x, y) for y in boxes] for x in boxes]
    np.testing.assert_allclose(assert_calls_agree(boxes, "iou", device), expected, rtol=1e-6)


def test_gower_matches_the_oracle(device):
    columns = [[0.5, None, 4.0, 2.0] * 3, ["a", "b", None] * 4, [True, False, False, False, None, True] * 2]
    rows = np.array(columns, object).T
    expected = compute_gower_matrix(columns, ["numeric", "nominal", "asymmetric"])
    np.testing.assert_allclose(assert_calls_agree(rows, "gower", device), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("term", "reduce", "dtype"),
    [
        (lambda x, y: abs(x - y) / (1 + abs(x - y)), "sum", "f4"),
        (lambda x, y: x - y, "max", "f4"),
        (lambda x, y: x * math.log(x / y) if x > 0 and y > 0 else math.sin(x) % 0.3 + math.exp(y), "sum", "f8"),
    ],
)
def test_custom_formulas_match_their_python_evaluation(device, term, reduce, dtype):
    rows = np.random.default_rng(0).normal(size=(10, 3)).astype(dtype)
    reduce_terms = {"sum": sum, "max": max}[reduce]
    expected = [[reduce_terms(map(term, x, y)) for y in rows.tolist()] for x in rows.tolist()]
    actual = assert_calls_agree(rows, td.custom(term, reduce=reduce), device)
    np.testing.assert_allclose(actual, expected, rtol=1e-6 if dtype == "f4" else 1e-12)
