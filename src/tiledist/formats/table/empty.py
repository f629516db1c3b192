"""A file of queries that has no rows."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.tables.number_text import NumberFormat
from tiledist.tables.source_table import ArrowTable
from tiledist.tables.spill import Spill


def build_empty_rows(source: str, column_names: Sequence[str], options: ReadOptions) -> FileRows:
    """Return no rows with the features of `options.reference`, and a table for --block and --carry."""
    reference = options.reference
    assert reference is not None
    if not column_names:
        column_names = () if reference.table is None else reference.table.names.names
    no_texts = pa.nulls(0, pa.large_string())
    content = pa.Table.from_arrays([no_texts] * len(column_names), names=list(column_names))
    return replace(
        FileRows(source, reference.values[:0], columns=reference.columns, source_columns=reference.source_columns),
        ids=reference.ids[:0] if reference.ids is not None else no_texts if options.id else None,
        notes=("has no rows",),
        table=ArrowTable.wrap(content, source, Spill(options), NumberFormat()),
    )
