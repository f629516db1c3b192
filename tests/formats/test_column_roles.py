"""A column that holds numbers, dates or vectors is read or is an error. Only text and ids are skipped."""

import datetime
import json
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tiledist.formats import ReadOptions, read_rows

VECTORS = np.array([[0, 0.25], [0, 0.25], [-1, 0.5]])


@pytest.mark.parametrize(
    "texts",
    [
        ["[0,0.25]", "[0,0.25]", "[-1,0.5]"],
        ["[0.0, 2.5e-1]", "[ 0, .25 ]", "[-1.0, 0.5]"],
        ["[0.   0.25]", "[0.\n 0.25]", "[-1.   0.5]"],
        ["{0,0.25}", "{0,0.25}", "{-1,0.5}"],
    ],
)
def test_vectors_written_as_text_are_the_features(read_text, read_columns, texts):
    lines = [f'{doc},{n},"{text}"' for doc, n, text in zip("abc", (12, 40, 12), texts, strict=True)]
    assert_array_equal(read_text("\n".join(["doc,n,embedding", *lines])).values, VECTORS)
    assert_array_equal(read_text("\n".join(lines)).values, VECTORS)
    assert_array_equal(np.asarray(read_columns({"n": [12, 40, 12], "embedding": texts}).values), VECTORS)


@pytest.mark.parametrize("shape", [(3, 2), (3, 1, 2)])
def test_arrow_tensors_are_the_features(read_columns, shape):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS.reshape(shape).astype(np.float32))
    values = np.asarray(read_columns({"n": [12, 40, 12], "embedding": tensors}).values)
    assert_array_equal(values, VECTORS.astype(np.float32), strict=True)


def test_a_missing_vector_is_an_undefined_row(read_text, read_columns):
    expected = [[np.nan, np.nan], [np.nan, np.nan], [1, 2], [3, np.nan]]
    assert_array_equal(np.asarray(read_columns({"v": [None, None, [1.0, 2.0], [3.0, None]]}).values), expected)
    assert_array_equal(read_text('doc,v\na,\nb,NA\nc,"[1,2]"\nd,"[3,null]"\n').values, expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([[[1.0, 2.0]]] * 3, "several numbers"),
        ([{"x": 1.0, "y": 2.0}] * 3, "several numbers"),
        ([{"page": 1, "source": "a"}] * 3, "numbers among other text"),
        ([np.float32([1, 2]).tobytes()] * 3, "bytes"),
        ([["1.5", "2"]] * 3, "several numbers"),
        (["1.5 2.5"] * 3, "several numbers"),
        (["(1.5, 2.5)"] * 3, "several numbers"),
        (["1.5", "2", None], "numbers as text"),
        (["<LOD", "ND", "7.1"], "numbers among other text"),
        ([datetime.datetime(2024, 1, 31)] * 3, "dates"),
        ([datetime.date(2024, 1, 31)] * 3, "dates"),
        ([datetime.timedelta(1)] * 3, "dates"),
    ],
)
def test_a_typed_column_with_numbers_or_dates_is_not_skipped(read_columns, column, message):
    with pytest.raises(ValueError, match=f"column 'other' holds {message}.*--exclude 'other'"):
        read_columns({"n": [1.0, 2.0, 4.0], "other": column})
    for options in {"exclude": ("other",)}, {"columns": ("n",)}, {"carried_columns": ("other",)}:
        assert read_columns({"n": [1.0, 2.0, 4.0], "other": column}, **options).columns == ("n",)


def test_numbers_stored_as_text_or_in_a_dictionary_are_read(read_columns):
    rows = read_columns({"a": ["1.5", None], "b": pa.array([7, 9]).dictionary_encode()}, columns=("a,b",))
    assert_array_equal(np.asarray(rows.values), [[1.5, 7], [np.nan, 9]])


@pytest.mark.parametrize(
    "texts",
    [
        ["09", "10", "23"],
        ["<LOD", "ND", "7.1"],
        ["ND", "ND", "<0.5"],
        [*["ND"] * 300, "7.1"],
        ["U2", "311", "Blur"],
        ["2024-01-31", "2024-02-01"],
        ["1/14/2024", "Jan 14 2024"],
        ["12:30", "08:15"],
        ["12 kg", "7.5 kg"],
        ["true", "false", "unknown"],
        ["1;2;3", "4;5;6"],
        ["POINT (2.35 48.85)", "POINT (0 1)"],
        ['"[[1, 2]]"', '"[[3, 4]]"'],
        ['"[0.1 0.2 ... 0.9]"', '"[0.1 0.2 ... 0.8]"'],
    ],
)
def test_a_text_column_with_numbers_or_dates_is_not_skipped(read_text, texts):
    content = "x,other\n" + "".join(f"0.5,{text}\n" for text in texts)
    with pytest.raises(ValueError, match="column 'other'"):
        read_text(content)
    assert read_text(content, exclude=("other",)).columns == ("x",)


def test_zero_padded_digits_are_numbers_when_selected(read_text):
    assert_array_equal(read_text("hour,x\n09,1\n10,2\n", columns=("hour,x",)).values, [[9, 1], [10, 2]])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("index,a,b\n40,1,2\n977,1,2\n", "index"),
        ("label\tGroup\tnumOtus\tOtu1\tOtu2\n0.03\tA\t2\t5\t1\n0.03\tB\t2\t0\t4\n", "label"),
        ("Group\tnumOtus\tOtu1\tOtu2\nA\t2\t5\t1\nB\t2\t0\t4\n", "numOtus"),
        ("a,b,Total\n1,2,3\n4,0.5,4.5\n", "Total"),
        ("year,a,b,Sum\n2020,1,2,3\n2024,4,,4\n", "Sum"),
    ],
)
def test_metadata_is_a_feature_only_on_request(read_text, content, name):
    with pytest.raises(ValueError, match=f"column '{name}'.*--exclude '{name}'"):
        read_text(content)
    assert name in read_text(content, columns=(name,)).columns


