"""Read CSV, TSV and other delimited text.

Arrow parses a well-formed file directly. A file that it rejects or might misparse is first normalized by the csv
module, which reports the line number of every error.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from tiledist.formats.paths import split_suffix
from tiledist.formats.roles.rows import find_total_row
from tiledist.formats.roles.selection import ColumnSelection, select_columns
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions, format_source_name
from tiledist.formats.table.features import read_features
from tiledist.formats.text.layout import TextLayout, find_layout, iter_data_records
from tiledist.formats.text.text_file import TextFile
from tiledist.formats.text.word_vectors import find_vector_layout, read_word_vectors
from tiledist.tables.arrow_arrays import is_text, strings_to_arrow
from tiledist.tables.names import ColumnNames
from tiledist.tables.number_text import (
    NumberFormat,
    are_bit_strings,
    are_zero_padded_codes,
    detect_decimal_mark,
    has_thousands_separators,
    is_plain_number,
)
from tiledist.tables.rounding import LONG_NUMBER_PATTERN
from tiledist.tables.source_table import ArrowTable, SourceTable, StringsTable, TextDialect
from tiledist.tables.spill import CHUNK_BYTES, Spill, group_batches

_LONG_NUMBER = re.compile(LONG_NUMBER_PATTERN)
_LINE_OBJECT_FACTOR = 4
"""Short lines take this many times their size as Python strings."""


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read the rows of a delimited text file or, for a string metric, of a file with one string per line."""
    file = TextFile(path, options)
    if options.strings and _is_line_file(path, file, options):
        return read_features(_open_lines(path, file, options), options)
    if not (options.strings or options.mixed_types) and (layout := find_vector_layout(path, file, options)):
        return read_word_vectors(path, file, layout, options)
    return read_features(
        _open_table(path, file, options),
        options,
        reopen=lambda: _open_table(path, file, replace(options, verbatim=True)),
    )


def _is_line_file(path: Path, file: TextFile, options: ReadOptions) -> bool:
    """Return whether neither the suffix nor the options say that the file has columns."""
    if split_suffix(path)[0] in (".csv", ".tsv", ".tab", ".xlsx") or options.delimiter or options.header is not None:
        return False
    first_record: list[str] = []
    with suppress(ValueError):  # A quote in a line of plain text need not be closed.
        first_record = next((fields for _, fields in file.iter_records() if any(fields)), [])
    requested = (
        *options.columns,
        *options.exclude,
        *options.key_columns,
        *options.carried_columns,
        *options.reserved_columns,
        options.id,
    )
    return not ColumnNames(first_record).select_positions([name for name in requested if name and name != "1"], None)


def _open_lines(path: Path, file: TextFile, options: ReadOptions) -> SourceTable:
    attributes = {
        "notes": ["each line is one string"],
        "dialect": TextDialect(None, False, None, split_suffix(path)[0]),
    }
    source, spill = format_source_name(path), Spill(options)
    if spill.spill_if_large(_LINE_OBJECT_FACTOR * file.estimate_size()):
        content, names = spill.store_tables(_iter_line_tables(file))[0], ColumnNames.from_column_count(1)
        return ArrowTable.wrap(content, source, spill, NumberFormat(markers=options.missing), names=names, **attributes)
    lines = file.read_lines()
    while lines and not lines[-1].strip():
        lines.pop()
    return StringsTable.wrap(lines, source, options, **attributes)


def _iter_line_tables(file: TextFile) -> Iterator[pa.Table]:
    """Yield the lines up to the last that is not blank, in one or more tables of one column."""
    lines, byte_count = [], 0
    for _, line in file.iter_lines():
        lines.append(line)
        if (byte_count := byte_count + len(line) + 64) > CHUNK_BYTES // 2 and line.strip():
            yield pa.Table.from_arrays([strings_to_arrow(lines)], names=["1"])
            lines, byte_count = [], 0
    while lines and not lines[-1].strip():
        lines.pop()
    yield pa.Table.from_arrays([strings_to_arrow(lines)], names=["1"])


def _open_table(path: Path, file: TextFile, options: ReadOptions) -> ArrowTable:
    layout = find_layout(file, options)
    names, is_workbook = layout.names, path.suffix.lower() == ".xlsx"
    samples = list(zip(*layout.sample, strict=True)) or [()] * len(names.names)
    selection = ColumnSelection(None, None, frozenset(), ()) if options.strings else select_columns(names, options)
    candidates = selection.features or [
        position
        for position in range(len(samples))
        if position not in selection.excluded and not selection.is_id(names, position)
    ]
    nominal = names.select_positions(options.nominal, None)
    numeric_samples = [samples[position] for position in candidates if position not in nominal]
    try:
        decimal = "." if is_workbook else options.decimal
        decimal = decimal or detect_decimal_mark(numeric_samples, file.delimiter)
    except ValueError:
        if not options.strings:
            raise
        decimal = "."  # No feature depends on it.
    checks_fractions = options.is_deduplicating or options.comparison == "equality"
    number_format = NumberFormat(
        decimal, options.missing, checks_fractions, has_thousands_separators(numeric_samples, decimal)
    )
    copied = selection.carried | selection.excluded
    needs_text = options.mixed_types or options.strings or options.verbatim
    numeric_positions = {
        position
        for position in ([] if needs_text else candidates)
        if position not in copied and _can_parse_directly(samples[position], number_format, options)
    }
    spill = Spill(options)
    if not is_workbook:
        # A field takes eight bytes as a number, however short it is as text.
        lengths = [len(text) + 1 for row in layout.sample for text in row] or [8]
        spill.spill_if_large(file.estimate_size() * max(1, 8 * len(lengths) / sum(lengths)))
    table = ArrowTable.wrap(
        _parse_table(file, layout, numeric_positions, number_format, spill, options),
        source=format_source_name(path),
        names=names,
        spill=spill,
        number_format=number_format,
        dialect=TextDialect(file.delimiter, file.has_quotes, layout.header, split_suffix(path)[0]),
        column_errors=file.column_errors,
        get_line_number=lambda row_index: next(islice(iter_data_records(file, layout, options), row_index, None))[0],
    )
    has_total_row, warnings = find_total_row(table, selection.id_position, options)
    content, notes = table.content, list(layout.notes)
    if has_total_row:
        notes.append("the last row holds the totals of the others, and is left out (--no-total-row reads it)")
        content = content.slice(0, len(content) - 1)
        while len(content) and _ends_in_empty_row(content):
            content = content.slice(0, len(content) - 1)
    return replace(table, content=content, row_count=len(content), notes=notes, warnings=warnings)


