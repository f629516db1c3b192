"""Load JSON Lines."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from tiledist.formats.rows import NoRowsError, ReadOptions
from tiledist.formats.text.text_file import TextFile
from tiledist.sources.limits import SMALL_FILE_BYTES, VALUE_LIMIT
from tiledist.tables.arrow_arrays import arrow_to_numpy
from tiledist.tables.rounding import has_large_values
from tiledist.tables.spill import CHUNK_BYTES, Spill

# A line must fit in a block.
_BLOCK_BYTES = 1 << 24
_KEY = re.compile(rb'"([^"]*+)"\s*+:')
_JSON_TYPE_NAMES = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def _locate_json_error(file: TextFile) -> str | None:
    """Return a message for the line that Arrow rejected. Arrow's row numbers restart in each block."""
    type_names: dict[tuple[str, bool], str] = {}
    for line_number, line in file.iter_lines():
        try:
            record = json.loads(line, parse_constant=int) if line.strip() else {}
        except (ValueError, RecursionError):
            causes = (
                "is the file truncated, a missing value written as NaN instead of null, or the file one JSON array?"
            )
            return f"line {line_number} is not valid JSON; {causes}"
        if not isinstance(record, dict):
            return f'line {line_number} is not an object such as {{"id": "a", "vector": [1, 2]}}'
        for name, value in record.items():
            elements: list[tuple[bool, Any]] = [(True, element) for element in value] if isinstance(value, list) else []
            for is_nested, element in [(False, value), *elements]:
                type_name = _JSON_TYPE_NAMES.get(type(element))
                if type_name and (expected_type := type_names.setdefault((name, is_nested), type_name)) != type_name:
                    location = f"line {line_number}, column {name!r}"
                    return f"{location}: {element!r:.60} is not {expected_type}, as the values before it are"
    return None


def _open_text(path: Path, options: ReadOptions) -> TextFile:
    return TextFile(path, replace(options, delimiter=",", skip_rows=0))


def iter_json_lines(path: Path, options: ReadOptions) -> Iterator[str]:
    """Yield the lines that are not blank."""
    return (line for _, line in _open_text(path, options).iter_lines() if line.strip())


def _has_large_floats(chunk: pa.Array) -> bool:
    values = chunk.flatten() if pa.types.is_list(chunk.type) else chunk
    return pa.types.is_floating(values.type) and has_large_values(arrow_to_numpy(values))


def _is_rounded_integer(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_rounded_integer, value))
    return isinstance(value, int) and value != float(value)


def _convert_to_decimal(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_convert_to_decimal, value))
    return None if value is None else Decimal(str(value))


def _restore_long_integers(table: pa.Table, path: Path, options: ReadOptions) -> pa.Table:
    """Read the columns again, as decimals, in which Arrow rounded integers beyond 2^53 to float64."""
    for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if any(map(_has_large_floats, column.chunks)):
            values = [json.loads(line).get(name) for line in iter_json_lines(path, options)]
            if _is_rounded_integer(values):
                table = table.set_column(position, name, pa.array(_convert_to_decimal(values)))
    return table


def _enforce_key_limit(file: TextFile, spill: Spill) -> None:
    """Raise `LimitError` if a small file has so many distinct keys that its table, mostly of nulls, is too large."""
    if file.estimate_size() <= SMALL_FILE_BYTES:
        with file.open_utf8(0, spill)[0] as stream:
            content = stream.read()
        if (line_count := content.count(b"\n")) * content.count(b":") > VALUE_LIMIT.base_count:
            VALUE_LIMIT.enforce(line_count * len(set(_KEY.findall(content))), file.file_size)


def load_json_lines(path: Path, options: ReadOptions, spill: Spill) -> pa.Table:
    """Read all the columns."""
    file = _open_text(path, options)
    if not any(line.strip() for _, line in file.iter_lines()):
        raise NoRowsError("is empty")
    _enforce_key_limit(file, spill)

    def parse(block: bytes | None, schema: pa.Schema | None = None) -> pa.Table:
        stream = file.open_utf8(0, spill)[0] if block is None else pa.BufferReader(block)
        read_options = pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES)
        return pyarrow.json.read_json(stream, read_options, pyarrow.json.ParseOptions(explicit_schema=schema))

    def parse_keeping_dates(block: bytes | None) -> pa.Table:
        table = parse(block)
        # Arrow infers a timestamp for text such as 2024-01-31, which would change an id.
        dates = [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]
        return parse(block, pa.schema(dates)).select(table.column_names) if dates and not options.mixed_types else table

    try:
        if spill.spill_if_large(file.estimate_size()):
            # Arrow's streaming reader fixes the types at its first block, and would reject a later 1.5 or a new key.
            with io.BufferedReader(file.open_utf8(0, spill)[0]) as stream:
                chunks = spill.store_tables(
                    map(parse_keeping_dates, iter(lambda: stream.read(CHUNK_BYTES) + stream.readline(), b""))
                )
            table = _concatenate_chunks(chunks, spill)
        else:
            table = parse_keeping_dates(None)
        return _restore_long_integers(table, path, options)
    except pa.ArrowException as error:
        raise ValueError(_locate_json_error(file) or f"cannot be read as JSON Lines ({error})") from error


def _concatenate_chunks(chunks: list[pa.Table], spill: Spill) -> pa.Table:
    """Concatenate tables whose types were inferred separately, with the types that Arrow would infer for all rows."""
    if len(chunks) == 1:
        return chunks[0]
    # Objects and lists of text are never features, and one block may have dates in them and another other strings.
    chunk_fields = [
        [field.with_type(_replace_timestamp_types(field.type)) for field in chunk.schema] for chunk in chunks
    ]
    schema = pa.unify_schemas(list(map(pa.schema, chunk_fields)), promote_options="permissive")

    def cast_batch(batch: pa.RecordBatch) -> pa.Table:
        columns_by_name = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = [
            columns_by_name.get(field.name, pa.nulls(len(batch))).cast(field.type, safe=False) for field in schema
        ]
        return pa.Table.from_arrays(columns, schema=schema)

    return pa.concat_tables(spill.store_tables(cast_batch(batch) for chunk in chunks for batch in chunk.to_batches()))


def _replace_timestamp_types(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(dtype):
        return pa.struct([field.with_type(_replace_timestamp_types(field.type)) for field in dtype])
    if pa.types.is_list(dtype):
        return pa.list_(_replace_timestamp_types(dtype.value_type))
    return pa.string() if pa.types.is_timestamp(dtype) else dtype
