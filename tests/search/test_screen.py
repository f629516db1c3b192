"""The screen discards most pairs, and never one that a scan would return."""

import ctypes
import tracemalloc

import numpy as np
import pytest

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches
from tests.search.adversarial_rows import CASES, check_adversarial_case, check_searches
from tiledist_kernels.algorithms.screen_bound import MAX_FEATURE_COUNT, RowBounds
from tiledist_kernels.cpu.backend import CPU
from tiledist_kernels.cpu.blocks import ROW_COUNT, TILE_FUNCTION
from tiledist_kernels.cpu.screen import quantization
from tiledist_kernels.measures import CATALOG

pytestmark = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")


def add_encode_callback(monkeypatch, callback):
    """Call `callback(header, packed)` for each block that is encoded."""

    def encode(*arguments, encode=CPU.encode):
        packed = encode(*arguments)
        callback(packed.data.block, packed)
        return packed

    monkeypatch.setattr(CPU, "encode", encode)


@pytest.fixture
def measured_pair_counts(monkeypatch):
    """Return a list that receives the pair count of each exact kernel call of a screened search.

    The function pointers in each block's header are replaced by counting wrappers.
    """
    pair_counts, wrappers = [], {}

    def wrap_function(address, arity, count_pairs):
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)
        return prototype(
            lambda *arguments: pair_counts.append(count_pairs(*arguments)) or prototype(address)(*arguments)
        )

    def count_reranked(x, y, rows, columns, candidate_count, *_):
        return candidate_count

    def count_paired(x, *_):
        return ctypes.c_int64.from_address(x + 8 * ROW_COUNT).value

    def count_tile(x, y, row_start, row_stop, column_start, column_stop, *_):
        return (row_stop - row_start) * (column_stop - column_start)

    def patch_header(header, _):
        for slot, arity, count_pairs in (
            (quantization.RERANK_FUNCTION, 6, count_reranked),
            (quantization.PAIRED_FUNCTION, 3, count_paired),
            (TILE_FUNCTION, 8, count_tile),
        ):
            if address := int(header[slot]):
                wrapper = wrappers.setdefault(address, wrap_function(address, arity, count_pairs))
                header[slot] = ctypes.cast(wrapper, ctypes.c_void_p).value

    add_encode_callback(monkeypatch, patch_header)
    return pair_counts


def test_cases_cover_every_metric_with_a_geometry():
    parameters = {"seuclidean": {"V": [1, 1]}, "mahalanobis": {"cov": np.eye(2)}}
    dense_metrics = (name for name, info in td.metrics().items() if "dense" in info.kinds)
    geometric_metrics = {
        name for name in dense_metrics if CATALOG[name].bind(2, **parameters.get(name, {})).formula.geometry
    }
    assert geometric_metrics == {metric for metric, *_ in CASES.values()}


@pytest.mark.parametrize("case", CASES)
def test_screen_matches_the_matrix_on_adversarial_rows(case, forced_screen):
    check_adversarial_case(case, 331, (67,) if case == "mahalanobis" else (9, 131))


@pytest.mark.parametrize("case", CASES)
def test_large_searches_measure_few_pairs(case, measured_pair_counts):
    metric, dtype, is_weighted, result_dtype = CASES[case]
    rng = np.random.default_rng(0)
    X = (rng.random((5000, 21)) * (9 if dtype[0] == "f" else 120)).astype(dtype)
    index = td.Index(
        X, metric, dtype=result_dtype, device="cpu", **({"w": rng.uniform(1, 2, 21)} if is_weighted else {})
    )
    matrix = td.cdist(X[:70], X, device="cpu", **index.params)
    r = np.sort(matrix, axis=None)[200]
    for run_search, pair_count in (
        (lambda: assert_knn_matches(index.knn(X[:70], k=3), matrix, 3), matrix.size),
        (
            lambda: assert_radius_matches(td.radius(X, X[:70], r=r, device="cpu", **index.params), matrix, r),
            matrix.size,
        ),
        (lambda: td.knn(X, k=3, device="cpu", **index.params), len(X) ** 2 / 2),
        (lambda: td.duplicates(X, r=r, device="cpu", **index.params), len(X) ** 2 / 2),
    ):
        measured_pair_counts.clear()
        run_search()
        assert 0 < sum(measured_pair_counts) < pair_count * 0.3


