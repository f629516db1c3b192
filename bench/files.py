"""Loading a file into one validated matrix, against Arrow alone. TILEDIST_BENCH_MB sets the file size (1000)."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tiledist.formats import ReadOptions, read_rows

from .harness import Measurement, format_duration, measure_best_times

_FILE_BYTES = int(os.environ.get("TILEDIST_BENCH_MB", "1000")) * 10**6
_FEATURE_COUNT = 128
_BATCH_ROWS = 25_000


def _make_batch(batch_index: int, has_list_column: bool) -> pa.Table:
    values = np.random.default_rng(batch_index).standard_normal((_BATCH_ROWS, _FEATURE_COUNT), np.float32)
    ids = {"id": [f"doc-{batch_index}-{row}" for row in range(_BATCH_ROWS)]}
    if has_list_column:
        return pa.table(
            ids | {"v": pa.FixedSizeListArray.from_arrays(values.ravel(), _FEATURE_COUNT).cast(pa.list_(pa.float32()))}
        )
    return pa.table(ids | {f"x{column}": values[:, column] for column in range(_FEATURE_COUNT)})


def _convert_to_matrix(table: pa.Table) -> np.ndarray:
    """Return the same array as tiledist, by the code that a user of Arrow would write."""
    if "v" in table.column_names:
        return table["v"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return np.concatenate([batch.to_tensor().to_numpy() for batch in table.drop_columns("id").to_batches()])


def _time_loading(
    name: str, has_list_column: bool, writer: Any, read_with_arrow: Callable[[Path], pa.Table]
) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        path, batch_index = Path(directory, name), 0
        with writer(str(path), _make_batch(0, has_list_column).schema) as file:
            while not batch_index or path.stat().st_size < _FILE_BYTES:
                file.write_table(_make_batch(batch_index, has_list_column))
                batch_index += 1

        def read_with_tiledist() -> object:
            return np.asarray(read_rows(path, ReadOptions(id="id")).values)

        times = measure_best_times(
            {
                "tiledist": read_with_tiledist,
                "table": lambda: read_with_arrow(path),
                "matrix": lambda: _convert_to_matrix(read_with_arrow(path)),
            },
            round_count=4,
        )
        label = f"{name}, {path.stat().st_size / 1e6:,.0f} MB"
    for peer, suffix in ("table", "alone"), ("matrix", "and a matrix"):
        detail = f"{format_duration(times['tiledist'])} against {format_duration(times[peer])}"
        yield Measurement(
            f"{label}: {read_with_arrow.__name__} {suffix}", times["tiledist"] / times[peer], "x", 1.3, True, detail
        )


def time_parquet() -> Iterator[Measurement]:
    """string ids and 128 float32 features"""
    yield from _time_loading("list.parquet", True, pq.ParquetWriter, pq.read_table)
    yield from _time_loading("wide.parquet", False, pq.ParquetWriter, pq.read_table)


def time_csv() -> Iterator[Measurement]:
    """the same table as CSV"""
    yield from _time_loading("wide.csv", False, pyarrow.csv.CSVWriter, pyarrow.csv.read_csv)


BENCHMARKS = (time_parquet, time_csv)
