"""The keys of --block, and the values of --allow, --carry and --priority: columns that are not features."""

from collections.abc import Sequence
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiledist.formats.errors import prefix_errors
from tiledist.formats.table.dates import parse_dates
from tiledist.formats.table.mixed import read_categories
from tiledist.tables.arrow_arrays import arrow_to_numpy, decode_column, format_uuids, is_number, is_text, match_pattern
from tiledist.tables.conversion import convert_feature
from tiledist.tables.field_patterns import CALENDAR_DATE
from tiledist.tables.number_text import PLAIN_PATTERNS, mask_markers
from tiledist.tables.source_table import SourceTable


def read_carried(table: SourceTable, positions: Sequence[int]) -> dict[str, pa.Array]:
    """Return the columns at `positions` by their labels. Values of a text file lose their outer spaces."""
    carried = {}
    for position, column in zip(positions, table.read_columns(positions), strict=True):
        column = column.cast(pa.large_string()) if is_text(column.type) else column  # 32-bit offsets end at 2 GB.
        column = column.cast(pa.large_binary()) if pa.types.is_binary(column.type) else column
        column = pc.utf8_trim_whitespace(column) if table.dialect else column
        carried[table.names.get_label(position)] = column.combine_chunks()
    return carried


def read_priority(table: SourceTable, position: int) -> np.ndarray:
    """Return a column of numbers or dates as numbers in the same order. A missing value is an error."""
    column = decode_column(table.read_columns([position])[0])
    if is_text(column.type):
        texts = mask_markers(column, table.number_format.missing)
        if match_pattern(texts, CALENDAR_DATE).any():
            column = parse_dates(texts, partial(table.describe_field, position))
    if not pa.types.is_temporal(column.type):
        if column.type.num_fields or not (is_text(column.type) or is_number(column.type)):
            raise ValueError(f"column {table.names.get_label(position)!r} holds {column.type}, not numbers or dates")
        column = convert_feature(column, False, table.number_format, partial(table.describe_field, position))
    if (is_missing := arrow_to_numpy(pc.is_null(column, nan_is_null=True))).any():
        location = table.describe_field(position, int(np.argmax(is_missing)))
        raise ValueError(f"{location}: the value is missing, but --priority needs one in every row")
    return arrow_to_numpy(pc.rank(column, tiebreaker="dense").cast(pa.int64()))


def read_mask(table: SourceTable, name: str, flag: str) -> np.ndarray:
    """Return the column `name`, which holds true and false or 1 and 0, as a boolean mask."""
    if (position := table.names.find_position(name)) is None:
        raise table.names.build_unknown_error(name, f"for {flag}")
    texts, _ = _read_key_texts(table, position)
    is_true, is_false = (
        match_pattern(texts, rf"(?i)\s*({words})\s*") for words in (r"true|1(\.0+)?", r"false|0(\.0+)?")
    )
    if not (is_valid := is_true | is_false).all():
        location = table.describe_field(position, int(np.argmin(is_valid)))
        raise ValueError(f"{location}: {flag} needs true or false, or 1 or 0, in every row")
    return is_true


def _read_key_texts(table: SourceTable, position: int) -> tuple[pa.ChunkedArray, bool]:
    """Return a key column as text with nulls where it is missing, and whether it is stored as numbers."""
    column = decode_column(format_uuids(table.read_columns([position])[0]))
    is_numeric = is_number(column.type) and not pa.types.is_boolean(column.type)
    if table.dialect:
        column = read_categories(table, position, column)
    elif pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), pa.nulls(1, column.type)[0], column)
    try:
        texts = mask_markers(column.cast(pa.large_string()), table.number_format.markers or ())
    except pa.ArrowException as error:
        raise ValueError(
            f"column {table.names.get_label(position)!r} holds {column.type}, which cannot be a key"
        ) from error
    if table.number_format.decimal == ",":
        texts = pc.replace_substring_regex(texts, r"^([-+]?\d+),(\d+)$", r"\1.\2")
    return texts, is_numeric


def _encode_column(parts: Sequence[tuple[SourceTable, int]]) -> np.ndarray:
    """Return a code for each value of one key column of the concatenated tables, and -1 for a missing one."""
    chunks, has_numbers = [], False
    for table, position in parts:
        with prefix_errors(table.source):
            texts, is_numeric = _read_key_texts(table, position)
        chunks += texts.chunks
        has_numbers |= is_numeric
    encoded = pa.concat_arrays(chunks).dictionary_encode(null_encoding="encode")
    # 94109.0 is how 94109 is saved from a column with missing values, and midnight how a date is saved as a timestamp.
    values = pc.replace_substring_regex(encoded.dictionary, r"^([-+]?\d+)\.0+$", r"\1")
    values = pc.replace_substring_regex(values, r"^(\d{4}-\d\d-\d\d)[T ]00:00:00(\.0+)?$", r"\1")
    values = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(values, "NFKC")), r"\s+", "")
    # Against a column of numbers, 01234 and 1.50 are numbers too.
    are_numbers = match_pattern(values, PLAIN_PATTERNS["."]) & match_pattern(values, r".*\d.*") & has_numbers
    codes: dict[object, int] = {}
    mapping = [
        codes.setdefault(Decimal(value) if is_numeric else value, len(codes)) if value else -1
        for value, is_numeric in zip(values.to_pylist(), are_numbers.tolist(), strict=True)
    ]
    return np.array(mapping, np.int64)[arrow_to_numpy(encoded.indices)]


def encode_keys(tables: Sequence[SourceTable], positions: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Return each table's integer codes of the key combinations, ignoring case and spaces. A missing key gives -1."""
    keys = np.zeros(sum(table.row_count for table in tables), np.int64)
    for column_positions in zip(*positions, strict=True):
        codes = _encode_column(list(zip(tables, column_positions, strict=True)))
        combined = np.unique(keys * (codes.max(initial=0) + 1) + codes, return_inverse=True)[1]
        keys = np.where((codes < 0) | (keys < 0), -1, combined)
    return np.split(keys, np.cumsum([table.row_count for table in tables])[:-1])
