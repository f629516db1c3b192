"""A call to SciPy's cdist or pdist with a named metric works unchanged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import distance

import tiledist as td

RNG = np.random.default_rng(0)
A, B, W = RNG.random((9, 5)), RNG.random((4, 5)), RNG.random(5)
SET_METRICS = {"dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule", "hamming"}
NAMES = sorted(alias for alias, info in distance._METRIC_ALIAS.items() if info.canonical_name in td.metrics())


def test_every_scipy_metric_name_is_supported():
    assert set(distance._METRIC_ALIAS) - set(NAMES) <= {"kulczynski1", "sokalmichener"}  # SciPy 1.17 dropped these.


@pytest.mark.parametrize("name", NAMES)
def test_names_and_aliases_match_scipy(name):
    a, b = (A < 0.6, B < 0.6) if distance._METRIC_ALIAS[name].canonical_name in SET_METRICS else (A, B)
    assert_allclose(td.cdist(a, b, name.upper()), distance.cdist(a, b, name.upper()), atol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda module: module.cdist(XA=A, XB=B),
        lambda module: module.cdist(A, XB=B.tolist(), metric="minkowski", p=3, w=W),
        lambda module: module.cdist(A, B, "minkowski", p=np.inf, w=None, out=None),
        lambda module: module.cdist(A, B, "minkowski"),
        lambda module: module.cdist(A, B, "seuclidean", V=W),
        lambda module: module.cdist(A, B, "seuclidean", V=None),
        lambda module: module.cdist(A, B, "mahalanobis", VI=np.diag(W).tolist()),
        lambda module: module.cdist(A, B, out=np.empty((9, 4))),
        lambda module: module.cdist(A[:0], B),
        lambda module: module.cdist((A * 9).astype(int), tuple(map(tuple, B))),
        lambda module: module.pdist(X=A, metric="cityblock", w=W.tolist()),
        lambda module: module.pdist(A, "cosine", out=np.empty(36)),
        lambda module: module.pdist(A[:1]),
    ],
)
def test_argument_forms_match_scipy(call):
    assert_allclose(call(td), call(distance), atol=1e-12, strict=True)


def test_missing_or_repeated_input_raises():
    with pytest.raises(TypeError, match="both X and Y"):
        td.cdist(A)
    with pytest.raises(TypeError, match="XA"):
        td.cdist(A, B, XA=A)


def test_polars_frames_match_scipy():
    polars = pytest.importorskip("polars")
    column_frame, vector_frame = polars.from_numpy(A), polars.DataFrame({"v": B.tolist()})
    assert_allclose(td.cdist(column_frame, vector_frame), distance.cdist(A, B))
    assert_allclose(td.cdist(column_frame, column_frame.select(reversed(column_frame.columns))), distance.cdist(A, A))
    assert_allclose(td.pdist(vector_frame["v"]), distance.pdist(B))
