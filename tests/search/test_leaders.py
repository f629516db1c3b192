"""`duplicates` with method="leader" and "butina", against their definitions applied to the full matrix."""

import tracemalloc
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import tiledist as td
from tests.oracles import compute_butina_clusters, compute_leader_clusters
from tests.search.adversarial_rows import compute_duplicates_matrix, make_adversarial_rows
from tiledist.engine.duplicates import graph_search, leaders, pairs
from tiledist.engine.duplicates.graph import NeighborGraph
from tiledist.engine.duplicates.graph_search import build_graph
from tiledist.engine.duplicates.pairs import PairSearch
from tiledist.engine.fitting import fit_measure
from tiledist.engine.tree_search import TreeSearch
from tiledist.runtime.options import Options
from tiledist.runtime.progress import ProgressCounter
from tiledist.search.duplicates import DuplicateSearch
from tiledist_kernels.cpu.backend import CPU

COLLINEAR_ROWS = [[0], [1], [2], [3]]


@pytest.fixture
def small_batches(monkeypatch):
    """Make small inputs take the paths of large ones: hashing, sampling, splitting and deferring."""
    monkeypatch.setattr(graph_search, "_MIN_HASHED_ROWS", 8)
    monkeypatch.setattr(pairs, "_BATCH_FACTOR", 0.01)


def assert_methods_match_oracles(rows, matrix, r, values=None, **options):
    priority = np.random.default_rng(0).integers(0, 9, len(matrix))
    order = sorted(range(len(matrix)), key=lambda row: -priority[row])
    for arguments, expected in (
        ({}, compute_leader_clusters(matrix, r, None, values)),
        ({"priority": priority}, compute_leader_clusters(matrix, r, order, values)),
        ({"method": "butina"}, compute_butina_clusters(matrix, r, values)),
    ):
        actual = td.duplicates(rows, r=r, device="cpu", **arguments, **options)
        assert_array_equal(actual, expected, f"{list(arguments)}, r={r}, {options}", strict=True)


def select_radii(matrix, fractions=(0.002, 0.02, 0.2, 0.9)):
    distances = np.sort(matrix[~np.isnan(matrix)])
    return distances[(len(distances) * np.array(fractions)).astype(int)]


def test_rows_are_not_dropped_through_a_chain():
    assert td.duplicates(COLLINEAR_ROWS, r=1).tolist() == [0, 0, 2, 2]
    assert td.duplicates(COLLINEAR_ROWS, r=1, method="butina").tolist() == [0, 2, 2, 2]
    assert td.duplicates(COLLINEAR_ROWS, r=1, method="chain").tolist() == [0, 0, 0, 0]


def test_a_row_joins_the_first_kept_row_and_not_the_nearest():
    assert td.duplicates([[0], [11], [10]], r=10).tolist() == [0, 1, 0]
    assert td.duplicates([[0], [11], [10]], r=10, priority=[1, 2, 0]).tolist() == [0, 1, 1]


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "braycurtis", "negative_dot", "kl_divergence"])
def test_methods_match_oracles_on_adversarial_rows(metric, small_batches):
    for index, (_, rows) in enumerate(make_adversarial_rows("f4", 200, 3)):
        rows = np.vstack([rows, rows[::7], rows[::21]])
        rows = abs(rows) if td.metrics()[metric].domain == "non-negative" else rows
        r = select_radii(td.cdist(rows, rows, metric, device="cpu"))[index % 4]
        assert_methods_match_oracles(rows, compute_duplicates_matrix(rows, r, metric=metric), r, metric=metric)


@pytest.mark.parametrize("input_type", ["bits", "asymmetric bits", "sparse", "strings", "coordinates", "integers"])
def test_methods_match_oracles_on_every_input_type(input_type, small_batches):
    random = np.random.default_rng(0)
    members = (random.random((9, 64)) < 0.4)[random.integers(0, 9, 300)] ^ (random.random((300, 64)) < 0.02)
    rows, options = {
        "bits": (td.Bits(np.packbits(members, axis=1), 64), {"metric": "jaccard"}),
        "asymmetric bits": (members, {"metric": "tversky", "alpha": 0.9, "beta": 0.1}),
        "sparse": (csr_array(members.astype(np.float64)), {}),
        "strings": (["".join(np.where(row[:20], "a", "b")) for row in members], {"metric": "levenshtein"}),
        "integers": (members[:, :20] + np.int64(2**62), {"metric": "hamming"}),
        "coordinates": (random.uniform(-60, 60, (300, 2)), {"metric": "haversine"}),
    }[input_type]
    matrix = td.cdist(rows, rows, device="cpu", **options)
    for r in select_radii(matrix):
        assert_methods_match_oracles(rows, matrix, r, **options)
    if input_type == "bits":
        lazy_rows = td.Bits(da.from_array(rows.packed, (70, -1)), 64)
    elif input_type == "sparse":
        lazy_rows = da.from_array(members.astype(np.float64), (70, -1)).map_blocks(csr_array)
    else:
        lazy_rows = da.from_array(np.asarray(rows), 70)
    r = select_radii(matrix)[2]
    assert_methods_match_oracles(lazy_rows, matrix, r, memory=6000, **options)
    search = DuplicateSearch(lazy_rows, r=r, device="cpu", **options)
    kept_rows = search.find_kept_rows()
    assert_array_equal(search.measure_distances(kept_rows), np.minimum(matrix, matrix.T)[np.arange(300), kept_rows])


