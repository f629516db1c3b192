import numpy as np
import pytest
from numpy.testing import assert_allclose

import tiledist as td

SETS = np.array([[0, 0.3, 0.7, 1, 0, 0.2, 0.6], [0.3, 1, 0.5, 0.8, 1, 0.5, 0.6]])
DISTANCES = {"hamming": 2.7, "relative_hamming": 0.3857143, "euclidean": 1.3228757, "relative_euclidean": 0.5}


@pytest.mark.parametrize("name", DISTANCES)
def test_fuzzy_distances_match_reference_values(name):
    assert_allclose(td.pdist(SETS, f"fuzzy_{name}"), [DISTANCES[name]], 1e-7)
    with pytest.raises(ValueError, match=r"membership 1.5 in row 1 of queries \(column 1\) is outside"):
        td.knn(SETS, SETS * [[1], [1.5]], k=1, metric=f"fuzzy_{name}")


def test_a_relative_hamming_distance_between_crisp_sets_is_exact():
    assert td.pdist([[1] * 10, [1] * 7 + [0] * 3], "fuzzy_relative_hamming") == 0.3


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (td.fuzzy.fuzziness, {}, [0.3428571, 0.5428571]),
        (td.fuzzy.fuzziness, {"kind": "quadratic"}, [0.4659859, 0.6718843]),
        (td.fuzzy.entropy, {}, [0.7565651, 0.9636024]),
        (td.fuzzy.cardinality, {}, [2.8, 4.7]),
    ],
)
def test_properties_accept_one_set_rows_or_columns(function, options, expected):
    per_set = [function(list(values), **options) for values in SETS]
    assert_allclose([per_set, function(SETS, **options), function(SETS.T, axis=0, **options)], [expected] * 3, 2e-7)
    assert function([0, 0], **options) == 0
    with pytest.raises(ValueError, match=r"A\[1\] is -0.1"):
        function([0, -0.1], **options)
    with pytest.warns(td.TiledistWarning, match=r"A\[0, 1\]"):
        assert np.isnan(function([[1, np.nan], [1, 0]], **options)).tolist() == [True, False]


def test_nearest_crisp_thresholds_at_one_half():
    assert td.fuzzy.nearest_crisp(SETS).tolist() == [[0, 0, 1, 1, 0, 0, 1], [0, 1, 0, 1, 1, 0, 1]]
