"""Update the tables of docs/measures.md from the catalog: .venv/bin/python scripts/measure_tables.py

Existing definitions are preserved. A new measure is inserted after its predecessor, with its description as definition.
"""

import re
from pathlib import Path

import tiledist as td

PAGE_PATH = Path(__file__).parents[1] / "docs" / "measures.md"

_TABLE_HEADER = "| name | aliases | parameters | kind | definition |\n|---|---|---|---|---|\n"
_TABLE_PATTERN = re.compile(rf"(?<={re.escape(_TABLE_HEADER)})(\|.*\n)+")
_KINDS = {
    ("zero", "symmetric", "triangle"): "metric",
    ("zero", "symmetric"): "semimetric",
    ("zero",): "divergence",
}


def _format_row(name: str, info: td.MetricInfo, definition: str) -> str:
    traits = {"zero": info.zero_on_identical, "symmetric": info.symmetric, "triangle": info.triangle_inequality}
    true_traits = tuple(trait for trait, holds in traits.items() if holds)
    fields = (
        name,
        ", ".join(info.aliases),
        ", ".join(info.parameters),
        _KINDS.get(true_traits, ", ".join(true_traits)),
        definition,
    )
    return "|" + "".join(f" {field} |" if field else " |" for field in fields) + "\n"


def _parse_definitions(table: str) -> dict[str, str]:
    return dict(re.findall(r"^\| (\w+) \|.*\| (.*) \|$", table, re.MULTILINE))


def update_tables(page: str, catalog: dict[str, td.MetricInfo]) -> str:
    """Return `page` with exactly one table row for each measure of `catalog`."""
    definitions = {
        name: text for table in _TABLE_PATTERN.finditer(page) for name, text in _parse_definitions(table[0]).items()
    }
    rows_by_anchor = dict.fromkeys(definitions, "")
    anchor_name = next(iter(definitions))
    for name, info in catalog.items():
        anchor_name = name if name in definitions else anchor_name
        rows_by_anchor[anchor_name] += _format_row(name, info, definitions.get(name, info.description))
    return _TABLE_PATTERN.sub(
        lambda table: "".join(rows_by_anchor[name] for name in _parse_definitions(table[0])), page
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(update_tables(PAGE_PATH.read_text("utf-8"), td.metrics()), "utf-8")
