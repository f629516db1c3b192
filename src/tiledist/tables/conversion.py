"""Convert a stored column to the numbers or the vectors that it holds."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tiledist.tables.arrow_arrays import (
    arrow_to_numpy,
    cast_column,
    decode_column,
    is_binary,
    is_number,
    is_text,
    is_vector,
    match_pattern,
    numpy_to_arrow,
)
from tiledist.tables.field_patterns import BIT_STRING, VECTOR
from tiledist.tables.number_text import NumberFormat, cast_numbers, is_plain_number, mask_markers, parse_numbers
from tiledist.tables.rounding import convert_decimals


def convert_feature(
    column: pa.ChunkedArray, is_vector_column: bool, number_format: NumberFormat, describe_row: Callable[[int], str]
) -> pa.ChunkedArray:
    """Return a column as numbers or, with `is_vector_column`, as lists of numbers. Missing values are null."""
    column = decode_column(column)
    if is_vector_column:
        return _convert_vectors(column, number_format, describe_row)
    if is_text(column.type):
        column = parse_numbers(column, number_format, describe_row)
    elif pa.types.is_decimal(column.type):
        column = pa.chunked_array([convert_decimals(column, describe_row)])
    elif pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    return mask_numeric_markers(column, number_format)


def mask_numeric_markers(column: pa.ChunkedArray, number_format: NumberFormat) -> pa.ChunkedArray:
    """Replace the numbers that --missing lists, such as -999, by nulls."""
    decimal = number_format.decimal
    markers = [
        float(text.replace(decimal, ".")) for text in number_format.markers or () if is_plain_number(text, decimal)
    ]
    if not markers or not is_number(column.type) or pa.types.is_boolean(column.type):
        return column
    import pyarrow.compute as pc

    values = arrow_to_numpy(column if pa.types.is_floating(column.type) else column.cast(pa.float64(), safe=False))
    is_marker = np.isin(values, np.array(markers, values.dtype))
    return pc.if_else(numpy_to_arrow(is_marker), pa.nulls(1, column.type)[0], column)


def _convert_vectors(
    column: pa.ChunkedArray, number_format: NumberFormat, describe_row: Callable[[int], str]
) -> pa.ChunkedArray:
    if is_vector(column.type) and not pa.types.is_decimal(column.type.value_type):
        return column
    chunks, first_row = [], 0
    for chunk in column.chunks:

        def describe_chunk_row(row_index: int, first_row: int = first_row) -> str:
            return describe_row(first_row + row_index)

        if is_binary(chunk.type):
            chunks.append(_split_bytes(chunk))
        elif is_text(chunk.type):
            chunks.append(_parse_vectors(mask_markers(chunk, number_format.missing), describe_chunk_row))
        else:
            chunks.append(_map_elements(chunk, convert_decimals, describe_chunk_row))
        first_row += len(chunk)
    return pa.chunked_array(chunks)


def _split_bytes(chunk: pa.Array) -> pa.Array:
    """Return binary values as lists of uint8. The two types have the same layout."""
    chunk = chunk.cast(pa.large_binary())
    validity, offsets, content = chunk.buffers()
    elements = numpy_to_arrow(np.frombuffer(content or b"", np.uint8))
    list_type = pa.large_list(pa.uint8())
    return pa.Array.from_buffers(list_type, len(chunk), [validity, offsets], offset=chunk.offset, children=[elements])


def _map_elements(
    lists: pa.Array, convert: Callable[[pa.Array, Callable[[int], str]], pa.Array], describe_row: Callable[[int], str]
) -> pa.Array:
    """Convert the elements of each list."""
    lists = cast_column(lists, pa.large_list(lists.type.value_type))
    offsets = arrow_to_numpy(lists.offsets)
    elements = lists.values[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    converted = convert(elements, lambda index: describe_row(int(offsets.searchsorted(index, "right")) - 1))
    return pa.LargeListArray.from_arrays(numpy_to_arrow(offsets), converted, mask=lists.is_null())


def _parse_vectors(texts: pa.Array, describe_row: Callable[[int], str]) -> pa.Array:
    """Parse bracketed lists of numbers, or strings of the digits 0 and 1."""
    import pyarrow.compute as pc

    is_present = arrow_to_numpy(texts.is_valid())
    if (match_pattern(texts, BIT_STRING) == is_present).all():
        spaced = pc.replace_substring_regex(texts, "[01]", r"\0 ")
    elif (is_invalid := is_present & ~match_pattern(texts, VECTOR)).any():
        row_index = int(np.argmax(is_invalid))
        raise ValueError(
            f"{describe_row(row_index)}: {texts[row_index].as_py()[:60]!r} is not a vector like the other values; "
            "correct it, or pass the column to --exclude"
        )
    else:
        spaced = pc.replace_substring(pc.utf8_trim(texts, "[]{}"), ",", " ")
    return _map_elements(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced)), _parse_elements, describe_row)


def _parse_elements(texts: pa.Array, describe_row: Callable[[int], str]) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return cast_numbers(texts, describe_row)
    if (is_ellipsis := match_pattern(texts, r"\.\.\.")).any():
        location = describe_row(int(np.argmax(is_ellipsis)))
        raise ValueError(f"{location}: the vector was abbreviated with '...' when it was printed; save it as Parquet")
    return parse_numbers(texts, NumberFormat(), describe_row)
