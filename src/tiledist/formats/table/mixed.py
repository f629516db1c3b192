"""Read a table whose features may be text and dates as well as numbers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tiledist.formats.roles.columns import ColumnRoles, reject_row_counter
from tiledist.formats.rows import ReadOptions
from tiledist.formats.table.dates import parse_dates
from tiledist.inputs.spilled_rows import build_column
from tiledist.inputs.types.table import read, restore_categoricals
from tiledist.tables.arrow_arrays import arrow_to_numpy, is_number, is_text, match_pattern, strings_to_arrow
from tiledist.tables.conversion import mask_numeric_markers
from tiledist.tables.field_patterns import CALENDAR_DATE, VECTOR
from tiledist.tables.names import normalize_name
from tiledist.tables.number_text import (
    BOOLEAN_PATTERN,
    MISSING,
    NUMERIC_PATTERN,
    are_zero_padded_codes,
    mask_markers,
    parse_numbers,
)
from tiledist.tables.source_table import SourceTable
from tiledist_kernels.measures.tables import Column, Table

# "None" and "na" are real categories too often to be worth an error.
_AMBIGUOUS_MARKERS = (*(marker for marker in MISSING if marker not in ("", "None", "na")), "NaN", "nan", "NaT")
_MIN_DISTINCT_NAMES = 10
_SAMPLE_SIZE = 200


def read_categories(
    table: SourceTable, position: int, column: pa.ChunkedArray, *, has_text_reference: bool = False
) -> pa.ChunkedArray:
    """Return a text column of a text file as trimmed values, with nulls where they are missing.

    A marker such as NA is missing among numbers. Among text it may be a value, which only --missing can decide.
    With `has_text_reference`, the file that this one is compared with has text here, so markers alone are among text.
    """
    import pyarrow.compute as pc

    markers = table.number_format.markers
    texts = pc.utf8_normalize(mask_markers(column, ("", *(markers or ()))), "NFC")
    masked = mask_markers(texts, _AMBIGUOUS_MARKERS)
    if masked.null_count == texts.null_count:
        return texts
    is_number_like = match_pattern(masked.drop_null(), f"{NUMERIC_PATTERN}|{CALENDAR_DATE}|{BOOLEAN_PATTERN}")
    if is_number_like.all() and (len(is_number_like) or not has_text_reference):
        return masked
    if markers is not None:
        return texts
    row_index = int(np.argmax(arrow_to_numpy(texts.is_valid()) & arrow_to_numpy(masked.is_null())))
    marker = texts[row_index].as_py()
    raise ValueError(
        f"{table.describe_field(position, row_index)}: {marker!r} may be text or mark a missing value; pass "
        f"--missing {marker!r} if it is missing, or --missing '' if only empty fields are"
    )


def _get_reference_content(label: str, options: ReadOptions) -> str | None:
    """Return what the column of this name holds in the file that this one is compared with."""
    columns = getattr(options.reference and options.reference.values, "columns", ())
    return next(
        (column.value_type for column in columns if normalize_name(str(column.label)) == normalize_name(label)), None
    )


def _convert_text_column(
    table: SourceTable, position: int, column: pa.ChunkedArray, kind: str | None, options: ReadOptions
) -> pa.ChunkedArray:
    """Return a column of a text file as numbers, booleans or dates if it holds those, and otherwise as text."""
    parse = partial(parse_numbers, column, table.number_format, partial(table.describe_field, position))
    reference = _get_reference_content(table.names.get_label(position), options)
    if reference == "text" or (kind == "nominal" and reference != "numbers"):
        return read_categories(table, position, column, has_text_reference=reference == "text")
    missing = *table.number_format.missing, "NaT"
    sample = mask_markers(column[:_SAMPLE_SIZE], missing).drop_null()
    if reference != "numbers" and are_zero_padded_codes(sample.to_pylist()):
        return read_categories(table, position, column)
    if kind is None and match_pattern(sample, f"{NUMERIC_PATTERN}|{BOOLEAN_PATTERN}").all():
        with suppress(ValueError):
            return parse()
    present = mask_markers(column, missing).drop_null()
    if kind is not None:
        with suppress(ValueError):
            if len((numbers := parse()).drop_null().unique()) == len(present.unique()) or reference == "numbers":
                return numbers
        return read_categories(table, position, column)

    if 2 * match_pattern(present, CALENDAR_DATE).sum() > len(present):
        texts = mask_markers(column, (*table.number_format.missing, *_AMBIGUOUS_MARKERS))
        return parse_dates(texts, partial(table.describe_field, position))
    if len(present) and re.fullmatch(VECTOR, present[0].as_py()):
        raise ValueError(f"column {table.names.get_label(position)!r} holds vectors; pass it to --exclude under gower")
    # By distinct values too: in a column of numbers among many "<LOD", the marker is the exception.
    if any(2 * match_pattern(texts, NUMERIC_PATTERN).sum() >= len(texts) > 0 for texts in (present, present.unique())):
        try:
            return parse()
        except ValueError as error:
            raise ValueError(f"{error}; if it holds categories, make it nominal with --kinds") from None
    return read_categories(table, position, column)


def _convert_typed_column(
    table: SourceTable, position: int, column: pa.ChunkedArray, kind: str | None, options: ReadOptions
) -> pa.ChunkedArray:
    """Apply --missing and the declared `kind` to a column that has a type of its own."""
    if is_text(column.type) and table.number_format.markers:
        return mask_markers(column, table.number_format.markers)
    if not is_number(column.type):
        return column
    if kind == "nominal" and _get_reference_content(table.names.get_label(position), options) == "text":
        return column.cast(pa.large_string())
    return mask_numeric_markers(column, table.number_format)


def _convert_column(
    table: SourceTable, position: int, column: pa.ChunkedArray, kind: str | None, options: ReadOptions
) -> pa.ChunkedArray:
    return (_convert_text_column if table.dialect else _convert_typed_column)(table, position, column, kind, options)


def _spill_column(table: SourceTable, position: int, label: str, kind: str | None, options: ReadOptions) -> Column:
    """Return a column with its values in a temporary file. It is converted whole only if its batches leave a doubt."""

    def convert_batch(stored: pa.ChunkedArray, *, is_whole: bool = False) -> Column:
        converted = _convert_column(table, position, stored, kind, options)
        if table.dialect and is_text(converted.type) and not is_whole:
            declared_count = mask_markers(stored, ("", *(table.number_format.markers or ()))).null_count
            if converted.null_count > declared_count:
                raise ValueError("a marker such as NA is missing only if no other batch has text")
        return read("this file", pa.Table.from_arrays([converted], names=[label])).columns[0]  # type: ignore[union-attr]

    column = None
    if not (table.dialect and kind == "ordinal"):
        with suppress(ValueError):  # The whole column gives the error, with its line number.
            batches = (convert_batch(pa.chunked_array(batch.columns)) for batch in table.iter_batches([position]))
            column = build_column(batches, options.create_builder(max_bytes=0))
    if column is not None and table.dialect and kind is None and column.value_type == "text":
        levels = column.levels or []
        if 2 * match_pattern(strings_to_arrow(levels), f"{NUMERIC_PATTERN}|{CALENDAR_DATE}").sum() >= len(levels):
            column = None
    if column is None:
        whole = convert_batch(table.read_columns([position])[0], is_whole=True)
        column = build_column([whole], options.create_builder(max_bytes=0))
        table.spill.release_pages()
    assert column is not None
    return column


def gather_mixed(table: SourceTable, roles: ColumnRoles, options: ReadOptions) -> Any:
    """Return the features, named as those of the file that they are compared with."""
    kinds: dict[int, str] = dict.fromkeys(table.names.select_positions(options.ordinal, None), "ordinal")
    kinds |= dict.fromkeys(table.names.select_positions(options.nominal, None), "nominal")
    labels = [table.names.get_label(position) for position in roles.features]
    if options.reference and len(getattr(options.reference.values, "labels", ())) == len(labels):
        labels = options.reference.values.labels
    labels = list(map(str, labels))
    may_count_rows = roles.is_default and len(labels) > 1 and roles.features[0] not in kinds
    byte_count = 8 * table.row_count * len(labels)
    is_large = table.spill.is_on_disk or byte_count > options.get_max_held_bytes(byte_count)
    try:
        if is_large and len(set(labels)) == len(labels):
            pairs = zip(roles.features, labels, strict=True)
            spilled = tuple(
                _spill_column(table, position, label, kinds.get(position), options) for position, label in pairs
            )
            features: Any = Table(spilled, has_names=True)
            if may_count_rows and spilled[0][1:3] == ("numbers", "numeric") and spilled[0].levels is None:
                reject_row_counter(table, roles.features[0], spilled[0].values)
        else:
            columns = [
                _convert_column(table, position, column, kinds.get(position), options)
                for position, column in zip(roles.features, table.read_columns(roles.features), strict=True)
            ]
            if may_count_rows and is_number(columns[0].type):
                reject_row_counter(table, roles.features[0], arrow_to_numpy(columns[0].cast(pa.float64(), safe=False)))
            features = read("this file", pa.Table.from_arrays(columns, names=labels))
    except TypeError as error:
        raise ValueError(f"{error} with --exclude") from error
    return restore_categoricals(features, [table.names.names[position] for position in roles.features], table.schema)


def iter_category_warnings(table: Table) -> Iterator[str]:
    """Yield a warning for each text column that looks like ids, or has two spellings of one category."""
    for column in table.columns:
        if column.value_type != "text" or column.levels is None:
            continue
        if len(column.levels) == len(table) >= _MIN_DISTINCT_NAMES:
            yield f"no two rows share a value of {column.label!r}; if it names them, give it to --id or --exclude"
            continue
        spellings: dict[str, str] = {}
        for level in filter(None, column.levels):
            if (other := spellings.setdefault(normalize_name(level).rstrip("."), level)) != level:
                yield f"column {column.label!r} has both {other[:60]!r} and {level[:60]!r}, which count as different"
                break
