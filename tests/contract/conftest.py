"""These tests run on the CPU, on a GPU if there is one, and in the simulator (see tests/cuda/test_simulator.py)."""

import copy

import pytest

from tests.cuda.availability import require_cuda_backend
from tiledist.runtime.devices import choose_backend, is_simulated


@pytest.fixture
def simulated():
    return is_simulated()


@pytest.fixture(params=["cuda"] if is_simulated() else ["cpu", "cuda"])
def device(request):
    """Return a value for `device=`."""
    if request.param == "cuda":
        require_cuda_backend()
    return request.param


@pytest.fixture(params=["cuda"] if is_simulated() else ["cpu", "cuda", "cuda-small-tiles"])
def backend(request):
    """Yield an active back end. With small tiles, small inputs cross the tile boundaries of a real GPU."""
    selected = choose_backend("cpu") if request.param == "cpu" else require_cuda_backend()
    if request.param == "cuda-small-tiles":
        gpu = copy.copy(selected.device)
        gpu.sizing = gpu.sizing._replace(tile_bytes=1 << 19, max_merge_k=600)
        selected = type(selected)(gpu)
    with selected.activate():
        yield selected
