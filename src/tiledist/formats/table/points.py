"""A column of points in well-known text, such as ``POINT (2.35 48.85)``: x, or the longitude, comes first."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tiledist.formats.roles.columns import ColumnRoles, assign_remaining_roles
from tiledist.formats.roles.selection import select_columns
from tiledist.formats.rows import ReadOptions
from tiledist.tables.arrow_arrays import arrow_to_numpy, decode_column, get_value_type, is_text, match_pattern
from tiledist.tables.field_patterns import POINT
from tiledist.tables.names import format_names
from tiledist.tables.number_text import mask_markers
from tiledist.tables.source_table import SourceTable

_SAMPLE_ROWS = 256
_PLACE_NAMES = "latitude", "longitude"


def _mask_missing(table: SourceTable, column: pa.ChunkedArray) -> pa.ChunkedArray:
    return mask_markers(decode_column(column), (*table.number_format.missing, "POINT EMPTY"))


def _holds_points(table: SourceTable, position: int) -> bool:
    if not is_text(get_value_type(table.schema.field(position).type)) or position in table.column_errors:
        return False
    return bool(match_pattern(_mask_missing(table, table.read_head([position], _SAMPLE_ROWS)[0]), POINT).any())


def _is_geographic(options: ReadOptions) -> bool:
    return options.coordinates is not None and options.coordinates.names == _PLACE_NAMES


def find_point_roles(table: SourceTable, options: ReadOptions) -> ColumnRoles | None:
    """Return the roles if a column of points is the feature: by --columns, or for places that have no other."""
    if options.strings or options.mixed_types or not (options.columns or _is_geographic(options)):
        return None
    selection = select_columns(table.names, options)
    candidates = selection.features or sorted(set(range(len(table.schema))) - selection.excluded)
    if selection.transposed or (len(candidates) > 1 and (selection.features or not _is_geographic(options))):
        return None
    if not (positions := [position for position in candidates if _holds_points(table, position)]):
        return None
    if len(positions) > 1:
        labels = format_names(list(map(table.names.get_label, positions)))
        raise ValueError(f"has several columns of points ({labels}); choose with --columns")
    return assign_remaining_roles(table, replace(selection, features=positions), positions)


def gather_points(table: SourceTable, position: int, options: ReadOptions) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the coordinates and their names: the latitude first for places, and otherwise x first."""
    import pyarrow.compute as pc

    texts = _mask_missing(table, table.read_columns([position])[0])
    if (is_invalid := arrow_to_numpy(texts.is_valid()) & ~match_pattern(texts, POINT)).any():
        row_index = int(np.argmax(is_invalid))
        raise ValueError(
            f"{table.describe_field(position, row_index)}: {texts[row_index].as_py()[:60]!r} is not a point with two "
            "coordinates, such as POINT (2.35 48.85)"
        )
    fields = pc.extract_regex(texts, r"\(\s*(?P<x>\S+)\s+(?P<y>[^\s)]+)").flatten()
    x, y = (arrow_to_numpy(field.cast(pa.float64())) for field in fields)
    if _is_geographic(options):
        return np.column_stack([y, x]), _PLACE_NAMES
    return np.column_stack([x, y]), tuple(f"{table.names.get_label(position)}[{index}]" for index in range(2))
