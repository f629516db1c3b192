"""Validation and ordering of the coordinate columns in files of geographic points or boxes."""

from dataclasses import replace

import numpy as np

from tiledist.formats import FileRows
from tiledist.inputs.types.coordinates import Coordinates
from tiledist.tables.names import format_names


def order_coordinates(
    coordinates: Coordinates, inputs: list[FileRows], selections: list[tuple[str, ...]]
) -> list[FileRows]:
    """Return the inputs with their coordinates in order. `selections` has the --columns of each."""
    ordered, reordered, unnamed = [], [], []
    expected_order = ", ".join(coordinates.names)
    for rows, selection in zip(inputs, selections, strict=True):
        coordinates.validate_rows(rows.source, rows.values, rows.columns)
        try:
            order = coordinates.find_order(rows.source, list(rows.source_columns) or None)
        except ValueError:
            if not selection:
                raise ValueError(
                    f"{rows.source}: the columns {format_names(rows.source_columns)} do not name the coordinates of "
                    f"{coordinates.description}; list them in --columns, in the order {expected_order}"
                ) from None
            ordered.append(rows)
            continue
        if order is None:
            unnamed.append(rows)
        elif order != sorted(order):  # One column of vectors, with a name such as lon_lat.
            rows = replace(rows, values=np.asarray(rows.values)[:, order])
            reordered.append(rows)
        elif rows.table is not None:
            selected = [
                position
                for position in rows.table.names.select_positions(selection, None)
                if position in rows.positions
            ]
            reordered += [rows] * ((selected or sorted(rows.positions)) != list(rows.positions))
        ordered.append(rows)
    if reordered and unnamed:
        raise ValueError(
            f"the columns of {reordered[0].source} are not in the order {expected_order}, "
            f"and those of {unnamed[0].source} have "
            f"no such names, so their order is ambiguous; name them, or pass --columns "
            f"{','.join(reordered[0].source_columns)} if they are in that order"
        )
    return ordered
