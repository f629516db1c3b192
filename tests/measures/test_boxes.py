"""Intersection over union."""

import numpy as np
import pandas as pd
import pytest

import tiledist as td
from tests.oracles import TOLERANCE, compute_box_distance, compute_expected_neighbors


def make_boxes(count, seed=0):
    corners = np.random.default_rng(seed).uniform(-1, 1, (count, 2, 2))
    return np.sort(corners, axis=1).reshape(count, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy_at_every_scale_and_for_nearly_equal_boxes(dtype):
    limits, x = np.finfo(dtype), make_boxes(8).astype(dtype)
    x = np.vstack([x, np.nextafter(x, 9), x * dtype(1 + 1e-5)])
    huge, tiny = float(limits.max) * 0.9, float(limits.tiny) * 1e3
    for rows in (x, x + 1e4, x * huge, x * tiny, x * [huge, tiny, huge, tiny]):
        rows = rows.astype(dtype)
        result = td.cdist(rows, rows, "iou")
        expected = np.array([[compute_box_distance(a, b) for b in rows] for a in rows], dtype)
        np.testing.assert_allclose(result, expected, rtol=TOLERANCE[np.dtype(dtype)], strict=True)
        np.testing.assert_array_equal(result, result.T)


def test_a_box_without_area_matches_only_itself():
    rows = [[1, 1, 1, 1], [1, 1, 1, 1], [1, 0, 1, 2], [0, 0, 2, 2], [2, 0, 4, 2]]
    expected = 1 - np.eye(5)
    expected[0, 1] = expected[1, 0] = 0
    np.testing.assert_array_equal(td.pdist(np.uint8(rows), "iou", square=True), expected)


def test_invalid_boxes_warn_or_raise():
    x = make_boxes(200)
    x[3, 0] = np.inf
    with pytest.warns(RuntimeWarning, match="row 3 of X"):
        assert np.isnan(td.cdist(x, x[:2], "iou")).sum() == 2
    x[150] = 0, 5, 3, 2
    with pytest.raises(ValueError, match=r"\(0.0, 5.0, 3.0, 2.0\) in row 150 of Y has y2 < y1"):
        td.cdist(x[:2], x, "iou", memory=30_000)
    with pytest.raises(ValueError, match="column 'w', but boxes are"):
        td.pdist(pd.DataFrame([[0, 0, 5, 5]] * 2, columns=["x", "y", "w", "h"]), "iou")
    with pytest.raises(ValueError, match="5 columns"):
        td.pdist(np.zeros((2, 5)), "iou")


def test_named_corner_columns_can_have_any_order():
    x = make_boxes(6)
    frame = pd.DataFrame(x[:, [0, 2, 1, 3]], columns=["xmin", "xmax", "ymin", "ymax"])
    np.testing.assert_array_equal(td.pdist(frame, "iou"), td.pdist(x, "iou"))


def test_searches_match_the_distance_matrix():
    x = make_boxes(150)
    matrix = td.pdist(x, "iou", square=True)
    np.testing.assert_array_equal(
        td.knn(x, k=40, metric="iou").indices, compute_expected_neighbors(matrix, exclude_self=True, k=40)
    )
    np.testing.assert_array_equal(
        td.Index(x, "iou").radius(x, r=0.5).indices, np.concatenate(compute_expected_neighbors(matrix, r=0.5))
    )
    assert td.duplicates(np.vstack([x, x + 1e-9]), r=1e-3, metric="iou").tolist() == [*range(150)] * 2
