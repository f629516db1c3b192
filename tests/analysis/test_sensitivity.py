import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import tiledist as td


def test_points_near_zero_give_reference_deviations():
    result = td.sensitivity([0.001, 0.001], [0.01, 0.01], [[0.002, 0.001], [-0.001, 0.001]])
    assert_allclose(result.distance, [0.0127279, 0.018, 0.009, 0.0113393, 1.6363636, 0.8181818], atol=5e-8)
    percentages = [[2.77, 2.86, 0, 2.69, 4.85, 5.08], [5.51, 5.26, 10, 5.75, 5.26, 10]]
    assert_allclose(result.deviation.T * 100, percentages, atol=0.005)
    assert_allclose(result.to_pandas()["difference"][2:4], [0.001, 0.002])


def test_the_example_prints_the_four_tables(capsys):
    settings = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sensitivity.py"))["SETTINGS"]
    tables = capsys.readouterr().out.split("\n\n")[1::2]
    assert len(tables) == 4
    for table, (*points, b) in zip(tables, settings.values(), strict=True):
        for line in table.splitlines()[1:]:
            name, *_, variant, distance, variant_distance, _, _ = line.split()
            expected = cdist(points, [b], name, **{"p": 3} if name == "minkowski" else {})[:, 0]
            assert_allclose([float(distance), float(variant_distance)], expected[[0, int(variant[1]) - 1]], rtol=1e-6)


def test_zero_and_infinite_distances_have_a_deviation():
    result = td.sensitivity([1, 0], [1, 0], [[1, 0], [1, 1]], "kl_divergence")
    assert result.deviation.tolist() == [[0, 1]]


def test_sensitivity_accepts_strings():
    assert td.sensitivity("kitten", "sitting", ["mitten", "sitten"], "levenshtein").difference.tolist() == [[0, 1]]


def test_a_long_table_is_truncated_only_when_printed():
    result = td.sensitivity([0], [1], np.arange(1000)[:, None], {"plain": "l2"})
    assert len(str(result).splitlines()) < 40
    assert result.to_pandas().iloc[-1].tolist()[:4] == ["plain", 999, 1, 998]


@pytest.mark.parametrize(
    ("variants", "metrics", "message"),
    [
        ([[1, 2, 3]], "l2", "each variant has 3 elements"),
        ([[1, 2]], ["l2", "euclidean"], "twice"),
        ([[1, 2]], "minkowski 3", "minkowski p=3"),
        ([[1, 2]], [], "no measure"),
    ],
)
def test_invalid_arguments_raise(variants, metrics, message):
    with pytest.raises(ValueError, match=message):
        td.sensitivity([0, 0], [1, 1], variants, metrics)


def test_analysis_modules_are_imported_lazily(run_python):
    code = """
        import sys, tiledist.cli.app
        print([name for name in sys.modules if name.startswith(("tiledist.analysis", "scipy.stats", "matplotlib"))])
    """
    assert run_python(code) == "[]"
    assert all(getattr(td, name) and name in dir(td) for name in td.__all__)
