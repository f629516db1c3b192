"""Calls on rows that are not in memory, under Dask's local scheduler. The oracle is the same call in memory."""

import pickle
import sys
import threading

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import zarr

import tiledist as td
from tests.outofcore.stores import CALLS, FORMS, SMALL_MEMORY, assert_bitwise_equal
from tiledist.engine.planning import layouts
from tiledist.engine.reductions.neighbors import KNearest
from tiledist.inputs.types import dense
from tiledist.outofcore import matrix_tasks
from tiledist.outofcore.row_reports import relocate_errors
from tiledist.sources import stored
from tiledist_kernels.contract import RowLocation, make_row_error


@pytest.mark.parametrize("form", FORMS)
def test_every_call_and_storage_format_matches_in_memory(form, rows, queries, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 2000)
    x, q = FORMS[form](rows, tmp_path / "x"), FORMS[form](queries, tmp_path / "q")
    for call in CALLS.values():
        assert_bitwise_equal(call(x, q, memory=SMALL_MEMORY), call(rows, queries))


@pytest.mark.parametrize("memory", [None, 40_000, 100_000])
@pytest.mark.parametrize("metric", ["seuclidean", "kl_divergence"])
def test_fitted_and_asymmetric_metrics_are_invariant_to_partitioning(metric, memory, rows, queries):
    noise = np.random.default_rng(2).random(rows.shape, np.float32)
    x, q = da.from_array(rows + noise, chunks=(101, 7)), queries + 1
    for name, call in CALLS.items():
        if name != "paired":
            assert_bitwise_equal(call(x, q, metric=metric, memory=memory), call(rows + noise, q, metric=metric))


@pytest.mark.parametrize(("feature_count", "memory"), [(2, "1MB"), (16, "2MB")], ids=["tree", "screen"])
def test_partitioned_tree_and_screen_match_in_memory(feature_count, memory, tmp_path):
    values = np.random.default_rng(3).normal(size=(15_000, feature_count)).astype(np.float32)
    values[::50] = values[7]
    x, r = FORMS["memory map"](values, tmp_path / "x"), 0.01 if feature_count == 2 else 2
    assert_bitwise_equal(td.knn(x, k=4, memory=memory), td.knn(values, k=4))
    assert_bitwise_equal(td.knn(x, values[:900] + 1, k=4, memory=memory), td.knn(values, values[:900] + 1, k=4))
    assert_bitwise_equal(td.duplicates(x, r=r, memory=memory), td.duplicates(values, r=r))


def test_partitions_too_large_to_load_stream_their_rows(tmp_path, monkeypatch):
    monkeypatch.setitem(layouts.split_grid.__kwdefaults__, "max_partition_count", 4)
    values = np.random.default_rng(4).integers(0, 3, (1200, 12)).astype(np.float32)
    x = FORMS["zarr"](values, tmp_path / "x")
    for name in ("knn", "self knn", "self radius", "duplicates", "butina", "chain", "condensed"):
        assert_bitwise_equal(
            CALLS[name](x, x, memory=200_000 if name == "condensed" else 60_000), CALLS[name](values, values)
        )


def test_mirrored_partitions_match_in_memory(tmp_path):
    values = np.random.default_rng(5).normal(size=(200, 130))
    x = FORMS["memory map"](values, tmp_path / "x")
    assert_bitwise_equal(td.pdist(x, square=True, memory=300_000), td.pdist(values, square=True))


def test_distance_limits_propagate_between_partitions(rows, queries, monkeypatch):
    entry_counts, export = [], KNearest.export

    def count_entries(*arguments):
        entry_counts.append(len((arrays := export(*arguments))["indices"]))
        return arrays

    monkeypatch.setattr(KNearest, "export", count_entries)
    td.knn(da.from_array(rows), queries[:40], k=5, memory=SMALL_MEMORY).indices.compute()
    assert entry_counts[0] == 40 * 5 and len(entry_counts) == 4 and entry_counts[-1] < entry_counts[0] / 2


