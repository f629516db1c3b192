import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tiledist.formats import ReadOptions, read_file_pair, read_rows

VALUES = np.arange(12, dtype=np.float32).reshape(4, 3) / 8


@pytest.fixture
def write_npy(tmp_path):
    def save(values, name="a.npy"):
        np.save(tmp_path / name, values)
        return tmp_path / name

    return save


@pytest.fixture
def write_parquet(tmp_path):
    def save(**columns):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=3)
        return tmp_path / "a.parquet"

    return save


def test_npy_is_mapped_read_only(write_npy):
    values = read_rows(write_npy(VALUES)).values
    assert isinstance(values, np.memmap)
    assert not values.flags.writeable
    assert_array_equal(values, VALUES, strict=True)


def test_npy_columns_are_selected_by_position(write_npy):
    assert_array_equal(read_rows(write_npy(VALUES), ReadOptions(columns=("3,1",))).values, VALUES[:, [2, 0]])
    assert_array_equal(read_rows(write_npy(VALUES), ReadOptions(exclude=("1:2",))).values, VALUES[:, [2]])
    with pytest.raises(ValueError, match="have no names"):
        read_rows(write_npy(VALUES), ReadOptions(columns=("a",)))
    with pytest.raises(ValueError, match="have no names"):
        read_file_pair(write_npy(VALUES), write_npy(VALUES), ReadOptions(columns=("a",)))


def test_one_dimension_is_a_column_or_a_query(write_npy):
    assert read_rows(write_npy(VALUES[0])).values.shape == (3, 1)
    assert read_file_pair(write_npy(VALUES), write_npy(VALUES[0], "q.npy"))[1].values.shape == (1, 3)


def test_column_names_apply_only_to_the_file_with_a_header(write_npy, write_parquet):
    table = write_parquet(key=["x"], a=[1.0], b=[2.0], c=[3.0], d=[4.0])
    options = ReadOptions(id="key", columns=("d,b,a",))
    for named, unnamed in (
        read_file_pair(table, write_npy(VALUES), options),
        read_file_pair(write_npy(VALUES), table, options)[::-1],
    ):
        assert_array_equal(named.values, [[4, 2, 1]])
        assert_array_equal(unnamed.values, VALUES)
        assert named.ids.to_pylist() == ["x"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([{"a": 1}]), "never loaded"),
        (np.array([["a"]]), "not real numbers"),
        (np.ones((2, 2), complex), "not real numbers"),
        (np.ones((2, 2, 2)), "shape"),
        (np.ones((0, 2)), "shape"),
    ],
)
def test_invalid_npy_raises(write_npy, values, message):
    with pytest.raises(ValueError, match=message):
        read_rows(write_npy(values))


@pytest.mark.parametrize("byte_count", [0, 20, -5])
def test_truncated_file_raises(write_npy, write_parquet, byte_count):
    for path in write_npy(VALUES), write_parquet(a=[1.0]):
        path.write_bytes(path.read_bytes()[:byte_count])
        with pytest.raises(ValueError, match="truncated"):
            read_rows(path)


def test_npy_shape_larger_than_the_file_raises(tmp_path):
    with (tmp_path / "a.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 100)})
    with pytest.raises(ValueError, match="truncated"):
        read_rows(tmp_path / "a.npy")


def test_unreadable_path_raises(tmp_path):
    (tmp_path / "a.pkl").touch()
    for name, message in ("none.csv", "No such file"), (".", "is a directory"), ("a.pkl", r"use one of .*\.parquet"):
        with pytest.raises(ValueError, match=message):
            read_rows(tmp_path / name)


@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 3)])
def test_list_column_is_read_as_vectors(write_parquet, list_type):
    path = write_parquet(
        doc=["001", "NA", "c", "d"], year=[1999, 2004, 2001, 2020], v=pa.array(VALUES.tolist(), list_type)
    )
    rows = read_rows(path, ReadOptions(id="doc"))
    assert_array_equal(rows.values, VALUES, strict=True)
    assert rows.ids.to_pylist() == ["001", "NA", "c", "d"]
    assert "left out beside the list column: year" in rows.notes[0]
    assert_array_equal(read_rows(path, ReadOptions(columns=("v,year",))).values[1], [*VALUES[1], 2004])


def test_columns_stay_float32_unless_one_needs_float64(write_parquet):
    a = pa.array([1.5, None, 3, 4], pa.float32())
    expected = np.array([[1.5, 1.5], [np.nan, np.nan], [3, 3], [4, 4]], np.float32)
    assert_array_equal(read_rows(write_parquet(a=a, text=list("wxyz"), b=a)).values, expected, strict=True)
    mixed = read_rows(write_parquet(a=a, count=[2**24 + 1, 0, None, 1], flag=[True, False, True, None])).values
    assert_array_equal(mixed, [[1.5, 2**24 + 1, 1], [np.nan, 0, 0], [3, np.nan, 1], [4, 1, np.nan]], strict=True)


@pytest.mark.parametrize("customers", [[70, 5, 9], [10, 20, 30]])
def test_a_pandas_index_is_not_a_feature(tmp_path, customers):
    frame = pd.DataFrame({"customer": customers, "kind": pd.Categorical(list("xyx")), "a": [1.0, 2.0, 4.0]})
    frame.set_index("customer").to_parquet(tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet").columns == ("a",)
    assert read_rows(tmp_path / "a.parquet", ReadOptions(id="customer")).ids.to_pylist() == customers
    assert read_rows(tmp_path / "a.parquet", ReadOptions(id="kind")).ids.to_pylist() == list("xyx")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"v": [[1.0, 2.0], [1.0], [1.0, 2.0, 3.0]]}, {}, "row 1 has 1 values in column 'v'"),
        ({"u": [[1.0]], "v": [[2.0]]}, {}, "several list columns"),
        ({"a": pa.array([], pa.float64())}, {}, "no rows"),
        ({"a": [2**60 + 1]}, {}, "integer in column 'a' has more digits"),
        ({"a": ["x"], "b": [1.0]}, {"columns": ("a",)}, "'a' holds text"),
        ({"a": [[1.0]], "b": [1.0]}, {"id": "a"}, "cannot serve as an id"),
    ],
)
def test_invalid_parquet_raises(write_parquet, columns, options, message):
    with pytest.raises(ValueError, match=message):
        read_rows(write_parquet(**columns), ReadOptions(**options))
