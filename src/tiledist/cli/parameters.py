"""A measure's weights, variances or covariance, given as a comma-separated list or a file."""

import os

import numpy as np

from tiledist.formats import FileRows, ReadOptions, read_rows
from tiledist.tables.names import ColumnNames


def read_parameter(flag: str, text: str, rows: FileRows, *, is_matrix: bool, encoding: str | None = None) -> np.ndarray:
    """Return a vector with a value per feature of `rows`, or a square matrix if `is_matrix`.

    `text` is comma-separated numbers (a matrix in row-major order) or a path. If a file names its columns, they are
    matched to the features by name.

    >>> read_parameter("--cov", "2,1,1,3", FileRows("points", np.zeros((5, 2))), is_matrix=True)
    array([[2., 1.],
           [1., 3.]])
    """
    feature_count = rows.values.shape[1]
    try:
        values = np.array([float(number) for number in text.split(",")])
    except ValueError:
        if not os.path.exists(text):
            raise ValueError(f"{flag} takes comma-separated numbers or a file, and {text!r} is neither") from None
        options = ReadOptions(encoding=encoding, total_row=False, parameter_features=rows.columns or ())
        values = _read_parameter_file(text, options, rows, is_matrix)
    shape = (feature_count, feature_count) if is_matrix else (feature_count,)
    if np.squeeze(values).shape not in (tuple(size for size in shape if size > 1), (np.prod(shape),)):
        raise ValueError(
            f"{flag} has {' x '.join(map(str, values.shape))} numbers, and the {feature_count} features of "
            f"{rows.source} need {' x '.join(map(str, shape))}"
        )
    return values.reshape(shape)


def _read_parameter_file(path: str, options: ReadOptions, rows: FileRows, is_matrix: bool) -> np.ndarray:
    file_rows = read_rows(path, options)
    values = np.asarray(file_rows.values, dtype=np.float64)
    if rows.columns is None:
        return values

    def find_feature_positions(names: list[str]) -> list[int]:
        column_names = ColumnNames(names)
        positions = []
        for column in rows.columns or ():
            position = column_names.find_by_name(column)
            if position is None:
                raise ValueError(f"{file_rows.source}: has no value for the feature {column!r} of {rows.source}")
            positions.append(position)
        return positions

    labels = _get_row_labels(file_rows)
    if not is_matrix and values.shape[1] == 1:
        return values[find_feature_positions(labels)] if labels else values
    if file_rows.columns is None:
        return values
    column_order = find_feature_positions(list(file_rows.columns))
    if is_matrix and len(values) == len(file_rows.columns):
        values = values[find_feature_positions(labels) if labels else column_order]
    return values[:, column_order]


def _get_row_labels(file_rows: FileRows) -> list[str]:
    """Return the first column if it holds feature names, or an empty list if it holds values or row indices."""
    if file_rows.table is None or 0 in file_rows.positions:
        return []
    labels = [str(label).strip() for label in file_rows.table.read_values(0)]
    return [] if all(map(str.isdecimal, labels)) else labels
