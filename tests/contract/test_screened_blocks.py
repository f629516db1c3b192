"""The CUDA screen is bitwise equal to direct tiles, on adversarial rows."""

import copy
import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

import tiledist as td
from tests.cuda.availability import require_cuda_backend
from tiledist.engine.union_find import flatten_parents
from tiledist.inputs.registry import choose_measure
from tiledist.inputs.types import sets
from tiledist.runtime.devices import is_simulated
from tiledist_kernels.algorithms.screen_bound import choose_quantizer
from tiledist_kernels.contract import INVALID_INDEX, KernelSpec, NeighborLists, Pairs, Side

ROW_COUNT, QUERY_COUNT = (52, 5) if is_simulated() else (3000, 300)


class ScreenHarness:
    """Rows as screened blocks and as unscreened ones. For `Pairs.ALL`, the first rows are the queries.

    `sizes` override the device's `Sizing`. Blocks end at `boundaries`.
    """

    def __init__(
        self, rows, metric="euclidean", *, result_dtype=None, borrows_rows=False, boundaries=(), sizes=(), **parameters
    ):
        default_backend = require_cuda_backend()
        device = copy.copy(default_backend.device)
        device.sizing = device.sizing._replace(**{"tile_bytes": 1 << (13 if is_simulated() else 22)} | dict(sizes))
        self.backend, self.rows, self.borrows_rows, self.boundaries = (
            type(default_backend)(device),
            rows,
            borrows_rows,
            boundaries,
        )
        self.backend.screen_kernels = default_backend.screen_kernels
        work = np.dtype("f8" if rows.dtype in ("f8", bool) else "f4")
        binding = choose_measure(metric, parameters, rows).bind(rows.shape[1], **parameters)
        self.spec, self.quantizer = KernelSpec.from_binding(binding, work, np.dtype(result_dtype or work)), None
        self.unscreened_block = self.backend.pack(self.spec, self.upload(rows), 0)
        if rows.dtype != bool:
            prepared, status = (
                self.backend.to_host(self.backend.unpack(self.unscreened_block)),
                self.unscreened_block.status,
            )
            self.quantizer = choose_quantizer(self.spec, prepared if status is None else prepared[status == 0])
        self.candidate_count = self.direct_pair_count = 0

    def upload(self, rows):
        if rows.dtype == bool:
            return sets.convert_block(self.backend, self.spec, "X", rows, 0)
        return self.backend.to_device(rows.astype(self.spec.variant.work))

    def compute_matrix(self, pairs):
        """Return the distances of direct tiles, with NaN for the pairs that do not count."""
        backend, rows = self.backend, self.rows[: QUERY_COUNT if pairs is Pairs.ALL else None]
        out = backend.xp.empty((len(rows), len(self.rows)), self.spec.variant.stored)
        x = backend.pack(self.spec, self.upload(rows), 0)
        backend.compute_matrix(x, self.unscreened_block, Pairs.UPPER if pairs is Pairs.UPPER else Pairs.ALL, out)
        out = backend.to_host(out)
        if pairs is not Pairs.ALL:
            np.fill_diagonal(out, np.nan)
        return out

    def encode(self, row_start, row_stop, side, borrows_rows=False):
        source = self.backend.to_device(self.rows[row_start:row_stop]) if borrows_rows else None
        return self.backend.encode(
            self.spec, self.quantizer, side, self.upload(self.rows[row_start:row_stop]), row_start, source
        )

    def list_block_pairs(self, pairs):
        """Return the pairs of blocks in descending order, so that the visit order does not break ties by index."""
        bounds = itertools.pairwise([0, *self.boundaries, len(self.rows)])
        base_blocks = [self.encode(*row_range, Side.BOTH, self.borrows_rows) for row_range in bounds][::-1]
        query_blocks = [self.encode(0, QUERY_COUNT, Side.QUERIES)] if pairs is Pairs.ALL else base_blocks
        return [
            (x, y) for x in query_blocks for y in base_blocks if pairs is not Pairs.UPPER or x.row_start <= y.row_start
        ]

    def check_searches(self, pairs=Pairs.ALL, k=1, fraction=0.05, checks_links=False):
        """Compare a top-k search and a radius search at a quantile with direct tiles, and count the measured pairs."""
        from tiledist_kernels.cuda.screen import search

        def count_candidates(*arguments, measure=search.rerank.measure_candidates):
            capacity, counts = arguments[-3].shape[1], self.backend.to_host(arguments[-2])
            self.candidate_count += counts[~search.is_overflow(counts, capacity)].sum()
            measure(*arguments)

        def count_direct_pairs(device, x, y, *arguments, make_tiles=search.compute_tiles, **options):
            self.direct_pair_count += x.size * y.size
            return make_tiles(device, x, y, *arguments, **options)

        with (
            mock.patch.object(search.rerank, "measure_candidates", count_candidates),
            mock.patch.object(search, "compute_tiles", count_direct_pairs),
        ):
            self._compare_searches(pairs, k, fraction, checks_links)
        return self

    def _compare_searches(self, pairs, k, fraction, checks_links):
        backend, xp = self.backend, self.backend.xp
        matrix, block_pairs = self.compute_matrix(pairs), self.list_block_pairs(pairs)
        order = np.argsort(matrix, axis=1, kind="stable")
        sorted_distances = np.take_along_axis(matrix, order, 1)
        if k:
            lists = NeighborLists(
                xp.full((len(matrix), k), np.inf, matrix.dtype), xp.full((len(matrix), k), INVALID_INDEX, np.int64)
            )
            for x, y in block_pairs:
                backend.create_selector(lists, y.size).offer_pairs(x, y, pairs)
            is_empty = np.isnan(sorted_distances[:, :k])
            assert_array_equal(backend.to_host(lists.indices), np.where(is_empty, INVALID_INDEX, order[:, :k]))
            assert_array_equal(backend.to_host(lists.distances), np.where(is_empty, np.inf, sorted_distances[:, :k]))
        if fraction:
            radius = float(np.nanquantile(matrix, fraction if is_simulated() else fraction**2, method="lower"))
            hits = [batch for x, y in block_pairs for batch in backend.find_within(x, y, pairs, radius)]
            assert pairs is not Pairs.UPPER or all((batch.queries < batch.indices).all() for batch in hits)
            offsets, indices, distances = map(
                backend.to_host, backend.group_hits(hits, len(matrix), pairs is Pairs.UPPER)
            )
            assert_array_equal(np.diff(offsets), (sorted_distances <= radius).sum(axis=1))
            assert_array_equal(indices, order[sorted_distances <= radius])
            assert_array_equal(distances, sorted_distances[sorted_distances <= radius])
        if checks_links:
            parents = xp.arange(len(matrix), dtype=np.int64)
            for x, y in block_pairs:
                backend.link_components(x, y, pairs, radius, parents)
            component_count, labels = connected_components(matrix <= radius)
            assert 1 < component_count < len(matrix)
            roots = np.unique(labels, return_index=True)[1]
            assert_array_equal(flatten_parents(backend.to_host(parents)), roots[labels])