def test_dask_arrays_give_lazy_results_and_plan_without_reading():
    def fail_on_compute(block):
        raise AssertionError("a chunk was computed")

    x = da.zeros((100_000_000, 128), chunks=(250_000, -1), dtype="f4").map_blocks(
        fail_on_compute, meta=np.empty((0, 0), "f4")
    )
    results = td.cdist(x, x), td.pdist(x[:1_000_000]), td.paired(x, x), *td.knn(x, np.zeros((5, 128), "f4"), k=10)
    assert all(isinstance(result, da.Array) for result in results)
    assert [result.shape for result in results[:4]] == [(10**8, 10**8), (499_999_500_000,), (10**8,), (5, 10)]
    assert len(results[-1].dask) < 2000
    with pytest.raises(ValueError, match="Y has 3 columns, but X has 128"):
        td.cdist(x, np.zeros((2, 3)))
    layout = layouts.split_grid((10**8, 10**8), (250_000, 250_000), 4e9, is_square=True)
    assert layout.partition_count <= layouts.MAX_PARTITION_COUNT


def test_each_chunk_is_computed_once_if_all_fit(rows):
    computed_chunks = []
    x = da.from_array(rows, chunks=(110, -1)).map_blocks(
        lambda block: computed_chunks.append(1) or block, meta=rows[:0, :0]
    )
    result = td.pdist(x, square=True, memory=100_000)
    assert result.npartitions > 10
    result.compute()
    assert len(computed_chunks) == 3


def test_tasks_are_serialized_to_avoid_oversubscription(rows, monkeypatch):
    running, max_concurrency, compute_matrix = [], [0], matrix_tasks.compute_matrix

    def track_concurrency(*arguments, **keywords):
        running.append(1)
        threading.Event().wait(0.002)
        max_concurrency[0] = max(max_concurrency[0], len(running))
        result = compute_matrix(*arguments, **keywords)
        running.pop()
        return result

    monkeypatch.setattr(matrix_tasks, "compute_matrix", track_concurrency)
    td.pdist(da.from_array(rows), square=True, memory=100_000).compute(num_workers=6)
    assert max_concurrency == [1]


@pytest.mark.parametrize("name", [name for name in CALLS if name != "index"])
def test_warnings_and_errors_report_input_row_indices(name, rows, queries, tmp_path):
    values = rows + 1
    values[[3, 301]] = np.nan
    with pytest.warns(td.TiledistWarning) as expected:
        result = CALLS[name](values, queries)
    with pytest.warns(td.TiledistWarning) as caught:
        assert_bitwise_equal(
            CALLS[name](FORMS["memory map"](values, tmp_path / "x"), queries, memory=SMALL_MEMORY), result
        )
    assert [str(warning.message) for warning in caught] == [str(warning.message) for warning in expected]
    with pytest.warns(td.TiledistWarning) as caught:
        assert_bitwise_equal(CALLS[name](da.from_array(values), queries, memory=SMALL_MEMORY), result)
    assert [str(warning.message) for warning in caught] == [str(warning.message) for warning in expected]
    values[[3, 301]], values[290, 4] = 1, -1
    with pytest.raises(ValueError, match=r"-1.0 in row 290, column 4 of [XY] is negative"):
        da.compute(
            CALLS[name](da.from_array(values), queries + 1, metric="hellinger", memory=SMALL_MEMORY), scheduler="sync"
        )


def test_each_partial_computation_warns_once_of_its_undefined_rows(rows, queries):
    values = rows + 1
    values[[3, 150, 301]] = np.nan
    first_chunks = td.cdist(da.from_array(values), queries, memory=SMALL_MEMORY)[:160]
    assert first_chunks.npartitions > 2
    for _ in range(2):
        with pytest.warns(td.TiledistWarning, match=r"2 rows .*rows 3, 150 of X") as caught:
            first_chunks.compute(scheduler="sync")
        assert len(caught) == 1


