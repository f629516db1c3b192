"""A result can be written, or the command fails before its search."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from tiledist.cli.batch import BatchRun
from tiledist.formats import FileRows, build_neighbor_result

TEXTS = ["a", "b", "c"]
VIEW_COLUMNS = {
    "text": pa.array(TEXTS, pa.string_view()),
    "list": pa.array([[text] for text in TEXTS], pa.list_(pa.string_view())),
    "struct": pa.array([{"text": text} for text in TEXTS], pa.struct({"text": pa.string_view()})),
    "map": pa.array([[(text, 1)] for text in TEXTS], pa.map_(pa.string_view(), pa.int8())),
}


@pytest.fixture
def forbid_search(monkeypatch):
    monkeypatch.setattr(BatchRun, "require_result", lambda *_: pytest.fail("the search ran"))


def test_nested_view_types_are_carried_and_kept(tiledist):
    pq.write_table(table := pa.table({"x": [1.0, 1.0, 4.0], **VIEW_COLUMNS}), "t.parquet")
    rows, options = table.to_pylist(), ("t.parquet", "--columns", "x")
    assert tiledist("knn", *options, "-k", 1, "--carry", "text:map", "-o", "near.parquet").status == 0
    for name in VIEW_COLUMNS:
        assert pq.read_table("near.parquet")[f"neighbor_{name}"].to_pylist() == [rows[i][name] for i in (1, 0, 0)]
    for kept in ("kept.parquet", "kept/"):
        assert tiledist("dedupe", *options, "-r", 0, "--kept", kept).status == 0
        assert pq.read_table(kept).to_pylist() == rows[::2]


@pytest.mark.usefixtures("forbid_search")
@pytest.mark.parametrize(
    ("column", "output"),
    [
        (pc.run_end_encode(pa.array(TEXTS)), "out.parquet"),
        (pa.array([{}] * 3, pa.struct([])), "out.parquet"),
        (pa.array([(1, 1, 1)] * 3, pa.month_day_nano_interval()), "out.csv"),
    ],
)
def test_unsupported_column_type_fails_early(tiledist, column, output):
    pyarrow.feather.write_feather(pa.table({"x": [1.0, 1.0, 4.0], "extra": column}), "t.arrow")
    for command in (("knn", "-k", 1, "--carry", "extra", "-o"), ("dedupe", "-r", 0, "--kept")):
        assert "column 'extra' holds" in tiledist(*command, output, "t.arrow", "--columns", "x").error


@pytest.mark.usefixtures("forbid_search")
@pytest.mark.parametrize("kept", ["kept.parquet", "kept/"])
def test_damaged_page_of_a_copied_column_fails_early(tiledist, kept):
    Path("data").mkdir()
    for name in "12":
        pq.write_table(pa.table({"x": [1.0, 1.0, 4.0], "text": TEXTS}), path := Path(f"data/{name}.parquet"))
    content, offset = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    path.write_bytes(content[:offset] + b"\xff" * 8 + content[offset + 8 :])
    assert "2.parquet is truncated" in tiledist("dedupe", "data", "--columns", "x", "-r", 0, "--kept", kept).error


@pytest.mark.usefixtures("forbid_search")
def test_repeated_ids_and_missing_extras_fail_early(tiledist, monkeypatch):
    Path("t.csv").write_text("name,x\na,1\na,2\n")
    assert "'a' repeats" in tiledist("pairwise", "t.csv", "--id", "name", "-o", "out.parquet").error
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "needs h5py" in tiledist("knn", "t.csv", "-q", "t.csv", "--id", "name", "-k", 1, "-o", "out.h5").error


def test_batches_of_carried_documents_are_bounded_in_bytes():
    rows = FileRows("t", np.zeros((50, 1)), carried_columns={"text": pa.array(["x" * 12_000] * 50)})
    result = build_neighbor_result(np.zeros((50, 40)), np.ones((50, 40), int), rows, rows)
    sizes = [(len(batch), batch.nbytes) for batch in result.iter_batches(1 << 17)]
    assert sum(row_count for row_count, _ in sizes) == 2000 and max(size for _, size in sizes) <= 1 << 20
