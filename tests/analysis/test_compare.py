import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn import datasets
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import tiledist as td
from tests.oracles import get_reference_file


def test_scores_match_their_definitions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    y = X[:, 0] + rng.normal(size=80) > 0
    result = td.compare(X, ["euclidean", "cityblock"], labels=y, k=3)
    matrix, other = (cdist(X, X, name) + np.diag([np.nan] * 80) for name in result.measures)
    neighbors, nearest, farthest = np.argsort([matrix, other])[..., :3], np.nanmin(matrix, 1), np.nanmax(matrix, 1)
    assert_allclose(result.accuracy[0], ((y[neighbors[0]].sum(1) > 1) == y).mean())
    assert_allclose(result.agreement, np.mean([len({*a} & {*b}) / 3 for a, b in zip(*neighbors, strict=True)]))
    assert_allclose(result.contrast[0], np.median((farthest - nearest) / (farthest + nearest)))
    noisy = [cdist(X + rng.normal(size=X.shape) * X.std(0) / 20, X) + matrix * 0 for _ in range(20)]
    survival = [
        len({*a} & {*b}) / 3
        for noisy_matrix in noisy
        for a, b in zip(neighbors[0], np.argsort(noisy_matrix)[:, :3], strict=True)
    ]
    movement = np.take_along_axis(abs(noisy - matrix) / (noisy + matrix), neighbors[:1], 2)
    assert result.survival[0] == pytest.approx(np.mean(survival), abs=0.02)
    assert result.movement[0] == pytest.approx(np.median(movement), rel=0.1)
    assert list(result.to_pandas()) == ["measure", "movement", "survival", "agreement", "contrast", "accuracy"]


@pytest.mark.parametrize(
    ("name", "expected", "gain"),
    [("iris", "euclidean", 0), ("wine", "euclidean scale=standard", 0.2), ("digits", "braycurtis", -0.01)],
)
def test_the_recommendation_without_labels_classifies_well(name, expected, gain):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    result, supervised = td.compare(X), td.compare(X, labels=y)
    assert result.recommended == supervised.recommended == expected
    assert supervised.accuracy[supervised.measures.index(expected)] >= supervised.accuracy.max() - 0.01

    def compute_accuracy(matrix):
        return cross_val_score(KNeighborsClassifier(metric="precomputed"), matrix, y).mean()

    assert compute_accuracy(td.pdist(X, square=True, **result.params)) >= compute_accuracy(cdist(X, X)) + gain - 1e-9


def read_community_table(name):
    return pd.read_csv(get_reference_file(name), index_col=0)


@pytest.mark.parametrize("name", ["vegan/dune.csv", "vegan/BCI.csv", "skbio/varespec.csv"])
def test_braycurtis_is_recommended_for_community_tables(name):
    assert td.compare(read_community_table(name)).recommended == "braycurtis"


def test_recommended_measures_correlate_plants_and_soil_better_than_euclidean():
    plants, soil = read_community_table("skbio/varespec.csv"), read_community_table("skbio/varechem.csv")
    recommended = [td.pdist(table, **td.compare(table).params) for table in (plants, soil)]
    assert_allclose(squareform(recommended[1]), np.loadtxt(get_reference_file("skbio/mantel_env_dm_vegan.txt")))
    assert spearmanr(*recommended).statistic > spearmanr(pdist(plants), pdist(soil)).statistic


def test_canberra_is_recommended_for_values_near_zero():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 4
    X = 10 ** (rng.uniform(-6, 0, (4, 6))[y] + rng.normal(size=(200, 6)) * 0.5)
    X[::5] = rng.random((40, 6))
    result, accuracy = td.compare(X), td.compare(X, ["canberra", "euclidean"], labels=y).accuracy
    assert result.recommended == "canberra" and "chebyshev" in " ".join(result.alternatives)
    assert accuracy[0] > accuracy[1]


def test_binary_columns_with_a_continuous_column_are_not_profiled_as_counts():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random((99, 6)) < 0.2, rng.uniform(1e4, 9e4, 99)])
    assert td.compare(X).params == {"metric": "euclidean", "scale": "standard"}


def test_label_accuracy_overrides_the_data_profile():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    X = np.column_stack([y * 100, np.zeros((120, 30))]) + rng.normal(size=(120, 31))
    result = td.compare(X, ["euclidean scale=standard", "euclidean"], labels=[None, "", np.nan, *"ab"[1], *"ab" * 58])
    assert (result.recommended, result.accuracy[1]) == ("euclidean", 1)


def test_labels_are_unicode_normalized_and_likely_typos_warn():
    X, labels = (
        np.arange(8.0)[:, None] // 4 + np.arange(8)[:, None] / 99,
        ["caf\u00e9"] * 3 + ["cafe\u0301"] + ["b"] * 3,
    )
    assert td.compare(X, "l2", labels=[*labels, "b"]).accuracy == 1
    for last, message in (("B.", "'b' and 'B.' count as two"), ("c", "only one row has .* 'c'")):
        with pytest.warns(td.TiledistWarning, match=message):
            td.compare(X, "l2", labels=[*labels, last])


def test_comparison_is_invariant_to_column_order():
    X = np.random.default_rng(0).normal(size=(30, 3))
    assert str(td.compare(X, ["l1", "l2"])) == str(td.compare(X[:, ::-1], ["l1", "l2"]))


def test_ties_do_not_favor_a_coarse_measure():
    assert (
        td.compare(np.random.default_rng(0).normal(size=(50, 4)), ["kendall", "seuclidean"]).recommended == "seuclidean"
    )


def test_text_input_raises():
    with pytest.raises(TypeError, match="not text"):
        td.compare(["ab", "b", "c", "d"])


def test_bits_and_sparse_rows_give_the_same_comparison_as_dense_rows():
    X = np.random.default_rng(0).random((60, 32)) < 0.2
    X[3] = False
    dense = td.compare(X)
    assert dense.recommended == "jaccard"
    assert str(td.compare(td.Bits(np.packbits(X, axis=1), 32))) == str(td.compare(sparse.csr_array(X))) == str(dense)


def test_a_million_rows_are_sampled_and_rows_with_nan_are_dropped():
    X = np.random.default_rng(0).normal(size=(10**6, 2))
    X[::2, 0] = np.nan
    with pytest.warns(td.TiledistWarning, match="left out"):
        assert "of the 1,000,000 rows" in str(td.compare(X, "euclidean"))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {}, "only 3 complete rows"),
        (np.ones((9, 2)), {}, "only equal rows"),
        (np.eye(9), {"labels": [1, 2]}, "each of the 9 rows"),
        (np.eye(9), {"labels": range(9)}, "9 classes"),
        (np.eye(9), {"labels": [""] * 9}, "0 rows in 0 classes"),
        (np.eye(9), {"noise": 0}, "above 0"),
    ],
)
def test_invalid_arguments_raise(X, options, message):
    with pytest.raises(ValueError, match=message):
        td.compare(X, **options)
