"""Invariance to offset, scale and thread count; undefined rows; memory use; and input types."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td
from tests.allocations import measure_peak_bytes
from tests.clustering import reference
from tests.clustering.reference import load_iris, make_blobs

INTEGER_IRIS = load_iris() * 10 // 1


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("f4", 1, 2**23),
        ("f4", 2.0**100, 0),
        ("f4", 2.0**-120, 0),
        ("f8", 1, 2.0**52),
        ("f8", 2.0**1000, 0),
        ("f8", 2.0**-1000, 0),
    ],
)
def test_fit_is_invariant_to_offset_and_scale(dtype, scale, offset):
    expected, rows = td.cmeans(INTEGER_IRIS, 3), (INTEGER_IRIS * scale + offset).astype(dtype)
    model = td.cmeans(rows, 3)
    assert_array_equal(model.labels, expected.labels)
    assert_allclose(model.memberships(rows), expected.memberships(INTEGER_IRIS), atol=3e-5)
    assert_allclose(model.centers, expected.centers * scale + offset, rtol=np.finfo(dtype).eps if offset else 1e-5)
    assert model.validity["xie_beni"] == pytest.approx(expected.validity["xie_beni"], rel=1e-4)
    assert model.objective == pytest.approx(expected.objective * scale * scale, rel=1e-6, abs=0)


def test_huge_fill_value_does_not_affect_other_clusters():
    rows = np.vstack([load_iris(), np.full(4, 9.97e36)]).astype("f4")
    assert_allclose(td.cmeans(rows, 4).centers[:3], td.cmeans(load_iris(), 3).centers, atol=1e-4)
    assert_allclose(td.cmeans(rows[:150], 3).memberships(rows[150:]), [[1 / 3] * 3], rtol=1e-6)


@pytest.mark.parametrize("distribution", ["loose", "tight", "nested", "offset", "flat"])
def test_dot_product_path_is_accurate(distribution):
    """With many centers and features, the CPU pass uses dot products wherever cancellation is negligible."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(26, 35))
    if distribution == "nested":
        centers[:7] = centers[0] + 1e-3 * centers[:7]
    elif distribution == "flat":
        centers = centers[:, :2] @ centers[:2]
    centers = (centers + (distribution == "offset") * np.linspace(-300, 300, 35)).astype("f4")
    rows = (
        centers[rng.integers(26, size=700)] + (0.25 if distribution == "loose" else 1e-4) * rng.normal(size=(700, 35))
    ).astype("f4")
    model = td.cmeans(rows.astype("f4"), 26, init=centers, m=1.5, max_iter=0)
    assert model.objective == pytest.approx(
        reference.compute_objective(reference.compute_squared_distances(rows, centers), 1.5), rel=1e-6
    )
    assert td.cmeans(np.repeat(centers, 3, axis=0), 26, init=centers, m=1.5, max_iter=0).objective == 0


def test_dot_product_path_preserves_ties():
    rng = np.random.default_rng(0)
    centers, rows = (rng.integers(-3, 4, (row_count, 24)).astype("f4") for row_count in (27, 3000))
    squared_distances = reference.compute_squared_distances(rows, centers)
    assert (np.diff(np.sort(squared_distances)[:, :2]) == 0).sum() > 50
    assert_array_equal(td.cmeans(rows, 27, init=centers, max_iter=0).labels, squared_distances.argmin(axis=1))


def test_fit_is_bitwise_invariant_to_threads_and_close_across_memory_budgets():
    rows = make_blobs(60_000, 24, 25)[0].astype("f4")
    serial_model = td.cmeans(rows, 25, m=1.5, threads=1)
    with ThreadPoolExecutor(2) as pool:
        for parallel_model in pool.map(lambda threads: td.cmeans(rows, 25, m=1.5, threads=threads), (2, 5)):
            assert_array_equal(parallel_model.centers, serial_model.centers)
            assert_array_equal(parallel_model.history, serial_model.history)
            assert parallel_model.validity == serial_model.validity
    for memory in ("4MB", "300kB"):
        assert_allclose(td.cmeans(rows, 25, m=1.5, memory=memory).centers, serial_model.centers, atol=1e-4)
    assert_array_equal(serial_model.predict(rows), serial_model.labels)
    assert_array_equal(serial_model.memberships(rows[7:9]), serial_model.memberships(rows[:99])[7:9])