@pytest.fixture(autouse=True)
def active_backend():
    with require_cuda_backend().activate():
        yield


@pytest.fixture(params=["wgmma", "mma.sync"])
def instruction(request, monkeypatch):
    """Make the back end use the screen kernel of one instruction."""
    from tiledist_kernels.cuda.screen import launcher

    backend = require_cuda_backend()
    if request.param not in launcher.list_instructions(backend.device.capability, True):
        pytest.skip(f"this GPU does not use {request.param}")
    selector = _SELECTORS.setdefault(request.param, launcher.KernelSelector(backend.device))
    selector.rejected_instructions = launcher.BUILDERS.keys() - {request.param}
    monkeypatch.setattr(backend, "screen_kernels", selector)


_SELECTORS = {}


def make_normal_rows(feature_count=5, row_count=ROW_COUNT, dtype="f4"):
    return np.random.default_rng(feature_count).normal(size=(row_count, feature_count)).astype(dtype)


def make_adversarial_rows(name):
    rows, generator = make_normal_rows(), np.random.default_rng(1)
    match name:
        case "an outlier column":
            rows[:, 2] *= 3000
        case "outlier rows":
            rows[[1, 30, 31, 40]] *= np.array([1e4, 1e20, 1e37, 1e-30], "f4")[:, None]
        case "a large offset":
            rows += 1e6
        case "mixed scales":
            rows *= 10 ** generator.uniform(-3, 3, (ROW_COUNT, 1)).astype("f4")
        case "near copies":
            rows[ROW_COUNT // 2 :] = rows[: ROW_COUNT // 2] * (
                1 + generator.integers(-2, 3, (ROW_COUNT // 2, 5)) * 2.0**-23
            )
        case "ties":
            rows = np.round(rows)
        case "undefined rows":
            rows[[0, 20, 33, -1], 1] = np.nan, np.inf, -np.inf, np.nan
    return rows


@pytest.mark.parametrize(
    "name",
    ["an outlier column", "outlier rows", "a large offset", "mixed scales", "near copies", "ties", "undefined rows"],
)
@pytest.mark.parametrize("metric", ["euclidean", "negative_dot"])
def test_adversarial_rows_match_direct_tiles(name, metric):
    assert (
        ScreenHarness(make_adversarial_rows(name), metric, boundaries=[ROW_COUNT - 3]).check_searches().candidate_count
    )


@pytest.mark.parametrize(
    ("metric", "dtype", "feature_count", "options"),
    [
        ("sqeuclidean", "f8", 18, {"w": np.arange(18.0) ** 2}),
        ("euclidean", "f4", 20, {"result_dtype": "f2"}),
        ("correlation", "f8", 5, {}),
        ("hellinger", "f4", 5, {}),
        ("euclidean", "f2", 16, {"borrows_rows": True}),
        ("cosine", "f2", 5, {"borrows_rows": True}),
        ("negative_dot", "i1", 16, {"borrows_rows": True}),
        ("euclidean", "u1", 7, {"borrows_rows": True}),
    ],
)
def test_metrics_and_source_dtypes_match_direct_tiles(metric, dtype, feature_count, options):
    rows = make_normal_rows(feature_count) * 30
    rows = (abs(rows) if dtype == "u1" or metric == "hellinger" else rows).astype(dtype)
    rows[[3, -2]] = 0  # Undefined under three of the metrics.
    if dtype == "f2":
        rows[2], rows[7, 0], rows[-5, 1], rows[-4] = rows[2] * 1e-6, np.inf, np.nan, rows[2] * 2e-6
    harness = ScreenHarness(rows, metric, **options)
    assert harness.check_searches(fraction=0.05 * (feature_count < 9)).candidate_count
    if harness.borrows_rows:
        assert harness.encode(0, 9, Side.BASE, True).data.rows.matrix.values.itemsize == rows.itemsize


@pytest.mark.parametrize("feature_count", [148] if is_simulated() else [148, 530, 2100])
def test_rows_of_several_chunks_match_direct_tiles(instruction, feature_count):
    rows = make_normal_rows(feature_count, 7 if is_simulated() else ROW_COUNT // 4)
    assert ScreenHarness(rows).check_searches(k=0 if is_simulated() else 2, fraction=0.1).candidate_count


@pytest.mark.parametrize("pairs", [Pairs.UPPER, Pairs.DISTINCT])
@pytest.mark.parametrize("boundaries", [[], [ROW_COUNT // 2]])
def test_self_searches_match_direct_tiles(instruction, pairs, boundaries):
    rows = make_normal_rows(3, ROW_COUNT * 3 // 2)
    rows[5], rows[-1] = np.nan, rows[0]
    harness = ScreenHarness(rows, boundaries=boundaries).check_searches(
        pairs, k=2, fraction=0.02, checks_links=pairs is Pairs.UPPER and bool(boundaries)
    )
    assert harness.candidate_count


def test_symmetric_search_is_exact_after_candidate_overflow():
    rows = make_normal_rows(3, ROW_COUNT * 3)
    rows[::2] = 1 + rows[::2] * 1e-6
    harness = ScreenHarness(rows, sizes={"candidate_capacity": 16}).check_searches(Pairs.UPPER, fraction=0)
    assert harness.direct_pair_count and harness.candidate_count


@pytest.mark.parametrize(
    ("metric", "pairs", "parameters"),
    [
        ("jaccard", Pairs.ALL, {}),
        ("hamming", Pairs.UPPER, {}),
        ("tversky", Pairs.DISTINCT, {"alpha": 0.9, "beta": 0}),
    ],
)
def test_sets_match_direct_tiles(instruction, metric, pairs, parameters):
    generator, bit_count = np.random.default_rng(0), 70 if is_simulated() else 1100
    rows = generator.random((ROW_COUNT * 3 // 2, bit_count)) < generator.uniform(0.02, 0.5, (ROW_COUNT * 3 // 2, 1))
    rows[[1, 40]], rows[2], rows[-1] = False, True, rows[0]
    assert ScreenHarness(rows, metric, **parameters).check_searches(pairs, k=2).candidate_count


def test_the_screen_discards_most_pairs():
    rows = make_normal_rows(row_count=8 * ROW_COUNT)
    harness = ScreenHarness(rows, boundaries=[3 * ROW_COUNT]).check_searches(k=2, fraction=0.01)
    assert not harness.direct_pair_count
    assert harness.candidate_count < (0.2 if is_simulated() else 0.02) * 2 * QUERY_COUNT * len(rows)


def test_only_the_queries_that_overflow_use_direct_tiles():
    """Two queries lie in a cluster whose rows all have the same codes."""
    rows = make_normal_rows(3, 6 * ROW_COUNT)
    rows[:2], rows[-2 * ROW_COUNT :] = 9, 9 + rows[-2 * ROW_COUNT :] * 1e-6
    harness = ScreenHarness(rows, sizes={"candidate_capacity": 16} if is_simulated() else {}).check_searches(
        k=1, fraction=0
    )
    assert 0 < harness.direct_pair_count < 3 * len(rows)


def test_many_hits_are_screened_again_in_shorter_ranges():
    rows = make_normal_rows(3, 8 * ROW_COUNT)
    sizes = {"candidate_capacity": 16, "rerank_cost": 2}
    harness = ScreenHarness(rows, sizes=sizes).check_searches(k=0, fraction=0.08)
    assert harness.direct_pair_count < QUERY_COUNT * len(rows) / 5


def test_undefined_rows_are_reported_with_their_indices(forced_screen):
    rows = make_adversarial_rows("undefined rows")
    with pytest.warns(td.TiledistWarning, match=f"rows 0, 20, 33, {ROW_COUNT - 1} of X"):
        neighbors = td.knn(rows, rows[1:3].copy(), k=1, device="cuda")
    assert neighbors.indices.tolist() == [[1], [2]]


def test_a_radius_that_admits_every_pair_matches_direct_tiles():
    assert ScreenHarness(make_normal_rows(2)).check_searches(k=0, fraction=1).direct_pair_count


def test_long_neighbor_lists_match_direct_tiles():
    k, rows = (3 if is_simulated() else 150), make_normal_rows(4, 8 * ROW_COUNT)
    assert ScreenHarness(rows).check_searches(k=k, fraction=0).candidate_count
    harness = ScreenHarness(rows[: 2 * QUERY_COUNT]).check_searches(k=k, fraction=0)
    assert (harness.candidate_count, harness.direct_pair_count) == (0, 2 * QUERY_COUNT**2)


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_public_searches_launch_the_screen_and_match_the_scan(metric, force_strategy):
    from tiledist_kernels.cuda.screen import search

    rows, queries = make_normal_rows(9), make_normal_rows(9, QUERY_COUNT) + 0.1
    rows, queries = (rows > 0, queries > 0) if metric == "jaccard" else (rows.astype("f2"), queries)
    options = {"metric": metric, "device": "cuda"}

    def run_searches():
        return [*td.knn(rows, queries, k=1, **options), *td.Index(rows, **options).radius(queries, r=0.2)]

    force_strategy("scan")
    expected = run_searches()
    force_strategy("screen")
    with mock.patch.object(search, "launch_screen", wraps=search.launch_screen) as launch_screen:
        for actual, direct in zip(run_searches(), expected, strict=True):
            assert_array_equal(actual, direct, strict=True)
    assert launch_screen.call_count >= 2
