"""Write Parquet."""

from collections import Counter
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tiledist.formats.output.results import Result

# Each row group adds metadata for every column, so a wide matrix needs large groups.
_ROW_GROUP_ELEMENTS = 1 << 23


def check_schema(schema: pa.Schema) -> None:
    """Raise an error if two columns have one name."""
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise ValueError(f"a Parquet file needs distinct column names, and {repeated[0]!r} repeats; write .csv")


def write(stream: BinaryIO, result: Result, suffix: str) -> list[str]:
    """Write a result's table, one row group at a time."""
    batches = result.iter_batches(_ROW_GROUP_ELEMENTS)
    first = next(batches)
    # The corner of a labeled matrix is blank in text, but most readers of Parquet need a name.
    schema = first.schema.set(0, first.schema.field(0).with_name(first.schema.names[0] or "query"))
    check_schema(schema)
    # Distances rarely repeat, so dictionary encoding them only costs time.
    dictionary_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=dictionary_columns) as writer:
        for batch in chain([first], batches):
            writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
    return []
