"""Classify what a column holds, from its stored type and, for text, from its values."""

from collections.abc import Iterator
from enum import Enum
from itertools import chain, islice

import pyarrow as pa

from tiledist.formats.rows import ReadOptions
from tiledist.tables.arrow_arrays import (
    decode_column,
    get_value_type,
    is_binary,
    is_number,
    is_text,
    is_uuid,
    is_vector,
    match_pattern,
    numpy_to_arrow,
)
from tiledist.tables.field_patterns import DATE_OR_TIME, HEX_STRING, MULTIPLE_NUMBERS, QUANTITY, VECTOR
from tiledist.tables.number_text import (
    BOOLEAN_PATTERN,
    MIN_FINGERPRINT_BITS,
    NUMERIC_PATTERN,
    are_bit_strings,
    are_zero_padded_codes,
    mask_markers,
)
from tiledist.tables.source_table import SourceTable

_SAMPLE_SIZE = 200
# A column of measurements has a few markers such as "ND". One with many distinct words is free text, in which a title
# such as "1984" or a hash such as "12345e78" is not a measurement.
_MIN_FREE_TEXT_VALUES = 20
_MAX_FREE_TEXT_NUMBER_FRACTION = 0.1


class ContentType(Enum):
    """What a column holds. The values are for messages."""

    EMPTY = "no values"
    TEXT = "text"
    NUMBERS = "numbers"
    VECTORS = "vectors"
    CODES = "zero-padded digits"
    BIT_STRINGS = "strings of the digits 0 and 1"
    HEX_STRINGS = "strings of hexadecimal digits"
    DATES = "dates or times"
    QUOTED_NUMBERS = "numbers as text"
    IRREGULAR_NUMBERS = "numbers among other text"
    COMPOSITE = "several numbers in a field"
    BYTES = "bytes"


def _count_numbers(dtype: pa.DataType) -> int:
    """Count the numbers in a value of a nested type. A list of numbers counts as two."""
    dtype = get_value_type(dtype)
    if not dtype.num_fields:
        return is_number(dtype) or pa.types.is_temporal(dtype) or is_binary(dtype)
    count = sum(_count_numbers(dtype.field(index).type) for index in range(dtype.num_fields))
    return count if pa.types.is_struct(dtype) else 2 * count


def _iter_texts(table: SourceTable, position: int) -> Iterator[pa.Array]:
    """Yield the values of a text column that are not missing: the first few, then each batch's distinct ones."""
    batches = (batch[0] for batch in table.iter_batches([position]))
    for first in islice(batches, 1):
        for texts in chain([first[:_SAMPLE_SIZE]], map(pa.Array.unique, chain([first[_SAMPLE_SIZE:]], batches))):
            if len(present := mask_markers(decode_column(texts), table.number_format.missing).drop_null()):
                yield present


def classify_column(table: SourceTable, position: int, options: ReadOptions, *, scan: bool) -> ContentType:
    """Return what a column holds. Text is classified from a sample; with `scan`, `TEXT` needs a full scan."""
    table.require_readable([position])
    stored_type = table.schema.field(position).type
    dtype = get_value_type(stored_type)
    if is_text(dtype):
        return _classify_text(table, position, options, scan)
    if table.is_null_column(position):
        return ContentType.EMPTY
    if is_number(dtype):
        return ContentType.NUMBERS
    if is_vector(dtype) or (is_binary(dtype) and options.packed):
        return ContentType.VECTORS
    if is_binary(dtype):
        return ContentType.TEXT if is_uuid(stored_type) else ContentType.BYTES
    if pa.types.is_temporal(dtype):
        return ContentType.DATES
    if (pa.types.is_list(dtype) or pa.types.is_large_list(dtype)) and is_text(dtype.value_type):  # JSON's ["1.5", "2"].
        elements = table.read_head([position], _SAMPLE_SIZE)[0].combine_chunks().flatten()
        if len(elements) and match_pattern(elements, NUMERIC_PATTERN).all():
            return ContentType.COMPOSITE
    return (ContentType.TEXT, ContentType.IRREGULAR_NUMBERS, ContentType.COMPOSITE)[min(_count_numbers(dtype), 2)]


def _classify_text(table: SourceTable, position: int, options: ReadOptions, scan: bool) -> ContentType:
    batches = _iter_texts(table, position)
    if (first := next(batches, None)) is None:
        return ContentType.EMPTY
    sample = first[:_SAMPLE_SIZE]

    def get_match_fraction(pattern: str) -> float:
        return float(match_pattern(sample, pattern).mean())

    if options.comparison != "numbers" and options.packed is None:
        if are_bit_strings(values := sample.to_pylist()):
            lengths = set(map(len, values))
            is_fingerprint = options.comparison == "sets" and len(lengths) == 1 and min(lengths) >= MIN_FINGERPRINT_BITS
            return ContentType.VECTORS if is_fingerprint else ContentType.BIT_STRINGS
        if options.comparison == "sets" and get_match_fraction(HEX_STRING) == 1:
            return ContentType.HEX_STRINGS
    if 1 in (get_match_fraction(table.number_format.pattern), get_match_fraction(BOOLEAN_PATTERN)):
        if are_zero_padded_codes(sample.to_pylist()):
            return ContentType.CODES
        return ContentType.NUMBERS if table.dialect else ContentType.QUOTED_NUMBERS
    if get_match_fraction(VECTOR) >= 0.5:
        return ContentType.VECTORS

    # Outside free text one value decides, except for quantities and booleans: "3M" and "true" occur among words too.
    patterns = {ContentType.IRREGULAR_NUMBERS: NUMERIC_PATTERN, ContentType.DATES: DATE_OR_TIME}
    patterns[ContentType.COMPOSITE] = f"{VECTOR}|{MULTIPLE_NUMBERS}"
    is_varied = len(sample.unique()) >= _MIN_FREE_TEXT_VALUES
    first_match, match_count, value_count = None, 0, 0
    for texts in chain([first.unique()], batches) if scan else [sample.unique()]:
        matches = texts.filter(numpy_to_arrow(match_pattern(texts, "|".join(patterns.values()))))
        # The words "Nan" and "Infinity" are not numbers in a column that has no others.
        matches = matches.filter(numpy_to_arrow(match_pattern(matches, r"(?s:.*\d.*)")))
        match_count, value_count = match_count + len(matches), value_count + len(texts)
        if first_match is None and len(matches):
            first_match = matches[:1]
    if first_match is not None and not (is_varied and match_count <= _MAX_FREE_TEXT_NUMBER_FRACTION * value_count):
        return next(content for content, pattern in patterns.items() if match_pattern(first_match, pattern)[0])
    is_numeric = get_match_fraction(f"{QUANTITY}|{BOOLEAN_PATTERN}") > 0.5
    return ContentType.IRREGULAR_NUMBERS if is_numeric else ContentType.TEXT


def is_text_column(table: SourceTable, position: int) -> bool:
    """Return whether a column is of a text type or, in a text file, has mostly values that are not numbers."""
    if not is_text(get_value_type(table.schema.field(position).type)):
        return False
    if table.dialect is None:
        return True
    first = next(_iter_texts(table, position), None)
    return first is not None and match_pattern(first, NUMERIC_PATTERN).mean() < 0.5