@pytest.mark.parametrize("feature_count", [2, 20], ids=["tree", "screen"])
def test_result_is_invariant_to_threads_memory_and_partitions(feature_count):
    random = np.random.default_rng(1)
    rows = random.normal(size=(4500, feature_count)).astype("f4")
    rows[::5] = rows[3] + rows[::5] / 1000
    rows[1::50] = rows[4000]
    matrix = td.cdist(rows, rows, device="cpu")
    for r in np.quantile(matrix[2::5, 2::5], [0.002, 0.05], method="lower"):
        for options in ({"threads": 1}, {"threads": 3, "memory": "400kB"}):
            assert_methods_match_oracles(rows, matrix, r, **options)
        assert_methods_match_oracles(da.from_array(rows, chunks=(700, -1)), matrix, r, memory=40_000 * feature_count)


@pytest.mark.parametrize("metric", ["euclidean", "kl_divergence", "nan_euclidean"])
@pytest.mark.parametrize("seed", range(3))
def test_methods_match_oracles_in_partitions(metric, seed, small_batches):
    random = np.random.default_rng(seed)
    rows = random.integers(1, 5, (300, 6)).astype("f4")[random.integers(0, 200, 300)]
    rows[:, 1:][random.random((300, 5)) < 0.1 * (metric == "nan_euclidean")] = np.nan
    matrix = td.cdist(rows, rows, metric, device="cpu")
    for r in select_radii(matrix, (0.01, 0.1 + 0.2 * seed)):
        assert_methods_match_oracles(da.from_array(rows), matrix, r, rows, metric=metric, memory=12_000)


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "haversine"])
def test_ordered_tree_traversal_matches_the_oracle(metric, forced_tree, monkeypatch):
    traversals, iterate = [], TreeSearch.iterate_in_order
    monkeypatch.setattr(TreeSearch, "iterate_in_order", lambda *arguments: traversals.append(1) or iterate(*arguments))
    monkeypatch.setattr(leaders, "_MAX_TREE_DENSITY", 0.5)
    rows = np.random.default_rng(0).integers(-1, 2, (1200, 2)).cumsum(axis=0).astype("f4")
    rows[::100] = np.nan
    matrix = td.cdist(rows, rows, metric, device="cpu")
    for r in select_radii(matrix, (0.03, 0.1)):
        assert_methods_match_oracles(rows, matrix, r, metric=metric)
    assert len(traversals) >= 4


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
def test_butina_counts_cliques_exactly(metric, small_batches):
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 2)) * random.choice([0.05, 0.5], (600, 1)) + random.integers(0, 3, (600, 1))
    rows = rows[random.integers(0, 600, 700)].astype("f4")
    is_near = td.cdist(rows, rows, metric, device="cpu") <= 1
    search = PairSearch(
        CPU, fit_measure(metric, {}, {"X": rows}, CPU), Options("cpu", None, 1, None, None), 1, rows.dtype
    )
    graph = build_graph(search, [rows], ProgressCounter(None, 0), counts_neighbors=True)
    assert_array_equal(graph.neighbor_counts, is_near.sum(axis=1) - 1)
    graph = build_graph(search, [rows[:300], rows[300:]], ProgressCounter(None, 0), counts_neighbors=True)
    assert_array_equal(graph.neighbor_counts, np.r_[is_near[:300, 300:].sum(axis=1), is_near[300:, :300].sum(axis=1)])


def test_an_underestimated_search_is_split(small_batches, monkeypatch):
    monkeypatch.setattr(PairSearch, "estimate_pair_count", lambda *_: 0)
    rows = np.random.default_rng(0).random((400, 2))
    assert_methods_match_oracles(rows, td.cdist(rows, rows, device="cpu"), 0.5)


