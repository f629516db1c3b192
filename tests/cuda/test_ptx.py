"""The compiled kernels, run on the CPU with a GPU's blocks of 256 threads. The simulator's blocks have 4."""

import numpy as np
import pytest

from tests.cuda import strict_cupy as xp
from tests.cuda.availability import require_toolkit
from tests.cuda.simulation import run_as_ptx
from tiledist_kernels.contract import INVALID_INDEX, KernelSpec, NeighborLists, Pairs
from tiledist_kernels.measures import CATALOG

require_toolkit()

from tests.cuda.ptx.device import PtxGpu  # noqa: E402
from tiledist_kernels.cuda.backend import CudaBackend  # noqa: E402
from tiledist_kernels.cuda.jit.kernel import Kernel  # noqa: E402
from tiledist_kernels.cuda.jit.language import run_if  # noqa: E402
from tiledist_kernels.cuda.reductions.neighbors import merge_candidate_rows  # noqa: E402


@pytest.mark.parametrize(("dtype", "row_count", "feature_count"), [("f4", 135, 19), ("f8", 67, 131)])
def test_register_tiles_match_numpy(dtype, row_count, feature_count):
    backend, dtype = CudaBackend(PtxGpu(0)), np.dtype(dtype)
    values = np.random.default_rng(0).integers(0, 99, (row_count, feature_count)).astype(dtype)
    block = backend.pack(
        KernelSpec.from_binding(CATALOG["euclidean"].bind(feature_count), dtype, dtype), xp.asarray(values), 0
    )
    backend.compute_matrix(block, block, Pairs.UPPER, out := xp.empty((row_count, row_count), dtype))
    np.testing.assert_array_equal(out.get(), np.sqrt(np.square(values[:, None] - values).sum(axis=2)))


def test_top_k_with_k_above_the_block_size():
    rng, k = np.random.default_rng(0), 150
    distances, indices = rng.integers(0, 99, (1, 700)).astype("f4"), rng.permutation(700)[None]
    best = NeighborLists(xp.full((1, k), np.inf, "f4"), xp.full((1, k), INVALID_INDEX))
    merge_candidate_rows(PtxGpu(0), xp.asarray(distances), xp.asarray(indices), best)
    np.testing.assert_array_equal(best.indices.get(), indices[:, np.lexsort((indices[0], distances[0]))[:k]])


@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("test_device_equality", ""),
        ("test_cmeans", "not cpu and (1301 or 600 or noise)"),
        ("test_screened_blocks", "several_chunks and not 2100 or negative_dot-outlier or euclidean-undefined"),
        ("test_screened_blocks", "self_searches and boundaries0-2 or sets_match and jaccard"),
    ],
)
def test_the_contract_holds_for_compiled_ptx(name, selection):
    run_as_ptx(f"tests/contract/{name}.py", "-k", selection)


def _reverse_values(thread, values, shift, barrier_thread_count):
    """Reverse 8 values through shared memory. It races unless `barrier_thread_count` is all 8 threads."""
    staged = thread.allocate_shared(8, values.dtype)
    staged[thread.index] = values.load_vector(4 * thread.index + shift)[0]
    run_if(thread.index < barrier_thread_count, thread.sync_threads)
    values[4 * thread.index] = staged[7 - thread.index]


def test_runner_detects_a_divergent_barrier():
    kernel = Kernel(lambda thread, count: run_if(thread.index < count, thread.sync_threads), 8)
    PtxGpu(0).launch(kernel, 1, 8)
    with pytest.raises(RuntimeError, match="barriers"):
        PtxGpu(0).launch(kernel, 1, 7)


_REVERSE_KERNEL = Kernel(_reverse_values, 8)


@pytest.mark.parametrize(
    ("block_count", "shift", "barrier_thread_count", "fault"),
    [(1, 4, 8, "outside"), (1, 1, 8, "misaligned"), (1, 0, 0, "race"), (2, 0, 8, "race")],
)
def test_runner_detects_invalid_accesses_and_races(block_count, shift, barrier_thread_count, fault):
    device, values = PtxGpu(0), xp.arange(32, dtype="f4")
    device.launch(_REVERSE_KERNEL, 1, values, 0, 8)
    assert values[::4].tolist() == list(range(28, -1, -4))
    with pytest.raises(RuntimeError, match=fault):
        device.launch(_REVERSE_KERNEL, block_count, values, shift, barrier_thread_count)
