"""Coordinates, boxes, mixed tables and custom formulas, in partitions. The oracle is the same call in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import tiledist as td
from tests.outofcore.stores import assert_bitwise_equal
from tiledist.runtime.context import RunContext

VALUES = np.random.default_rng(0).uniform(0, 80, (140, 4)).round()
SMALL_MEMORY = 60_000
CASES = {
    "haversine": ("haversine", VALUES[:, :2].astype(np.float32), 5e5),
    "vincenty": ("vincenty", VALUES[:, :2], 5e5),
    "iou": ("iou", np.sort(VALUES, axis=1), 0.4),
    "gower": ("gower", np.where(VALUES == 7, np.nan, VALUES), 0.08),
    "custom": (td.custom(lambda x, y: max(x - y, 0) + 0.25 * max(y - x, 0)), VALUES, 12),
}


def run_every_call(rows, r, **options):
    return [
        td.cdist(rows[:50], rows, **options),
        td.pdist(rows, **options),
        td.paired(rows[1:], rows[:-1], **options),
        td.knn(rows, k=3, **options),
        td.radius(rows, rows[:50], r=r, **options),
        td.duplicates(rows, r=r, **options),
    ]


def assert_partitioned_calls_match(rows, lazy_rows, r, metric):
    actual = run_every_call(lazy_rows, r, metric=metric, memory=SMALL_MEMORY)
    assert isinstance(actual[0], da.Array)
    for result, expected in zip(actual, run_every_call(rows, r, metric=metric), strict=True):
        assert_bitwise_equal(result, expected)


@pytest.mark.parametrize("case", CASES)
def test_dask_arrays_match_in_memory(case):
    metric, rows, r = CASES[case]
    assert_partitioned_calls_match(rows, da.from_array(rows, chunks=(37, 3)), r, metric)


def test_custom_formula_runs_on_worker_processes(client):
    metric, rows, _ = CASES["custom"]
    assert_bitwise_equal(
        td.knn(da.from_array(rows, chunks=50), k=3, metric=metric, memory=SMALL_MEMORY),
        td.knn(rows, k=3, metric=metric),
    )


def test_mixed_table_is_fitted_once_for_all_partitions():
    frame = pd.DataFrame(
        {"x": VALUES[:, 0], "y": VALUES[:, 1].astype(str), "day": VALUES[:, 2].astype(int).astype("M8[D]")}
    )
    expected = run_every_call(frame, 0.34, metric="gower")
    actual = run_every_call(frame, 0.34, metric="gower", memory=SMALL_MEMORY, context=RunContext(has_cluster=True))
    for result, expected_result in zip(actual, expected, strict=True):
        assert_bitwise_equal(result, expected_result)
    assert_bitwise_equal(td.pdist(dd.from_pandas(frame, 3), "gower"), expected[1])


@pytest.mark.parametrize("metric", ["haversine", "cityblock", "gower"])
def test_columns_of_dask_frames_and_datasets_are_aligned_by_name(metric, tmp_path):
    frame = pd.DataFrame({"lon": VALUES[:, 1], "lat": VALUES[:, 0]}, index=np.arange(len(VALUES)) ** 2)
    frame.to_parquet(tmp_path / "part.parquet")
    reordered = frame[["lat", "lon"]]
    for rows in (dd.from_pandas(frame, 3), ds.dataset(tmp_path), pq.ParquetDataset(tmp_path)):
        assert_bitwise_equal(td.cdist(rows, reordered, metric), td.cdist(reordered, reordered, metric))
        assert_bitwise_equal(td.cdist(reordered, rows, metric), td.cdist(reordered, reordered, metric))


def test_invalid_latitude_is_reported_by_its_input_index():
    rows = VALUES[:, :2].copy()
    rows[120, 0] = 100
    lazy = td.pdist(da.from_array(rows, chunks=30), "haversine", memory=SMALL_MEMORY)
    with pytest.raises(ValueError, match="in row 120 of X"):
        lazy.compute()
