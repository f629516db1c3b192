"""Build `FileRows` from a source table: its features as numbers, mixed columns or strings, with ids and notes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tiledist.formats.roles.columns import ColumnRoles, assign_column_roles, reject_derived_features
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions
from tiledist.formats.table.points import find_point_roles, gather_points
from tiledist.formats.table.transposed import transpose_rows
from tiledist.sources.rounding import RoundingError
from tiledist.tables.arrow_arrays import count_duplicates, format_uuids, get_value_type, is_number
from tiledist.tables.conversion import convert_feature
from tiledist.tables.gathering import gather_columns
from tiledist.tables.names import format_names
from tiledist.tables.rounding import has_large_values
from tiledist.tables.source_table import SourceTable

type StreamFactory = Callable[[ColumnRoles, np.ndarray], Any]
"""Takes the roles and the values of the first rows, and returns all rows as `StoredRows`."""

_STREAM_SAMPLE_ROWS = 256


def read_features(
    table: SourceTable,
    options: ReadOptions,
    *,
    stream: StreamFactory | None = None,
    reopen: Callable[[], SourceTable] | None = None,
) -> FileRows:
    """Assign the columns their roles, and read the features and the ids.

    With `stream`, numbers stay in their files. `reopen` is for a text table whose numbers were parsed as it was
    opened: it returns the table as text, in which values beyond 2^53 can be checked for rounding.
    """
    if table.row_count == 0:
        raise NoRowsError("has no rows", table.names.names)
    point_roles = find_point_roles(table, options)
    roles = point_roles or assign_column_roles(table, options)
    names, selection = table.names, roles.selection
    labels = tuple(names.get_label(position) for position in roles.features)
    values: Any
    columns: tuple[str, ...] | None
    notes, warnings = [*table.notes, *selection.notes], list(table.warnings)
    if options.strings:
        from tiledist.formats.table.strings import join_strings

        values, columns = join_strings(table, roles.features), None
        summary = f"{len(values):,} string{'s' * (len(values) > 1)}{f' ({format_names(labels)})' * names.has_header}"
    else:
        if options.mixed_types:
            from tiledist.formats.table.mixed import gather_mixed, iter_category_warnings

            values, columns = gather_mixed(table, roles, options), labels
            warnings += iter_category_warnings(values)
        elif point_roles:
            values, columns = gather_points(table, roles.features[0], options)
        else:
            large_flags: list[bool] = []
            is_parsed = reopen is not None and any(
                is_number(table.schema.field(position).type) for position in roles.features
            )
            inspect = (lambda block: large_flags.append(has_large_values(block))) if is_parsed else None
            values, columns = _gather_numbers(table, roles, options, stream is not None, inspect)
            if reopen is not None and any(large_flags):
                return read_features(reopen(), options)
            reject_derived_features(table, roles, values)
            values = values if stream is None else stream(roles, values)
        row_count, feature_count = len(values), values.shape[1]
        row_noun, column_noun = ("feature", "sample") if selection.transposed else ("row", "feature")
        summary = f"{row_count:,} {row_noun}{'s' * (row_count > 1)}"
        summary += f", {feature_count:,} {column_noun}{'s' * (feature_count > 1)}"
        summary += f" ({'columns ' * (not names.has_header)}{format_names(labels)})"
    notes.append("; ".join([summary, *roles.describe_non_features(table)]))

    text_features = roles.features if options.strings else names.select_positions(options.nominal, None)
    ids = None if selection.id_position is None else _read_ids(table, selection.id_position)
    source_columns = labels if names.has_header else ()
    if point_roles and options.coordinates is not None:  # The coordinates are in order, whatever the column's name.
        source_columns = options.coordinates.names
    rows = FileRows(
        table.source,
        values,
        ids=ids,
        id_column=None
        if selection.id_position is None or not names.has_header
        else names.names[selection.id_position] or None,
        columns=columns if names.has_header else None,
        source_columns=source_columns,
        positions=tuple(roles.features),
        notes=(
            *notes,
            *([] if ids is None or selection.id_position in roles.features else describe_duplicate_ids(ids)),
        ),
        warnings=tuple(warnings),
        table=table,
        text_positions=tuple(position for position in (selection.id_position, *text_features) if position is not None),
        skipped_positions=roles.find_skipped_positions(table, options),
    )
    return transpose_rows(rows) if selection.transposed else rows


def _gather_numbers(
    table: SourceTable,
    roles: ColumnRoles,
    options: ReadOptions,
    is_sampled: bool,
    inspect: Callable[[np.ndarray], None] | None,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the features as one array, with the names of its columns. If `is_sampled`, only of the first rows."""
    features, spill = roles.features, table.spill
    columns = table.read_head(features, _STREAM_SAMPLE_ROWS) if is_sampled else table.read_columns(features)

    def convert_column(index: int) -> pa.Table:
        position = features[index]
        describe_row = partial(table.describe_field, position)
        converted = convert_feature(columns[index], position in roles.vectors, table.number_format, describe_row)
        return pa.Table.from_arrays([converted], names=[str(index)])

    pending = [
        index
        for index, column in enumerate(columns)
        if table.number_format.markers or not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type))
    ]
    for index, chunk in zip(
        pending, spill.store_tables(map(convert_column, spill.iter_releasing_pages(pending))), strict=True
    ):
        columns[index] = chunk.column(0)
    labels = [table.names.get_label(position) for position in features]
    converted = pa.Table.from_arrays(columns, names=labels)
    try:
        return gather_columns(converted, labels, spill=spill, inspect=inspect)
    except RoundingError:
        if options.comparison != "equality":
            raise
        return gather_columns(converted, labels, spill=spill, dtype=np.dtype(np.int64))


def describe_duplicate_ids(ids: pa.Array) -> list[str]:
    """Return a note if `ids` has duplicates, and otherwise an empty list."""
    duplicate_count = count_duplicates(ids)
    return [f"the ids are not unique: {duplicate_count:,} of {len(ids):,} repeat an earlier one"] * bool(
        duplicate_count
    )


def _read_ids(table: SourceTable, position: int) -> pa.Array:
    column = format_uuids(table.read_columns([position])[0])
    dtype = get_value_type(column.type)
    if table.dialect:
        import pyarrow.compute as pc

        column = pc.utf8_trim_whitespace(column)
    try:
        # Integers keep their type, so that a Parquet result joins its source.
        return column.cast(dtype if pa.types.is_integer(dtype) else pa.large_string()).combine_chunks()
    except pa.ArrowException as error:
        raise ValueError(
            f"column {table.names.get_label(position)!r} holds {dtype}, which cannot serve as an id"
        ) from error
