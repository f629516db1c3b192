"""Reporting the rows on which a metric is undefined, or which lie outside its domain."""

from collections.abc import Mapping

import numpy as np

from tiledist_kernels.contract import Array, Measure, RowLocation, RowStatus, make_row_error

from ..inputs.arrays import is_sparse
from ..runtime.diagnostics import warn
from ..sources.tensors import HOST

type UndefinedRows = Mapping[str, Mapping[int, np.ndarray]]
"""The indices of undefined rows, by input and by block."""

_MAX_LISTED_ROWS = 5


def sort_unique(indices: np.ndarray) -> np.ndarray:
    """Return row indices, sorted and each once. `np.unique` hashes them, which takes thirty times as long."""
    indices = np.sort(indices)
    return indices[np.diff(indices, prepend=-1) > 0]


def find_undefined_rows(measure: Measure, name: str, rows: Array, row_start: int, status: np.ndarray) -> np.ndarray:
    """Return the indices of a block's undefined rows. Raise ValueError for a row outside the metric's domain."""
    if (is_outside := status == RowStatus.OUTSIDE_DOMAIN).any():
        row = row_start + int(np.argmax(is_outside))
        values = rows[row : row + 1]
        values = values.tocsr() if is_sparse(values) else HOST.convert_array(values)
        if measure.describe_domain_error is not None:
            raise measure.describe_domain_error(values.data if is_sparse(values) else values[0]).locate(name, row)
        column = int((values < 0).nonzero()[1].min())
        template = "{1} in row {0.row}, column {2} of {0.name} is negative, but {3} takes {4} cells only"
        raise make_row_error(
            template, RowLocation(name, row), f"{values[0, column]}", column, measure.name, measure.domain
        )
    return row_start + np.flatnonzero(status)


def warn_of_undefined(measure: Measure, undefined_rows: UndefinedRows, consequence: str) -> None:
    """Issue one warning for all inputs. `consequence` states what the result holds for those rows."""
    if message := format_undefined_warning(measure, undefined_rows, consequence):
        warn(message)


def format_undefined_warning(measure: Measure, undefined_rows: UndefinedRows, consequence: str) -> str | None:
    """Return the text of that warning, or None if all rows are defined."""
    row_count, locations = 0, []
    for name, by_block in undefined_rows.items():
        if by_block:
            rows = sort_unique(np.concatenate(list(by_block.values())))
            row_count += len(rows)
            listed = ", ".join(map(str, rows[:_MAX_LISTED_ROWS])) + (", ..." if len(rows) > _MAX_LISTED_ROWS else "")
            locations.append(f"row{'s' * (len(rows) > 1)} {listed} of {name}")
    if not row_count:
        return None
    return (
        f"{measure.name} is undefined on {row_count} row{'s' * (row_count > 1)} with {measure.undefined_reason} "
        f"({'; '.join(locations)}): {consequence}"
    )
