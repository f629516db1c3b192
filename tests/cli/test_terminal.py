"""What a first-time user sees: the preview on a terminal, the sections of --help, and the hint at --scale."""

import sys
from pathlib import Path

import numpy as np
import pytest

IRIS_PATH = Path(__file__).parents[2] / "examples/iris.csv"


@pytest.fixture
def run_on_terminal(tiledist, monkeypatch):
    def run_command(*arguments):
        monkeypatch.setenv("COLUMNS", "60")
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        return tiledist(*arguments).out.splitlines()

    return run_command


def test_terminal_gets_ten_rows_and_a_summary(tiledist, run_on_terminal):
    distances = np.array(tiledist("knn", IRIS_PATH, "-k", 3).table[1:], float)[:, 3]
    lines = run_on_terminal("knn", IRIS_PATH, "-k", 3)
    assert lines[:2] == ["query  neighbor  rank  distance", "    0        17     1       0.1"]
    assert len(lines) == 14 and "-o FILE" in lines[-1]
    assert lines[-2] == f"450 rows; distance from 0 to {distances.max():.4g}, mean {distances.mean():.4g}"


def test_explicit_standard_output_is_whole_on_a_terminal(run_on_terminal):
    assert len(run_on_terminal("knn", IRIS_PATH, "-k", 3, "-o", "-")) == 451


def test_wide_table_is_cut_to_the_terminal(run_on_terminal):
    *table, _, _, footer = run_on_terminal("pairwise", IRIS_PATH)
    assert max(map(len, table)) <= 60
    assert footer.startswith(f"{len(table[1].split())} of 151 columns")


def test_short_table_is_whole_and_escapes_control_characters(run_on_terminal):
    Path("rows.csv").write_text("name,x\na\x1b[2J,1\nb,1\nc,5\n")
    lines = run_on_terminal("dedupe", "rows.csv", "--id", "name", "-r", 0)
    assert len(lines) == 6 and lines[1].startswith(r"a\x1b[2J") and lines[-1].startswith("3 rows; 2 kept")


def test_empty_result_has_a_header(run_on_terminal):
    np.save("rows.npy", np.eye(3))
    assert run_on_terminal("radius", "rows.npy", "-r", 0.1) == ["query  neighbor  rank  distance", "", "0 rows"]


def test_help_starts_with_a_short_section(tiledist):
    sections = tiledist("knn", "--help").out.split("\n\n")
    options = {section.partition(":")[0]: section.count("\n  -") for section in sections if "\n  -" in section}
    assert list(options)[:3] == ["Options", "Columns", "Filters"] and options["Options"] <= 10


def test_note_names_a_dominant_column(tiledist):
    rows = np.random.default_rng(0).normal(size=(50, 2)) * [10, 20_000]
    np.savetxt("people.csv", rows, delimiter=",", header="age,income", comments="")
    assert "'income' has over 99% of the variance" in tiledist("knn", "people.csv", "-k", 1).err
    for options in ["--scale", "standard"], ["--metric", "canberra"], ["--weights", "1,1"], ["--quiet"]:
        assert "--scale" not in tiledist("knn", "people.csv", "-k", 1, *options).err
    assert "--scale" not in tiledist("knn", IRIS_PATH, "-k", 1).err
