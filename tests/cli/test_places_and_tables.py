"""Geographic points, boxes, mixed tables and custom measures on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tiledist as td

PEOPLE = """\
id,age,city,size,smoker,joined,zip
a,30,Oslo,small,true,2020-01-01,00100
b,,Oslo ,large,false,2020-01-05,00100
c,50,None,medium,FALSE,,10200
d,40,,small,,2020-01-02 12:00:00,00300
"""
FRAME = pd.DataFrame(
    {
        "age": [30, None, 50, 40],
        "city": ["Oslo", "Oslo", "None", None],
        "size": pd.Categorical(["small", "large", "medium", "small"], ["small", "medium", "large"], ordered=True),
        "smoker": pd.array([True, False, False, None], "boolean"),
        "joined": np.array(["2020-01-01", "2020-01-05", "NaT", "2020-01-02T12"], "M8[s]"),
        "zip": ["00100", "00100", "10200", "00300"],
    }
)
LEVELS = "--categories", "size=small:medium:large"


def get_error_output(result):
    assert result.status == 1
    return result.err


def test_latitude_and_longitude_are_found_by_name_in_each_file(tiledist):
    Path("cities.csv").write_text("name,people,Longitude,Latitude\nParis,2,2.35,48.85\nRome,3,12.5,41.9\n")
    Path("queries.csv").write_text("lat,lng\n45.46,9.19\n")
    expected = td.cdist([[48.85, 2.35], [41.9, 12.5]], [[45.46, 9.19]], "vincenty", unit="km")
    options = "--metric", "geodesic", "--unit", "km", "--id", "name"
    np.testing.assert_array_equal(tiledist("pairwise", "cities.csv", "queries.csv", *options).matrix, expected)
    result = tiledist("knn", "cities.csv", "-q", "queries.csv", "-k", 1, "--columns", "Longitude,Latitude", *options)
    assert result.table[1] == ["0", "Rome", "1", str(expected[1, 0])]


def test_ambiguous_or_unnamed_coordinate_columns(tiledist):
    Path("trips.csv").write_text("from_lat,from_lon,to_lat,to_lon\n1,2,3,100\n5,6,7,8\n")
    assert "have 4 columns" in get_error_output(tiledist("pairwise", "trips.csv", "--metric", "haversine"))
    distances = tiledist("pairwise", "trips.csv", "--metric", "haversine", "--columns", "to_lon,to_lat").matrix
    assert distances[0, 1] == td.pdist([[3, 100], [7, 8]], "haversine")
    Path("unnamed.csv").write_text("100,2\n")
    assert "row 0 of unnamed.csv" in get_error_output(tiledist("pairwise", "unnamed.csv", "--metric", "haversine"))


def test_box_coordinates_are_found_by_name(tiledist):
    Path("boxes.csv").write_text("score,xmin,xmax,ymin,ymax\n.9,0,2,0,2\n.8,0,2,0,1\n.7,5,6,5,6\n")
    assert tiledist("radius", "boxes.csv", "--metric", "iou", "-r", 0.5).table[1] == ["0", "1", "1", "0.5"]
    Path("sized.csv").write_text("x,y,width,height\n0,0,2,2\n")
    assert "column 'width'" in get_error_output(tiledist("pairwise", "sized.csv", "--metric", "iou"))


def test_gower_on_csv_and_parquet_matches_dataframe(tiledist):
    Path("people.csv").write_text(PEOPLE)
    FRAME.to_parquet("people.parquet")
    expected = td.pdist(FRAME, "gower", square=True)
    for files in (["people.csv", *LEVELS], ["people.parquet"], ["people.parquet", "people.csv"]):
        np.testing.assert_array_equal(tiledist("pairwise", *files, "--metric", "gower").matrix, expected)
    settings = "--kinds", "Age=nominal,smoker=symmetric", "--ranges", "joined=2020-01-01..2021-01-01"
    result = tiledist("pairwise", "people.csv", "--metric", "gower", *LEVELS, *settings, "--weights", "1,2,3,4,5,6")
    params = {"kinds": {"age": "nominal", "smoker": "nominal"}, "ranges": {"joined": ("2020", "2021")}}
    np.testing.assert_array_equal(result.matrix, td.pdist(FRAME, "gower", square=True, w=range(1, 7), **params))
    assert tiledist("dedupe", "people.csv", "--metric", "gower", "-r", 0.1).status == 0


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ("01/02/2020 03/04/2020", [], "line 2, column 'b': '01/02/2020' may have the day"),
        ("2020-01-01 2020-01-02 soon", [], "line 4, column 'b': 'soon' is not a date"),
        ("1 2 ND", [], "make it nominal"),
        ("u v", ["--kinds", "b=ordinal"], "text has no order"),
        ("u v", ["--kinds", "c=nominal"], "no column 'c'"),
        ("u v", ["--kinds", "nominal"], "COLUMN=KIND"),
    ],
)
def test_ambiguous_column_is_an_error_unless_declared_nominal(tiledist, values, options, message):
    Path("t.csv").write_text("a,b\n" + "".join(f"1.5,{value}\n" for value in values.split()))
    assert message in get_error_output(tiledist("pairwise", "t.csv", "--metric", "gower", *options))
    assert tiledist("pairwise", "t.csv", "--metric", "gower", "--kinds", "b=nominal").matrix[0, 1] == 0.5


def test_custom_measure_loads_from_file_or_module_but_not_from_an_expression(tiledist):
    Path("rows.csv").write_text("x\n0\n4\n")
    Path("mine.py").write_text(
        "import tiledist\nprint('hello')\ntwice = tiledist.custom(lambda x, y: abs(x - y) * 2.0)"
    )
    for name in ("mine.py:twice", "mine:twice"):
        result = tiledist("pairwise", "rows.csv", "--metric", name)
        assert result.matrix.tolist() == [[0, 8], [8, 0]]
        assert result.err.count("hello") == 1
    for name, message in (("mine.py:other", "other = "), ("no.py:a", "no file"), ("lambda x, y: x", "FILE.py:NAME")):
        assert message in get_error_output(tiledist("pairwise", "rows.csv", "--metric", name))


def test_text_that_may_not_be_categorical_warns(tiledist):
    Path("t.csv").write_text("name,city\n" + "".join(f"n{i},{'Oslo' if i else 'OSLO'}\n" for i in range(10)))
    stderr = tiledist("pairwise", "t.csv", "--metric", "gower", "--quiet").err
    assert "both 'OSLO' and 'Oslo'" in stderr
    assert "no two rows share a value of 'name'" in stderr
