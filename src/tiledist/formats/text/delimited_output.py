"""Write CSV and TSV, and copies of text files."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tiledist.formats.output.results import Result
from tiledist.runtime.threads import run_tasks
from tiledist.tables.arrow_arrays import (
    decode_column,
    format_uuids,
    get_value_type,
    is_binary,
    is_text,
    is_uuid,
    match_pattern,
    numpy_to_arrow,
    strings_to_arrow,
)
from tiledist.tables.number_text import NUMERIC_PATTERN, looks_numeric
from tiledist.tables.source_table import TextDialect

# Small enough that Ctrl-C takes effect promptly, large enough that a wide matrix has many rows in a batch.
_BATCH_ELEMENTS = 1 << 21
_TASK_ELEMENTS = 1 << 16
_MIN_TASK_ROWS = 48

# Text that a spreadsheet would evaluate as a formula, unless it is a number.
_FORMULA = r"(?s:([=@\t\r]|[-+][0-9.]*[^0-9.]).*)"


def check_schema(schema: pa.Schema) -> None:
    """Raise an error for a column whose type a text file cannot represent."""
    for field in schema:
        if pa.types.is_nested(dtype := get_value_type(field.type)) or (is_binary(dtype) and not is_uuid(field.type)):
            raise ValueError(f"column {field.name!r} holds lists, records or bytes, which text cannot; write .parquet")


def write(stream: BinaryIO, result: Result, suffix: str) -> list[str]:
    """Write a result's table as UTF-8. Numbers use the shortest representation that round-trips."""
    batches = result.iter_batches(_BATCH_ELEMENTS)
    first = next(batches)
    check_schema(first.schema)
    dialect = result.dialect or TextDialect("\t" if suffix == ".tsv" else ",", True, first.schema.names)
    is_escaped = False
    if dialect.header is not None:
        names = [name if result.is_verbatim or not _is_formula(name) else f"'{name}" for name in dialect.header]
        is_escaped = names != list(dialect.header)
        stream.write(_format_header(names, dialect))
    for batch in chain([first], batches):
        if any(map(is_uuid, batch.schema.types)):
            batch = pa.RecordBatch.from_arrays(list(map(format_uuids, batch.columns)), names=batch.schema.names)
        escaped_batch = batch if result.is_verbatim else _escape_formulas(batch)
        is_escaped |= escaped_batch is not batch
        stream.writelines(
            _format_text_batch(escaped_batch, dialect)
            if result.dialect
            else _format_batch_in_parallel(escaped_batch, dialect.delimiter or ",")
        )
    note = "text that a spreadsheet would run as a formula is written after an apostrophe; Parquet keeps it unchanged"
    return [note] * is_escaped


def _is_formula(text: str) -> bool:
    return re.fullmatch(_FORMULA, text) is not None and not looks_numeric(text)


def _get_quoting_pattern(dialect: TextDialect, column_count: int) -> str:
    """Return a pattern for the values that need quotes. In TSV a quote is special only at the start of a value."""
    special = "\\r\\n" + f"\\x{ord(dialect.delimiter or ','):02x}" + '"' * (dialect.delimiter != "\t")
    return f'(?s:.*[{special}].*|".*)' + "|" * (column_count == 1 or dialect.delimiter == " ")


def _format_header(names: list[str], dialect: TextDialect) -> bytes:
    if dialect.has_quotes:
        pattern = re.compile(_get_quoting_pattern(dialect, len(names)))
        names = ['"' + name.replace('"', '""') + '"' if pattern.fullmatch(name) else name for name in names]
    return f"{(dialect.delimiter or '').join(names)}\n".encode()


def _format_text_batch(batch: pa.RecordBatch, dialect: TextDialect) -> Iterable[pa.Buffer]:
    """Format columns of text, quoting only the values that need it."""
    import pyarrow.compute as pc

    if not len(batch):
        return []
    empty, quote, line_end, delimiter = strings_to_arrow(["", '"', "\n", dialect.delimiter or ""])
    columns = [pc.coalesce(column.cast(pa.large_string()), empty) for column in batch.columns]
    for index, column in enumerate(columns if dialect.has_quotes else ()):
        if (needs_quotes := match_pattern(column, _get_quoting_pattern(dialect, len(columns)))).any():
            quoted = pc.binary_join_element_wise(quote, pc.replace_substring(column, '"', '""'), quote, empty)
            columns[index] = pc.if_else(numpy_to_arrow(needs_quotes), quoted, column)
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, delimiter), empty, line_end)
    _, offsets, content = lines.buffers()
    return [content[: np.frombuffer(offsets, np.int64)[len(lines)]]]


def _format_batch_in_parallel(batch: pa.RecordBatch, delimiter: str) -> list[pa.Buffer]:
    """Format `batch` in chunks on all cores. The chunk boundaries do not depend on the thread count."""
    chunk_rows = max(_TASK_ELEMENTS // batch.num_columns, _MIN_TASK_ROWS)
    starts = range(0, batch.num_rows, chunk_rows)
    texts: dict[int, pa.Buffer] = {}

    def format_chunk(_: int, start: int) -> None:
        chunk = batch.slice(start, chunk_rows)
        try:
            # Arrow's other styles quote every string, which scikit-bio and shell tools would keep as part of an id.
            texts[start] = _format_batch(chunk, delimiter, "none")
        except pa.ArrowInvalid:
            texts[start] = _format_batch(chunk, delimiter, "needed")

    run_tasks(format_chunk, starts, max(min(pa.cpu_count(), len(starts)), 1))
    return [texts[start] for start in starts]


def _format_batch(batch: pa.RecordBatch, delimiter: str, quoting: str) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    pyarrow.csv.write_csv(batch, sink, options)
    return sink.getvalue()


def _escape_formulas(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Prefix each formula with an apostrophe. Return `batch` itself if it has no formula."""
    for position, dtype in enumerate(batch.schema.types):
        if is_text(get_value_type(dtype)):
            import pyarrow.compute as pc

            column = decode_column(batch.column(position))
            if (is_formula := match_pattern(column, _FORMULA)).any():
                is_formula = is_formula & ~match_pattern(column, NUMERIC_PATTERN)
            if is_formula.any():
                escaped = pc.if_else(numpy_to_arrow(is_formula), pc.utf8_replace_slice(column, 0, 0, "'"), column)
                batch = batch.set_column(position, batch.schema.names[position], escaped)
    return batch