def test_a_column_named_total_is_a_feature_unless_it_is_a_sum(read_text):
    assert read_text("a,b,Total\n1,2,3\n4,1,9\n").columns == ("a", "b", "Total")


@pytest.mark.parametrize("content", ["gene,A,B\n7157,5,0\n672,1,3\n", "gene,101,102\ng1,5,0\ng2,1,3\n"])
def test_numbers_as_names_of_a_transposed_table_need_an_option(read_text, content):
    with pytest.raises(ValueError, match=r"--id 'gene'|--header"):
        read_text(content, transpose=True)
    assert_array_equal(read_text(content, transpose=True, id="gene").values, [[5, 1], [0, 3]])


def test_a_formula_without_a_saved_value_is_an_error(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["x", "y", "ratio"], [1, 2, "=A2/B2"], [3, 5, "=A3/B3"]:
        workbook.active.append(row)
    workbook.save(path := tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="column 'ratio' has a formula without a saved value in C2"):
        read_rows(path)
    assert_array_equal(read_rows(path, ReadOptions(exclude=("ratio",))).values, [[1, 2], [3, 5]])


@pytest.mark.parametrize(
    "texts",
    [
        ["40001234123412341", "40001234123412342"],
        [*["1"] * 300, "-9007199254740993"],
        ["40001234123412340", "40001234123412344"],
        ["40001234123412341.0", "40001234123412342.0"],
        ["123456789012345678901234567890", "0.5"],
        ["1.000000000000000001", "1.000000000000000002"],
        ['"[40001234123412341]"', '"[40001234123412342]"'],
    ],
)
def test_text_that_float64_would_round_is_an_error(read_text, texts):
    with pytest.raises(ValueError, match=r"column 'code'.* has more digits than float64 holds"):
        read_text("\n".join(["code", *texts]), is_deduplicating=True)


def test_large_and_long_floats_are_read(read_text):
    texts = ["6.02e23", "9007199254740992", "1.000000000000000056e-01", "0.1000000000000000055511", "inf"]
    assert_array_equal(read_text("\n".join(["x", *texts])).values[:, 0], list(map(float, texts)))


@pytest.mark.parametrize("values", [["1000000000000000001", "1000000000000000002"], ["1.000000000000000001", "1"]])
def test_decimals_that_float64_would_round_are_an_error(read_columns, values):
    with pytest.raises(ValueError, match="more digits than float64 holds"):
        np.asarray(read_columns({"amount": list(map(Decimal, values))}).values)


def test_decimals_become_the_nearest_float(read_columns):
    column = pa.array([Decimal("0.1"), Decimal("1234.56"), None], pa.decimal128(38, 18))
    assert_array_equal(np.asarray(read_columns({"amount": column}).values)[:, 0], [0.1, 1234.56, np.nan])


def test_json_integers_beyond_64_bits_are_not_rounded(read_text):
    content = "\n".join(json.dumps({"hash": 2**64 - offset, "x": 1.5}) for offset in (1, 2))
    assert read_text(content, "a.jsonl", id="hash").ids.to_pylist() == [str(2**64 - 1), str(2**64 - 2)]
    with pytest.raises(ValueError, match="more digits than float64 holds"):
        read_text(content, "a.jsonl")


def test_markers_among_numbers_are_missing_values(read_text, read_columns):
    assert_array_equal(read_text("a,b\n1,?\n2,7.5\n").values, [[1, np.nan], [2, 7.5]])
    expected = [[1, np.nan], [np.nan, np.nan], [3, 7.5]]
    assert_array_equal(read_text("a,b\n1,ND\n-999.0,NA\n3,7.5\n", missing=("ND", "-999")).values, expected)
    rows = read_columns({"a": [1, -999, 3], "b": [-999.0, None, 7.5]}, missing=("-999",))
    assert_array_equal(np.asarray(rows.values), expected)


@pytest.mark.parametrize("value", ["1984", "12345e78", "2024-01-31", "1, 2"])
def test_a_rare_number_in_free_text_is_text(read_text, read_columns, value):
    titles, numbers = [value, *(f"title {index}" for index in range(30))], [index**2 for index in range(31)]
    lines = [f'"{title}",{number}' for title, number in zip(titles, numbers, strict=True)]
    assert read_text("\n".join(["title,x", *lines])).values[:, 0].tolist() == numbers
    assert np.asarray(read_columns({"title": titles, "x": numbers}).values)[:, 0].tolist() == numbers


@pytest.mark.parametrize(
    "values",
    [
        ["ND"] * 500 + ["7.1"],
        [f"failed run {index}" for index in range(300)] + [f"{index}.5" for index in range(300)],
        ["1/2", "3/4", "1 1/4"],
        ["1.5±0.1", "2 +/- 0.1"],
        ["2024-Q1", "2024-Q2"],
        ["['0', '0.25']", "['1', '0.5']"],
    ],
)
def test_measurements_among_text_are_an_error(read_text, values):
    with pytest.raises(ValueError, match="column 'v'"):
        read_text("\n".join(["v,x", *(f'"{value}",1' for value in values)]))


def test_long_integers_in_json_vectors_are_not_rounded(read_text):
    with pytest.raises(ValueError, match=r"40001234123412341.* has more digits"):
        read_text('{"v": [40001234123412341, 0.5]}\n{"v": [40001234123412342, 0.5]}\n', "a.jsonl")
    assert read_text('{"v": [1e30, 0.5]}\n', "a.jsonl").values.tolist() == [[1e30, 0.5]]
