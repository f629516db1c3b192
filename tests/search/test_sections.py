"""A budget that is too small for a whole tree, for all pruned rows or for lists of k changes no result."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import cKDTree

import tiledist as td
from tests.allocations import measure_peak_bytes
from tiledist.engine.planning import pruning_costs
from tiledist.engine.pruning import blocks
from tiledist.runtime.context import RunContext
from tiledist.sources.memory_maps import MappedRows

RANDOM = np.random.default_rng(0)
TREE, SCAN = RunContext(strategy="tree"), RunContext(strategy="scan")
SECTIONED = {"memory": "100kB", "context": TREE, "device": "cpu"}
UNIFORM = RANDOM.random((5000, 3))
GRID = RANDOM.integers(0, 12, (5000, 2)).astype(np.float32)
WITH_UNDEFINED = np.where(RANDOM.random((5000, 1)) < 0.1, np.nan, UNIFORM)
CASES = {
    "uniform": (UNIFORM, 0.04, {}),
    "ties": (GRID, 1, {"metric": "cityblock"}),
    "undefined rows": (WITH_UNDEFINED, 0.002, {"metric": "sqeuclidean"}),
    "zero weight": (UNIFORM, 0.02, {"metric": "minkowski", "p": 3, "w": [1, 0, 5]}),
    "cosine": (UNIFORM - 0.5, 0.001, {"metric": "cosine"}),
    "places": (UNIFORM[:, :2] * [180, 360] - [90, 180], 2e5, {"metric": "haversine"}),
}


def assert_results_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(actual_array, expected_array, strict=True)


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize(("rows", "r", "params"), CASES.values(), ids=CASES)
def test_sectioned_searches_match_the_scan(rows, r, params):
    assert td.explain(td.knn, rows, k=3, **SECTIONED, **params).section_rows == 1024
    queries = rows[:700] * 0.9
    for function, arguments in [
        (td.knn, {"k": 3}),
        (td.knn, {"queries": queries, "k": 40}),
        (td.radius, {"r": r}),
        (td.radius, {"queries": queries, "r": r, "k": 2}),
    ]:
        expected = function(rows, context=SCAN, **arguments, **params)
        assert_results_equal(function(rows, **SECTIONED, **arguments, **params), expected)
    for method in "leader", "butina", "chain":
        expected = td.duplicates(rows, r=r, method=method, context=SCAN, **params)
        assert_array_equal(td.duplicates(rows, r=r, method=method, **SECTIONED, **params), expected)


def test_sectioned_knn_matches_scipy():
    assert_array_equal(td.knn(UNIFORM, k=5, **SECTIONED).indices, cKDTree(UNIFORM).query(UNIFORM, 6)[1][:, 1:])


def test_sections_apply_filters():
    filters = {"different": RANDOM.integers(3, size=5000), "allow": RANDOM.random(5000) < 0.8}
    assert_results_equal(td.knn(UNIFORM, k=4, **filters, **SECTIONED), td.knn(UNIFORM, k=4, **filters, context=SCAN))


def test_sections_report_undefined_rows_by_their_indices():
    rows = UNIFORM.copy()
    rows[[7, 4321]] = np.nan
    with pytest.warns(td.TiledistWarning, match="rows 7, 4321 of X"):
        td.knn(rows, k=1, **SECTIONED)


def test_sectioned_peak_allocation_is_within_the_budget():
    rows = RANDOM.random((200_000, 3))
    result, peak_bytes = measure_peak_bytes(lambda: td.knn(rows, k=2, memory="8MB", threads=2, device="cpu"))
    assert peak_bytes - sum(array.nbytes for array in result) <= 8e6


def test_pruning_by_sections_matches_the_scan():
    rows = (RANDOM.normal(size=(12_000, 4)) @ RANDOM.normal(size=(4, 32))).astype(np.float32)
    options = {"memory": "5MB", "context": RunContext(strategy="prune"), "device": "cpu"}
    assert td.explain(td.knn, rows, k=3, **options).blocks.cached_rows < len(rows) / 3
    for function, arguments in (td.knn, {"k": 3}), (td.radius, {"queries": rows[:1000] + 0.1, "r": 1.5}):
        assert_results_equal(function(rows, **arguments, **options), function(rows, **arguments, context=SCAN))


def test_a_memory_map_is_pruned_by_sections(tmp_path):
    rows = (RANDOM.normal(size=(16_000, 4)) @ RANDOM.normal(size=(4, 32))).astype(np.float32)
    np.save(tmp_path / "x.npy", rows)
    mapped = MappedRows(np.load(tmp_path / "x.npy", mmap_mode="r"))
    with (
        mock.patch.object(pruning_costs, "_MAX_TRIAL_FRACTION", 2),
        mock.patch.object(pruning_costs, "_MIN_ROW_COUNT", 8000),
        mock.patch.object(pruning_costs, "_MAX_COST_RATIO", np.inf),
        mock.patch.object(blocks, "ArrayBuilder", wraps=blocks.ArrayBuilder) as create_builder,
    ):
        result = td.radius(mapped, r=1.5, memory="12MB", device="cpu")
    assert create_builder.called
    assert_results_equal(result, td.radius(rows, r=1.5, context=SCAN))


def test_partitions_of_a_memory_map_are_long_enough_to_be_pruned(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (400_000, 128))
    assert td.explain(td.radius, rows, r=1, memory="100MB", device="cpu").strategy == "prune"


@pytest.mark.parametrize("arguments", [{}, {"include_self": True}, {"different": np.arange(3000) % 7}])
@pytest.mark.parametrize("r", [0.01, 0.08, np.inf])
def test_capped_lists_match_the_truncated_matrix(r, arguments):
    rows = UNIFORM[:3000] * np.where(np.arange(3000) % 10, 1, 0.02)[:, None]  # A tenth is a dense cluster.
    matrix = td.cdist(rows, rows)
    labels = arguments.get("different", np.arange(3000))
    matrix[(matrix > r) | ((labels[:, None] == labels) & ("include_self" not in arguments))] = np.nan
    order = np.argsort(matrix, axis=1, kind="stable")[:, :170]
    is_neighbor = ~np.isnan(np.take_along_axis(matrix, order, 1))
    result = td.radius(rows, r=r, k=170, memory="4MB", **arguments)
    assert_array_equal(np.diff(result.offsets), is_neighbor.sum(axis=1))
    assert_array_equal(result.indices, order[is_neighbor])


@pytest.mark.parametrize(("r", "k"), [(np.inf, 30), (0.01, 10_000)])
def test_capped_peak_allocation_follows_the_result(r, k):
    rows = RANDOM.random((20_000, 3))
    result, peak_bytes = measure_peak_bytes(lambda: td.radius(rows, r=r, k=k, memory="8MB", device="cpu"))
    assert peak_bytes <= 8e6 + 3 * sum(array.nbytes for array in result)
