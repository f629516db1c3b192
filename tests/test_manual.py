"""The documentation's examples run, and its tables of metrics match the catalog."""

import doctest
import re
from pathlib import Path

import pytest

import tiledist as td
from scripts.measure_tables import PAGE_PATH, update_tables

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["interface.md", "measures.md", "choosing.md"])
def test_documentation_examples_pass(page):
    failed_count, example_count = doctest.testfile(str(DOCS / page), module_relative=False)
    assert example_count and not failed_count


def test_metric_tables_match_the_catalog():
    page = PAGE_PATH.read_text("utf-8")
    assert page == update_tables(page, td.metrics()), "run scripts/measure_tables.py"


def test_table_update_replaces_the_row_of_a_renamed_metric():
    page, catalog = PAGE_PATH.read_text("utf-8"), td.metrics()
    renamed = {"trial" if name == "braycurtis" else name: info for name, info in catalog.items()}
    lines = update_tables(page, renamed).splitlines()
    changed_lines = [new for old, new in zip(page.splitlines(), lines, strict=True) if old != new]
    assert changed_lines == [f"| trial | czekanowski | w | semimetric | {catalog['braycurtis'].description} |"]


def test_links_between_pages_resolve():
    def list_anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return ["", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)]

    broken_links = [
        f"{page.name}: {name}#{anchor}"
        for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "CHANGELOG.md"]
        for name, anchor in re.findall(r"\]\(((?:[\w./-]+\.md)?)#?([\w-]*)\)(?<!\(LICENSE\))", page.read_text("utf-8"))
        if not (target := page.parent / (name or page.name)).exists() or anchor not in list_anchors(target)
    ]
    assert not broken_links