def test_graph_size_is_linear_in_the_row_count():
    graph, (rows, neighbors) = NeighborGraph(300, max_degree=4), np.triu_indices(200, 1)
    graph.add_edges(np.array([250]), np.array([0]))
    for start in range(0, len(rows), 3):
        graph.add_edges(rows[start : start + 3], neighbors[start : start + 3])
    assert graph.get_edges().shape[1] <= 4 * 200 and [250, 0] in graph.get_edges().T.tolist()
    is_represented = graph.is_deferred[:, None] & graph.is_deferred
    is_represented[tuple(graph.get_edges())] = True
    assert is_represented[rows, neighbors].all() and not graph.is_deferred[200:].any()


@pytest.mark.parametrize("metric", ["gower", "nan_euclidean"])
def test_a_row_with_missing_values_absorbs_no_row_that_has_them(metric):
    frame = pd.DataFrame({"x": [1, 1, 1, 1], "y": [np.nan, 7, 9, np.nan]})
    assert td.duplicates(frame, r=0, metric=metric).tolist() == [0, 1, 2, 0]
    assert td.duplicates(frame, r=0, metric=metric, priority=frame.count(axis=1)).tolist() == [1, 1, 2, 1]
    assert td.duplicates(frame, r=0, metric=metric, method="butina").tolist() == [3, 1, 2, 3]


def test_missing_text_and_dates_count_as_missing_values():
    dates = pd.to_datetime([None, "2020-01-01", "2020-01-01", "2020-01-01"])
    frame = pd.DataFrame({"x": [1, 1, 1, 1], "city": ["Oslo", None, "Oslo", "Rome"], "date": dates})
    assert td.duplicates(frame, r=0, metric="gower").tolist() == [0, 1, 2, 3]
    assert td.duplicates(frame[::-1], r=0, metric="gower").tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("metric", ["gower", "nan_euclidean"])
def test_methods_match_oracles_with_missing_values(metric, small_batches):
    random = np.random.default_rng(0)
    rows = random.integers(0, 2, (300, 11)).astype(np.float64)
    rows[random.random(rows.shape) < 0.15] = np.nan
    rows = np.vstack([rows, rows[::9]])
    matrix = td.cdist(rows, rows, metric, device="cpu")
    for r in select_radii(matrix):
        assert_methods_match_oracles(rows, matrix, r, rows, metric=metric)
    assert_methods_match_oracles(da.from_array(rows), matrix, r, rows, metric=metric, memory=40_000)


@pytest.mark.parametrize(
    "priority",
    [
        [0, 1, 0, 0],
        [False, True, False, False],
        [-np.inf, np.inf, 0, 0],
        np.array([0, 2**64 - 1, 2**64 - 2, 1], np.uint64),
        np.array([-128, 127, 0, 0], np.int8),
        [Decimal("0.1"), Decimal("0.3"), Decimal("0.2"), Decimal(0)],
        np.array(["2020", "2024", "2021", "2019"], "M8[Y]"),
        pd.Series(pd.to_datetime(["2020", "2024", "2021", "2019"], utc=True), index=[3, 2, 1, 0]),
    ],
)
def test_priority_accepts_numbers_and_dates(priority):
    assert td.duplicates(COLLINEAR_ROWS, r=1, priority=priority).tolist() == [1, 1, 1, 3]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "r or min_similarity is required"),
        ({"r": 1, "min_similarity": 0.5}, TypeError, "only one of them"),
        ({"r": 1, "method": "leaders"}, ValueError, "not 'leaders'.*'leader'"),
        ({"r": 1, "method": "butina", "priority": range(4)}, ValueError, "only to method='leader'"),
        ({"r": 1, "method": "chain", "priority": range(4)}, ValueError, "only to method='leader'"),
        ({"r": 1, "priority": [1, 2]}, ValueError, r"shape \(4,\)"),
        ({"r": 1, "priority": list("abcd")}, TypeError, "numbers or dates"),
        ({"r": 1, "priority": [1, None, 2, 3]}, TypeError, "row 1 has None"),
        ({"r": 1, "priority": [1, 2, np.nan, 3]}, ValueError, "missing for row 2"),
        ({"r": 1, "priority": np.ma.masked_equal([1, 2, 3, 4], 4)}, ValueError, "missing for row 3"),
        ({"min_similarity": 0.5}, ValueError, "euclidean has none; use r"),
        ({"min_similarity": 80, "metric": "jaccard"}, ValueError, "identical rows have only 1"),
        ({"min_similarity": np.nan, "metric": "jaccard"}, ValueError, "not nan"),
        ({"min_similarity": "0.8", "metric": "jaccard"}, TypeError, "min_similarity must be a number"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, error, message):
    with pytest.raises(error, match=message):
        td.duplicates(COLLINEAR_ROWS, **arguments)


