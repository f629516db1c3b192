"""The low-precision screen does not change search results, even on adversarial data for its bound."""

import numpy as np
import pytest

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches
from tests.search.adversarial_rows import allow_overflow
from tiledist_kernels.cpu.screen import encoding

pytestmark = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")


def generate_adversarial_rows(rng, row_count, feature_count, dtype):
    rows, limits = rng.normal(size=(row_count, feature_count)), np.finfo(dtype)
    is_selected = rng.random((row_count, 1)) < 0.1
    yield rows
    yield np.sign(rows)  # The largest code norms, and many ties.
    yield np.round(abs(rows)) * (rng.random(rows.shape) < 0.1)
    yield rows + 0.01 / float(limits.eps)
    yield rows[rng.integers(0, 5, row_count)] + rows * 30 * float(
        limits.eps
    )  # Clusters far below the quantization step.
    yield rows * 10 ** rng.uniform(-6, 6, feature_count)
    yield rows * 2.0 ** rng.uniform(limits.minexp - 10, limits.maxexp - 3, (row_count, 1))
    yield np.where(is_selected, rows * (float(limits.max) / 8), rows)
    yield np.where(is_selected, rows * float(limits.tiny), rows)
    yield np.where(is_selected & (rows > 1), np.nan, rows)
    yield from (rows * scale for scale in (1e-14, 1e14))


@allow_overflow
def check_searches(rows, metric, k, **options):
    X, queries = rows[:-40], rows[-60:]
    index = td.Index(X, metric, **options)
    for query_rows in (queries, None):
        exclude_self = query_rows is None
        matrix = td.cdist(X if exclude_self else query_rows, X, **index.params)
        nearest = td.knn(X, query_rows, k=k, metric=metric, **options)
        assert_knn_matches(nearest, matrix, k, exclude_self)
        assert_knn_matches(index.knn(query_rows, k=k), matrix, k, exclude_self)
        r = np.sort(nearest.distances[:, -1])[5]
        if not np.isnan(r):
            assert_radius_matches(
                td.radius(X, query_rows, r=r, metric=metric, **options), matrix, r, exclude_self=exclude_self
            )
            assert_radius_matches(index.radius(query_rows, r=r, k=3), matrix, r, 3, exclude_self)


@pytest.fixture
def encoded_sizes(monkeypatch):
    """Return a list that records the row count of each encoded block."""
    sizes, encode = [], encoding.encode
    monkeypatch.setattr(encoding, "encode", lambda *arguments: sizes.append(len(arguments[3])) or encode(*arguments))
    return sizes


@pytest.mark.parametrize(
    ("metric", "dtype", "weighted"),
    [("euclidean", "f4", False), ("sqeuclidean", "f8", True), ("cosine", "f4", False), ("negative_dot", "f4", False)],
)
def test_screened_search_is_exact_on_adversarial_rows(metric, dtype, weighted, encoded_sizes, forced_screen):
    rng = np.random.default_rng(0)
    for feature_count in (9, 131):
        options = {"w": 10 ** rng.uniform(-3, 3, feature_count) * (np.arange(feature_count) != 2)} if weighted else {}
        for rows in generate_adversarial_rows(rng, 330, feature_count, dtype):
            check_searches(rows.astype(dtype), metric, int(rng.choice([1, 6, 40])), device="cpu", **options)
    assert encoded_sizes


def test_large_searches_are_screened_by_default(encoded_sizes):
    rows = np.random.default_rng(0).normal(size=(20_000, 32)).astype(np.float32)
    assert_knn_matches(td.knn(rows, rows[:200], k=10, device="cpu"), td.cdist(rows[:200], rows, device="cpu"), 10)
    assert sum(encoded_sizes) >= len(rows)
