"""Tables that have a row for each feature and a column for each sample, as count tables do."""

from dataclasses import replace
from typing import Any

import numpy as np

from tiledist.formats.rows import FileRows


def transpose_values(values: Any) -> np.ndarray:
    """Return the transpose of `values` as a C-contiguous array."""
    return np.ascontiguousarray(np.asarray(values).T)


def transpose_rows(rows: FileRows) -> FileRows:
    """Swap the rows and the columns, and the ids and the column names."""
    from tiledist.tables.arrow_arrays import strings_to_arrow

    names = None if rows.ids is None else tuple(map(str, rows.ids.to_pylist()))
    ids = None if rows.columns is None else strings_to_arrow(rows.columns)
    return FileRows(
        rows.source,
        transpose_values(rows.values),
        ids,
        None,
        names,
        names or (),
        (),
        rows.notes,
        transposed=True,
        warnings=rows.warnings,
    )


def align_features(rows: FileRows, reference: FileRows) -> FileRows:
    """Reorder the features of a transposed table to match those of `reference`."""
    if rows.columns is None or reference.columns is None or rows.columns == reference.columns:
        return rows
    for checked, other in (rows, reference), (reference, rows):
        names = set(checked.columns or ())
        if len(names) < len(checked.columns or ()):
            raise ValueError(f"features cannot be matched by name, because {checked.source} uses a name twice")
        if missing_names := [name for name in other.columns or () if name not in names]:
            raise ValueError(
                f"{checked.source} lacks the feature {missing_names[0]!r} of {other.source}; merge the tables, "
                "or give both the same features"
            )
    positions = {name: position for position, name in enumerate(rows.columns)}
    order, values = [positions[name] for name in reference.columns], rows.values
    values = type(values)(values.matrix[:, order]) if hasattr(values, "matrix") else values[:, order]
    return replace(rows, values=values, columns=reference.columns, source_columns=reference.columns)
