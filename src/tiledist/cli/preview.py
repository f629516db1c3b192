"""The form of a result on a terminal: its first rows, aligned, and a summary."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledist.cli.messages import escape_control_characters
from tiledist.formats import Result

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_WHOLE_ROWS, _PREVIEW_ROWS = 20, 10
_MAX_FIELD_WIDTH, _COLUMN_GAP = 32, 2
_BATCH_ELEMENTS = 1 << 20
_SUMMARIZED_COLUMNS = ("distance", "similarity")


def _format_field(value: Any) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    text = escape_control_characters(text[: _MAX_FIELD_WIDTH + 1])
    return text if len(text) <= _MAX_FIELD_WIDTH else text[: _MAX_FIELD_WIDTH - 3] + "..."


def _align_columns(batches: "list[pa.RecordBatch]", row_count: int, max_width: int) -> list[list[str]]:
    """Return the leading columns that fit `max_width`, each as its padded name and first `row_count` fields."""
    columns: list[list[str]] = []
    for position, name in enumerate(batches[0].schema.names):
        values = [value for batch in batches for value in batch.column(position).to_pylist()][:row_count]
        fields = [_format_field(value) for value in (name, *values)]
        width = max(map(len, fields))
        if (max_width := max_width - width - _COLUMN_GAP) < -_COLUMN_GAP and columns:
            break
        pad = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
        columns.append([pad(field, width) for field in fields])
    return columns


class _ColumnSummary:
    """The range and mean of a column's finite values."""

    def __init__(self) -> None:
        self.count, self.total, self.minimum, self.maximum = 0, 0.0, math.inf, -math.inf

    def add_values(self, values: np.ndarray) -> None:
        if len(values := values[np.isfinite(values)].astype(np.float64)):
            self.count, self.total = self.count + len(values), self.total + values.sum()
            self.minimum, self.maximum = min(self.minimum, values.min()), max(self.maximum, values.max())

    def __str__(self) -> str:
        return f"from {self.minimum:.4g} to {self.maximum:.4g}, mean {self.total / self.count:.4g}"


def format_preview(result: Result, max_width: int) -> Iterator[str]:
    r"""Yield the lines that show `result` on a terminal of `max_width` characters.

    >>> from tiledist.formats import build_table_result
    >>> print(*format_preview(build_table_result({"id": np.arange(2), "distance": np.array([0.5, 2])}), 80), sep="\n")
    id  distance
     0       0.5
     1         2
    <BLANKLINE>
    2 rows; distance from 0.5 to 2, mean 1.25
    """
    import pyarrow as pa

    row_count, kept_count, first_batches = 0, None, []
    summaries = {name: _ColumnSummary() for name in _SUMMARIZED_COLUMNS}
    for batch in result.iter_batches(_BATCH_ELEMENTS):
        if row_count < _MAX_WHOLE_ROWS:
            first_batches.append(batch.slice(0, _MAX_WHOLE_ROWS))
        row_count += batch.num_rows
        # In a matrix, these names would be row ids.
        for name, column in zip(batch.schema.names, batch.columns, strict=True) if batch.schema.names[0] else ():
            if name in summaries and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
                summaries[name].add_values(column.to_numpy(zero_copy_only=False))
            elif name == "keep" and pa.types.is_boolean(column.type):
                kept_count = (kept_count or 0) + column.true_count
    shown_count = row_count if row_count <= _MAX_WHOLE_ROWS else _PREVIEW_ROWS
    columns, column_count = _align_columns(first_batches, shown_count, max_width), first_batches[0].num_columns
    yield from ((" " * _COLUMN_GAP).join(fields).rstrip() for fields in zip(*columns, strict=True))
    yield "..." if shown_count < row_count else ""
    parts = [f"{row_count:,} row{'s' * (row_count != 1)}"]
    parts += [] if kept_count is None else [f"{kept_count:,} kept"]
    yield "; ".join(parts + [f"{name} {summary}" for name, summary in summaries.items() if summary.count])
    if shown_count < row_count or len(columns) < column_count:
        hidden = f"{len(columns):,} of {column_count:,} columns are shown. " * (len(columns) < column_count)
        yield f"{hidden}For the whole table, pass -o FILE, or -o - to print it as CSV."
