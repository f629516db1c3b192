from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiledist.formats import ReadOptions, read_rows


@pytest.fixture
def read_text(tmp_path):
    """Return a function that writes text to a file and reads its rows."""

    def read_file(content, name="table.csv", **options):
        (tmp_path / name).write_text(content, "utf-8", newline="")
        return read_rows(tmp_path / name, ReadOptions(**options))

    return read_file


@pytest.fixture(params=["loaded", "streamed", "arrow"])
def read_columns(request, tmp_path):
    """Return a function that writes columns in a typed format and reads their rows."""

    def read_table(columns, /, **options):
        table, path = pa.table(columns), Path(tmp_path, "a.arrow" if request.param == "arrow" else "a.parquet")
        if request.param == "arrow":
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write_table(table)
        else:
            pq.write_table(table, path, row_group_size=2)
        return read_rows(path, ReadOptions(max_loaded_bytes=1 if request.param == "streamed" else 1 << 28, **options))

    return read_table
