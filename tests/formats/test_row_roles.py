"""No record of a text file is lost as a header, a total or part of a quoted value, and none is renumbered."""

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from tiledist.formats import read_rows


@pytest.mark.parametrize(
    "content",
    [
        "id_1,1.5,2.5\nid_2,3.5,1.5\nid_3,0.5,0.5\n",
        "#ff0000,255,0,0\n#00ff00,0,255,0\n#0000ff,0,0,255\n",
        "#1,0.5,2\n#2,3,1.5\n#3,1,1\n",
        "?,1.5\n2,3\n4,5\n",
    ],
)
def test_a_first_row_of_data_is_not_a_header(read_text, content):
    assert len(read_text(content).values) == 3


@pytest.mark.parametrize(
    "content",
    [
        "gene,101,102\ng1,5,0\ng2,1,3\n",
        "sample_id,400.5,300.5\na,5,0\nb,1,3\n",
        "ND,3,1\n4,5,6\n7,8,9\n",
        "apple\napple\npear\n",
    ],
)
def test_an_ambiguous_first_row_is_an_error(read_text, content):
    with pytest.raises(ValueError, match="--header or --no-header"):
        read_text(content, mixed_types=True)
    assert len(read_text(content, mixed_types=True, header=True).values) == 2


def test_dates_in_the_first_row_are_data(read_text):
    assert len(read_text("2024-01-01,a\n2024-01-02,b\n", mixed_types=True).values) == 2


@pytest.mark.parametrize("options", [{}, {"columns": ("sites",)}, {"mixed_types": True}, {"strings": True}])
def test_a_last_row_is_a_total_only_if_every_column_adds_up(read_text, options):
    content = "firm,sites,revenue\nShell,1,380\nBP,2,240\nTotal,3,{}\n"
    assert len(read_text(content.format(200), **options).values) == 3
    assert len(read_text(content.format(620), **options).values) == 2
    assert len(read_text(content.format(620), total_row=False, **options).values) == 3


def test_a_total_of_one_column_is_ambiguous(read_text):
    content = "firm,sites\nShell,1\nBP,2\nTotal,3\n"
    with pytest.raises(ValueError, match="--total-row or --no-total-row"):
        read_text(content)
    assert [len(read_text(content, total_row=flag).values) for flag in (True, False)] == [2, 3]


@pytest.mark.parametrize(
    "values", [["Doe; Jo", "Doe; Al"], ["Doe; Jo", "Roe; Al"], ["Doe, Jo", "Roe, Al"], ["a|1", "b|2", "c|3"]]
)
def test_single_column_is_not_split_at_a_delimiter_in_its_values(read_text, values):
    content = "\n".join(["name", *values])
    with pytest.raises(ValueError, match="--delimiter"):
        read_text(content, mixed_types=True)
    assert read_text(content, mixed_types=True, delimiter="\t").values.columns[0].levels == values


@pytest.mark.parametrize("filler_count", [0, 300])
def test_unmatched_quotes_do_not_merge_rows(read_text, filler_count):
    names = [*["plain"] * filler_count, '"Big Al', "Bo", 'pipe 12"', "Cy"]
    content = "name\tx\n" + "".join(f"{name}\t{index}.5\n" for index, name in enumerate(names))
    with pytest.raises(ValueError, match=f"line {filler_count + 2} opens a quote.*--no-quotes"):
        read_text(content, "a.tsv", id="name")
    assert read_text(content, "a.tsv", id="name", quotes=False).ids.to_pylist() == names
    assert len(read_text(content, "a.tsv", id="name", quotes=True).values) == len(names) - 2


def test_a_quoted_value_may_span_lines(read_text):
    assert_array_equal(read_text('x,remark\n1,"Hello\nbye, now"\n2,b\n').values, [[1], [2]])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,y\n1,2\n,\n3,4\n", [[1, 2], [np.nan] * 2, [3, 4]]),
        ("x,y\n,\n1,2\n\n3,4\n,\n,\n", [[np.nan] * 2, [1, 2], [3, 4]]),
        ("x,y\n1,2\nNA,NA\n", [[1, 2], [np.nan] * 2]),
        ("x\n1\n\n3\n\n", [[1], [np.nan], [3]]),
        ("x\r\n1\r\n\r\n3\r\n", [[1], [np.nan], [3]]),
        ('x\n1\n""\n', [[1], [np.nan]]),
    ],
)
def test_a_row_of_empty_fields_keeps_its_index(read_text, content, expected):
    assert_array_equal(read_text(content).values, expected)


def test_an_empty_row_of_a_sheet_keeps_its_index(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["x", "y"], [1, 2], [], [3, 4]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert_array_equal(read_rows(tmp_path / "a.xlsx").values, [[1, 2], [np.nan] * 2, [3, 4]])


def test_integers_that_nearly_add_up_are_ambiguous(read_text):
    with pytest.raises(ValueError, match="rounded integers; pass --total-row or --no-total-row"):
        read_text("firm,a,b\nShell,5000,2000\nBP,1,1\nTotal,5000,2000\n")
    assert len(read_text("firm,a,b\nShell,66.66,0.1\nBP,33.33,0.2\nTotal,100,0.3\n").values) == 2
