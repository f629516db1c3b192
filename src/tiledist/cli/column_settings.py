"""Gower's --kinds, --categories and --ranges, which are lists of COLUMN=VALUE."""

from collections.abc import Iterable, Mapping
from typing import Any

from tiledist.formats import FileRows
from tiledist.tables.names import ColumnNames

_SYNTAX_BY_OPTION = {"kinds": "COLUMN=KIND", "categories": "COLUMN=LOW:MIDDLE:HIGH", "ranges": "COLUMN=LOW..HIGH"}


def split_settings(option_name: str, texts: Iterable[str]) -> dict[str, str]:
    """Return the value for each column. Commas separate the settings, unless a text has only one "=".

    >>> split_settings("kinds", ["size=ordinal, zip=nominal", "a,b=numeric"])
    {'size': 'ordinal', 'zip': 'nominal', 'a,b': 'numeric'}
    """
    settings = {}
    for text in texts:
        for item in [text] if text.count("=") == 1 else text.split(","):
            column, _, value = map(str.strip, item.partition("="))
            if not column or not value:
                raise ValueError(f"--{option_name} takes {_SYNTAX_BY_OPTION[option_name]}, not {item!r}")
            settings[column] = value
    return settings


def get_category_columns(texts_by_option: Mapping[str, Iterable[str]]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the nominal columns and the ordinal columns that --kinds and --categories declare."""
    kinds = split_settings("kinds", texts_by_option.get("kinds", ()))
    categories = split_settings("categories", texts_by_option.get("categories", ()))
    nominal = (column for column, kind in kinds.items() if kind in ("nominal", "categorical"))
    return tuple(nominal), (*(column for column, kind in kinds.items() if kind == "ordinal"), *categories)


def parse_column_settings(option_name: str, texts: Iterable[str], rows: FileRows) -> dict[int, Any]:
    """Return the gower parameter `option_name`, keyed by feature index."""
    names = ColumnNames(rows.columns or [str(index + 1) for index in rows.positions or range(rows.values.shape[1])])
    settings_by_index: dict[int, Any] = {}
    for column, text in split_settings(option_name, texts).items():
        index = names.find_by_name(column)
        if index is None and column.isdecimal() and int(column) - 1 in rows.positions:
            index = rows.positions.index(int(column) - 1)
        if index is None:
            raise ValueError(
                f"{rows.source}: {names.build_unknown_error(column, f'among the features, for --{option_name}')}"
            )
        values: list[Any] = [value.strip() for value in text.split(".." if option_name == "ranges" else ":")]
        if option_name == "categories" and (not rows.positions or rows.values.columns[index].value_type == "numbers"):
            try:
                values = [float(value) for value in values]
            except ValueError:
                raise ValueError(f"column {column!r} holds numbers, but its --categories are {text!r}") from None
        settings_by_index[index] = text if option_name == "kinds" else values
    return settings_by_index
