"""Copy some rows of a source table, with all their columns, to an output."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, compress
from typing import Any

import numpy as np
import pyarrow as pa

from tiledist.formats.output.destination import Destination
from tiledist.formats.output.results import Result
from tiledist.formats.registry import FORMATS
from tiledist.formats.rows import FileRows
from tiledist.tables.arrow_arrays import match_pattern, strings_to_arrow
from tiledist.tables.conversion import convert_feature
from tiledist.tables.field_patterns import CANONICAL_INTEGER, VECTOR
from tiledist.tables.number_text import detect_decimal_mark, looks_numeric, mask_markers, parse_numbers
from tiledist.tables.parquet_table import ParquetTable
from tiledist.tables.source_table import ArrowTable, SourceTable, TextDialect

_BATCH_LINES = 1 << 12
_SAMPLE_SIZE = 200
_DEFAULT_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def prepare_copy(rows: FileRows, destination: Destination) -> Callable[[np.ndarray], Result]:
    """Check that `destination` can store the table of `rows`. Return a function from a row mask to the result."""
    table = rows.require_table("--kept")
    table.require_readable(range(len(table.schema)))
    suffix, output_format = destination.suffix, FORMATS[destination.suffix]
    if suffix in (".jsonl", ".ndjson") and table.iter_lines is not None:
        if (line_count := sum(1 for _ in table.iter_lines())) != table.row_count:
            raise ValueError(f"has {table.row_count:,} objects on {line_count:,} lines; write .parquet")
        return partial(_copy_json_lines, table)
    is_text_output = output_format.reader == "text.delimited"
    if output_format.result_kind == "copy" and not (
        table.dialect if is_text_output else output_format.writer == "arrow.ipc"
    ):
        raise ValueError(f"cannot be copied to {destination.path}; write .csv, .tsv or .parquet")

    dialect, is_verbatim = table.dialect, False
    if dialect is not None and is_text_output:
        delimiter = _DEFAULT_DELIMITERS.get(suffix, dialect.delimiter)
        is_verbatim = suffix == dialect.suffix or (delimiter == dialect.delimiter and dialect.suffix != ".xlsx")
        if not is_verbatim:
            dialect = TextDialect(delimiter, delimiter is not None, dialect.header and table.names.names)
    elif dialect is not None:
        table, dialect = _convert_text_table(rows, table), None
    schema = _get_output_schema(table, is_text_output)
    if dialect is None:
        destination.require_writable(schema)
    if isinstance(table, ParquetTable) and (unread_positions := sorted(set(range(len(schema))) - set(rows.positions))):
        for _ in table.iter_batches(unread_positions):  # A damaged page or a lossy conversion raises here.
            pass

    def copy_rows(mask: np.ndarray) -> Result:
        def iter_batches(_: int) -> Iterator[pa.RecordBatch]:
            for batch in table.filter_batches(range(len(schema)), mask):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

        return Result(iter_batches, {}, dialect=dialect, is_verbatim=is_verbatim)

    return copy_rows


def _copy_json_lines(table: SourceTable, mask: np.ndarray) -> Result:
    def iter_batches(_: int) -> Iterator[pa.RecordBatch]:
        assert table.iter_lines is not None
        line_count = 0
        for lines in batched(table.iter_lines(), _BATCH_LINES):
            kept = list(compress(lines, mask[line_count : line_count + len(lines)]))
            line_count += len(lines)
            yield pa.RecordBatch.from_arrays([strings_to_arrow(kept)], names=[""])
        if line_count != len(mask):
            raise ValueError(f"{table.source} changed while the job ran; run it again")

    return Result(iter_batches, {}, dialect=TextDialect(None, False, None), is_verbatim=True)


def _get_output_schema(table: SourceTable, is_text_output: bool) -> pa.Schema:
    """Return the table's schema under its column names. A pandas range index no longer describes the rows."""
    names = table.names.names
    if not is_text_output:
        names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    fields = [field.with_name(name) for field, name in zip(table.schema, names, strict=True)]
    return pa.schema(fields, describe_stored_index(table.schema, names))


def describe_stored_index(schema: pa.Schema, names: Sequence[str]) -> dict[bytes, Any]:
    """Return the metadata of `schema` for a copy with the columns `names`, which alone can be its pandas index."""
    metadata = dict(schema.metadata or {})
    if pandas_metadata := schema.pandas_metadata:
        entries = pandas_metadata.get("index_columns", [])
        index_names = [str(entry["name"]) if isinstance(entry, dict) else entry for entry in entries]
        stored = {column.get("field_name") for column in pandas_metadata.get("columns", [])}
        index_names = [name for name in index_names if name in names]
        added = [
            {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            for name in index_names
            if name not in stored
        ]
        columns = [*pandas_metadata.get("columns", []), *added]
        metadata[b"pandas"] = json.dumps(pandas_metadata | {"index_columns": index_names, "columns": columns})
    return metadata


def _convert_text_table(rows: FileRows, table: SourceTable) -> SourceTable:
    """Return a text table with the types that its columns can have without a change of value."""
    numeric_features = set(rows.positions) if isinstance(rows.values, np.ndarray) else set()
    labels = {*filter(table.names.is_id, range(len(table.schema))), *rows.text_positions} - numeric_features

    def convert_column(position: int) -> pa.Table:
        [column] = table.read_columns([position])
        converted = _infer_column_type(
            table, column, is_feature=position in numeric_features, is_label=position in labels
        )
        return pa.Table.from_arrays([converted], names=[str(position)])

    column_tables = table.spill.store_tables(
        map(convert_column, table.spill.iter_releasing_pages(range(len(table.schema))))
    )
    content = pa.Table.from_arrays([column_table.column(0) for column_table in column_tables], names=table.names.names)
    return replace(ArrowTable.wrap(content, table.source, table.spill, table.number_format), names=table.names)


def _infer_column_type(
    table: SourceTable, column: pa.ChunkedArray, *, is_feature: bool, is_label: bool
) -> pa.ChunkedArray:
    """Return a text column as integers, floats, booleans or vectors if it holds only those, and otherwise unchanged."""
    markers = tuple(marker for marker in table.number_format.markers or () if not looks_numeric(marker))
    number_format = table.number_format._replace(markers=markers)
    texts = mask_markers(column, ("",) if is_label else number_format.missing)
    if not len(present := texts.drop_null()):
        return column
    with suppress(ValueError):
        if match_pattern(present, CANONICAL_INTEGER).all():
            return texts.cast(pa.int64())
        if match_pattern(present[:1], VECTOR)[0] and is_feature:
            return convert_feature(column, True, number_format, str)
        if is_feature:
            return parse_numbers(column, number_format, str)
        if not is_label and not match_pattern(present, r"\+.*|-?0\d.*").any():  # Phone numbers and codes stay text.
            delimiter = (table.dialect and table.dialect.delimiter) or ","
            decimal = detect_decimal_mark([present[:_SAMPLE_SIZE].to_pylist()], delimiter)
            return parse_numbers(column, number_format._replace(decimal=decimal), str)
    return column
