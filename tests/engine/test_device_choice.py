"""The device that "auto" selects, on a fake machine with 16 cores and an H100."""

from types import MappingProxyType
from unittest import mock

import numpy as np
import pytest

import tiledist as td
from tests.cuda import strict_cupy
from tests.cuda.availability import require_toolkit
from tiledist.engine.fitting import fit_measure
from tiledist.engine.planning import device_costs
from tiledist.engine.planning.device_costs import choose_device, estimate_cmeans, estimate_matrix, estimate_search
from tiledist.engine.planning.workloads import CMeansWorkload, MatrixWorkload, SearchWorkload
from tiledist.engine.reductions.neighbors import KNearest
from tiledist.runtime import devices
from tiledist.runtime.context import RunContext
from tiledist.runtime.options import validate_options

require_toolkit()

from tests.cuda.fakes import CpuDelegatingBackend, install_fake_gpus  # noqa: E402

OPTIONS = validate_options("auto", None, None, None, None)


@pytest.fixture(autouse=True)
def fake_machine(monkeypatch):
    install_fake_gpus(monkeypatch)
    monkeypatch.setattr(strict_cupy.cuda.Device, "attributes", MappingProxyType({"MultiProcessorCount": 132}))
    monkeypatch.setattr("tiledist_kernels.cpu.resources.get_usable_core_count", lambda: 16)
    monkeypatch.setattr(device_costs, "_forgone_seconds", 0.0)


def make_rows(row_count, feature_count, dtype="f4"):
    return np.broadcast_to(np.zeros(1, dtype), (row_count, feature_count))


def estimate_knn(query_count, row_count, feature_count, dtype="f4", prepared_on=()):
    base = make_rows(row_count, feature_count, dtype)
    fitted = fit_measure("euclidean", {}, {"X": base}, devices.choose_backend("cpu"))
    queries = query_count and make_rows(query_count, feature_count, dtype)
    return estimate_search(
        SearchWorkload(KNearest(10), fitted, base, queries, prepared=dict.fromkeys(prepared_on)), OPTIONS
    )


def estimate_cdist(row_count, feature_count, dtype="f4"):
    rows = make_rows(row_count, feature_count, dtype)
    fitted = fit_measure("cityblock", {}, {"X": rows}, devices.choose_backend("cpu"))
    return estimate_matrix(MatrixWorkload("full", fitted, rows, rows), OPTIONS)


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (lambda: estimate_cdist(10, 10), "cpu"),
        (lambda: estimate_cdist(20_000, 8), "cpu"),
        (lambda: estimate_cdist(20_000, 2000), "cuda:0"),
        (lambda: estimate_knn(None, 10**6, 3), "cpu"),
        (lambda: estimate_knn(None, 10**6, 128), "cuda:0"),
        (lambda: estimate_knn(16384, 10**6, 128), "cuda:0"),
        (lambda: estimate_knn(1, 10**6, 128), "cpu"),
        (lambda: estimate_knn(1, 10**6, 128, prepared_on={"cuda"}), "cuda:0"),
        (lambda: estimate_cmeans(CMeansWorkload(make_rows(150, 4), (3,), True)), "cpu"),
        (lambda: estimate_cmeans(CMeansWorkload(make_rows(10**7, 32), (32,), True)), "cuda:0"),
    ],
)
def test_open_gpu_is_selected_if_it_amortizes_the_transfers(estimate, expected):
    devices.choose_backend("cuda")
    assert choose_device(OPTIONS, estimate()).device == expected


def test_gpu_is_opened_once_forgone_time_exceeds_its_startup():
    selected_devices = [choose_device(OPTIONS, estimate_knn(4096, 10**6, 128)).device for _ in range(30)]
    assert selected_devices == sorted(selected_devices) and 2 < selected_devices.count("cpu") < 20


def test_gpu_with_slow_float64_is_selected_only_for_float32(monkeypatch):
    monkeypatch.setattr(strict_cupy.cuda.Device, "compute_capability", "89")
    devices.choose_backend("cuda")
    selected_devices = [choose_device(OPTIONS, estimate_cdist(20_000, 2000, dtype)).device for dtype in ("f4", "f8")]
    assert selected_devices == ["cuda:0", "cpu"]


def test_small_calls_on_host_rows_open_no_gpu():
    rows = np.random.default_rng(0).random((50, 3))
    td.cdist(rows, rows, "seuclidean"), td.pdist(rows), td.paired(rows, rows), td.knn(rows, k=2)
    (
        td.duplicates(rows, r=0.1),
        td.Index(rows).radius(rows, r=0.1),
        td.cmeans(rows, 2, m=2, n_init=1, tol=0).memberships(rows),
    )
    assert not devices.is_gpu_open()


@pytest.mark.parametrize("method", ["compute_matrix", "create_selector", "run_cmeans_pass"])
def test_matrices_searches_and_cmeans_run_on_the_selected_device(method, monkeypatch):
    rows = np.random.default_rng(0).random((50, 30))
    calls = {
        "compute_matrix": lambda: td.cdist(rows, rows),
        "create_selector": lambda: td.Index(rows).knn(rows[:9], k=2),
        "run_cmeans_pass": lambda: td.cmeans(rows + np.arange(50)[:, None] % 2, 2, m=2),
    }
    monkeypatch.setattr(type(devices.choose_backend("cpu")), "estimate_step_rate", lambda *_: 1.0)
    with mock.patch.object(
        CpuDelegatingBackend, method, autospec=True, side_effect=getattr(CpuDelegatingBackend, method)
    ) as spy:
        calls[method]()
    assert spy.called


def test_gpu_inputs_and_shards_bypass_the_cost_model():
    assert device_costs.is_device_undecided(OPTIONS, None)
    assert not device_costs.is_device_undecided(OPTIONS, 1)
    assert not device_costs.is_device_undecided(OPTIONS._replace(context=RunContext(shard_count=2)), None)
