"""The trials of the tensor-core kernels, their fallbacks, and the timeout of their barriers, in the simulator."""

import functools
from unittest import mock

import numpy as np
import pytest

from tests.cuda.availability import require_toolkit
from tiledist_kernels.contract import INVALID_INDEX, KernelSpec, NeighborLists, Pairs, Quantizer, Side
from tiledist_kernels.measures import CATALOG

require_toolkit()

from tiledist_kernels.cuda.backend import CudaBackend  # noqa: E402
from tiledist_kernels.cuda.screen import launcher  # noqa: E402
from tiledist_kernels.cuda.simulator.device import Simulator  # noqa: E402
from tiledist_kernels.cuda.simulator.tensor_cores import SimulatedTensorCores  # noqa: E402

ROWS = np.random.default_rng(0).normal(size=(40, 2)).astype("f4")
SPEC = KernelSpec.from_binding(CATALOG["sqeuclidean"].bind(2), np.dtype("f4"), np.dtype("f4"))


def assert_search_is_exact(backend):
    with backend.activate():
        encode = functools.partial(backend.encode, SPEC, Quantizer(np.array([[0, 0], [1, 1]], "f4"), 1.0))
        best = NeighborLists(np.full((3, 2), np.inf, "f4"), np.full((3, 2), INVALID_INDEX))
        selector = backend.create_selector(best, len(ROWS))
        selector.offer_pairs(encode(Side.QUERIES, ROWS[:3] / 2, 0), encode(Side.BASE, ROWS, 0), Pairs.ALL)
    expected = np.square(ROWS[:3, None] / 2 - ROWS).sum(axis=2).argsort(axis=1)[:, :2]
    np.testing.assert_array_equal(best.indices, expected)


def add_one_to_a_product(original):
    return lambda *arguments: [product + (index == 0) for index, product in enumerate(original(*arguments))]


def raise_unsupported(*_):
    raise RuntimeError("unsupported .target")


@pytest.mark.parametrize(
    ("method", "replacement", "reason"),
    [
        ("multiply_warpgroup", add_one_to_a_product(SimulatedTensorCores.multiply_warpgroup), "wrong pairs"),
        ("make_matrix_descriptor", raise_unsupported, "unsupported .target"),
        ("copy_bulk", lambda *_: None, "wrong pairs"),  # No barrier ever completes.
    ],
    ids=["wrong product", "no support", "deadlock"],
)
def test_a_kernel_that_fails_its_trial_is_replaced_with_one_warning(method, replacement, reason):
    backend = CudaBackend(Simulator())
    with mock.patch.object(SimulatedTensorCores, method, replacement):
        with pytest.warns(RuntimeWarning, match=f"the wgmma search kernel failed .*{reason}") as recorded:
            assert_search_is_exact(backend)
        assert len(recorded) == 1
        assert backend.screen_kernels.select(False).body.__name__ == "screen_mma"


def test_direct_tiles_are_the_last_fallback():
    device = Simulator()
    device.capability, backend = (8, 0), CudaBackend(device)
    with mock.patch.object(SimulatedTensorCores, "multiply_warp", raise_unsupported):
        with pytest.warns(RuntimeWarning, match="the mma.sync search kernel failed"):
            assert not backend.can_screen(SPEC)
        assert_search_is_exact(backend)


def test_a_timeout_after_the_trial_loses_no_neighbor():
    backend = CudaBackend(Simulator())
    with mock.patch.object(launcher, "run_trial", return_value=True):
        assert backend.screen_kernels.select(False).body.__name__ == "screen_wgmma"
    with mock.patch.object(SimulatedTensorCores, "copy_bulk", lambda *_: None):
        assert_search_is_exact(backend)


@pytest.mark.parametrize(
    ("capability", "for_vectors", "for_sets"),
    [
        ((7, 5), [], []),
        ((8, 6), ["mma.sync"], ["mma.sync"]),
        ((9, 0), ["wgmma", "mma.sync"], ["wgmma", "mma.sync"]),
        ((12, 0), ["mma.sync"], []),
    ],
)
def test_each_generation_gets_the_instructions_that_it_has(capability, for_vectors, for_sets):
    assert [launcher.list_instructions(capability, is_binary) for is_binary in (False, True)] == [for_vectors, for_sets]