def _can_parse_directly(sample: Sequence[str], number_format: NumberFormat, options: ReadOptions) -> bool:
    """Return whether a column's sample has only plain numbers whose formatting does not affect its role."""
    missing = number_format.missing
    texts = [text for text in sample if text not in missing]
    if options.comparison != "numbers" and are_bit_strings(texts):
        return False
    if number_format.checks_fractions and any(map(_LONG_NUMBER.fullmatch, texts)):
        return False
    return all(is_plain_number(text, number_format.decimal) for text in texts) and not are_zero_padded_codes(texts)


def _parse_table(
    file: TextFile,
    layout: TextLayout,
    numeric_positions: set[int],
    number_format: NumberFormat,
    spill: Spill,
    options: ReadOptions,
) -> pa.Table:
    """Return the table, with `numeric_positions` as float64 if they all parse, and the other columns as strings."""
    names = [str(position) for position in range(len(layout.names.names))]
    # Arrow makes an array for each column of each block, so a wide table needs blocks of many rows. Its streaming
    # reader prefetches 32 blocks.
    row_bytes = sum(len(text) + 1 for row in layout.sample[:1] for text in row)
    block_size = min(1 << 28, max(1 << 18, 32 * row_bytes) if spill.is_on_disk else max(1 << 20, 512 * row_bytes))

    def build_options(
        skip_rows: int, delimiter: str, has_quotes: bool, float_positions: set[int], block_bytes: int
    ) -> tuple[Any, ...]:
        types = {
            name: pa.float64() if position in float_positions else pa.string() for position, name in enumerate(names)
        }
        return (
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip_rows, block_size=block_bytes),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=number_format.missing, decimal_point=number_format.decimal
            ),
        )

    def parse_directly(float_positions: set[int], line_breaks: list[bool]) -> Iterator[pa.Table]:
        stream, skip_rows = file.open_utf8(layout.first_line - 1, spill)
        arguments = stream, *build_options(skip_rows, file.delimiter, file.has_quotes, float_positions, block_size)
        if spill.is_on_disk:
            reader = pyarrow.csv.open_csv(*arguments)
            chunks = (chunk.combine_chunks() for chunk in group_batches(reader, reader.schema))
        for chunk in chunks if spill.is_on_disk else [pyarrow.csv.read_csv(*arguments)]:
            line_breaks.append(_has_line_breaks(chunk))
            yield chunk

    # Arrow drops the quotes of a field such as "Big" Al, which the csv module reports.
    may_alter_text = (options.strings or options.verbatim) and file.has_quotes and file.contains_quote()
    for float_positions in (numeric_positions, set()) if file.is_arrow_compatible and not may_alter_text else ():
        with suppress(pa.ArrowInvalid):
            line_breaks: list[bool] = []
            table = pa.concat_tables(spill.store_tables(parse_directly(float_positions, line_breaks)))
            if not any(line_breaks) and not _ends_in_empty_row(table):
                return table
            del table
            break

    def parse_normalized() -> Iterator[pa.Table]:
        records = iter_data_records(file, layout, options)
        row_count = CHUNK_BYTES // max(row_bytes, 8 * len(names)) + 1 if spill.is_on_disk else None
        while True:
            with io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") as normalized:
                writer = csv.writer(normalized)
                max_row_length = max((writer.writerow(fields) for _, fields in islice(records, row_count)), default=0)
                normalized.seek(0)
                content = normalized.buffer.read()
            if not max_row_length:
                return
            block_bytes = max(len(content) + 1 if spill.is_on_disk else block_size, 8 * max_row_length)
            yield pyarrow.csv.read_csv(pa.BufferReader(content), *build_options(0, ",", True, set(), block_bytes))

    if not (chunks := spill.store_tables(parse_normalized())):
        raise NoRowsError("has a header but no rows", layout.names.names)
    return pa.concat_tables(chunks)


def _has_line_breaks(table: pa.Table) -> bool:
    """Return whether a value spans lines, as it does if an unmatched quote has merged the rows after it."""
    if not (texts := [column for column in table.columns if is_text(column.type)]):
        return False
    import pyarrow.compute as pc

    return any(pc.any(pc.match_substring_regex(column, "[\r\n]")).as_py() for column in texts)


def _ends_in_empty_row(table: pa.Table) -> bool:
    last_values = (table.column(position)[-1].as_py() for position in range(table.num_columns))
    return all(value is None or (isinstance(value, str) and not value.strip()) for value in last_values)
