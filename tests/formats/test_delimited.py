import bz2
import gzip
import io
import os
import re
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from tiledist.formats import ReadOptions, read_file_pair, read_rows

CSV_TEXT = "name,height,weight\n001,1.62,55.5\nNA,1.8,-80.25\nJosé,1.75,72\n10317.000010,1.5,60.1\n"
VALUES = [[1.62, 55.5], [1.8, -80.25], [1.75, 72], [1.5, 60.1]]
IDS = ["001", "NA", "José", "10317.000010"]
HEADER, *LINES = CSV_TEXT.splitlines()
BODY = "\n".join(LINES) + "\n"


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_content(write_file):
    return lambda content, name="table.csv", **options: read_rows(write_file(content, name), ReadOptions(**options))


def quote_fields(separator):
    return "\n".join(separator.join(f'"{field}"' for field in line.split(",")) for line in CSV_TEXT.splitlines())


CSV_VARIANTS = {
    "clean": CSV_TEXT,
    "crlf": CSV_TEXT.replace("\n", "\r\n"),
    "cr": CSV_TEXT.replace("\n", "\r"),
    "no last line end": CSV_TEXT.rstrip(),
    "byte-order mark": CSV_TEXT.encode("utf-8-sig"),
    "utf-16 with tabs": CSV_TEXT.replace(",", "\t").encode("utf-16"),
    "semicolons": CSV_TEXT.replace(",", ";"),
    "decimal commas": re.sub(r"(;-?\d+)\.", r"\1,", CSV_TEXT.replace(",", ";")),
    "quoted decimal commas": re.sub(r'(,"-?\d+)\.', r"\1,", quote_fields(",")),
    "pipes": CSV_TEXT.replace(",", "|"),
    "quotes": quote_fields(","),
    "spaces before quotes": quote_fields(", "),
    "spaces around fields": CSV_TEXT.replace(",", " , "),
    "title": "Survey of 2020\n\n" + CSV_TEXT,
    "title with separators": "Survey,,\n,,\n" + CSV_TEXT,
    "title above semicolons": "Survey, second part\n\n" + CSV_TEXT.replace(",", ";"),
    "export details": "Exported:,today\nBy:,a script\n\n" + CSV_TEXT,
    "comment": "# Constructed from biom file\n" + CSV_TEXT,
    "excel's separator line": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "blank lines": "\n" + CSV_TEXT.replace("\n", "\n\n"),
    "line of spaces": CSV_TEXT.replace("\nNA", "\n   \nNA"),
    "rows of separators": CSV_TEXT + ",,\n,,\n",
    "empty last column": CSV_TEXT.replace("\n", ",\n"),
    "rows end in a separator": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "capitals": HEADER.upper() + "\n" + BODY,
    "pandas index": f",{HEADER}\n" + "".join(f"{number},{line}\n" for number, line in enumerate(LINES)),
    "r row names": HEADER + "\n" + "".join(f'"{number}",{line}\n' for number, line in enumerate(LINES, 1)),
    "totals": CSV_TEXT + "Total,6.67,107.35\n",
    "text with a line break": HEADER + ",remark\n" + BODY.replace("\n", ',"two\nlines"\n'),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_rows(read_content, variant):
    rows = read_content(CSV_VARIANTS[variant], id="name")
    assert_array_equal(rows.values, VALUES)
    assert rows.ids.to_pylist() == IDS
    assert [name.lower() for name in rows.columns] == ["height", "weight"]


@pytest.mark.parametrize(
    ("name", "compress"),
    [("a.csv.gz", gzip.compress), ("A.TSV.BZ2", bz2.compress), ("a.zst", lambda raw: pa.compress(raw, "zstd", True))],
)
def test_compressed_text_is_read(read_content, name, compress):
    compressed = compress(CSV_TEXT.encode())
    assert_array_equal(read_content(compressed, name, id="name").values, VALUES)
    with pytest.raises(ValueError, match="cannot be read"):
        read_content(compressed[:-12], name, id="name")


def test_standard_input_and_pipes_are_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV_TEXT.encode())))
    assert_array_equal(read_rows("-", ReadOptions(id="name")).values, VALUES)
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(CSV_TEXT.encode())
        assert_array_equal(read_rows(f"/dev/fd/{reader}", ReadOptions(id="name")).values, VALUES)