@pytest.mark.parametrize("dtype", [None, "f4"])
def test_min_similarity_is_inclusive(dtype):
    for shared_count in range(1, 20):
        rows, similarity = np.arange(20) < np.array([[20], [shared_count]]), shared_count / 20
        options = {"metric": "tanimoto", "dtype": dtype}
        assert td.duplicates(rows, min_similarity=similarity, **options).tolist() == [0, 0]
        assert td.duplicates(rows, min_similarity=similarity + 1e-5, **options).tolist() == [0, 1]


def test_min_similarity_uses_the_natural_similarity():
    words = ["abcdefghij", "abcdefghXY", "abcdefgXYZ"]
    assert td.duplicates(words, min_similarity=0.8, metric="levenshtein").tolist() == [0, 0, 2]
    assert td.duplicates([[2, 0], [3, 1], [1, 9]], min_similarity=6, metric="negative_dot").tolist() == [0, 0, 2]
    with pytest.raises(ValueError, match="needs normalize=True"):
        td.duplicates(words, min_similarity=0.8, metric="levenshtein", normalize=False)


@pytest.mark.parametrize("method", ["leader", "butina"])
def test_empty_and_single_row_inputs_are_accepted(method):
    assert td.duplicates(np.empty((0, 3)), r=1, method=method).shape == (0,)
    assert td.duplicates(da.empty((0, 3)), r=1, method=method).shape == (0,)
    assert td.duplicates([[1, 2]], r=1, method=method).tolist() == [0]


@pytest.mark.parametrize("method", ["leader", "butina", "chain"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_invalid_and_undefined_rows_are_reported_by_input_index(method, wrap):
    rows, options = np.ones((9000, 20), np.float32), {"metric": "hellinger", "method": method, "memory": "2MB"}
    rows[[3, 8000]] = 0
    with pytest.warns(td.TiledistWarning, match="rows 3, 8000 of X") as caught:
        result = td.duplicates(wrap(rows), r=np.inf, **options)
    assert len(caught) == 1 and result[[3, 8000]].tolist() == [3, 8000] and len(set(result)) == 3
    rows[8000, 1] = -1
    with pytest.raises(ValueError, match="row 8000, column 1 of X"):
        td.duplicates(wrap(rows), r=0, **options)


@pytest.mark.parametrize("metric", ["euclidean", "kl_divergence"])
@pytest.mark.parametrize("method", ["leader", "chain"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_distances_to_kept_rows_equal_the_matrix(metric, method, wrap):
    rows = np.random.default_rng(0).random((600, 4), np.float32)
    matrix = td.cdist(rows, rows, metric, device="cpu")
    search = DuplicateSearch(wrap(rows), r=0.1, metric=metric, method=method, device="cpu", memory=30_000)
    kept_rows = search.find_kept_rows()
    distances = search.measure_distances(kept_rows)
    assert_array_equal(distances, np.minimum(matrix, matrix.T)[np.arange(600), kept_rows], strict=True)
    assert (distances.max() <= np.float32(0.1)) == (method == "leader")


@pytest.mark.parametrize(("group_count", "noise"), [(1, 0), (1000, 0), (1, 1e-4), (5, 1e-4)])
@pytest.mark.parametrize("feature_count", [3, 32])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_100_000_near_identical_rows_give_few_edges(group_count, noise, feature_count, wrap, monkeypatch):
    random, expected, reports = np.random.default_rng(0), np.arange(100_000) % group_count, []
    rows = random.normal(size=(group_count, feature_count))[expected]
    rows = wrap((rows + random.normal(size=rows.shape) * noise).astype("f4"))
    options = {"r": 30 * noise, "device": "cpu", "threads": 2, "memory": "30MB"}
    td.duplicates(rows, **options)  # Compiling allocates memory too.
    edge_counts, visit_pairs = [], PairSearch.visit_pairs

    def count_edges(search, first, second, consume, *arguments):
        visit_pairs(search, first, second, lambda *ids: (edge_counts.append(len(ids[0])), consume(*ids)), *arguments)

    monkeypatch.setattr(PairSearch, "visit_pairs", count_edges)
    tracemalloc.start()
    try:
        actual = td.duplicates(rows, progress=lambda *report: reports.append(report), **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(actual, expected)
    assert sum(edge_counts) < 3e7 and peak_bytes < 60e6
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]
