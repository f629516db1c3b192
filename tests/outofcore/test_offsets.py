"""Offsets beyond 2^31 and 2^32 are addressed correctly. Only the last blocks are computed, into a sparse file."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tiledist_kernels.contract import INVALID_INDEX, KernelSpec, NeighborLists, Pairs, get_condensed_offset
from tiledist_kernels.cpu.backend import CPU
from tiledist_kernels.measures import CATALOG

FLOAT32 = np.dtype(np.float32)
SPEC = KernelSpec.from_binding(CATALOG["euclidean"].bind(3), FLOAT32, FLOAT32)
ROWS = np.random.default_rng(0).random((198, 3), FLOAT32)


@pytest.fixture
def allocate_sparse_file(tmp_path):
    if os.name != "posix":
        pytest.skip("needs sparse files")
    yield lambda *shape: np.asarray(np.memmap(tmp_path / "matrix", FLOAT32, "w+", shape=shape))
    (tmp_path / "matrix").unlink()


def pack_last_block_pairs(row_count):
    a, b = CPU.pack(SPEC, ROWS[:128], row_count - 198), CPU.pack(SPEC, ROWS[128:], row_count - 70)
    return (a, a), (a, b), (b, b)


@pytest.mark.parametrize("row_count", [46_341, 65_600])
@pytest.mark.parametrize("pairs", [Pairs.ALL, Pairs.UPPER])
def test_last_elements_of_a_large_square_matrix_are_written(allocate_sparse_file, row_count, pairs):
    out = allocate_sparse_file(row_count, row_count)
    for x, y in pack_last_block_pairs(row_count):
        CPU.compute_matrix(x, y, pairs, out)
        if pairs is Pairs.ALL:
            CPU.compute_matrix(y, x, pairs, out)
    assert_array_equal(out[-198:, -198:], td.cdist(ROWS, ROWS, device="cpu"))


@pytest.mark.parametrize(("row_count", "element_count"), [(65_537, 2_147_516_416), (92_700, 4_296_598_650)])
def test_last_elements_of_a_large_condensed_matrix_are_written(allocate_sparse_file, row_count, element_count):
    assert get_condensed_offset(row_count - 2, row_count - 1, row_count) == element_count - 1
    out, expected = allocate_sparse_file(element_count), td.pdist(ROWS, device="cpu")
    for x, y in pack_last_block_pairs(row_count):
        CPU.compute_condensed(x, y, row_count, out)
    assert_array_equal(out[-len(expected) - 1 :], [0, *expected])


def test_neighbor_indices_beyond_uint32_are_returned():
    row_start, expected = 2**32 + 64, td.knn(ROWS, ROWS[:5], k=3, device="cpu")
    x, y = CPU.pack(SPEC, ROWS[:5], 0), CPU.pack(SPEC, ROWS, row_start)
    lists = NeighborLists(np.full((5, 3), np.inf, FLOAT32), np.full((5, 3), INVALID_INDEX))
    CPU.create_selector(lists, y.size).offer_pairs(x, y, Pairs.ALL)
    assert_array_equal(lists.indices - row_start, expected.indices)
    assert sorted(next(CPU.find_within(x, y, Pairs.ALL, 0.0)).indices - row_start) == [0, 1, 2, 3, 4]
