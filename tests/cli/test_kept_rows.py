"""--kept copies the rows that the search read, unchanged, and a command replaces all of its outputs or none."""

import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiledist.formats.text import delimited_output

STRING_METRIC = "--metric", "levenshtein"


@pytest.mark.parametrize(
    ("name", "lines", "options"),
    [
        ("a.txt", ["apple", 'say "pear", twice', "", "=1+1"], STRING_METRIC),
        ("a.csv", ["-9.6e-01,1.500000000000000000e+00", "-1.0e+00,-inf"], ()),
        ("a.csv", ["name;x", "=1+1;-1,50", "@b;2,0"], ()),
        ("a.csv", ["name,x", " a ,1.0", '"b, ""c""",+2', '"two\nlines",3', ",", "NA,4"], ()),
        ("a.csv", ['"x"', "1", '""', "2"], ()),
        ("a.tsv", ["name\tx", '"Big Al\t1', 'pipe 12"\t2'], ("--no-quotes",)),
        ("a.dat", ["1.0 2", "3 4.50"], ()),
        ("a.jsonl", ['{"x": 1.50, "tags": ["a"]}', '{"tags":null,"x":2}'], ()),
    ],
)
def test_copy_to_the_same_format_is_verbatim(tiledist, name, lines, options):
    duplicate_line = lines[1 if "x" in lines[0] and name != "a.jsonl" else 0]
    Path(name).write_text("\n".join([*lines, duplicate_line]) + "\n")
    assert tiledist("dedupe", name, "-r", 0, *options, "--kept", f"kept-{name}").status == 0
    assert Path(f"kept-{name}").read_text() == "\n".join(lines).replace('"x"\n', "x\n") + "\n"


def test_text_lines_are_copied_as_single_fields(tiledist):
    Path("w.txt").write_text("apple\napple\npear, ripe\n=1+1\n")
    assert tiledist("dedupe", "w.txt", "-r", 0, *STRING_METRIC, "--kept", "k.csv").status == 0
    assert Path("k.csv").read_text() == 'apple\n"pear, ripe"\n\'=1+1\n'


def test_numbers_are_never_escaped_as_formulas(tiledist):
    Path("a.csv").write_text("name,x\n-9.6e-01,-9.6e-01\n-2+3,-1e5\n")
    assert tiledist("dedupe", "a.csv", "--id", "name", "-r", 0, "--kept", "k.tsv").table[1][0] == "-9.6e-01"
    assert Path("k.tsv").read_text() == "name\tx\n-9.6e-01\t-9.6e-01\n'-2+3\t-1e5\n"


def test_numbers_in_text_become_numbers_in_parquet(tiledist):
    Path("a.csv").write_text(
        "id,x,n,zip,ok,price,hash\n1.10,-9.6e-01,3,01234,true,1.50,40001234123412341\n1.1,2,NA,94109,false,,7\n"
    )
    assert tiledist("dedupe", "a.csv", "-r", 0, "--id", "id", "--columns", "x", "--kept", "k.parquet").status == 0
    table = pq.read_table("k.parquet")
    assert table.to_pydict() == {
        "id": ["1.10", "1.1"],
        "x": [-0.96, 2],
        "n": [3, None],
        "zip": ["01234", "94109"],
        "ok": [True, False],
        "price": [1.5, None],
        "hash": [40001234123412341, 7],
    }
    assert (table["n"].type, table["x"].type) == (pa.int64(), pa.float64())


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 40, 10, name="customer"), pd.Index([7, 3, 5]), None])
def test_dataframe_index_and_dtypes_are_preserved(tiledist, index):
    frame = pd.DataFrame({"x": pd.array([1, 1, 2], "Int32"), "kind": pd.Categorical(["a", "a", "b"])}, index)
    frame.to_parquet("a.parquet")
    assert tiledist("dedupe", "a.parquet", "-r", 0, "--columns", "x", "--kept", "k.parquet").status == 0
    expected = frame.iloc[[0, 2]]
    expected = expected.reset_index(drop=True) if index is None else expected
    pd.testing.assert_frame_equal(pd.read_parquet("k.parquet"), expected, check_index_type=False)


@pytest.mark.parametrize("command", [("dedupe", "-r", 0, "--kept", "k.csv"), ("knn", "-k", 1, "--carry", "v")])
def test_a_column_that_the_output_cannot_hold_fails_before_the_search(tiledist, command):
    pq.write_table(pa.table({"v": [[1.0], [np.nan]]}), "a.parquet")
    result = tiledist(*command, "a.parquet")
    assert "column 'v' holds lists" in result.error
    assert "warning" not in result.err  # The search would warn of the undefined row.


MULTI_OUTPUT_COMMANDS = {
    "dedupe": ("dedupe", "-r", 0, "--kept", "first.parquet", "-o", "last.csv"),
    "cmeans": ("cmeans", "-c", 2, "--centers", "first.parquet", "-o", "last.csv"),
    "pairwise": ("pairwise", "--plot", "first.svg", "-o", "last.csv"),
}


@pytest.mark.parametrize("command_name", MULTI_OUTPUT_COMMANDS)
@pytest.mark.parametrize("failing_step", ["write", "rename"])
def test_failed_command_replaces_no_output(tiledist, monkeypatch, command_name, failing_step):
    original_files = {
        "a.csv": "x\n1\n1\n5\n",
        "last.csv": "previous",
        MULTI_OUTPUT_COMMANDS[command_name][-3]: "previous",
    }
    for name, content in original_files.items():
        Path(name).write_text(content)
    replace, rename_targets = os.replace, []

    def fail_to_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fail_at_second_rename(source, target):
        rename_targets.append(target)
        return fail_to_write() if len(rename_targets) == 2 else replace(source, target)

    if failing_step == "write":
        monkeypatch.setattr(delimited_output, "write", fail_to_write)
    else:
        monkeypatch.setattr(os, "replace", fail_at_second_rename)
    assert "No space left" in tiledist(*MULTI_OUTPUT_COMMANDS[command_name], "a.csv").error
    assert {path.name: path.read_text() for path in Path().iterdir()} == original_files
