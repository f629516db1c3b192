"""The tutorial's commands and calls print what the page shows."""

import doctest
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE_PATH = ROOT / "docs/tutorial.md"


@pytest.fixture(autouse=True)
def examples(tiledist):
    shutil.copytree(ROOT / "examples", "examples")


def test_commands_print_what_the_page_shows(tiledist, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    commands = re.findall(r"```console\n\$ tiledist (.*?)\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL)
    assert len(commands) == PAGE_PATH.read_text().count("$ tiledist")
    for command, expected in commands:
        result = tiledist(*shlex.split(command))
        assert result.status == 0, result.err
        assert doctest.OutputChecker().check_output(expected, result.err + result.out, doctest.ELLIPSIS), result.out
    assert Path("neighbors.csv").read_text().count("\n") == 151


def test_python_examples_pass():
    failed_count, example_count = doctest.testfile(str(PAGE_PATH), module_relative=False)
    assert example_count and not failed_count