def test_relocation_changes_only_the_row_locations_of_an_error():
    error = make_row_error("{1} in row {0.row} of {0.name}", RowLocation("Y", 2), "'row 5 of Y {0}'")
    with pytest.raises(ValueError) as caught, relocate_errors({"Y": ("X", 100)}):
        raise pickle.loads(pickle.dumps(error))
    assert str(caught.value) == "'row 5 of Y {0}' in row 102 of X"


@pytest.mark.parametrize("is_in_memory", [True, False])
def test_chunks_are_not_concatenated_for_few_queries(is_in_memory, rows, queries, monkeypatch):
    monkeypatch.setattr("tiledist.inputs.dask_arrays._MIN_STACKED_BYTES", 0)
    reads, read = [], stored.StackedRows.read
    monkeypatch.setattr(stored.StackedRows, "read", lambda *arguments: reads.append(1) or read(*arguments))
    x = (
        da.from_array(rows, chunks=((100, 130, 100), -1))
        if is_in_memory
        else da.from_array(rows, ((100, 0, 230), 5)) * 1
    )
    for name in ("cdist", "paired", "knn", *["radius"] * is_in_memory):
        for memory in (None, 100_000):
            reads.clear()
            assert_bitwise_equal(CALLS[name](x, queries, memory=memory), CALLS[name](rows, queries))
            assert reads


@pytest.mark.parametrize("name", ["cdist", "square", "condensed", "paired"])
def test_matrices_stream_to_files(name, rows, queries, tmp_path):
    expected = CALLS[name](rows, queries)
    array_options = {"shape": expected.shape, "dtype": expected.dtype}
    for out in (
        np.lib.format.open_memmap(tmp_path / "map.npy", "w+", **array_options),
        zarr.create_array(tmp_path / "z", **array_options),
    ):
        assert CALLS[name](da.from_array(rows), queries, out=out, memory=200_000) is out
        assert_bitwise_equal(out[...], expected)
    for _ in range(2):
        CALLS[name](rows, queries, out=tmp_path / "out.npy", memory=SMALL_MEMORY)
        CALLS[name](rows, queries, out=str(tmp_path / "out.zarr"), memory=400_000)
    assert_bitwise_equal(np.load(tmp_path / "out.npy"), expected)
    assert_bitwise_equal(zarr.open_array(tmp_path / "out.zarr")[...], expected)
    assert {path.name for path in tmp_path.iterdir()} == {"map.npy", "z", "out.npy", "out.zarr"}


@pytest.mark.parametrize("name", ["cdist", "square", "condensed", "paired"])
def test_matrices_stream_to_hdf5(name, rows, queries, tmp_path):
    h5py, expected = pytest.importorskip("h5py"), CALLS[name](rows, queries)
    with h5py.File(tmp_path / "out.h5", "w") as file:
        out = file.create_dataset("d", expected.shape, expected.dtype)
        assert CALLS[name](da.from_array(rows), queries, out=out, memory=200_000) is out
        assert_bitwise_equal(out[...], expected)


def test_out_never_overwrites_an_input_or_unrelated_data(rows, tmp_path):
    np.save(tmp_path / "x.npy", rows[:12])
    x, square = np.load(tmp_path / "x.npy", mmap_mode="r"), FORMS["zarr"](rows[:12], tmp_path / "z")
    (tmp_path / "notes.zarr").mkdir()
    for source, out in (
        (x, tmp_path / "x.npy"),
        (x, np.load(x.filename, "r+")),
        (square, square),
        (square, tmp_path / "z.zarr"),
    ):
        with pytest.raises(ValueError, match="also an input"):
            td.pdist(source, square=True, out=out)
    with pytest.raises(ValueError, match="is a directory"):
        td.pdist(x, out=tmp_path / "notes.zarr")
    np.save(tmp_path / "old.npy", [1])
    with pytest.raises(ValueError, match="negative"):
        td.pdist(rows - 1, "hellinger", out=tmp_path / "old.npy")
    assert np.load(tmp_path / "old.npy") == [1]
    assert_bitwise_equal(square[...], rows[:12])


