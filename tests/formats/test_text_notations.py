"""Word vectors, comments with quotes, dates, thousands separators and points."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tiledist.catalog import find_measure
from tiledist.formats import ReadOptions, read_file_pair
from tiledist.formats.measure_options import get_measure_read_options

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "formats"
TOKENS = ["the", ",", '"', "\x85", "1984", "#", "nan", '"we', ". . .", "\u00a0", "total"]
PLACES = get_measure_read_options(find_measure("haversine"))


def format_vectors(values, line_end="\n"):
    return "".join(f"{token} {' '.join(map(str, row))}{line_end}" for token, row in zip(TOKENS, values, strict=True))


@pytest.mark.parametrize("feature_count", [3, 50])
@pytest.mark.parametrize("line_end", ["\n", " \r\n"])
@pytest.mark.parametrize(
    ("name", "has_shape_line"), [("a.vec", True), ("a.vec", False), ("a.txt", True), ("a.txt", False)]
)
def test_word_vectors_keep_every_token(read_text, name, has_shape_line, line_end, feature_count):
    values = np.random.default_rng(0).normal(size=(len(TOKENS), feature_count))
    content = f"{len(TOKENS)} {feature_count}\n" * has_shape_line + format_vectors(values, line_end)
    rows = read_text(content, name, id="1")
    assert_array_equal(rows.values, values)
    assert rows.ids.to_pylist() == TOKENS
    assert (read_text(content, name).ids is None) == (name == "a.txt" and not has_shape_line)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3 2\na 1 2\nb 3 4\n", "states 3 vectors, but it has 2"),
        ("1 2\na 1 9007199254740993\n", "more digits than float64"),
        ("2 2\na 1 2\nb 3\n", "line 3 has 1 fields after its token"),
        ("2 2\na 1 2\nb 3 4 5\n", "line 3 has 3 fields after its token"),
        ("2 2\na 1 2\nb 3 x\n", "line 3, column '3': 'x' is not a number"),
    ],
)
def test_malformed_word_vectors_raise(read_text, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(content, "a.vec")


@pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="the published files are not in ../shared/data")
@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("test_glove.txt", {}, (76, 50)),
        ("lee_fasttext.vec", {}, (1762, 10)),
        ("breast-cancer-wisconsin.data", {"columns": "2:10"}, (699, 9)),
        ("raccoon_labels.csv", {"metric": "iou"}, (217, 4)),
    ],
)
def test_published_files_are_read(name, options, shape):
    assert td.read(DATA_DIRECTORY / name, **options).shape == shape


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
@pytest.mark.parametrize(
    "comment",
    [
        '# Program:featureCounts v2.0; Command:"featureCounts" "-a" "genes.gtf" \n',
        '# made with, "count" -s\tno, "unclosed, and more, words\n',
        "# a long preamble of several words\n" * 30,
    ],
)
def test_comments_above_a_table_are_skipped(read_text, comment, delimiter):
    rows = read_text(comment + "gene,A,B\ng1,1,2\ng2,3,5\ng3,0,0\n".replace(",", delimiter), "a.txt", id="gene")
    assert (rows.values.tolist(), rows.columns) == ([[1, 2], [3, 5], [0, 0]], ("A", "B"))


def read_dates(read_text, texts):
    content = "x,day\n" + "".join(f'1,"{text}"\n' for text in texts)
    return read_text(content, mixed_types=True).values.columns[1].values.astype("M8[us]").tolist()


@pytest.mark.parametrize(
    "date_format",
    ["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y %H:%M", "%b %d %Y", "%A, %B %d, %Y %I:%M %p", "%d-%b-%Y", "%Y/%m/%d %H:%M:%S"],
)
def test_unambiguous_dates_are_read(read_text, date_format):
    dates = [datetime(2024, 2, 1), datetime(2024, 1, 14), datetime(1999, 12, 31)]
    dates = [date.replace(hour=15, minute=7) for date in dates] if "%M" in date_format else dates
    assert read_dates(read_text, ["", *(date.strftime(date_format) for date in dates)]) == [None, *dates]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["1/1/2024", "1/2/2024"], "line 3, column 'day': '1/2/2024' may have the day or the month first"),
        (["1/14/2024", "14/1/2024"], "line 3, column 'day': '14/1/2024' is not a date like the others"),
        (["1/14/2024", "2/30/2024"], "line 3, column 'day': '2/30/2024' is not a date"),
        (["1/14/24", "1/15/24"], "four-digit year"),
    ],
)
def test_ambiguous_or_invalid_dates_raise(read_text, texts, message):
    with pytest.raises(ValueError, match=message):
        read_dates(read_text, texts)


@pytest.mark.parametrize(
    "content",
    ['x,y\n"2,000.5","1,234"\n-7,"1,234,567"\nNA,1.5\n', "x;y\n2.000,5;1.234\n-7;1.234.567\nNA;1,5\n"],
)
def test_thousands_separators_are_read_if_one_number_has_both_marks(read_text, content):
    assert_array_equal(read_text(content).values, [[2000.5, 1234], [-7, 1234567], [np.nan, 1.5]])


def test_thousands_separator_below_the_sample_is_read(read_text):
    assert read_text("x,y\n" + "1.5,2\n" * 300 + '"2,000.5",3\n').values[-1].tolist() == [2000.5, 3]


@pytest.mark.parametrize(
    "texts", [("2,000", "3,000"), ("100,200,300", "1"), ("2,000.5", "2,5"), ("2,000.5", "2.000,5")]
)
def test_ambiguous_separators_raise(read_text, texts):
    with pytest.raises(ValueError, match=r"decimal|several numbers"):
        read_text('x,y\n"{}",1\n"{}",2\n'.format(*texts))


POINTS = "name,population,lat_lon\nParis,2,POINT (2.35 48.85)\nnone,0,\nLondon,9,SRID=4326;POINT(-0.13 51.5)\n"


def test_points_have_the_longitude_first_whatever_their_column_name(read_text, tmp_path):
    expected = np.array([[48.85, 2.35], [np.nan, np.nan], [51.5, -0.13]])
    assert_array_equal(read_text(POINTS, "points.csv", **PLACES).values, expected)
    assert_array_equal(read_text(POINTS, columns=("lat_lon",)).values, expected[:, ::-1])
    (tmp_path / "named.csv").write_text("lon,lat\n2.35,48.85\n")
    for names in ("points.csv", "named.csv"), ("named.csv", "points.csv"):
        pair = read_file_pair(*(tmp_path / name for name in names), ReadOptions(**PLACES))
        assert [rows.values[0].tolist() for rows in pair] == [[48.85, 2.35]] * 2
    with pytest.raises(ValueError, match=r"line 5, column 'lat_lon': 'SRID=3857;.* is not a point"):
        read_text(POINTS + "Oslo,1,SRID=3857;POINT (1 2)\n", **PLACES)
