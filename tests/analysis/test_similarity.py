import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td
from tiledist.search.similarity import KINDS, Conversion

X = np.random.default_rng(0).random((6, 5))


def test_natural_similarities_match_their_definitions():
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    assert_allclose(td.similarity(X, X, "cosine"), unit @ unit.T)
    assert_allclose(td.similarity(X, metric="correlation"), np.corrcoef(X))
    assert_allclose(td.similarity(X, -X, "negative_dot"), -X @ X.T)
    assert td.similarity([[1, 1, 1, 0]], [[1, 0, 0, 1]], "dice") == 0.4
    assert td.similarity([[0, 0, 10, 1]], [[0, 0, 1, 1]], "iou") == 0.1
    assert td.similarity({"x": [0, 3, 4]}, metric="gower")[0].tolist() == [1, 0.25, 0]
    assert td.similarity(["martha"], ["marhta"], "jaro_winkler") == pytest.approx(173 / 180)
    assert td.similarity(["abcde"], ["a"], "levenshtein", normalize=True) == 0.2
    assert td.similarity(["abcd"], ["a"], "levenshtein") == 0.25


def test_jaccard_similarities_in_hundredths_are_correctly_rounded():
    sets = np.tri(100, dtype=bool)
    assert_array_equal(td.similarity(sets[-1:], sets, "jaccard")[0], np.arange(1, 101) / 100)


def test_each_kind_matches_its_formula():
    d = td.cdist(X[:2] / 3, X[2:] / 3)
    expected = [1 / (1 + d), 1 / (1 + d), np.exp(-d), 1 - d, 1 - 2 * d, (d.max() - d) / np.ptp(d)]
    for kind, values in zip(KINDS, expected, strict=True):
        assert_allclose(td.similarity(X[:2] / 3, X[2:] / 3, kind=kind), values, atol=1e-15)


def test_minmax_handles_equal_infinite_and_undefined_distances():
    with pytest.warns(td.TiledistWarning):
        result = td.similarity([[1, 1]], [[1, 1], [1, 0], [0, 0]], "kl_divergence", kind="minmax")
    assert_array_equal(result, [[1, 0, np.nan]])


def test_a_dask_array_stays_lazy():
    import dask.array

    lazy = dask.array.from_array(X, chunks=(2, 5))
    for kind in ("natural", "minmax"):
        assert_array_equal(td.similarity(lazy, lazy, kind=kind).compute(), td.similarity(X, X, kind=kind))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("convert", [*map(Conversion, KINDS[:-1]), Conversion("natural", 0.0)])
def test_radius_is_the_largest_distance_that_reaches_the_similarity(convert, dtype):
    for min_similarity in np.array([0.1, 0.3, 0.8, 1 / 3, 1], dtype):
        r = np.array([convert.radius(float(min_similarity), np.dtype(dtype))], dtype)
        assert convert(r) >= min_similarity > convert(np.nextafter(r, np.array(np.inf, dtype)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "signed", "metric": "cityblock"}, "from 0 to 1"),
        ({"kind": "inverse", "metric": "negative_dot"}, "from 0 to inf"),
        ({"kind": "min-max"}, "did you mean 'minmax'"),
        ({"dtype": int}, "float dtype"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        td.similarity(X, X, **options)