@pytest.mark.parametrize("row_count", [0, 1])
def test_empty_and_single_row_inputs_match_in_memory(row_count, rows, tmp_path):
    first_rows = rows[:row_count]
    for name in ("cdist", "radius", "knn"):
        assert_bitwise_equal(CALLS[name](da.from_array(rows), da.from_array(first_rows)), CALLS[name](rows, first_rows))
    for name in ("square", "condensed", "self radius", "duplicates"):
        assert_bitwise_equal(CALLS[name](da.from_array(first_rows), None), CALLS[name](first_rows, None))
    td.pdist(first_rows, out=tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").shape == (0,)


@pytest.mark.parametrize("form", FORMS)
def test_stored_rows_slice_and_pickle_as_their_array(form, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 2000)
    monkeypatch.setattr(stored, "_MAX_SLAB_BYTES", 5000)
    monkeypatch.setattr("tiledist.tables.parquet_blocks.SLAB_BYTES", 700)
    x = dense.read("X", FORMS[form](rows, tmp_path / "x"))
    for key in (slice(None), slice(200, 203), slice(9, 300, 17), slice(5, 5), np.array([300, 2, 2, 77]), 329, (8, 3)):
        assert_bitwise_equal(np.asarray(x[key]), np.asarray(rows[key]))
    assert_bitwise_equal(np.asarray(x[:, [3, 1]]), rows[:, [3, 1]])
    assert_bitwise_equal(pickle.loads(pickle.dumps(x))[100:250], rows[100:250])


def test_parquet_dataset_with_text_or_a_filter_raises(tmp_path):
    pq.write_table(pa.table({"name": ["a", "b"], "x": [1.0, 4.0]}), path := tmp_path / "t.parquet")
    with pytest.raises(TypeError, match="column 'name' of X holds string"):
        td.pdist(ds.dataset(path))
    numeric_dataset = ds.dataset(path, schema=pa.schema({"x": pa.float64()}))
    assert td.pdist(numeric_dataset) == [3]
    with pytest.raises(ValueError, match="is filtered"):
        td.pdist(numeric_dataset.filter(ds.field("x") > 2))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_pages_of_memory_maps_do_not_stay_resident(tmp_path):
    def get_resident_bytes(path):
        with open("/proc/self/smaps") as maps:
            return sum(int(mapping.split("Rss:")[1].split()[0]) for mapping in maps.read().split(str(path))[1:]) * 1024

    np.save(
        tmp_path / "x.npy",
        np.random.default_rng(6).random((80_000, 64), np.float32) + np.arange(80_000, dtype="f4")[:, None] % 2,
    )
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, (len(x), 32))
    resident_sizes, queries = [], np.array(x[:32])
    td.cdist(x, queries, out=out, memory="6MB", progress=lambda *_: resident_sizes.append(get_resident_bytes(tmp_path)))
    td.knn(x, queries, k=1, memory="6MB", progress=lambda *_: resident_sizes.append(get_resident_bytes(tmp_path)))
    td.cmeans(
        x,
        2,
        m=1.1,
        max_iter=2,
        tol=0,
        memory="6MB",
        progress=lambda *_: resident_sizes.append(get_resident_bytes(tmp_path)),
    )
    assert 0 < max(resident_sizes) < x.nbytes / 2


def test_importing_loads_no_dask(run_python):
    code = "import sys, tiledist; tiledist.knn([[0], [1]], k=1); print({'dask', 'zarr', 'h5py'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_slurm_memory_limit_bounds_the_result(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "200")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    with pytest.raises(MemoryError, match=r"needs 968.0 MB, but .* pass out="):
        td.pdist(np.zeros((11_000, 1)), square=True)
