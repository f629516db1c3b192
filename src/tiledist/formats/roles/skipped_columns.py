"""The columns that ``dedupe`` skips although no option excludes them. No row is dropped if one of them differs."""

import numpy as np
import pyarrow as pa

from tiledist.formats.rows import FileRows
from tiledist.tables.arrow_arrays import decode_column, numpy_to_arrow
from tiledist.tables.source_table import SourceTable

_SAMPLE_ROWS = 1 << 10
_MIN_LONG_SEARCH_ROWS = 100_000


def _build_error(table: SourceTable, position: int, reason: str) -> ValueError:
    name = table.names.get_label(position)
    return ValueError(
        f"column {name!r} is not compared, and {reason}; pass it to --id, --carry or --exclude to ignore it, or "
        "choose what is compared with --columns (--metric gower compares text too)"
    )


def _has_duplicates(column: pa.ChunkedArray) -> bool:
    return bool(column.type.num_fields) or len(decode_column(column).unique()) < len(column)


def reject_distinct_columns(rows: FileRows) -> None:
    """Before a long search, raise an error for a skipped column whose values all differ: no row could be dropped."""
    if (table := rows.table) is None or table.row_count < _MIN_LONG_SEARCH_ROWS:
        return
    for position in rows.skipped_positions:
        if not _has_duplicates(*table.read_head([position], _SAMPLE_ROWS)) and not _has_duplicates(
            *table.read_columns([position])
        ):
            raise _build_error(table, position, "differs in every row")


def _is_empty(table: SourceTable, position: int) -> bool:
    batches = table.iter_batches([position])
    return all(value is None or not str(value).strip() for batch in batches for value in batch[0].to_pylist())


def reject_skipped_columns(rows: FileRows) -> None:
    """Raise an error for any skipped column with a value, before rows are compared with those of another file."""
    for position in rows.skipped_positions:
        if rows.table is not None and not _is_empty(rows.table, position):
            raise _build_error(rows.table, position, "could differ from that of the rows of --against")


def reject_merged_values(rows: FileRows, kept_rows: np.ndarray) -> None:
    """Raise an error if a dropped row differs from its kept row in a skipped column."""
    dropped = np.flatnonzero(kept_rows != np.arange(len(kept_rows)))
    if rows.table is None or not rows.skipped_positions or not len(dropped):
        return
    table, is_involved = rows.table, np.zeros(len(kept_rows), bool)
    is_involved[dropped] = is_involved[kept_rows[dropped]] = True
    offsets = np.cumsum(is_involved) - 1
    for position in rows.skipped_positions:
        column = pa.Table.from_batches(list(table.filter_batches([position], is_involved))).column(0)
        values, kept_values = (
            column.take(numpy_to_arrow(offsets[row_indices])).to_pylist()
            for row_indices in (dropped, kept_rows[dropped])
        )
        for row_index, value, kept_value in zip(dropped.tolist(), values, kept_values, strict=True):
            if value != kept_value and str(value).strip() != str(kept_value).strip():
                pair = f"rows {kept_rows[row_index]} and {row_index} ({kept_value!r:.40} and {value!r:.40})"
                raise _build_error(table, position, f"differs between {pair}, of which one would be dropped")
