"""Aliases, and what the error for an unknown name suggests."""

import pytest
from numpy.testing import assert_allclose
from scipy.spatial import distance

import tiledist as td

ROWS = [[1, 2, 3], [1, 1, 0]]


@pytest.mark.parametrize(
    ("alias", "name"),
    [("czekanowski", "braycurtis"), ("taxicab", "cityblock"), ("Chessboard", "chebyshev"), ("supremum", "chebyshev")],
)
def test_an_alias_selects_its_measure(alias, name):
    assert_allclose(td.pdist(ROWS, alias), distance.pdist(ROWS, name))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ip", "'negative_dot'"),
        ("inner_product", "'negative_dot'"),
        ("pearson", "'correlation'"),
        ("angular", "'cosine'"),
        ("cosine_similarity", "'cosine'"),
        ("ratio", "'indel' with normalize=True"),
        ("js_divergence", "'jensenshannon'"),
        ("squared-euclidean", "'sqeuclidean'"),
        ("L2 distance", "'l2'"),
        ("euclidian", "'euclidean'"),
        ("jarowinkler", "'jaro_winkler'"),
    ],
)
def test_a_synonym_or_a_typo_suggests_its_measure(name, expected):
    with pytest.raises(ValueError, match=rf"did you mean {expected}\?"):
        td.pdist(ROWS, name)


@pytest.mark.parametrize(
    "name",
    ["damerau_levenshtein", "wasserstein", "bhattacharyya", "kulczynski", "sokalmichener", "chord", "l0", "dtw", ""],
)
def test_a_measure_that_is_not_in_the_catalog_gets_no_suggestion(name):
    with pytest.raises(ValueError, match=r"metrics\(\) lists them"):
        td.pdist(ROWS, name)
