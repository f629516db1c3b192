"""`duplicates` with method="chain", against SciPy's connected components."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import tiledist as td
from tests.search.adversarial_rows import compute_components, make_adversarial_rows
from tiledist.engine.duplicates import connected_components, exact_duplicates
from tiledist.engine.search import Search
from tiledist.engine.union_find import flatten_parents, merge_components
from tiledist_kernels.cpu.backend import CPU

find_chains = partial(td.duplicates, method="chain")


@pytest.fixture
def small_reduction_threshold(monkeypatch):
    """Remove exact copies and dense clusters from small inputs too."""
    monkeypatch.setattr(connected_components, "_MIN_REDUCED_ROWS", 64)
    monkeypatch.setattr(connected_components, "_SAMPLE_ROWS", 48)


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "hellinger", "cityblock", "braycurtis", "negative_dot", "kl_divergence"]
)
def test_chains_match_scipy_on_adversarial_rows(metric, small_reduction_threshold):
    for name, rows in make_adversarial_rows("f4", 200, 3):
        rows = np.vstack([rows, rows[::7]])
        rows = abs(rows) if td.metrics()[metric].domain == "non-negative" else rows
        matrix = td.cdist(rows, rows, metric, device="cpu")
        distances = np.sort(matrix[~np.isnan(matrix)])
        for r in distances[(len(distances) * np.array([0, 0.01, 0.03, 0.15])).astype(int)]:
            assert_array_equal(find_chains(rows, r=r, metric=metric, device="cpu"), compute_components(matrix, r), name)


@pytest.mark.parametrize(("metric", "r"), [("euclidean", 1), ("sqeuclidean", 1), ("cityblock", 1)])
def test_row_two_steps_from_a_pivot_is_linked_through_one_member(metric, r, small_reduction_threshold):
    rows = np.vstack([np.linspace(0, 1e-9, 200)[:, None], [[1], [2], [3], [4.001]]])
    assert_array_equal(find_chains(rows, r=r, metric=metric, w=[1], device="cpu"), [0] * 203 + [203])


def test_row_without_a_feature_in_common_with_the_pivot_is_linked(small_reduction_threshold):
    rows = np.vstack([np.column_stack([np.linspace(0, 0.1, 200), np.full(200, np.nan)]), [[0.2, 5], [np.nan, 5]]])
    assert not find_chains(rows, r=1, metric="nan_euclidean", device="cpu").any()


@pytest.mark.parametrize(("input_type", "metric"), [("bits", "jaccard"), ("sparse", "euclidean")])
def test_dense_clusters_of_bits_and_sparse_rows_match_scipy(input_type, metric, small_reduction_threshold):
    rng = np.random.default_rng(0)
    members = (rng.random((4, 64)) < 0.4)[rng.integers(0, 4, 300)] ^ (rng.random((300, 64)) < 0.02)
    rows = td.Bits(np.packbits(members, axis=1), 64) if input_type == "bits" else csr_array(members.astype(np.float64))
    matrix = td.cdist(rows, rows, metric, device="cpu")
    for r in np.quantile(matrix, [0, 0.05, 0.1], method="lower"):
        assert_array_equal(find_chains(rows, r=r, metric=metric, device="cpu"), compute_components(matrix, r))


def test_exact_copies_are_linked_only_if_within_the_radius():
    rows = np.random.default_rng(0).normal(size=(4200, 8)).astype("f4")
    rows[:3] = np.eye(3, 8) * 40
    expected = np.arange(8400)
    expected[4200:4203] = range(3)
    assert_array_equal(find_chains(np.vstack([rows, rows]), r=-1000, metric="negative_dot"), expected)


def test_asymmetric_metric_links_in_either_direction():
    rows = [[0.5, 0.5, 0], [0.1, 0.1, 0.8], [1, 0, 0]]
    for order in ([0, 1, 2], [2, 1, 0]):
        assert find_chains(np.float32(rows)[order], r=0.7, metric="kl_divergence").tolist() == [0, 1, 0]


@pytest.mark.parametrize("row_count", [6, 9000])
def test_identical_undefined_rows_are_singletons(row_count):
    rows = np.ones((row_count, 2), np.float32)
    rows[[0, 3, row_count - 1]] = 0
    with pytest.warns(
        td.TiledistWarning, match=f"3 rows .*rows 0, 3, {row_count - 1} of X.*group of its own"
    ) as caught:
        groups = find_chains(rows, r=np.inf, metric="cosine")
    assert len(caught) == 1
    assert_array_equal(groups, np.where(rows[:, 0], 1, np.arange(row_count)), strict=True)


def test_errors_report_input_row_indices():
    rows = np.ones((9000, 2), np.float32)
    rows[8000, 1] = -1
    with pytest.raises(ValueError, match="row 8000, column 1 of X"):
        find_chains(rows, r=0, metric="hellinger")


@pytest.mark.parametrize(("r", "error"), [(-1, ValueError), (np.nan, ValueError), ("1", TypeError), (None, TypeError)])
def test_invalid_radius_raises(r, error):
    with pytest.raises(error, match=r"^r "):
        find_chains([[1], [2]], r=r)


def test_empty_input_single_row_and_integer_dtype_are_accepted(small_reduction_threshold):
    assert find_chains(np.empty((0, 3)), r=1).shape == (0,)
    assert find_chains([[1, 2]], r=1).tolist() == [0]
    assert not find_chains(np.arange(100.0)[:, None] / 9, r=1.5, dtype=int).any()


@pytest.mark.parametrize(("group_count", "noise"), [(1, 0), (5, 0), (1000, 0), (1, 1e-4), (5, 1e-4)])
@pytest.mark.parametrize("feature_count", [3, 32])
def test_near_identical_rows_need_few_pairs_and_little_memory(group_count, noise, feature_count, monkeypatch):
    rng, expected, reports, pair_counts = np.random.default_rng(0), np.arange(100_000) % group_count, [], []
    rows = (
        rng.normal(size=(group_count, feature_count))[expected] + rng.normal(size=(100_000, feature_count)) * noise
    ).astype("f4")
    r = 30 * noise
    find_chains(rows[:5000], r=r, device="cpu")  # Compiling allocates memory too.

    def count_and_scan(search, accumulator, scan=Search.scan):
        pair_counts.append(len(search.query_blocks.rows) * len(search.base_blocks.rows))
        return scan(search, accumulator)

    monkeypatch.setattr(Search, "scan", count_and_scan)
    tracemalloc.start()
    try:
        actual = find_chains(rows, r=r, device="cpu", threads=2, progress=lambda *report: reports.append(report))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(actual, expected)
    assert sum(pair_counts) < 2e6 and peak_bytes < 40e6
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]


def test_long_chain_is_invariant_to_threads_and_memory():
    positions = np.random.default_rng(0).permutation(6000)
    rows = np.zeros((6000, 16), np.float32)
    rows[:, 0] = positions + (positions >= 4000)
    expected = np.where(positions < 4000, np.argmax(positions < 4000), np.argmax(positions >= 4000))
    for options in ({"threads": 1}, {"threads": 7}, {"threads": 3, "memory": "300kB"}):
        assert_array_equal(find_chains(rows, r=1, device="cpu", **options), expected)


def test_hash_collisions_are_not_copies(monkeypatch):
    monkeypatch.setattr(exact_duplicates, "_hash_rows", lambda _, rows: np.zeros(len(rows), np.uint64))
    rows = np.array([[1, np.nan], [1, 2], [1, np.nan], [2, np.nan]])
    assert exact_duplicates.find_first_copies(CPU, rows).tolist() == [0, 1, 0, 3]


@pytest.mark.parametrize("seed", range(5))
def test_union_find_is_invariant_to_the_batching_of_edges(seed):
    edges, parents = np.random.default_rng(seed).integers(0, 300, (2, 200)), np.arange(300)
    for batch in np.array_split(edges, 1 + 4 * seed, axis=1):
        merge_components(parents, *batch)
    matrix = np.ones((300, 300))
    matrix[tuple(edges)] = 0
    assert_array_equal(flatten_parents(parents), compute_components(matrix, 0))
