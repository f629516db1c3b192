import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

import tiledist as td

SCIPY_TESTS = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}


def make_table(row_count):
    rng = np.random.default_rng(row_count)
    values = rng.normal(size=(row_count, 4)) + rng.normal(size=(row_count, 1))
    values[:, 2:] = values[:, 2:].round()
    return values


def test_association_matches_reference_values():
    X = np.transpose([[0.5, 0.6, 1, 0.8, 0.4], [0.3, 0.35, 0.6, 0.8, 0.5]])
    assert_allclose(
        [td.association(X, method).coefficient[0, 1] for method in SCIPY_TESTS], [0.6035098, 0.6, 0.4], 1e-7
    )
    assert_allclose(td.association(X).to_pandas().iloc[0, 3:].tolist(), [1.3109707, 0.2811878], 2e-7)


@pytest.mark.parametrize("rows", [9, 33, 400])
@pytest.mark.parametrize("method", SCIPY_TESTS)
def test_coefficients_and_p_values_match_scipy(method, rows):
    X = make_table(rows)
    result = td.association(X, method)
    for i, j in itertools.permutations(range(4), 2):
        assert_allclose(
            [result.coefficient[i, j], result.p_value[i, j]], SCIPY_TESTS[method](X[:, i], X[:, j]), 1e-9, 1e-300
        )


@pytest.mark.parametrize("method", SCIPY_TESTS)
def test_warnings_name_missing_values_and_constant_columns(method):
    frame = pd.DataFrame({"a": [1, 2, np.nan, 4, 3], "flat": 0.1, "b": [2, 4, 5, 8, 6]})
    with pytest.warns(td.TiledistWarning) as captured:
        result = td.association(frame, method)
    assert "row 2" in str(captured[0].message) and "'flat'" in str(captured[1].message)
    assert_allclose(result.to_pandas()["coefficient"], [np.nan, 1, np.nan])


def test_multiple_correlation_matches_the_inverse_correlation_matrix():
    X = make_table(30)
    r_squared = 1 - 1 / np.linalg.inv(np.corrcoef(X.T))[1, 1]
    f = r_squared / 3 / ((1 - r_squared) / 26)
    # Units, an offset, a repeated column and a constant one change nothing.
    frame = pd.DataFrame(X * [1e200, 1, 1, 1e-200] + [0, 0, 1e12, 0], columns=[*"abcd"]).assign(e=X[:, 0], f=1)
    for result in td.multiple_correlation(X, 1), td.multiple_correlation(frame, "b"):
        assert (result.df_model, result.df_residual) == (3, 26)
        assert_allclose(
            [result.coefficient**2, result.statistic, result.p_value], [r_squared, f, stats.f.sf(f, 3, 26)], 1e-9
        )


def test_concordance_matches_the_friedman_test_with_ties():
    X = make_table(12)
    result, friedman = td.concordance(X), stats.friedmanchisquare(*X)
    assert_allclose([result.statistic, result.p_value, result.coefficient * 4 * 11], [*friedman, friedman[0]])
    assert td.concordance([[1, 1], [1, 1], [2, 5]]).coefficient == 1


def test_mahalanobis_to_matches_scipy():
    reference, X = make_table(50), make_table(7)
    expected = cdist(X, [reference.mean(0)], "mahalanobis", VI=np.linalg.inv(np.cov(reference.T)))[:, 0]
    assert_allclose(td.mahalanobis_to(X, reference), expected, 1e-12)
    named = pd.DataFrame(np.vstack([reference, [0, 0, np.nan, 0]]), columns=[*"abcd"])[[*"dcba"]]
    with pytest.warns(td.TiledistWarning, match="left out: 1"):
        assert_allclose(td.mahalanobis_to(pd.DataFrame(X, columns=[*"abcd"]), named), expected, 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: td.association(make_table(2)), "at least 3"),
        (lambda: td.association(make_table(9), "kendal"), "did you mean 'kendall'"),
        (lambda: td.multiple_correlation(np.eye(4)), "too few"),
        (lambda: td.multiple_correlation(make_table(9), 4), "no column 4"),
        (lambda: td.concordance(np.ones((3, 3))), "constant"),
        (lambda: td.mahalanobis_to(make_table(9), make_table(1)), "at least 2 rows"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
