"""Convert between Arrow and NumPy through buffers.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import pandas if it is installed, which slows down startup.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa


def numpy_to_arrow(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Wrap a one-dimensional array, without a copy if it is contiguous. NaN stays NaN; `valid` is the non-null mask.

    >>> numpy_to_arrow(np.array([1.5, 2.0])).to_pylist()
    [1.5, 2.0]
    """
    stored = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [mask, pa.py_buffer(stored)])


def arrow_to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return numbers or booleans as a NumPy array. Only floats may have nulls, which become NaN.

    >>> arrow_to_numpy(pa.nulls(2, pa.float32())), arrow_to_numpy(numpy_to_arrow(np.array([True, False])))
    (array([nan, nan], dtype=float32), array([ True, False]))
    """
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_boolean(array.type):
        return arrow_to_numpy(array.cast(pa.uint8())).view(bool)
    if array.null_count:
        return pa.RecordBatch.from_arrays([array], names=[""]).to_tensor(null_to_nan=True).to_numpy()[:, 0]
    type_code = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    itemsize = array.type.bit_width // 8
    return np.frombuffer(array.buffers()[1], f"{type_code}{itemsize}", len(array), array.offset * itemsize)


def strings_to_arrow(texts: Sequence[str]) -> pa.Array:
    """Build a large string array.

    >>> strings_to_arrow(["é", ""]).to_pylist()
    ['é', '']
    """
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def count_duplicates(ids: pa.Array) -> int:
    """Count the elements of an array of integers or large strings that equal an earlier one.

    >>> count_duplicates(strings_to_arrow(["a", "first of 2 long ids", "", "a", "first of 3 long ids", ""]))
    2
    """
    if not ids.null_count:
        # Sorting one 64-bit key per id proves uniqueness several times faster than a hash table does.
        keys = np.sort(_hash_strings(ids) if is_text(ids.type) else arrow_to_numpy(ids))
        if (keys[1:] != keys[:-1]).all():
            return 0
    return len(ids) - len(ids.unique())


def _hash_strings(texts: pa.Array) -> np.ndarray:
    """Hash the first and the last eight bytes of each large string. Equal strings have equal hashes."""
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    content = np.concatenate([np.frombuffer(texts.buffers()[2] or b"", np.uint8), np.zeros(8, np.uint8)])
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    starts, unused_bits = offsets[:-1], (64 - 8 * np.minimum(np.diff(offsets), 8)).astype(np.uint64)
    head, tail = words[starts] << unused_bits, words[np.maximum(offsets[1:] - 8, starts)] << unused_bits
    return head * np.uint64(0x9E3779B97F4A7C15) + tail.byteswap()


def is_text(dtype: pa.DataType) -> bool:
    """Return whether a type holds strings."""
    return pa.types.is_string(dtype) or pa.types.is_large_string(dtype)


def is_number(dtype: pa.DataType) -> bool:
    """Return whether a type holds numbers; false and true count as 0 and 1."""
    types = pa.types
    return types.is_floating(dtype) or types.is_integer(dtype) or types.is_boolean(dtype) or types.is_decimal(dtype)


def is_vector(dtype: pa.DataType) -> bool:
    """Return whether a type holds a list of numbers in each row."""
    return is_list(dtype) and is_number(dtype.value_type)


def is_list(dtype: pa.DataType) -> bool:
    """Return whether a type holds a list in each row, in any of Arrow's layouts."""
    types = pa.types
    return types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype) or _is_list_view(dtype)


def _is_list_view(dtype: pa.DataType) -> bool:
    return pa.types.is_list_view(dtype) or pa.types.is_large_list_view(dtype)


def is_uuid(dtype: pa.DataType) -> bool:
    """Return whether a type is Arrow's extension for UUIDs."""
    return getattr(dtype, "extension_name", "") == "arrow.uuid"


def format_uuids[Column: (pa.Array, pa.ChunkedArray)](column: Column) -> Column:
    """Return a column of UUIDs as their canonical text, and any other column unchanged."""
    if not is_uuid(column.type):
        return column
    import pyarrow.compute as pc

    def format_chunk(chunk: pa.Array) -> pa.Array:
        digits = strings_to_arrow([(value or b"").hex() for value in chunk.storage.to_pylist()])
        texts = pc.replace_substring_regex(digits, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
        return pc.if_else(chunk.is_valid(), texts, pa.nulls(1, texts.type)[0])

    if isinstance(column, pa.Array):
        return format_chunk(column)
    return pa.chunked_array(list(map(format_chunk, column.chunks)), pa.large_string())


def is_binary(dtype: pa.DataType) -> bool:
    """Return whether a type holds bytes."""
    return pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype) or pa.types.is_fixed_size_binary(dtype)


def replace_view_types(dtype: pa.DataType) -> pa.DataType:
    """Return the type with offsets in place of views, which Polars writes and few of Arrow's functions accept."""
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, replace_view_types(dtype.value_type), dtype.ordered)
    fields = [field.with_type(replace_view_types(field.type)) for field in map(dtype.field, range(dtype.num_fields))]
    if any(field != dtype.field(index) for index, field in enumerate(fields)):
        if pa.types.is_struct(dtype):
            return pa.struct(fields)
        if pa.types.is_map(dtype):
            return pa.map_(*fields[0].type, dtype.keys_sorted)
        if pa.types.is_large_list(dtype):
            return pa.large_list(fields[0])
        if pa.types.is_list(dtype) or pa.types.is_fixed_size_list(dtype):
            return pa.list_(fields[0], getattr(dtype, "list_size", -1))
    return {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}.get(dtype.id, dtype)


def get_value_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type of the values of a dictionary or an extension type, such as a tensor."""
    if pa.types.is_dictionary(dtype):
        return get_value_type(dtype.value_type)
    return get_value_type(dtype.storage_type) if isinstance(dtype, pa.BaseExtensionType) else dtype


def unify_types(dtypes: Collection[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds the values of all `dtypes`, which are distinct, or None if there is none."""
    if len(dtypes) == 1:
        return next(iter(dtypes))
    try:
        value_types = map(get_value_type, dtypes)
        schemas = [
            pa.schema([("", pa.large_list(dtype.value_type) if _is_list_view(dtype) else dtype)])
            for dtype in value_types
        ]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def cast_column[Column: (pa.Array, pa.ChunkedArray)](column: Column, dtype: pa.DataType) -> Column:
    """Return `column` as `dtype`. Arrow's own cast assumes that the offsets of a list view are consecutive."""
    if not _is_list_view(column.type):
        return column.cast(dtype)
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([cast_column(chunk, dtype) for chunk in column.chunks], dtype)
    lengths = np.where(arrow_to_numpy(column.is_valid()), arrow_to_numpy(column.sizes), 0)
    offsets = numpy_to_arrow(np.append(0, np.cumsum(lengths, dtype=np.int64)))
    return pa.LargeListArray.from_arrays(offsets, column.flatten(), mask=column.is_null()).cast(dtype)


def decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column as its `get_value_type`."""
    value_type = get_value_type(column.type)
    return column if value_type == column.type else column.cast(value_type)


def match_pattern(texts: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return which texts match a regular expression as a whole. A null matches nothing.

    >>> match_pattern(strings_to_arrow(["12", "1a"]), r"\\d+")
    array([ True, False])
    """
    import pyarrow.compute as pc

    return arrow_to_numpy(pc.and_kleene(pc.match_substring_regex(texts, f"^(?:{pattern})$"), texts.is_valid()))
