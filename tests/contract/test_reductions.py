"""Each method of a back end, on blocks with unaligned boundaries. Integer values give exact distances and many ties."""

import itertools

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from tests.oracles import compute_expected_neighbors
from tiledist_kernels.contract import INVALID_INDEX, Hits, KernelSpec, NeighborLists, Pairs
from tiledist_kernels.cpu.backend import CPU
from tiledist_kernels.measures import CATALOG


class BlockedRows:
    """Random rows, packed in blocks that end at `boundaries`, with the expected cityblock distances."""

    def __init__(self, backend, row_count, boundaries, dtype="f4", value_count=9):
        self.backend, self.xp, self.row_count, self.dtype = backend, backend.xp, row_count, np.dtype(dtype)
        self.values = np.random.default_rng(row_count).integers(0, value_count, (row_count, 2)).astype(dtype)
        self.values[row_count // 3] = np.nan
        self.spec = KernelSpec.from_binding(CATALOG["cityblock"].bind(2), self.dtype, self.dtype)
        self.blocks = [self.pack(*bounds) for bounds in itertools.pairwise([0, *boundaries, row_count])]

    def pack(self, row_start, row_stop):
        return self.backend.pack(self.spec, self.backend.to_device(self.values[row_start:row_stop]), row_start)

    def compute_expected(self, query_count=None):
        return abs(self.values[:query_count, None] - self.values).sum(axis=2)

    def list_block_pairs(self, pairs):
        """Return the pairs of blocks in descending order, so that the visit order does not break ties by index."""
        block_pairs = itertools.product(reversed(self.blocks), repeat=2)
        return [(x, y) for x, y in block_pairs if pairs is not Pairs.UPPER or x.row_start <= y.row_start]

    def check_nearest(self, block_pairs, pairs, query_count, k, limit=np.inf, buffer_bytes=None):
        lists = NeighborLists(
            self.xp.full((query_count, k), limit, self.dtype), self.xp.full((query_count, k), INVALID_INDEX, np.int64)
        )
        selector = self.backend.create_selector(
            lists, self.row_count, None if buffer_bytes is None else 6 * buffer_bytes
        )
        for x, y in block_pairs:
            selector.offer_pairs(x, y, pairs)
        for task in selector.list_final_tasks():
            task()
        (distances, indices), matrix = map(self.backend.to_host, lists), self.compute_expected(query_count)
        for i, expected in enumerate(
            compute_expected_neighbors(matrix, exclude_self=pairs is not Pairs.ALL, r=limit, k=k)
        ):
            assert indices[i].tolist() == [*expected, *[INVALID_INDEX] * (k - len(expected))]
            np.testing.assert_array_equal(distances[i, : len(expected)], matrix[i, expected])


@pytest.fixture
def blocked(backend, simulated):
    return BlockedRows(backend, 41, [2]) if simulated else BlockedRows(backend, 1100, [3, 660])


@pytest.mark.parametrize("pairs", [Pairs.ALL, Pairs.UPPER])
@pytest.mark.parametrize(
    ("dtype", "row_count"), [("f4", 36), ("f4", 35), ("f8", 22)], ids=["aligned", "odd", "float64"]
)
def test_compute_matrix_fills_every_block_pair(backend, simulated, pairs, dtype, row_count):
    blocked = (
        BlockedRows(backend, row_count, [16, 17], dtype)
        if simulated
        else BlockedRows(backend, row_count + 600, [256, 261], dtype)
    )
    out = blocked.xp.full((blocked.row_count, blocked.row_count), -1, dtype)
    for x, y in blocked.list_block_pairs(pairs):
        backend.compute_matrix(x, y, pairs, out)
    np.testing.assert_array_equal(backend.to_host(out), blocked.compute_expected())


def test_compute_condensed_fills_the_upper_triangle(backend, simulated):
    blocked = BlockedRows(backend, 51, [2], "f8") if simulated else BlockedRows(backend, 2500, [3, 200], "f8")
    out = blocked.xp.full(blocked.row_count * (blocked.row_count - 1) // 2, -1, blocked.dtype)
    for x, y in blocked.list_block_pairs(Pairs.UPPER):
        backend.compute_condensed(x, y, blocked.row_count, out)
    np.testing.assert_array_equal(
        backend.to_host(out), blocked.compute_expected()[np.triu_indices(blocked.row_count, 1)]
    )


def test_unpack_and_compute_paired_match_numpy(backend, blocked):
    out = blocked.xp.full(blocked.row_count, -1, blocked.dtype)
    for x in blocked.blocks:
        values = blocked.values[x.row_start :][: x.size]
        np.testing.assert_array_equal(backend.to_host(backend.unpack(x)), values)
        backend.compute_paired(x, backend.pack(blocked.spec, backend.to_device(-values), x.row_start), out)
    np.testing.assert_array_equal(backend.to_host(out), 2 * blocked.values.sum(axis=1))


@pytest.mark.parametrize(
    ("pairs", "k_fraction", "limit"),
    [(Pairs.ALL, 0, np.inf), (Pairs.DISTINCT, 0.15, 1), (Pairs.UPPER, 0.5, np.inf), (Pairs.UPPER, 1, np.inf)],
)
def test_selector_matches_the_sorted_matrix(blocked, simulated, pairs, k_fraction, limit):
    for buffer_bytes in [0] if simulated else [None, 0, 10**9]:
        blocked.check_nearest(
            blocked.list_block_pairs(pairs),
            pairs,
            blocked.row_count,
            max(int(blocked.row_count * k_fraction), 1),
            limit,
            buffer_bytes,
        )


@pytest.mark.parametrize("k", [3, 700])
def test_selector_handles_few_queries_and_many_rows(backend, simulated, k):
    blocked = (
        BlockedRows(backend, 150, [70], "f8")
        if simulated
        else BlockedRows(backend, 300_000, [70_001], "f8", value_count=300)
    )
    block_pairs = [(blocked.pack(0, 2), y) for y in reversed(blocked.blocks)]
    blocked.check_nearest(block_pairs, Pairs.ALL, 2, min(k, 30) if simulated else k, buffer_bytes=10**9)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("query_count", [900, 90_000])
def test_cpu_grouping_of_hits_is_invariant_to_task_order(query_count, is_mirrored):
    rng, task_counts = np.random.default_rng(0), []
    queries, indices = np.divmod(rng.choice((query_count - 9) ** 2, 300_000, replace=False), query_count - 9)
    queries, indices = queries[queries < indices], indices[queries < indices]
    distances = rng.integers(50, size=len(queries)).astype("f4")
    hits = [
        Hits(*arrays)
        for arrays in zip(*(np.split(a, [0, 7, 5000, 99_999]) for a in (queries, indices, distances)), strict=True)
    ]

    def run_in_reverse(run_task, task_count):
        task_counts.append(task_count)
        for index in reversed(range(task_count)):
            run_task(index)

    actual = CPU.group_hits(hits, query_count, is_mirrored, run_in_reverse)
    if is_mirrored:
        queries, indices, distances = np.append(queries, indices), np.append(indices, queries), np.tile(distances, 2)
    order = np.lexsort((indices, distances, queries))
    expected = queries[order].searchsorted(np.arange(query_count + 1)), indices[order], distances[order]
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)
    assert task_counts[-1] > 1 and (task_counts[0] > 1) == (query_count == 900)


@pytest.mark.parametrize(
    ("pairs", "radius"), [(Pairs.ALL, np.inf), (Pairs.DISTINCT, 0), (Pairs.UPPER, 4), (Pairs.ALL, -1)]
)
def test_find_within_matches_the_thresholded_matrix(backend, blocked, pairs, radius):
    hits, matrix = (
        [hits for x, y in blocked.list_block_pairs(pairs) for hits in backend.find_within(x, y, pairs, radius)],
        blocked.compute_expected(),
    )
    offsets, indices, distances = map(
        backend.to_host, backend.group_hits(hits, blocked.row_count, pairs is Pairs.UPPER)
    )
    expected = compute_expected_neighbors(matrix, exclude_self=pairs is not Pairs.ALL, r=radius)
    assert offsets.tolist() == [0, *itertools.accumulate(map(len, expected))]
    np.testing.assert_array_equal(indices, np.concatenate(expected))
    np.testing.assert_array_equal(
        distances, np.concatenate([row[neighbors] for row, neighbors in zip(matrix, expected, strict=True)])
    )


def test_link_components_matches_scipy(backend, simulated):
    blocked = BlockedRows(backend, 41, [2]) if simulated else BlockedRows(backend, 1100, [3, 660], value_count=36)
    parents = blocked.xp.arange(blocked.row_count, dtype=np.int64)
    for x, y in blocked.list_block_pairs(Pairs.UPPER):
        backend.link_components(x, y, Pairs.UPPER, 1, parents)
    roots = backend.to_host(parents)
    while (roots[roots] != roots).any():
        roots = roots[roots]
    component_count, labels = connected_components(blocked.compute_expected() <= 1)
    assert 2 < component_count < blocked.row_count / 2
    np.testing.assert_array_equal(roots, np.unique(labels, return_index=True)[1][labels])


@pytest.mark.parametrize("condensed", [False, True])
def test_output_offsets_beyond_int32_are_addressed(backend, simulated, tmp_path, condensed):
    blocked, row_count = BlockedRows(backend, 5 if simulated else 40, []), 65_600 if condensed else 46_400
    shape = (row_count * (row_count - 1) // 2,) if condensed else (row_count, row_count)
    if blocked.xp is np or simulated:  # The file is sparse: only the pages that are written use disk space.
        out = (blocked.xp.ndarray if simulated else np.asarray)(np.memmap(tmp_path / "out", "f4", "w+", shape=shape))
    elif backend.get_free_memory() < 10e9:
        pytest.skip("it needs 10 GB of GPU memory")
    else:
        out = blocked.xp.zeros(shape, "f4")
    last_block = blocked.blocks[0]._replace(row_start=row_count - blocked.row_count)
    if condensed:
        backend.compute_condensed(last_block, last_block, row_count, out)
        expected = blocked.compute_expected()[np.triu_indices(blocked.row_count, 1)]
        np.testing.assert_array_equal(backend.to_host(out[-len(expected) :]), expected)
    else:
        backend.compute_matrix(last_block, last_block, Pairs.UPPER, out)
        np.testing.assert_array_equal(
            backend.to_host(out[-blocked.row_count :, -blocked.row_count :]), blocked.compute_expected()
        )
