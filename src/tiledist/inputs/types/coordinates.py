"""Rows with a fixed set of coordinates, which a table's column names may give in any order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiledist_kernels.contract import Array

from ..frames import Labels, get_labels
from . import dense


def _split_words(label: object) -> list[str]:
    return re.findall(r"[a-z]+\d*|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).lower())


def _has_placeholder_names(labels: Sequence[object]) -> bool:
    """Return whether the labels are those that pandas, Polars or NumPy generate for unnamed columns."""
    return all(re.fullmatch(r"(column_|f)?\d+", str(label)) for label in labels)


class Coordinates(NamedTuple):
    """The coordinates of one input type, and the column names that identify them."""

    description: str
    names: tuple[str, ...]
    name_patterns: tuple[tuple[str, ...], ...]
    """Sets of regular expressions for the words of the column names, one per coordinate. The first match is used."""
    invalid_name_pattern: str = "(?!)"
    """A regular expression for column names that indicate another coordinate system."""
    requires_known_names: bool = False
    """Whether to raise if the column names do not give the order, because a wrong order could go unnoticed."""

    def find_columns(self, labels: Sequence[object]) -> list[int] | None:
        """Return the index of each coordinate in `labels`, or None if the names are ambiguous."""
        names = [" ".join(_split_words(label)) for label in labels]
        for patterns in self.name_patterns:
            matches = [
                [i for i, name in enumerate(names) if re.search(rf"\b({pattern})\b", name)] for pattern in patterns
            ]
            positions = [indices[0] for indices in matches if len(indices) == 1]
            if len(set(positions)) == len(self.names):
                return positions
        return None

    def validate_rows(self, name: str, rows: Array, labels: Sequence[object] | None) -> None:
        """Raise `ValueError` if `rows` have the wrong column count, or `labels` of another coordinate system."""
        expected_layout = f"{self.description} are ({', '.join(self.names)})"
        if rows.shape[1] != len(self.names):
            actual_count = f"{rows.shape[1]} column{'s' * (rows.shape[1] != 1)}"
            raise ValueError(f"the rows of {name} have {actual_count}, but {expected_layout}; choose those columns")
        for label in labels if labels and not self.find_columns(labels) else ():
            if re.search(rf"\b({self.invalid_name_pattern})\b", " ".join(_split_words(label))):
                raise ValueError(
                    f"the rows of {name} have a column {label!r}, but {expected_layout}; convert them first"
                )

    def find_order(self, name: str, labels: Labels) -> list[int] | None:
        """Return the index of each coordinate in the rows of the input `name`, or None if `labels` do not tell."""
        if labels is None:
            return None
        if len(labels) == 1:  # A column of vectors, whose name may list the coordinates, as "lon_lat" and "latlng" do.
            order = self.find_columns(
                _split_words(re.sub(r"(?i)(lat|long?|lng)(?=lat|lon|lng)", r"\1 ", str(labels[0])))
            )
            order = order and [sorted(order).index(index) for index in order]
        else:
            order = self.find_columns(labels)
        if order is None and self.requires_known_names and not _has_placeholder_names(labels):
            raise ValueError(
                f"the columns {', '.join(map(repr, labels))} of {name} do not name the coordinates of "
                f"{self.description}; rename them to {', '.join(self.names)}, or pass an array with its "
                "columns in that order"
            )
        return order

    def read(self, name: str, data: Any) -> Array:
        """Return `data` with its columns in coordinate order. Unnamed columns are assumed to be in that order."""
        rows, labels = dense.read(name, data), get_labels(data)
        self.validate_rows(name, rows, labels)
        order = self.find_order(name, labels)
        return rows if order is None or order == sorted(order) else rows[:, order]

    def read_like(self, name: str, data: Any, other_name: str, other: Array, labels: Labels) -> Array:
        """See `registry.Reader`."""
        rows = self.read(name, data)
        order, other_order = self.find_order(name, get_labels(data)), self.find_order(other_name, labels)
        if order is None and other_order is None:
            return dense.read_like(name, data, other_name, other, labels)
        if (order is None or other_order is None) and (order or other_order) != list(range(len(self.names))):
            named, unnamed = (other_name, name) if order is None else (name, other_name)
            raise ValueError(
                f"the columns of {named} are not in the order ({', '.join(self.names)}), and those of {unnamed} "
                f"have no such names, so their order is ambiguous; name them, or reorder the columns of {named}"
            )
        return rows
