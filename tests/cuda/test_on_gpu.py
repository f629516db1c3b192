"""Tests that need a real GPU: device arrays, streams, threads and forks."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tiledist as td
from tests.contract.test_duplicates import make_input
from tests.cuda.availability import require_cuda_backend
from tests.oracles import compute_butina_clusters, compute_leader_clusters
from tiledist.engine.duplicates import graph_search, pairs
from tiledist.runtime.devices import choose_backend, count_gpus, is_simulated
from tiledist.search.duplicates import DuplicateSearch

X = np.random.default_rng(0).integers(0, 99, (700, 33)).astype(np.float32)


@pytest.fixture
def cupy():
    if is_simulated():
        pytest.skip("the simulator has no memory or streams of its own")
    return require_cuda_backend().xp


@pytest.fixture
def expected(cupy):
    return np.stack([abs(X - row).sum(axis=1) for row in X])


def test_cupy_input_returns_cupy_output(cupy, expected):
    rows = cupy.asarray(X)
    assert choose_backend("auto") is require_cuda_backend()
    for argument in (rows, cupy.asfortranarray(rows), rows.astype(np.int64)):
        np.testing.assert_array_equal(td.pdist(argument, "cityblock", square=True).get(), expected)
    np.testing.assert_array_equal(td.pdist(rows, "cityblock", square=True, device="cpu").get(), expected)
    np.testing.assert_array_equal(td.knn(rows, rows, k=5, metric="cityblock").distances.get(), np.sort(expected)[:, :5])
    for k in (None, 700):
        assert len(td.radius(rows, rows, r=800, k=k, metric="cityblock").indices.get()) == (expected <= 800).sum()


def test_out_may_be_on_the_gpu_in_any_layout(cupy, expected):
    for out in (cupy.empty((700, 700), "f4"), cupy.empty((700, 701), "f4")[:, 1:], cupy.empty((700, 700), "i4")):
        assert td.cdist(X, X, "cityblock", out=out) is out
        np.testing.assert_array_equal(out.get(), expected)


def test_concurrent_searches_on_separate_streams(cupy, expected):
    index = td.Index(X, "cityblock")

    def search(_):
        with cupy.cuda.Stream(non_blocking=True):
            return index.knn(cupy.asarray(X) + 0, k=9).distances.get()

    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(search, range(16)):
            np.testing.assert_array_equal(actual, np.sort(expected)[:, :9])


def test_torch_input_returns_torch_output(cupy, expected):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = torch.from_numpy(X).cuda() + 0
        actual = td.cdist(rows, rows, "cityblock")
        assert actual.device == rows.device
        np.testing.assert_array_equal(actual.cpu().numpy(), expected)


def test_inputs_on_one_gpu_are_computed_on_another(cupy, expected):
    if count_gpus() < 2:
        pytest.skip("it needs two GPUs")
    rows, out = cupy.asarray(X), cupy.empty((700, 700), "f4")
    for actual in (td.cdist(rows, rows, "cityblock", device="cuda:1", out=output) for output in (None, out)):
        assert actual.device.id == 0
        np.testing.assert_array_equal(actual.get(), expected)


def _check_cpu_fallback(expected):
    with pytest.warns(RuntimeWarning, match="spawn"):
        assert choose_backend("auto").name == "cpu"
    np.testing.assert_array_equal(td.cdist(X, X, "cityblock"), expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_warns_and_falls_back_to_the_cpu(cupy, expected):
    child = multiprocessing.get_context("fork").Process(target=_check_cpu_fallback, args=(expected,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("input_type", ["dense", "missing values", "bits"])
def test_duplicates_of_device_rows_stay_on_the_device(input_type, cupy, monkeypatch):
    monkeypatch.setattr(graph_search, "_MIN_HASHED_ROWS", 8)
    monkeypatch.setattr(pairs, "_BATCH_FACTOR", 0.001)
    (rows, metric, values), priority = make_input(input_type, 100), np.arange(100) % 5
    matrix = td.cdist(rows, rows, metric, device="cuda")
    r = np.quantile(matrix, 0.3, method="lower")
    for arguments, expected in (
        (
            {"priority": cupy.asarray(priority)},
            compute_leader_clusters(matrix, r, np.argsort(-priority, kind="stable"), values),
        ),
        ({"method": "butina"}, compute_butina_clusters(matrix, r, values)),
    ):
        search = DuplicateSearch(cupy.asarray(rows), r=r, metric=metric, device="cuda", **arguments)
        kept_rows = search.find_kept_rows()
        np.testing.assert_array_equal(kept_rows.get(), expected)
        np.testing.assert_array_equal(search.measure_distances(kept_rows), matrix[np.arange(100), expected])
