"""Device selection, with mocks of CuPy and of the trial launch."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

import tiledist as td
from tests.cuda import strict_cupy
from tests.cuda.availability import require_toolkit
from tiledist.cli.app import run_cli
from tiledist.runtime import devices
from tiledist.runtime.devices import choose_backend


@pytest.fixture
def runtime(monkeypatch):
    """Return a mock CUDA runtime with two working GPUs, of which the second is current."""
    require_toolkit()
    runtime = mock.Mock(getDeviceCount=mock.Mock(return_value=2), getDevice=lambda: 1)
    cuda = SimpleNamespace(runtime=runtime, Device=strict_cupy.cuda.Device)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr("tiledist_kernels.cuda.gpu.Gpu.run_trial_kernel", runtime.run_trial_kernel)
    monkeypatch.setattr(devices, "_has_cupy", lambda: True)
    monkeypatch.setattr(devices, "_gpus", devices._GpuRegistry())
    return runtime


def test_only_the_cpu_is_available_without_cupy(monkeypatch, capsys):
    monkeypatch.setattr(devices, "_has_cupy", lambda: False)
    monkeypatch.setattr(devices, "_gpus", devices._GpuRegistry())
    assert choose_backend("auto").name == "cpu"
    with pytest.raises(RuntimeError, match=r"CuPy is not installed.*cuda13"):
        td.pdist([[0], [1]], device="cuda")
    assert run_cli(["doctor"]) == 0
    assert "not available: CuPy is not installed" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CPU", 0, None])
def test_invalid_device_name_raises(name):
    with pytest.raises(ValueError, match="device must be"):
        choose_backend(name)


def test_backends_are_cached_and_default_to_the_gpu_of_the_inputs(runtime):
    assert choose_backend("auto") is choose_backend("cuda") is choose_backend("cuda:1", gpu_id=0)
    assert choose_backend("auto", gpu_id=0) is choose_backend("cuda", gpu_id=0) is choose_backend("cuda:0")
    assert [choose_backend(name, gpu_id=0).name for name in ("auto", "cuda:1", "cpu")] == ["cuda:0", "cuda:1", "cpu"]
    assert runtime.run_trial_kernel.call_count == 2
    with pytest.raises(RuntimeError, match="no GPU 2: 2 can be seen"):
        choose_backend("cuda:2")


@pytest.mark.parametrize(("failing_call", "exit_status"), [("getDeviceCount", 0), ("run_trial_kernel", 1)])
def test_gpu_initialization_failure_is_cached(runtime, capsys, failing_call, exit_status):
    getattr(runtime, failing_call).side_effect = OSError("libsomething.so is missing")
    assert choose_backend("auto").name == "cpu"
    with pytest.warns(RuntimeWarning, match="the CPU is used.*libsomething"):
        assert choose_backend("auto", gpu_id=1).name == "cpu"
    with pytest.raises(RuntimeError, match="libsomething"):
        choose_backend("cuda")
    assert getattr(runtime, failing_call).call_count == 1
    assert run_cli(["doctor"]) == exit_status
    assert "libsomething" in capsys.readouterr().out


def assert_cuda_is_unavailable():
    with pytest.warns(RuntimeWarning, match="spawn"):
        assert choose_backend("auto").name == "cpu"
    with pytest.raises(RuntimeError, match="spawn"):
        choose_backend("cuda")


def run_in_fork(check):
    """Return whether `check()` returns without an exception in a forked child."""
    if not (child_pid := os.fork()):
        exit_status = 1
        try:
            check()
            exit_status = 0
        finally:
            os._exit(exit_status)
    return os.waitpid(child_pid, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_can_use_cuda_only_if_its_parent_has_not(runtime):
    assert run_in_fork(lambda: choose_backend("cuda"))
    gpu = choose_backend("auto")
    assert run_in_fork(assert_cuda_is_unavailable)
    assert choose_backend("auto") is gpu


def test_cuda_initialization_error_is_reported_as_a_fork(runtime):
    runtime.getDeviceCount.side_effect = RuntimeError("cudaErrorInitializationError: initialization error")
    assert_cuda_is_unavailable()


def test_doctor_checks_the_simulator_and_auto_never_selects_it(run_python):
    require_toolkit()
    report = run_python("from tiledist.cli.app import run_cli; assert run_cli(['doctor']) == 0", NUMBA_ENABLE_CUDASIM=1)
    assert "agree with the CPU" in report
    assert report.endswith("uses cpu")