@pytest.mark.parametrize("metric", ["euclidean", "negative_dot"])
def test_bound_is_tight_for_aligned_rounding_errors(metric, forced_screen, monkeypatch):
    def understate_errors(header, packed):
        panel_count = -(-packed.size // quantization.PANEL_WIDTH)
        bounds = header[(header[quantization.ROW_BOUNDS] - header.ctypes.data) // 8 :].view(np.float32)
        bounds = bounds[: panel_count * len(RowBounds._fields) * quantization.PANEL_WIDTH].reshape(
            panel_count, -1, quantization.PANEL_WIDTH
        )
        bounds[:, RowBounds._fields.index("error")] *= 0.9

    # Column 0 sets the quantization step under every byte product. The other columns are equal, so they round alike,
    # and they hold 90% or more of the squared norm: each row's rounding error is almost parallel to every row.
    rng = np.random.default_rng(0)
    rows = np.where(np.arange(4099) == 0, 1, rng.uniform(0.05, 0.1, (1500, 1))) * rng.choice([-1, 1], (1500, 1))
    rows = rows.astype(np.float32)
    matrix = td.cdist(rows[:200], rows, metric, device="cpu")

    def check_radius_searches():
        for r in np.quantile(matrix, [0.001, 0.003, 0.01, 0.03, 0.1], method="lower"):
            assert_radius_matches(td.radius(rows, rows[:200], r=r, metric=metric, device="cpu"), matrix, r)

    check_radius_searches()
    add_encode_callback(monkeypatch, understate_errors)
    with pytest.raises(AssertionError):
        check_radius_searches()


def test_all_overflowed_products_pass_the_screen(forced_screen, monkeypatch):
    # The screen must find the overflowed pairs, so that the unpatched function can raise for them.
    monkeypatch.setattr("tiledist.engine.outputs.reject_overflow", lambda *_: None)
    rows = np.random.default_rng(0).normal(size=(600, 16)).astype(np.float32) * 100
    matrix = td.cdist(rows, rows, "negative_dot", dtype="f2", device="cpu")
    assert np.isneginf(matrix).sum() > 2 * len(rows)
    assert_radius_matches(
        td.radius(rows, rows, r=-1e6, metric="negative_dot", dtype="f2", device="cpu"), matrix, -np.inf
    )


def test_screen_is_exact_with_thousands_of_ties(measured_pair_counts):
    rows = np.eye(12, dtype=np.float32)[np.random.default_rng(0).integers(0, 12, 9000)]
    queries = np.vstack([rows[:64], rows[:6] / 2, rows[:1] * 0])
    assert_knn_matches(td.knn(rows, queries, k=1000, device="cpu"), td.cdist(queries, rows, device="cpu"), 1000)
    assert measured_pair_counts


@pytest.mark.parametrize("feature_count", [1, 2, 3, 4, 5, 63, 64, 65, 257, MAX_FEATURE_COUNT])
def test_maximal_code_sums_are_exact_at_every_feature_count(feature_count, forced_screen, measured_pair_counts):
    rng = np.random.default_rng(0)
    rows = rng.choice([-1, 1], (50, 1)) * rng.uniform(1, 2, (50, 1)) * np.ones(feature_count)
    for metric in ("euclidean", "negative_dot"):
        check_searches(rows.astype(np.float32), metric, 2)
    assert measured_pair_counts


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "f4"), ("euclidean", "u1"), ("cosine", "f4")])
def test_index_of_a_memory_map_retains_one_byte_per_element(metric, dtype, tmp_path, measured_pair_counts):
    np.save(tmp_path / "rows.npy", (np.random.default_rng(0).random((8000, 256)) * 255).astype(dtype))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    td.Index(rows, metric, device="cpu")  # Compiling allocates memory too.
    tracemalloc.start()
    try:
        index = td.Index(rows, metric, device="cpu")
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 1 < retained_bytes / rows.size < 1.2
    assert_knn_matches(index.knn(rows[:9], k=5), td.cdist(rows[:9], rows, metric, device="cpu"), 5)
    assert measured_pair_counts
