"""A table with columns of mixed types, on the host."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np


class Column(NamedTuple):
    """One column of a `Table`. A missing value is NaN, NaT or the code -1."""

    label: Hashable
    value_type: str
    """The type of the values, such as "numbers" or "text", or "" if all are missing. Compared types must match."""
    kind: Literal["numeric", "nominal", "ordinal", "asymmetric", "ambiguous"]
    """The default kind for its dtype: "ambiguous" if NumPy converted numbers to text, or Parquet lost a level order."""
    values: np.ndarray
    """Numbers, times, or indices into `levels`."""
    levels: list[Any] | None = None

    def find_unique(self) -> tuple[list[Any], np.ndarray]:
        """Return the distinct values, with None for a missing value, and the index of each row's value among them."""
        unique_values, inverse = np.unique(self.values, return_inverse=True)
        if self.levels is not None:
            return [None if code < 0 else self.levels[code] for code in unique_values.tolist()], inverse
        return [None if value != value else value for value in to_python_values(unique_values)], inverse

    def factorize(self) -> tuple[list[Any], np.ndarray]:
        """Return a superset of the distinct values, and each row's index in it. With few levels this avoids a sort."""
        return ([*self.levels, None], self.values) if self._has_few_levels else self.find_unique()  # type: ignore[misc]

    def drop_duplicates(self) -> Self:
        """Return the column without duplicate values."""
        unique_values = (
            np.flatnonzero(np.bincount(self.values + 1)) - 1 if self._has_few_levels else np.unique(self.values)
        )
        return self._replace(values=unique_values)

    @property
    def _has_few_levels(self) -> bool:
        return self.levels is not None and 4 * len(self.levels) <= len(self.values)


def to_python_values(values: np.ndarray) -> list[Any]:
    """Return `values` as Python objects whose equality and hash do not depend on the dtype."""
    if values.dtype.kind not in "mM":
        return list(values.tolist())
    microseconds = values.astype(f"{values.dtype.kind}8[us]")
    return [
        python_value if is_exact else value
        for value, python_value, is_exact in zip(values, microseconds.tolist(), microseconds == values, strict=True)
    ]


@dataclass(frozen=True)
class Table:
    """`contract.Rows` of `InputType.TABLE`. In a table without names, the labels are the column indices."""

    columns: tuple[Column, ...]
    has_names: bool

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, columns=tuple(column._replace(values=column.values[rows]) for column in self.columns))

    def copy(self) -> Self:
        return replace(self, columns=tuple(column._replace(values=column.values.copy()) for column in self.columns))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        is_float32 = all(column.values.dtype in (np.float16, np.float32) for column in self.columns)
        return np.dtype(np.float32 if is_float32 else np.float64)

    @property
    def labels(self) -> list[Hashable]:
        return [column.label for column in self.columns]

    def map_by_label(self, labels: list[Hashable]) -> dict[Hashable, Column]:
        """Map `labels` to the columns: by name if they are the table's own labels, and otherwise by position."""
        own_labels = self.labels
        return dict(
            zip(own_labels if self.has_names and set(own_labels) == set(labels) else labels, self.columns, strict=True)
        )


def as_table(rows: Any) -> Table:
    """Return a `Table` unchanged, or a NumPy or CuPy matrix as a table without names."""
    if isinstance(rows, Table):
        return rows
    matrix = rows if isinstance(rows, np.ndarray) else rows.get()
    if matrix.dtype == bool:
        return Table(
            tuple(Column(i, "numbers", "asymmetric", values * 1.0) for i, values in enumerate(matrix.T)), False
        )
    return Table(tuple(Column(i, "numbers", "numeric", values) for i, values in enumerate(matrix.T)), False)
