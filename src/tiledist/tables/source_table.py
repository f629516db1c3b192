"""A table as its file stores it, read once and shared by the search, --block, --carry and --kept."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tiledist.sources.memory_maps import lease_pages
from tiledist.tables.arrow_arrays import cast_column, numpy_to_arrow, strings_to_arrow, unify_types
from tiledist.tables.names import ColumnNames, normalize_name
from tiledist.tables.number_text import NumberFormat
from tiledist.tables.options import TableOptions
from tiledist.tables.spill import Spill

_BATCH_ROWS = 1 << 16
_VALUE_BATCH_BYTES, _OBJECT_BYTES = 1 << 21, 64


class TextDialect(NamedTuple):
    """The syntax of a delimited text file. `delimiter` is None if each line is one value."""

    delimiter: str | None
    has_quotes: bool
    header: Sequence[str] | None
    suffix: str = ""


@dataclass(kw_only=True)
class SourceTable:
    """The rows of an input. Columns are addressed by position, and `schema` has their stored types."""

    source: str
    names: ColumnNames
    schema: pa.Schema
    row_count: int
    spill: Spill
    number_format: NumberFormat
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    dialect: TextDialect | None = None
    """Set for text and workbooks, whose columns have no types of their own."""
    column_errors: dict[int, str] = field(default_factory=dict)
    """Why a column cannot be read, by position. It is an error only if the column is used."""
    get_line_number: Callable[[int], int] | None = None
    iter_lines: Callable[[], Iterator[str]] | None = None
    """Yields the line of each row, for JSON Lines."""

    def iter_batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield the columns at `positions`, which are distinct, in batches of rows."""
        raise NotImplementedError

    def read_columns(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        """Return the whole columns at `positions`, which are distinct."""
        return pa.Table.from_batches(list(self.iter_batches(positions))).columns if positions else []

    def read_values(self, position: int) -> list[Any]:
        """Return a column as Python objects."""
        return self.read_columns([position])[0].to_pylist()

    def iter_values(self, positions: Sequence[int]) -> Iterator[list[list[Any]]]:
        """Yield the columns at `positions`, which are distinct, as Python objects, in batches of rows."""
        for batch in self.iter_batches(positions):
            step = max(len(batch) * _VALUE_BATCH_BYTES // (batch.nbytes + _OBJECT_BYTES * len(batch) + 1), 1)
            for start in range(0, len(batch), step):
                yield [column.to_pylist() for column in batch.slice(start, step).columns]

    def read_head(self, positions: Sequence[int], row_count: int) -> list[pa.ChunkedArray]:
        """Return about `row_count` first rows of the columns at `positions`."""
        return [column[:row_count] for column in self.read_columns(positions)]

    def is_null_column(self, position: int) -> bool:
        """Return whether every value of a column is null."""
        return all(batch[0].null_count == len(batch) for batch in self.iter_batches([position]))

    def filter_batches(self, positions: Sequence[int], mask: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yield the columns at `positions` of the rows where `mask` is true."""
        start = 0
        for batch in self.iter_batches(positions):
            if (start := start + len(batch)) > len(mask):
                break
            yield batch.filter(numpy_to_arrow(mask[start - len(batch) : start]))
        if start != len(mask):
            raise ValueError(f"{self.source} changed while the job ran; run it again")

    def require_readable(self, positions: Sequence[int]) -> None:
        """Raise the error of the first column at `positions` that cannot be read."""
        for position in sorted(self.column_errors.keys() & set(positions)):
            raise ValueError(f"column {self.names.get_label(position)!r} {self.column_errors[position]}")

    def select_schema(self, positions: Sequence[int]) -> pa.Schema:
        """Return the schema of the columns at `positions`, which must be readable."""
        self.require_readable(positions)
        return pa.schema([self.schema.field(position) for position in positions])

    def describe_field(self, position: int, row_index: int) -> str:
        """Return the location of a value, for a message."""
        row = f"line {self.get_line_number(row_index)}" if self.get_line_number else f"row {row_index}"
        return f"{row}, column {self.names.get_label(position)!r}"

    def get_index_columns(self) -> set[int]:
        """Return the positions of the columns that pandas stored as its index."""
        entries = (self.schema.pandas_metadata or {}).get("index_columns", [])
        index_names = {str(entry["name"]) if isinstance(entry, dict) else entry for entry in entries}
        return {position for position, name in enumerate(self.names.names) if name in index_names}


@dataclass(kw_only=True)
class ArrowTable(SourceTable):
    """A table in memory, or mapped from a temporary file."""

    content: pa.Table

    @classmethod
    def wrap(
        cls, content: pa.Table, source: str, spill: Spill, number_format: NumberFormat, **attributes: Any
    ) -> "ArrowTable":
        """Return `content` as a source table. `attributes` are further fields."""
        attributes = {"names": ColumnNames(content.column_names), "row_count": content.num_rows} | attributes
        return cls(
            content=content,
            schema=content.schema,
            source=source,
            spill=spill,
            number_format=number_format,
            **attributes,
        )

    def iter_batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        self.require_readable(positions)
        return self.spill.iter_releasing_pages(filter(len, self.content.select(positions).to_batches(_BATCH_ROWS)))

    def read_columns(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        self.require_readable(positions)
        return [self.content.column(position) for position in positions]

    def is_null_column(self, position: int) -> bool:
        return self.content.column(position).null_count == self.row_count


@dataclass(kw_only=True)
class StringsTable(SourceTable):
    """One unnamed column of Python strings: the lines of a file, or an array."""

    values: list[str] | np.ndarray

    @classmethod
    def wrap(
        cls, values: list[str] | np.ndarray, source: str, options: TableOptions, **attributes: Any
    ) -> "StringsTable":
        """Return `values` as a source table. `attributes` are further fields."""
        return cls(
            values=values,
            source=source,
            names=ColumnNames.from_column_count(1),
            schema=pa.schema([("1", pa.large_string())]),
            row_count=len(values),
            spill=Spill(options),
            number_format=NumberFormat(markers=options.missing),
            **attributes,
        )

    def iter_batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for [texts] in self.iter_values(positions):
            yield pa.RecordBatch.from_arrays([strings_to_arrow(texts)], schema=self.schema)

    def iter_values(self, positions: Sequence[int]) -> Iterator[list[list[Any]]]:
        for start in range(0, self.row_count, _BATCH_ROWS):
            batch = self.values[start : start + _BATCH_ROWS]
            yield [batch if isinstance(batch, list) else lease_pages(batch).tolist()]

    def read_values(self, position: int) -> list[Any]:
        return self.values if isinstance(self.values, list) else self.values.tolist()


@dataclass(kw_only=True)
class ConcatenatedTable(SourceTable):
    """Concatenated tables. `positions[i][j]` is the position of column j in part i, or None if the part lacks it."""

    parts: Sequence[SourceTable]
    positions: Sequence[Sequence[int | None]]

    @classmethod
    def from_tables(cls, source: str, parts: Sequence[SourceTable]) -> "ConcatenatedTable":
        """Match the columns of `parts` by name. The dialect and the number format are those of the first part."""
        columns: dict[tuple[str, int], dict[int, int]] = {}
        for part_index, part in enumerate(parts):
            occurrences = Counter[str]()
            for position, name in enumerate(map(normalize_name, part.names.names)):
                occurrences[name] += 1
                columns.setdefault((name, occurrences[name]), {})[part_index] = position
        names, dtypes, column_errors = [], [], {}
        for position, positions_by_part in enumerate(columns.values()):
            names.append(
                next(parts[index].names.names[part_position] for index, part_position in positions_by_part.items())
            )
            dtypes.append(
                unify_types(
                    {
                        parts[index].schema.field(part_position).type
                        for index, part_position in positions_by_part.items()
                    }
                )
            )
            if dtypes[-1] is None:
                column_errors[position] = "has different types in these files; pass it to --exclude"
        first, dialect = parts[0], parts[0].dialect
        if dialect and dialect.header is not None and len(names) > len(first.schema):
            dialect = dialect._replace(header=names)
        readers = [part.iter_lines for part in parts if part.iter_lines]
        return cls(
            source=source,
            names=ColumnNames(names, first.names.has_header),
            schema=pa.schema([(name, dtype or pa.null()) for name, dtype in zip(names, dtypes, strict=True)]),
            row_count=sum(part.row_count for part in parts),
            spill=first.spill,
            number_format=first.number_format,
            dialect=dialect,
            column_errors=column_errors,
            iter_lines=(lambda: chain.from_iterable(read() for read in readers)) if readers else None,
            parts=parts,
            positions=[
                [positions_by_part.get(index) for positions_by_part in columns.values()] for index in range(len(parts))
            ],
        )

    def iter_batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        schema = self.select_schema(positions)
        for part, part_positions in zip(self.parts, self.positions, strict=True):
            requested = [part_positions[position] for position in positions]
            present = [position for position in requested if position is not None]
            for batch in part.iter_batches(present or [0]):
                stored: dict[int | None, pa.Array] = dict(zip(present, batch.columns, strict=False))
                columns = [stored.get(position, pa.nulls(len(batch))) for position in requested]
                yield pa.RecordBatch.from_arrays(list(map(cast_column, columns, schema.types)), schema=schema)
