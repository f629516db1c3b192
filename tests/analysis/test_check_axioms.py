import numpy as np
import pytest

import tiledist as td
from tests.oracles import sample_rows


def make_rows(name, info):
    rng = np.random.default_rng(0)
    if info.kinds[0] == "strings":
        return ["".join(rng.choice(list("abc"), length)) for length in rng.integers(1, 6, 80)]
    low = rng.random((60, 2))
    return {
        "places": (low - 0.5) * [180, 360],
        "boxes": np.hstack([low, low + rng.random((60, 2))]),
        "memberships": low,
        "table": np.where(rng.random((60, 2)) < [0, 0.5], np.nan, low),
    }.get(info.kinds[0], sample_rows(name, 60, 6))


@pytest.mark.parametrize(("name", "info"), td.metrics().items(), ids=td.metrics())
def test_checked_axioms_equal_those_that_the_catalog_declares(name, info):
    params = {"minkowski": {"p": 0.7}, "tversky": {"alpha": 0.1}}.get(name, {})
    params = {"normalize": True} if name in ("levenshtein", "osa", "indel") else params
    result = td.check_axioms(make_rows(name, info), name, **params)
    assert (result.identity.holds and result.non_negativity.holds) == info.zero_on_identical
    assert result.symmetry.holds == info.symmetric
    assert result.triangle_inequality.holds == info.triangle_inequality


def test_each_violation_in_a_precomputed_matrix_has_a_witness():
    result = td.check_axioms([[0, 1, 9, 2], [1, 0, 1, 2], [9, 1, 0.5, np.nan], [-0.25, 2, np.nan, 0]])
    witnesses = [axiom.witness for axiom in (result.non_negativity, result.identity, result.symmetry)]
    assert witnesses == [(3, 0), (2, 2), (0, 3)]
    assert result.triangle_inequality.witness == (0, 1, 2)
    assert (result.is_metric, result.undefined, result.to_pandas()["holds"].tolist()) == (False, 2, [False] * 4)


def test_sampling_is_reported_and_the_witness_has_original_row_indices():
    X = np.random.default_rng(0).random((300, 2))
    for result in td.check_axioms(X, "sqeuclidean", sample=20), td.check_axioms(td.pdist(X, "sqeuclidean"), sample=20):
        i, j, k = X[list(result.triangle_inequality.witness)]
        assert (i - k) @ (i - k) > (i - j) @ (i - j) + (j - k) @ (j - k)
        assert "a sample of 20 of the 300 rows" in str(result)


def test_rounding_and_duplicates_pass_but_distinct_rows_at_zero_violate_separation():
    line = np.outer([*np.random.default_rng(0).random(50), 0.5, 0.5], [1, 3])
    assert td.check_axioms(line, "euclidean").is_metric
    assert td.check_axioms([[1, 1], [1, 0], [2, 2]], "cosine").separation.witness == (0, 2)


def test_rows_without_a_metric_raise():
    with pytest.raises(ValueError, match="name a metric"):
        td.check_axioms(np.ones((5, 2)))
