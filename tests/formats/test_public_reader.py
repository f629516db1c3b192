import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import tiledist as td

ROWS = np.random.default_rng(0).random((30, 4), np.float32)


@pytest.mark.parametrize("file_count", [1, 3])
@pytest.mark.filterwarnings("ignore:the fit has no structure")
def test_every_call_takes_the_rows_of_a_data_set(tmp_path, file_count):
    table = pa.table({"doc": [f"d{row}" for row in range(30)], "vector": list(ROWS)})
    for index in range(file_count):
        pq.write_table(table.slice(index * 30 // file_count, 30 // file_count), tmp_path / f"{index}.parquet")
    rows = td.read(tmp_path, id="doc")
    assert rows.ids.tolist() == table["doc"].to_pylist()
    for call in (
        td.pdist,
        lambda X: td.cdist(ROWS, X),
        lambda X: td.knn(X, k=2).indices,
        lambda X: td.Index(X).radius(X, r=0.5).indices,
        lambda X: td.duplicates(X, r=0.4),
        lambda X: td.cmeans(X, 2, seed=0).labels,
        lambda X: X[np.arange(30) % 2 == 0],
    ):
        assert_array_equal(call(rows), call(ROWS))


def test_columns_of_two_files_are_matched_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n0,1\n")
    (tmp_path / "b.csv").write_text("y,x\n1,0\n")
    first, second = td.read(tmp_path / "a.csv"), td.read(tmp_path / "b.csv")
    assert first.ids is None and td.cdist(first, second).item() == 0
    assert type(first[:1]) is type(first + 1) is np.ndarray


@pytest.mark.parametrize(
    ("text", "metric", "expected"),
    [
        ("id,word\na,cat\nb,cot\n", "levenshtein", 1),
        ("id,color,size\na,red,1\nb,red,2\n", "gower", 0.5),
        ("id,lon,lat\na,0,90\nb,120,90\n", "haversine", 0),
        ("id,bits\na,11000000\nb,10000000\n", "jaccard", 0.5),
    ],
)
def test_metric_selects_the_input_type(tmp_path, text, metric, expected):
    (tmp_path / "a.csv").write_text(text)
    rows = td.read(tmp_path / "a.csv", id="id", metric=metric)
    assert rows.ids.tolist() == ["a", "b"] and getattr(rows[:1], "ids", None) is None
    assert td.pdist(rows, metric).item() == pytest.approx(expected, abs=1e-3)


def test_errors_name_keyword_arguments(tmp_path):
    (tmp_path / "a.csv").write_text("country,2019,2020\nPeru,1,2\n")
    with pytest.raises(ValueError, match="header=False"):
        td.read(tmp_path / "a.csv")
    with pytest.raises(TypeError, match="columns must be a string or a list"):
        td.read(tmp_path / "a.csv", columns=[1])