@pytest.mark.parametrize("filler_count", [0, 3000])
def test_cp1252_requires_the_encoding_option(read_content, filler_count):
    content = (HEADER + "\n" + "x,1.5,2.5\n" * filler_count + BODY).encode("cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        read_content(content, id="name")
    assert read_content(content, id="name", encoding="cp1252").ids.to_pylist()[filler_count:] == IDS


@pytest.mark.parametrize(
    ("content", "values", "columns"),
    [
        ("1.5,2\n3,4\n", [[1.5, 2], [3, 4]], None),
        ("1,2,3\n", [[1, 2, 3]], None),
        ("0,0\n1.5,2.5\n", [[0, 0], [1.5, 2.5]], None),
        ("1,5;2,5\n3,5;4,25\n", [[1.5, 2.5], [3.5, 4.25]], None),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", [[5.1, 3.5], [4.9, 3]], None),
        ("cat,0.5,0.25\ndog,0.75,1\n", [[0.5, 0.25], [0.75, 1]], None),
        ("1.5\n2.5\n", [[1.5], [2.5]], None),
        ('x\n1.5\n""\n2\n', [[1.5], [np.nan], [2]], ("x",)),
        ("0,1\n0.5,1.0\n2.5,3.0\n", [[0.5, 1], [2.5, 3]], ("0", "1")),
        (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]], ("0", "1")),
        ("age,2019,2020\n5,6,1\n7,8,2\n", [[5, 6, 1], [7, 8, 2]], ("age", "2019", "2020")),
        ("a,b\n1,\nNA, n/a\n3,inf\n", [[1, np.nan], [np.nan, np.nan], [3, np.inf]], ("a", "b")),
        ("a,b\n+1.5,.5\n \n5.,-Infinity\n1E3,NaN\n", [[1.5, 0.5], [5, -np.inf], [1000, np.nan]], ("a", "b")),
        ("a,b\nTRUE,1\nfalse,2\n,3\n", [[1, 1], [0, 2], [np.nan, 3]], ("a", "b")),
        ("a,none,b\n1,,2\n3,,4\n", [[1, 2], [3, 4]], ("a", "b")),
        ("PassengerId,a\n17,1\n5,2\n", [[1], [2]], ("a",)),
        ("x,y,tags\n1,2,a;b\n3,4,c;d\n", [[1, 2], [3, 4]], ("x", "y")),
        ("# x,y\n1,2\n3,4\n", [[1, 2], [3, 4]], ("x", "y")),
        ("x,,y\n1,2,3\n", [[1, 2, 3]], ("x", "2", "y")),
        ("a\tb\n1\t1.200\n2\t5.600\n", [[1, 1.2], [2, 5.6]], ("a", "b")),
        ("band,a\nU2,1\nInfinity,2\n3M,3\n", [[1], [2], [3]], ("a",)),
    ],
)
def test_header_and_features_are_inferred(read_content, content, values, columns):
    rows = read_content(content)
    assert_array_equal(rows.values, values)
    assert rows.columns == columns


def test_space_aligned_columns_are_read(read_content):
    assert_array_equal(
        read_content("  1.5   -2 \n 10.25   3\n", "a.txt", delimiter=" ").values, [[1.5, -2], [10.25, 3]]
    )
    assert_array_equal(read_content("1.5 -2\n10.25 3\n", "a.txt").values, [[1.5, -2], [10.25, 3]])