@pytest.mark.parametrize("arguments", [{}, {"metric": "cosine"}, {"metric": "seuclidean"}, {"covariance": "cluster"}])
def test_undefined_rows_are_excluded_with_one_warning(arguments):
    clean = make_blobs(5000, 3, 3, spread=8)[0]
    undefined_rows = [[np.nan, 1, 2], [0, -np.inf, 0], [0, 0, 0 if arguments.get("metric") == "cosine" else np.nan]]
    rows, undefined_indices = np.insert(clean, [0, 9, 5000], undefined_rows, axis=0), [0, 10, 5002]
    with pytest.warns(td.TiledistWarning, match=r"3 rows .*\(rows 0, 10, 5002 of X\)") as caught:
        model = td.cmeans(rows, 3, **arguments)
    assert len(caught) == 1
    expected = td.cmeans(clean, 3, **arguments)
    assert_allclose(model.centers, expected.centers, atol=1e-9)
    assert_array_equal(model.labels, np.insert(expected.labels, [0, 9, 5000], -1))
    assert model.validity == pytest.approx(expected.validity)
    with pytest.warns(td.TiledistWarning, match="memberships are NaN"):
        assert np.flatnonzero(np.isnan(model.memberships(rows)).all(axis=1)).tolist() == undefined_indices
    with pytest.raises(ValueError, match="only 0 rows that are defined"):
        td.cmeans(np.full((5, 2), np.nan), 2)


@pytest.mark.parametrize(("memory", "max_bytes"), [(None, 30e6), ("4MB", 4e6)])
def test_memory_does_not_grow_with_rows_times_clusters(memory, max_bytes):
    rows = make_blobs(200_000, 8, 100, spread=9)[0].astype("f4")  # All memberships would take 80 MB.
    model, peak = measure_peak_bytes(lambda: td.cmeans(rows, 100, m=1.5, max_iter=2, tol=0, memory=memory, threads=2))
    assert peak - model.labels.nbytes < max_bytes
    assert len(pickle.dumps(model)) < model.labels.nbytes + 50_000


@pytest.mark.parametrize("metric", ["euclidean", "nan_euclidean", "cityblock"])
def test_packed_rows_are_freed_without_the_garbage_collector(metric):
    rows = make_blobs(40_000, 32, 3, spread=9)[0]
    td.cmeans(rows, 3, metric=metric)  # Compiling allocates too.
    gc.disable()
    tracemalloc.start()
    try:
        td.cmeans(rows, 3, metric=metric)
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < rows.nbytes / 10


def test_input_dtypes_layouts_and_containers_give_same_centers():
    expected, frame = td.cmeans(INTEGER_IRIS, 3), pd.DataFrame(INTEGER_IRIS, columns=list("abcd"))
    for rows in (
        INTEGER_IRIS.astype("u1"),
        INTEGER_IRIS.astype(">f8"),
        np.asfortranarray(INTEGER_IRIS),
        INTEGER_IRIS.tolist(),
        frame,
    ):
        assert_array_equal(td.cmeans(rows, 3).centers, expected.centers)
    assert (
        td.cmeans(INTEGER_IRIS.astype("f2"), 3).centers.dtype
        == td.cmeans(INTEGER_IRIS, 3, dtype="f4").centers.dtype
        == "f4"
    )
    assert_array_equal(td.cmeans(frame, 3).predict(frame[list("dcab")]), expected.labels)
    assert expected.memberships(np.empty((0, 4))).shape == (0, 3)
    with pytest.raises(ValueError, match="X has 3 columns, but the model has 4"):
        expected.predict(INTEGER_IRIS[:, :3])


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_tensor_input_gives_tensor_results(library):
    module = pytest.importorskip(library)
    rows = module.asarray(load_iris().copy())
    model = td.cmeans(rows, 3, sample_weight=module.ones(150))
    assert {type(array) for array in (model.centers, model.labels, model.memberships(rows), model.predict(rows))} == {
        type(rows)
    }
    assert model.labels.tolist() == td.cmeans(load_iris(), 3).labels.tolist()


def test_progress_reaches_total_and_propagates_interrupt():
    calls = []
    model = td.cmeans(load_iris(), 3, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls, key=lambda call: call[0])
    assert calls[-1] == (model.n_iter + 1,) * 2

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.predict(load_iris(), progress=raise_interrupt)