LONG_CSV = "a,b\n" + "1.5,2.5\n" * 500


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\nx,y\n", "no numeric column"),
        ("a,b\n1,2\n\n3,4x\n5,6\n", r"table\.csv: line 4, column 'b': '4x' is not a number"),
        (LONG_CSV + "1.5,2..5\n", "line 502, column 'b'"),
        ("#Site\t12\t7\na\t1\t2\nb\t3\t4\n", "--header or --no-header"),
        ("a,b\n1,$5\n2,$6\n", "line 2, column 'b'.*plain numbers"),
        ("a\tb\n1\t1.200\n2\t560\n", r"--decimal \."),
        ("a;b\n1;1,234\n2;560\n", "--decimal"),
        ("a;b\n1,5;1.234\n2,5;560\n", "line 2, column 'b'"),
        (LONG_CSV + "1.5", "line 502 has 1 field where the table has 2"),
        (LONG_CSV + "1,2,3\n", "line 502 has 3 fields"),
        ("a,b\n" + "1,x\n" * 500 + '2,"open\n3,y\n', "line 502 has a quote"),
        ("a,b\n1,2,3,4\n5,6,7,8\n", "line 1 has 2 fields.*--skip-rows"),
        ("country,2019,2020\nPeru,5,4\nChad,7,6\n", "--header or --no-header"),
        ("x\n1,5\n2,5\n", "line 1 has 1 field and"),
        ("Title,,\nb,1,2\nc,3,4\n", "--header or --no-header"),
        ("0,1,2\n5,6,7\n", "--header or --no-header"),
        ("5.1,3.x,1.4\n4.9,3.0,1.4\n", "--header or --no-header"),
        ("No,a\n" + "".join(f"{number},0.5\n" for number in range(1, 20)), "'No' counts the rows.*--id"),
    ],
)
def test_invalid_text_raises_with_location_or_option(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_options_resolve_ambiguous_input(read_content):
    years = "country,2019,2020\nPeru,5,4\nChad,7,6\n"
    assert_array_equal(read_content(years, header=True).values, [[5, 4], [7, 6]])
    assert_array_equal(read_content(years, id="country").values, [[5, 4], [7, 6]])
    assert_array_equal(read_content("0,1,2\n5,6,7\n", header=False).values, [[0, 1, 2], [5, 6, 7]])
    assert_array_equal(read_content("a;b\n1;1,234\n", decimal=",").values, [[1, 1.234]])
    assert_array_equal(read_content("group,other\na,b\n1,2\n", skip_rows=1).values, [[1, 2]])
    assert_array_equal(read_content("a,b\n1,2\n3,4x\n", exclude=("B",)).values, [[1], [3]])
    assert_array_equal(read_content('a,b,c,"d,e"\n1,2,3,4\n', columns=("d,e", "b:c,1")).values, [[4, 2, 3, 1]])


def test_unknown_or_non_numeric_column_raises(read_content):
    with pytest.raises(ValueError, match="no column 'hieght' for --columns; did you mean 'height'"):
        read_content(CSV_TEXT, columns=("hieght",))
    with pytest.raises(ValueError, match="no column 'key' for --id"):
        read_content(CSV_TEXT, id="key")
    with pytest.raises(ValueError, match="line 2, column 'a': 'x' is not a number"):
        read_content("a,b\nx,1\n", columns=("a", "b"))


def test_notes_list_used_and_skipped_columns(read_content):
    notes = read_content("id,kind,a,b\n7,x,1,2\n7,y,3,4\n").notes
    assert notes == ("2 rows, 2 features (a, b); left out as text: kind; left out as ids (see --id): id",)
    assert "not unique" in read_content("id,a\n7,1\n7,3\n", id="id").notes[-1]


def test_two_tables_are_aligned_by_name(write_file):
    first = write_file("key,a,b\nx,1,2\n", "first.csv")
    left, right = read_file_pair(first, write_file("extra;B ;A\n9;4;3\n"), ReadOptions(id="key"))
    assert_array_equal(right.values, [[3, 4]])
    assert (left.ids.to_pylist(), right.ids) == (["x"], None)
    assert "left out: extra" in right.notes[-1]
    assert_array_equal(read_file_pair(first, write_file("3,4\n"))[1].values, [[3, 4]])
    with pytest.raises(ValueError, match=r"no column 'b' to match that of .*first\.csv"):
        read_file_pair(first, write_file("a,c\n3,4\n"))
    with pytest.raises(ValueError, match=r"has 2 features and .* has 3"):
        read_file_pair(first, write_file("3,4,5\n"))
    with pytest.raises(ValueError, match="neither"):
        read_file_pair(first, first, ReadOptions(id="kye"))


def test_wide_and_multi_block_files_are_read(read_content):
    values = np.random.default_rng(0).normal(size=(40, 3000))
    text = "\n".join(",".join(map(repr, row)) for row in values.tolist())
    assert_array_equal(read_content(text).values, values)
    assert_array_equal(read_content(text.replace(",", "\n")).values, values.reshape(-1, 1))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arrays(np.float64, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=6)),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "\n \n"]),
)
def test_floats_round_trip_exactly(tmp_path_factory, values, delimiter, ending):
    path = tmp_path_factory.mktemp("floats") / "a.csv"
    lines = [[f"x{column}" for column in range(values.shape[1])], *(map(repr, row) for row in values.tolist())]
    path.write_text("\n".join(map(delimiter.join, lines)) + ending)
    assert_array_equal(read_rows(path).values, values)
